package controlplane

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/transport"

	"github.com/tropopause/tropopause/internal/pki"
)

// MaxMembers is the most that an etcd can have.
const MaxMembers = 3

// peers is how members reach each other.
type peers struct {
	// first is member 1's address. The others have the next ports.
	first netip.AddrPort
	tls   transport.TLSInfo
}

// openPeers has an authority for peers alone, so that an API server cannot pass for one.
func openPeers(dir string) (*peers, error) {
	// etcd stores its members' addresses, so they must be free at every start. A port
	// below the kernel's own, on an address that nothing else uses, will be.
	path := filepath.Join(dir, "etcd-peers")
	text, err := pki.ReadOrCreate(path, func() ([]byte, error) {
		return fmt.Appendf(nil, "127.%d.%d.%d:%d\n", 1+rand.N(254), rand.N(256), 1+rand.N(254), 20000+rand.N(9000)), nil
	})
	if err != nil {
		return nil, err
	}
	p := &peers{}
	if p.first, err = netip.ParseAddrPort(strings.TrimSpace(string(text))); err != nil || !p.first.Addr().IsLoopback() {
		return nil, fmt.Errorf("%w: %s holds no loopback address and port", ErrDamaged, path)
	}
	pkiDir := Options{Dir: dir}.pkiDir()
	ca, err := pki.OpenAuthority(pkiDir, "etcd-peer-ca")
	if err != nil {
		return nil, err
	}
	// A member checks the address from which a peer connects, too.
	pair, err := ca.Peer("etcd-peer", p.first.Addr().String(), loopback)
	if err != nil {
		return nil, err
	}
	p.tls = transport.TLSInfo{TrustedCAFile: ca.CertFile, ClientCertAuth: true}
	p.tls.CertFile, p.tls.KeyFile, err = pair.Write(pkiDir, "etcd-peer")
	return p, err
}

func (p *peers) url(member int) url.URL {
	return url.URL{Scheme: "https", Host: netip.AddrPortFrom(p.first.Addr(), p.first.Port()+uint16(member)-1).String()}
}

// PeerURL is where a member serves the others.
func (c *ControlPlane) PeerURL(member int) string { return new(c.etcd.peers.url(member)).String() }
