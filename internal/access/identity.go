package access

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

const requestTimeout = 15 * time.Second

// Identity is one user of the API server: the process itself or a service
// account. It keeps track of which needed permissions that user lacks.
type Identity struct {
	config *rest.Config
	// reviewer's requests are not observed, so a refused review starts no other.
	reviewer kubernetes.Interface
	remedy   string
	wake     chan struct{}

	mu       sync.Mutex
	username string
	needs    map[Permission]*need
}

// NewIdentity acts with the credentials in config until ctx ends. The remedy is
// added to every report of a denial.
func NewIdentity(ctx context.Context, config *rest.Config, remedy string) (*Identity, error) {
	return newIdentity(ctx, config, "", remedy)
}

// ServiceAccount returns an identity whose tokens i mints. It contacts the server
// only when it is first used.
func (i *Identity) ServiceAccount(ctx context.Context, namespace, name string) (*Identity, error) {
	minter, err := kubernetes.NewForConfig(i.Config(name))
	if err != nil {
		return nil, err
	}
	tokens := &tokenSource{accounts: minter.CoreV1().ServiceAccounts(namespace), name: name, lifetime: ctx}
	config := rest.AnonymousClientConfig(i.config)
	config.Wrap(transport.ResettableTokenSourceWrapTransport(transport.NewCachedTokenSource(tokens)))
	return newIdentity(ctx, config, serviceaccount.MakeUsername(namespace, name), i.remedy)
}

func newIdentity(ctx context.Context, config *rest.Config, username, remedy string) (*Identity, error) {
	reviewer, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	i := &Identity{
		config:   config,
		reviewer: reviewer,
		remedy:   remedy,
		wake:     make(chan struct{}, 1),
		username: username,
		needs:    map[Permission]*need{},
	}
	go i.reviewDoubts(ctx)
	return i, nil
}

// Config returns a client configuration whose refusals the identity observes.
// The purpose shows in the user agent, and so in the audit log.
func (i *Identity) Config(purpose string) *rest.Config {
	config := rest.CopyConfig(i.config)
	config.UserAgent = fmt.Sprintf("%s/%s", config.UserAgent, purpose)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &observer{next: next, identity: i} })
	return config
}

// observer casts doubt on the permission behind each refused request. Only the
// authorizer can say whether the refusal was its own or came from admission.
type observer struct {
	next     http.RoundTripper
	identity *Identity
}

func (o *observer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := o.next.RoundTrip(req)
	if tokenRefused(err) || err == nil && resp.StatusCode == http.StatusForbidden {
		resolver := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
		// The server may sit behind a proxy, under a path.
		bare := req.Clone(req.Context())
		if host, err := url.Parse(o.identity.config.Host); err == nil {
			bare.URL.Path = strings.TrimPrefix(bare.URL.Path, strings.TrimSuffix(host.Path, "/"))
		}
		if info, err := resolver.NewRequestInfo(bare); err == nil {
			o.identity.doubt(info)
		}
	}
	return resp, err
}

// WrappedRoundTripper lets client-go reach the connection pool.
func (o *observer) WrappedRoundTripper() http.RoundTripper { return o.next }

func tokenRefused(err error) bool {
	failure, ok := errors.AsType[*tokenError](err)
	return ok && failure.refused
}
