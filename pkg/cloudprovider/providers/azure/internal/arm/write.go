package arm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"k8s.io/klog/v2"
)

// Put writes a Draft of base, if the resource has not changed since, and keeps all that the
// models do not know. With a nil base it creates. It returns when the operation has ended.
//
// Compute merges what it is sent. For it, parts such as "properties.storageProfile.dataDisks"
// limit the body to those, and the location.
func Put[T any](ctx context.Context, c *Client, id ID, base *Resource[T], draft *T, parts ...string) (*Resource[T], error) {
	if err := checkWhole(base); err != nil {
		return nil, err
	}
	body, err := bodyOf(base, draft)
	if err != nil {
		return nil, fmt.Errorf("encoding %s: %w", id.short(), err)
	}
	if len(parts) > 0 {
		body = only(body, append([]string{"location"}, parts...))
	}
	condition := http.Header{"If-None-Match": {"*"}}
	if base != nil {
		condition = ifMatch(base.ETag)
	}
	return write[T](ctx, c, http.MethodPut, id, condition, body)
}

// entryLists are the lists that ARM always sends, even empty, and that a PUT replaces.
var entryLists = map[string]string{
	"microsoft.network/loadbalancers": "frontendIPConfigurations", "microsoft.network/networkinterfaces": "ipConfigurations",
	"microsoft.network/networksecuritygroups": "securityRules", "microsoft.network/routetables": "routes",
}

// checkWhole refuses a reply that, written back, would erase entries that it does not show.
func checkWhole[T any](base *Resource[T]) error {
	list := entryLists[strings.ToLower(Value(base).ID.Type())]
	if list == "" {
		return nil
	}
	var reply struct{ Properties map[string]json.RawMessage }
	_ = json.Unmarshal(base.raw, &reply) // It was read once before.
	for key, value := range reply.Properties {
		if strings.EqualFold(key, list) && string(value) != "null" {
			return nil
		}
	}
	return fmt.Errorf("the reply about %s lacks its %s, so it is not written back", base.ID.short(), list)
}

// Patch sends a model of changes. The etag is empty only for a kind that has none.
func Patch[T any](ctx context.Context, c *Client, id ID, etag string, changes any) (*Resource[T], error) {
	return write[T](ctx, c, http.MethodPatch, id, ifMatch(etag), changes)
}

// Post runs an action of a resource, such as migrateToIpBased, to its end.
func Post(ctx context.Context, c *Client, action ID, body any) error {
	_, err := c.operate(ctx, http.MethodPost, action, nil, body)
	return err
}

// Delete removes a resource, if it has not changed since it was read. That it is gone is no error.
func Delete[T any](ctx context.Context, c *Client, r *Resource[T]) error {
	if _, err := c.operate(ctx, http.MethodDelete, r.ID, ifMatch(r.ETag), nil); !NotFound(err) {
		return err
	}
	return nil
}

func ifMatch(etag string) http.Header {
	if etag == "" {
		return nil
	}
	return http.Header{"If-Match": {etag}}
}

func write[T any](ctx context.Context, c *Client, method string, id ID, condition http.Header, body any) (*Resource[T], error) {
	payload, err := c.operate(ctx, method, id, condition, body)
	if err != nil {
		return nil, err
	}
	return decode[T](id, payload, "")
}

func (c *Client) operate(ctx context.Context, method string, id ID, condition http.Header, body any) (json.RawMessage, error) {
	req, err := c.request(ctx, method, id)
	if err == nil && body != nil {
		err = runtime.MarshalAsJSON(req, body)
	}
	if err != nil {
		return nil, err
	}
	for key, values := range condition {
		req.Raw().Header[key] = values
	}
	klog.FromContext(ctx).V(2).Info("Changing Azure", "method", method, "resource", id.short())
	reply, err := c.do(req, id) //nolint:bodyclose // The pipeline has read and closed it.
	if err != nil {
		return nil, err
	}
	poller, err := runtime.NewPoller[json.RawMessage](reply, c.pipeline, nil)
	for pace := (backoff{}); err == nil && !poller.Done(); {
		if err = pace.wait(ctx, retryAfter(reply)); err == nil {
			reply, err = poller.Poll(ctx) //nolint:bodyclose // Likewise.
		}
	}
	var result json.RawMessage
	ended := err == nil
	if ended {
		if result, err = poller.Result(ctx); err == nil {
			return result, nil
		}
	}
	failure, answered := errors.AsType[*azcore.ResponseError](err)
	if !answered {
		return nil, unanswered(id, err)
	}
	e := newError(method, id, failure.RawResponse)
	if !ended || e.Status >= http.StatusMultipleChoices {
		// Not wrapped: the status is the poll's, and says nothing of the write.
		return nil, fmt.Errorf("following the operation of %s", e.Error())
	}
	e.Status, e.Late = 0, true
	return nil, e
}

// backoff paces a wait of unknown length: a short one ends soon, and a long one costs few calls.
type backoff struct{ last time.Duration }

// wait takes the delay that ARM asked for, or zero.
func (b *backoff) wait(ctx context.Context, asked time.Duration) error {
	const first, longest = 20 * time.Millisecond, 10 * time.Second
	b.last = min(max(2*b.last, first), longest)
	if asked == 0 {
		asked = b.last
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(asked):
		return nil
	}
}

// Retry runs an attempt, which must read before it writes, until it is not Overtaken.
func Retry(ctx context.Context, attempt func() error) error {
	const attempts = 12
	var pace backoff
	for n := 1; ; n++ {
		err := attempt()
		if !Overtaken(err) || n == attempts {
			return err
		}
		if pace.wait(ctx, 0) != nil {
			return errors.Join(ctx.Err(), err)
		}
	}
}
