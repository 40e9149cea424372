// Package arm calls Azure Resource Manager by resource id, through the SDK's pipeline and
// with the SDK's models. It adds what the generated clients lack: conditional writes, the
// keeping of fields that the models do not know, and merged writes to shared resources.
package arm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	armpolicy "github.com/Azure/azure-sdk-for-go/sdk/azcore/arm/policy"
	armruntime "github.com/Azure/azure-sdk-for-go/sdk/azcore/arm/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Client is one identity's way to ARM. Its errors are those that the loops understand.
type Client struct {
	pipeline runtime.Pipeline
	endpoint *url.URL
	pause    *pause
}

// NewClient makes no request. The credential is nil if one of the options' policies signs requests.
func NewClient(credential azcore.TokenCredential, options policy.ClientOptions) (*Client, error) {
	return newClient(credential, options, &pause{})
}

// Renewed returns a client with other options. When ARM throttles either, both pause.
func (c *Client) Renewed(credential azcore.TokenCredential, options policy.ClientOptions) (*Client, error) {
	return newClient(credential, options, c.pause)
}

func newClient(credential azcore.TokenCredential, options policy.ClientOptions, pause *pause) (*Client, error) {
	endpoint, err := url.Parse(strings.TrimRight(options.Cloud.Services[cloud.ResourceManager].Endpoint, "/"))
	if err != nil || endpoint.Host == "" {
		return nil, errors.New("the address of Azure Resource Manager is no URL")
	}
	c := &Client{endpoint: endpoint, pause: pause}
	// A 429 is not among them: it stops every loop, and not one call.
	options.Retry.StatusCodes = []int{
		http.StatusRequestTimeout, http.StatusInternalServerError, http.StatusBadGateway,
		http.StatusServiceUnavailable, http.StatusGatewayTimeout,
	}
	c.pipeline, err = armruntime.NewPipeline("tropopause", "v1", credential,
		runtime.PipelineOptions{PerRetry: []policy.Policy{gate{c}}},
		&armpolicy.ClientOptions{ClientOptions: options, DisableRPRegistration: true})
	return c, err
}

// apiVersion is what the SDK's own client for that type sends, and so what its models fit.
func apiVersion(id ID) string {
	switch kind := strings.ToLower(id.Type()); {
	case strings.HasPrefix(kind, "microsoft.network/"):
		return "2025-03-01"
	case kind == "microsoft.compute/disks":
		return "2025-01-02"
	case strings.HasSuffix(kind, "/networkinterfaces"), strings.HasSuffix(kind, "/publicipaddresses"):
		// A scale set's are served by the network provider.
		return "2018-10-01"
	case strings.HasPrefix(kind, "microsoft.compute/"):
		return "2025-04-01"
	}
	return "2021-04-01"
}

// request takes the query as keys and values in turn.
func (c *Client) request(ctx context.Context, method string, id ID, query ...string) (*policy.Request, error) {
	path, err := id.escaped()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", cloudprovider.ErrInvalidRequest, err)
	}
	values := url.Values{"api-version": {apiVersion(id)}}
	for i := 0; i+1 < len(query); i += 2 {
		values.Set(query[i], query[i+1])
	}
	req, err := runtime.NewRequest(ctx, method, c.endpoint.String()+path+"?"+strings.ReplaceAll(values.Encode(), "+", "%20"))
	if err == nil {
		req.Raw().Header.Set("Accept", "application/json")
	}
	return req, err
}

// do returns a reply only if it is a success. Its body has been read.
func (c *Client) do(req *policy.Request, id ID) (*http.Response, error) {
	reply, err := c.pipeline.Do(req)
	if err != nil {
		return nil, unanswered(id, err)
	}
	if reply.StatusCode >= http.StatusMultipleChoices {
		return nil, newError(req.Raw().Method, id, reply)
	}
	return reply, nil
}

func unanswered(id ID, err error) error {
	if throttled, ok := errors.AsType[*cloudprovider.ThrottledError](err); ok {
		return throttled
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("calling Azure about %s: %w", id.short(), err)
}

// gate sees every request, polls and further pages included.
type gate struct{ client *Client }

// final keeps the SDK from retrying.
type final struct{ error }

func (final) NonRetriable()   {}
func (f final) Unwrap() error { return f.error }

func (g gate) Do(req *policy.Request) (*http.Response, error) {
	to, endpoint := req.Raw().URL, g.client.endpoint
	if to.Scheme != endpoint.Scheme || !strings.EqualFold(to.Hostname(), endpoint.Hostname()) {
		return nil, final{fmt.Errorf("a reply links to %s://%s, which is not given our token", to.Scheme, to.Host)}
	}
	if err := g.client.pause.check(); err != nil {
		return nil, final{err}
	}
	reply, err := req.Next()
	if err != nil || reply.StatusCode != http.StatusTooManyRequests {
		return reply, err
	}
	// The network provider answers 429 for a resource that is merely busy, too.
	refusal := newError(req.Raw().Method, ID(to.Path), reply)
	if Overtaken(refusal) {
		return reply, nil
	}
	delay := retryAfter(reply)
	g.client.pause.extend(delay, refusal)
	return nil, final{&cloudprovider.ThrottledError{RetryAfter: delay, Err: refusal}}
}

// pause stops the calls that are under way when ARM throttles one. The manager holds back
// only those that have yet to begin.
type pause struct {
	mu    sync.Mutex
	until time.Time
	cause error
}

func (p *pause) extend(delay time.Duration, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if until := time.Now().Add(delay); until.After(p.until) {
		p.until, p.cause = until, cause
	}
}

func (p *pause) check() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if left := time.Until(p.until); left > 0 {
		return &cloudprovider.ThrottledError{RetryAfter: left, Err: p.cause}
	}
	return nil
}

// retryAfter is zero if the reply names no delay, and at most an hour.
func retryAfter(reply *http.Response) time.Duration {
	text := cmp.Or(reply.Header.Get("Retry-After"), "0")
	var delay time.Duration
	if seconds, err := strconv.ParseInt(text, 10, 32); err == nil {
		delay = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(text); err == nil {
		delay = time.Until(at)
	}
	return min(max(delay, 0), time.Hour)
}
