package cloudtest

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"path"
	"testing"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// Relay listens on a second socket, and gives each call there to serve, which may pass it on
// to the cloud. The request's context ends when the caller gives up.
func (c *Cloud) Relay(t testing.TB, socket string, serve func(w http.ResponseWriter, r *http.Request, operation cloudapi.Operation, cloud http.Handler)) {
	t.Helper()
	listener, err := cloudapi.Listen(socket)
	if err != nil {
		t.Fatal(err)
	}
	target := c.ProviderEndpoint().Socket
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return cloudapi.Dial(ctx, target) }}
	cloud := &httputil.ReverseProxy{
		Transport: transport,
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "localhost" },
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A server notices that the caller has gone only once the body is read.
		if body, err := io.ReadAll(r.Body); err == nil {
			r.Body = io.NopCloser(bytes.NewReader(body))
			serve(w, r, cloudapi.Operation(path.Base(r.URL.Path)), cloud)
		}
	})}
	go func() { _ = server.Serve(listener) }() // It ends when the server is closed.
	t.Cleanup(func() {
		server.Close()
		transport.CloseIdleConnections()
	})
}
