// Package armsim simulates Azure Resource Manager and its login service, over HTTPS on
// loopback. It keeps resources as plain JSON, so a field that it does not know is stored and
// returned. It shares no code with the Azure provider, and uses only the standard library.
//
// A test acts on the cloud directly with [Server.Put], [Server.Get] and [Server.Remove], reads
// what the client did in [Server.Calls], breaks calls with [Server.Hook], and chooses among
// the ways that Azure may behave with [Server.Tune]. All methods are safe for concurrent use.
package armsim

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

// Options are fixed for the life of a Server. Each has a default.
type Options struct {
	// Address is a loopback address and a port.
	Address              string
	Tenant, Subscription string
	// Regions maps each region to its zones. The default is eastus2 with 1 to 3, and westus with none.
	Regions map[string][]string
	// Answered, if set, is told of each call when it has been answered.
	Answered func(Call)
}

// Server is a running simulator.
type Server struct {
	// URL is that of ARM and of the login service, and the audience of tokens.
	URL string
	// CertificatePEM is what a client must trust.
	CertificatePEM       []byte
	Tenant, Subscription string

	options Options
	web     *http.Server
	closed  chan struct{}
	close   sync.Once

	mu        sync.Mutex
	behaviour Behaviour
	store
	logins
	throttling
	operations map[string]*operation
	role       []string
	calls      []*Call
	hooks      []*hook
	// spellings counts the ids that have been sent, to vary their case.
	spellings int
	// lagsAfter, unless nil, is the order of the last resource that reads show.
	lagsAfter *int
}

// Start serves a cloud that has no resources, until Close.
func Start(options Options) (*Server, error) {
	options.Address = cmp.Or(options.Address, "127.0.0.1:0")
	address, err := netip.ParseAddrPort(options.Address)
	if err != nil || !address.Addr().IsLoopback() {
		return nil, fmt.Errorf("the simulator listens only on a loopback address and port, such as 127.0.0.1:8443, not on %q", options.Address)
	}
	if options.Regions == nil {
		options.Regions = map[string][]string{"eastus2": {"1", "2", "3"}, "westus": nil}
	}
	certificate, err := selfSigned(address.Addr())
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", options.Address)
	if err != nil {
		return nil, err
	}
	s := &Server{
		URL:            "https://" + listener.Addr().String(),
		CertificatePEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}),
		Tenant:         cmp.Or(options.Tenant, "11111111-1111-1111-1111-111111111111"),
		Subscription:   cmp.Or(options.Subscription, "22222222-2222-2222-2222-222222222222"),
		options:        options,
		closed:         make(chan struct{}),
		behaviour:      usualBehaviour(),
		store:          newStore(),
		logins:         newLogins(),
		operations:     map[string]*operation{},
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metadata/endpoints", s.serveEndpoints)
	routes.HandleFunc("GET /{tenant}/v2.0/.well-known/openid-configuration", s.serveDiscovery)
	routes.HandleFunc("POST /{tenant}/oauth2/v2.0/token", s.serveToken)
	routes.HandleFunc("GET /"+ADFSTenant+"/.well-known/openid-configuration", s.serveADFSDiscovery)
	routes.HandleFunc("POST /"+ADFSTenant+"/oauth2/token", s.serveToken)
	routes.HandleFunc("GET "+managedIdentityPath, s.serveManagedIdentity)
	routes.HandleFunc("/", s.serveARM)
	s.web = &http.Server{
		Handler: routes, ReadHeaderTimeout: time.Minute,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}},
		// A client that is killed in a handshake is no news.
		ErrorLog: log.New(io.Discard, "", 0),
	}
	go func() { _ = s.web.ServeTLS(listener, "", "") }()
	return s, nil
}

// Close ends the server, and the calls that hang.
func (s *Server) Close() {
	s.close.Do(func() {
		close(s.closed)
		_ = s.web.Close()
	})
}

// Client returns an HTTP client that trusts the simulator, and refuses every other address.
func (s *Server) Client() *http.Client { return &http.Client{Transport: s.transport()} }

func selfSigned(address netip.Addr) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "ARM simulator"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IPAddresses: []net.IP{address.AsSlice()}, DNSNames: []string{"localhost"},
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key}, err
}

func (s *Server) transport() *http.Transport {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(s.CertificatePEM)
	return &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if "https://"+address != s.URL {
				return nil, fmt.Errorf("this client reaches only the simulator, not %s", address)
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}
}
