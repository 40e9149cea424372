package release

import (
	"context"
	"fmt"
	"net"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// registry is where images are pushed, with the credentials of a Docker or Podman login.
type registry struct {
	prefix    string
	plainHTTP bool
}

func (r registry) push(ctx context.Context, reference string, index v1.ImageIndex) error {
	options := []name.Option{name.StrictValidation}
	var transport http.RoundTripper = requireTLS{remote.DefaultTransport}
	if r.plainHTTP {
		options, transport = append(options, name.Insecure), remote.DefaultTransport
	}
	tag, err := name.NewTag(reference, options...)
	if err != nil {
		return err
	}
	err = remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithTransport(transport), remote.WithAuthFromKeychain(authn.DefaultKeychain))
	if err != nil {
		return fmt.Errorf("push %s: %w", reference, err)
	}
	return nil
}

// requireTLS lets plain HTTP reach only this machine. The library would fall
// back to it, password and all, for any private address.
type requireTLS struct{ next http.RoundTripper }

func (t requireTLS) RoundTrip(request *http.Request) (*http.Response, error) {
	host := request.URL.Hostname()
	if request.URL.Scheme == "https" || host == "localhost" || net.ParseIP(host).IsLoopback() {
		return t.next.RoundTrip(request)
	}
	if request.Body != nil {
		_ = request.Body.Close()
	}
	return nil, fmt.Errorf("%s would be reached without TLS: give -plain-http to allow that", request.URL.Host)
}
