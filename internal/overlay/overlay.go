// Package overlay is an HTTP transport that keeps writes from the API server, and answers
// as if they had been made. Clients behind it see one snapshot of each resource, and their
// own changes to it, in gets, lists and watches. Nothing is defaulted or validated.
package overlay

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
)

// Overlay holds the snapshots and the changes.
type Overlay struct {
	// prefix is the path under which a proxy serves the API.
	prefix string

	mu        sync.Mutex
	resources map[schema.GroupResource]*resource
	version   int64
	failure   error
}

// New returns an overlay, and a copy of the config that goes through it.
func New(config *rest.Config) (*Overlay, *rest.Config) {
	o := &Overlay{resources: map[schema.GroupResource]*resource{}, version: firstVersion}
	if host, err := url.Parse(config.Host); err == nil {
		o.prefix = strings.TrimSuffix(host.Path, "/")
	}
	config = rest.CopyConfig(config)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &transport{o, next} })
	return o, config
}

// Failure returns the first error in taking a snapshot. An informer would retry for ever.
func (o *Overlay) Failure() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.failure
}

type transport struct {
	*Overlay
	next http.RoundTripper
}

// call is one request for a resource.
type call struct {
	*request.RequestInfo
	request *http.Request
	next    http.RoundTripper
}

func (c call) resource() schema.GroupResource {
	return schema.GroupResource{Group: c.APIGroup, Resource: c.Resource}
}

func (c call) key() string { return c.Namespace + "/" + c.Name }

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	bare := req.Clone(req.Context())
	bare.URL.Path = strings.TrimPrefix(bare.URL.Path, t.prefix)
	resolver := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	info, err := resolver.NewRequestInfo(bare)
	if err != nil {
		return nil, err
	}
	if info.Resource == "namespaces" {
		info.Namespace = ""
	}
	c := call{info, req, t.next}
	var reply any
	switch {
	case !c.IsResourceRequest && req.Method == http.MethodGet, c.asksOnly():
		return t.next.RoundTrip(req)
	case c.Verb == "watch":
		return t.watch(c), nil
	case c.Verb == "list":
		reply, err = t.list(c)
	case c.Verb == "get" && req.Method == http.MethodGet:
		reply, err = t.get(c)
	default:
		reply, err = t.write(c)
	}
	if errors.Is(err, errUnknown) {
		return t.next.RoundTrip(req)
	}
	return respond(req, reply, err)
}

// asksOnly is true of the reviews, which the server answers and does not store.
func (c call) asksOnly() bool {
	return c.Verb == "create" && (c.APIGroup == "authorization.k8s.io" || c.APIGroup == "authentication.k8s.io") && strings.HasSuffix(c.Resource, "reviews")
}

// errUnknown is for a read that the overlay has no snapshot for.
var errUnknown = errors.New("not in the overlay")

func respond(req *http.Request, reply any, err error) (*http.Response, error) {
	code := http.StatusOK
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status := refusal.ErrStatus
		status.APIVersion, status.Kind = "v1", "Status"
		reply, code = status, int(status.Code)
	} else if err != nil {
		return nil, err
	}
	body, err := json.Marshal(reply)
	return response(req, code, io.NopCloser(bytes.NewReader(body))), err
}

func response(req *http.Request, code int, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: body, Request: req}
}

// fetch reads from the real server.
func (c call) fetch(path string, query url.Values, into any) error {
	ctx, cancel := context.WithTimeout(c.request.Context(), fetchTimeout)
	defer cancel()
	req := c.request.Clone(ctx)
	req.Method, req.Body, req.GetBody, req.ContentLength = http.MethodGet, nil, nil, 0
	req.URL.Path, req.URL.RawPath, req.URL.RawQuery = path, "", query.Encode()
	req.Header.Set("Accept", runtime.ContentTypeJSON)
	reply, err := c.next.RoundTrip(req)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusOK {
		return json.NewDecoder(reply.Body).Decode(into)
	}
	var refusal apierrors.StatusError
	if json.NewDecoder(reply.Body).Decode(&refusal.ErrStatus) != nil || refusal.ErrStatus.Kind != "Status" {
		// It is a proxy's page.
		return apierrors.NewGenericServerResponse(reply.StatusCode, "get", c.resource(), c.Name, "", 0, true)
	}
	return &refusal
}
