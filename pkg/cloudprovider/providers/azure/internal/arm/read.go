package arm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
)

// Resource is something as ARM gave it. It may be shared, so it is never changed.
type Resource[T any] struct {
	ID    ID
	Value *T
	// ETag is empty for a kind that has none.
	ETag string
	// State is the provisioningState.
	State string

	raw json.RawMessage
}

// Draft returns a copy of the value, to be changed and written. Of nil, it is empty.
func (r *Resource[T]) Draft() *T {
	draft := new(T)
	if r != nil {
		_ = json.Unmarshal(r.raw, draft) // It was read once before.
	}
	return draft
}

// Busy reports whether an operation on the resource is running.
func (r *Resource[T]) Busy() bool {
	return r != nil && (r.in("Updating") || r.in("Creating") || r.in("Deleting") || r.in("Migrating"))
}

// Failed reports whether the last operation failed. The next good write ends that.
func (r *Resource[T]) Failed() bool { return r != nil && (r.in("Failed") || r.in("Canceled")) }

func (r *Resource[T]) in(state string) bool { return strings.EqualFold(r.State, state) }

func decode[T any](id ID, raw []byte, etag string) (*Resource[T], error) {
	var common struct {
		ID, ETag   string
		Properties struct{ ProvisioningState string }
	}
	r := &Resource[T]{Value: new(T), raw: raw}
	if err := cmp.Or(json.Unmarshal(raw, &common), json.Unmarshal(raw, r.Value)); err != nil {
		return nil, fmt.Errorf("the reply about %s cannot be read: %w", id.short(), err)
	}
	if common.ID == "" {
		// Written back, an empty reply would erase the resource.
		return nil, fmt.Errorf("the reply about %s names no resource", id.short())
	}
	r.ID, r.ETag, r.State = ID(common.ID), cmp.Or(common.ETag, etag), common.Properties.ProvisioningState
	return r, nil
}

// Get reads a resource. The query is keys and values in turn.
func Get[T any](ctx context.Context, c *Client, id ID, query ...string) (*Resource[T], error) {
	req, err := c.request(ctx, http.MethodGet, id, query...)
	if err != nil {
		return nil, err
	}
	payload, header, err := c.read(req, id)
	if err != nil {
		return nil, err
	}
	return decode[T](id, payload, header.Get("ETag"))
}

// Find is Get, but returns nil for a resource that is NotFound.
func Find[T any](ctx context.Context, c *Client, id ID, query ...string) (*Resource[T], error) {
	r, err := Get[T](ctx, c, id, query...)
	if NotFound(err) {
		return nil, nil
	}
	return r, err
}

// Settled is Find, but waits while the resource is Busy.
func Settled[T any](ctx context.Context, c *Client, id ID) (*Resource[T], error) {
	var pace backoff
	for {
		r, err := Find[T](ctx, c, id)
		if err != nil || !r.Busy() {
			return r, err
		}
		if err := pace.wait(ctx, 0); err != nil {
			return nil, fmt.Errorf("waiting for another operation on %s: %w", id.short(), err)
		}
	}
}

// List reads all pages of a collection, or fails.
func List[T any](ctx context.Context, c *Client, collection ID, query ...string) (all []*Resource[T], err error) {
	req, err := c.request(ctx, http.MethodGet, collection, query...)
	for followed := map[string]bool{}; err == nil; {
		var page struct {
			Value    *[]json.RawMessage
			NextLink string
		}
		payload, _, readErr := c.read(req, collection)
		switch {
		case hasStatus(readErr, http.StatusNotFound) && len(followed) > 0:
			// Not wrapped: a link that has expired says nothing of the collection.
			return nil, fmt.Errorf("a later page is missing: %s", readErr.Error())
		case readErr != nil:
			return nil, readErr
		case json.Unmarshal(payload, &page) != nil || page.Value == nil || followed[page.NextLink]:
			return nil, fmt.Errorf("the reply about %s is no page of a list, or repeats one", collection.short())
		}
		for _, raw := range *page.Value {
			item, err := decode[T](collection, raw, "")
			if err != nil {
				return nil, err
			}
			all = append(all, item)
		}
		if page.NextLink == "" {
			return all, nil
		}
		followed[page.NextLink] = true
		var next string
		if next, err = runtime.EncodeQueryParams(page.NextLink); err == nil {
			req, err = runtime.NewRequest(ctx, http.MethodGet, next)
		}
	}
	return nil, err
}

func (c *Client) read(req *policy.Request, id ID) ([]byte, http.Header, error) {
	reply, err := c.do(req, id)
	if err != nil {
		return nil, nil, err
	}
	defer reply.Body.Close()
	payload, err := runtime.Payload(reply)
	return payload, reply.Header, err
}
