package proxy

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	dialTimeout = 3 * time.Second
	// dialTries is how many backends a connection is offered to. One can go down
	// while its last check still stands.
	dialTries = 3
	// errorPause keeps a loop from spinning while the process is out of descriptors.
	errorPause = 50 * time.Millisecond
)

func (p *Proxy) serveTCP(ctx context.Context, key port, listener *net.TCPListener) {
	for ctx.Err() == nil {
		client, err := listener.AcceptTCP()
		if err != nil {
			pause(ctx)
			continue
		}
		go p.forwardTCP(ctx, key, client)
	}
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(errorPause):
	}
}

func (p *Proxy) forwardTCP(ctx context.Context, key port, client *net.TCPConn) {
	defer client.Close()
	backend := p.dialTCP(ctx, key, client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap())
	if backend == nil {
		reset(client)
		return
	}
	defer backend.Close()
	abort := func() {
		reset(client)
		reset(backend)
	}
	defer context.AfterFunc(ctx, abort)()

	// Each direction ends by itself, for clients that finish sending and then read.
	relay := func(to, from *net.TCPConn) {
		if _, err := io.Copy(to, from); err != nil {
			abort()
		}
		// If this fails, the other direction ends when it has passed on what it has.
		_ = to.CloseWrite()
	}
	var upstream sync.WaitGroup
	upstream.Go(func() { relay(backend, client) })
	relay(client, backend)
	upstream.Wait()
}

// reset ends a connection so that its peer cannot take what it has read for the whole.
func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // It fails only if the connection is closed.
	conn.Close()
}

// dialTCP returns nil if no backend will take the client.
func (p *Proxy) dialTCP(ctx context.Context, key port, client netip.Addr) *net.TCPConn {
	dialer := net.Dialer{Timeout: dialTimeout}
	var failed []string
	for range dialTries {
		backend, ok := p.choose(ctx, key, client, "", failed)
		if !ok {
			break
		}
		if conn, err := dialer.DialTCP(ctx, "tcp4", netip.AddrPort{}, backend.address); err == nil {
			return conn
		}
		failed = append(failed, backend.id)
	}
	return nil
}
