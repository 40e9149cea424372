package looptest

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
)

// Request is one call from a manager to the API server.
type Request struct {
	Verb, Resource, Subresource, Namespace, Name string
	// UserAgent ends with the name of the loop.
	UserAgent string
}

func (r Request) String() string {
	return r.Verb + " " + strings.Trim(r.Resource+"/"+r.Subresource, "/") + " " + strings.Trim(r.Namespace+"/"+r.Name, "/")
}

// isWrite leaves out events, and the manager's own upkeep.
func (r Request) isWrite() bool {
	return slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, r.Verb) &&
		r.Resource != "events" && r.Subresource != "token" && !strings.HasSuffix(r.Resource, "reviews") &&
		!strings.HasSuffix(r.UserAgent, "/leader-election")
}

// Interceptor sees each request before the API server does. It may block. It
// returns an HTTP status to answer with, or 0 to let the request through.
type Interceptor func(Request) int

// proxy stands between one manager and the API server.
type proxy struct {
	server *httptest.Server

	mu          sync.Mutex
	requests    []Request
	denials     []string
	interceptor Interceptor
	held        map[string]chan struct{}
	// fuse counts down the points, before and after each write, at which the
	// manager may be cut off. It is negative if there is to be no cut.
	fuse int
	cut  chan struct{}
}

func (e *Env) newProxy(fuse int, interceptor Interceptor) *proxy {
	p := &proxy{fuse: fuse, interceptor: interceptor, cut: make(chan struct{}), held: map[string]chan struct{}{}}
	forward := httputil.NewSingleHostReverseProxy(Must(url.Parse(e.Config.Host))(e.t))
	forward.Transport = Must(rest.TransportFor(rest.AnonymousClientConfig(e.Config)))(e.t)
	forward.FlushInterval = -1
	forward.ErrorLog = log.New(io.Discard, "", 0)
	forward.ModifyResponse = p.inspect
	p.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if status := p.admit(describe(req)); status != 0 {
			http.Error(w, "refused by the test", status)
			return
		}
		forward.ServeHTTP(w, req)
	}))
	p.server.Config.ErrorLog = forward.ErrorLog
	p.server.EnableHTTP2 = true
	p.server.StartTLS()
	return p
}

func describe(req *http.Request) Request {
	resolver := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	info, _ := resolver.NewRequestInfo(req) // It describes what it can in any case.
	return Request{info.Verb, info.Resource, info.Subresource, info.Namespace, info.Name, req.UserAgent()}
}

func (p *proxy) admit(r Request) int {
	p.mu.Lock()
	interceptor := p.interceptor
	p.mu.Unlock()
	if interceptor != nil {
		if status := interceptor(r); status != 0 {
			return status
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.burn(r) {
		return http.StatusBadGateway
	}
	p.requests = append(p.requests, r)
	return 0
}

// burn reports whether the manager is cut off.
func (p *proxy) burn(r Request) bool {
	select {
	case <-p.cut:
		return true
	default:
	}
	if p.fuse < 0 || !r.isWrite() {
		return false
	}
	if p.fuse--; p.fuse < 0 {
		close(p.cut)
	}
	return p.fuse < 0
}

func (p *proxy) inspect(resp *http.Response) error {
	r := describe(resp.Request)
	if r.Verb == "watch" && resp.StatusCode == http.StatusOK {
		resp.Body = &heldBody{ReadCloser: resp.Body, proxy: p, resource: r.Resource, done: resp.Request.Context().Done()}
		return nil
	}
	var refusal []byte
	if resp.StatusCode == http.StatusForbidden {
		refusal, _ = io.ReadAll(resp.Body) // A short body reaches the client as it is.
		resp.Body.Close()
		resp.Body = io.NopCloser(bytes.NewReader(refusal))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if bytes.Contains(refusal, []byte(" cannot "+r.Verb+" resource ")) {
		p.denials = append(p.denials, r.String())
	}
	if p.burn(r) {
		return io.ErrUnexpectedEOF
	}
	return nil
}

// heldBody delays a watch's events while its resource is held.
type heldBody struct {
	io.ReadCloser
	proxy    *proxy
	resource string
	done     <-chan struct{}
}

func (b *heldBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	b.proxy.mu.Lock()
	released := b.proxy.held[b.resource]
	b.proxy.mu.Unlock()
	if released != nil {
		select {
		case <-released:
		case <-b.done:
		}
	}
	return n, err
}

// Requests lists those that have reached the API server.
func (p *proxy) Requests() []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

// Writes lists the requests that could change something, events apart.
func (p *proxy) Writes() []Request {
	return slices.DeleteFunc(p.Requests(), func(r Request) bool { return !r.isWrite() })
}

// Intercept replaces the interceptor. Nil removes it.
func (p *proxy) Intercept(interceptor Interceptor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.interceptor = interceptor
}

// HoldWatch keeps the manager's cache of a resource stale until release is called.
func (p *proxy) HoldWatch(resource string) (release func()) {
	released := make(chan struct{})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held[resource] = released
	return sync.OnceFunc(func() { close(released) })
}

// TakeDenials returns the requests that the authorizer has refused. Any that are
// not taken fail the test.
func (p *proxy) TakeDenials() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	denials := p.denials
	p.denials = nil
	return denials
}
