package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/tropopause/tropopause/internal/process"
)

// backendPatience is how long a client is held while the only API server restarts.
const backendPatience = 30 * time.Second

// balancer gives the API one address, and hands connections to the ready servers in turn.
type balancer struct {
	listener *net.TCPListener
	open     context.Context
	close    context.CancelFunc

	mu    sync.Mutex
	ports []int
	turn  int
}

func listen(o Options) (*balancer, error) {
	if _, err := process.FreePort(o.Port); err != nil {
		return nil, err
	}
	address := &net.TCPAddr{IP: net.ParseIP(loopback), Port: o.Port}
	if o.NodeAddress.IsValid() {
		address.IP = nil
	}
	listener, err := net.ListenTCP("tcp4", address)
	if err != nil {
		return nil, fmt.Errorf("start the API's balancer: %w", err)
	}
	b := &balancer{listener: listener}
	b.open, b.close = context.WithCancel(context.Background())
	go b.serve()
	return b, nil
}

func (b *balancer) port() int { return b.listener.Addr().(*net.TCPAddr).Port }

func (b *balancer) Close() error {
	b.close()
	return b.listener.Close()
}

func (b *balancer) add(port int) (remove func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ports = append(b.ports, port)
	return sync.OnceFunc(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		i := slices.Index(b.ports, port)
		b.ports = slices.Delete(b.ports, i, i+1)
	})
}

func (b *balancer) inTurn() []int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.turn = (b.turn + 1) % max(len(b.ports), 1)
	return slices.Concat(b.ports[b.turn:], b.ports[:b.turn])
}

func (b *balancer) serve() {
	for {
		client, err := b.listener.AcceptTCP()
		switch {
		case err == nil:
			go b.forward(client)
		case errors.Is(err, net.ErrClosed) || !pause(b.open):
			return
		}
	}
}

func (b *balancer) forward(client *net.TCPConn) {
	defer client.Close()
	server := b.dial(client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().As4())
	if server == nil {
		return
	}
	defer server.Close()
	// Either side's end ends both: TLS has its own way to say that it has finished.
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// dial connects from 127.b.c.d for a client at a.b.c.d, so that an audit log tells clients apart.
func (b *balancer) dial(client [4]byte) *net.TCPConn {
	client[0] = 127
	ctx, cancel := context.WithTimeout(b.open, backendPatience)
	defer cancel()
	var dialer net.Dialer
	for {
		for _, port := range b.inTurn() {
			to := netip.AddrPortFrom(netip.MustParseAddr(loopback), uint16(port))
			if server, err := dialer.DialTCP(ctx, "tcp4", netip.AddrPortFrom(netip.AddrFrom4(client), 0), to); err == nil {
				return server
			}
		}
		if !pause(ctx) {
			return nil
		}
	}
}
