package proxy

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"
)

const (
	maxDatagram = 65535
	// A flow is the datagrams from one client address and port.
	maxFlows    = 1024
	flowBacklog = 64
	flowIdle    = 30 * time.Second
)

// serveUDP hands each datagram to its flow. It never waits for one, so a slow
// health check holds up no other client.
func (p *Proxy) serveUDP(ctx context.Context, key port, front *net.UDPConn) {
	var mu sync.Mutex
	flows := map[netip.AddrPort]*flow{}
	buffer := make([]byte, maxDatagram)
	for ctx.Err() == nil {
		n, client, err := front.ReadFromUDPAddrPort(buffer)
		if err != nil {
			pause(ctx)
			continue
		}
		if _, ok := p.rulesFor(key, client.Addr().Unmap()); !ok {
			continue
		}
		mu.Lock()
		f := flows[client]
		if f == nil {
			if len(flows) >= maxFlows {
				evictOldest(flows)
			}
			flowCtx, cancel := context.WithCancel(ctx)
			f = &flow{front: front, client: client, cancel: cancel, datagrams: make(chan []byte, flowBacklog), replied: make(chan struct{}, 1)}
			flows[client] = f
			go func(f *flow) {
				defer cancel()
				p.forwardUDP(flowCtx, key, f)
				mu.Lock()
				defer mu.Unlock()
				if flows[client] == f {
					delete(flows, client)
				}
			}(f)
		}
		f.heard = time.Now()
		mu.Unlock()
		select {
		case f.datagrams <- bytes.Clone(buffer[:n]):
		default:
		}
	}
}

type flow struct {
	front     *net.UDPConn
	client    netip.AddrPort
	cancel    context.CancelFunc
	datagrams chan []byte
	replied   chan struct{}
	// heard is when the client last sent. Only serveUDP uses it.
	heard time.Time
}

// evictOldest makes room. Resolvers use a new port for each query, so most flows
// are over long before they expire.
func evictOldest(flows map[netip.AddrPort]*flow) {
	var oldest *flow
	for _, f := range flows {
		if oldest == nil || f.heard.Before(oldest.heard) {
			oldest = f
		}
	}
	oldest.cancel()
	delete(flows, oldest.client)
}

// forwardUDP keeps a flow on one backend for as long as that one serves.
func (p *Proxy) forwardUDP(ctx context.Context, key port, f *flow) {
	var current target
	var back *net.UDPConn
	hangUp := func() {
		if back != nil {
			back.Close()
		}
	}
	defer hangUp()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(flowIdle):
			return
		case <-f.replied:
		case datagram := <-f.datagrams:
			backend, ok := p.choose(ctx, key, f.client.Addr().Unmap(), current.id, nil)
			if !ok {
				continue
			}
			if backend != current {
				conn, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(backend.address))
				if err != nil {
					continue
				}
				hangUp()
				current, back = backend, conn
				go f.relayReplies(conn)
			}
			// UDP may lose a datagram.
			_, _ = back.Write(datagram)
		}
	}
}

func (f *flow) relayReplies(back *net.UDPConn) {
	buffer := make([]byte, maxDatagram)
	for {
		n, err := back.Read(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			// The backend refused an earlier datagram. It may take the next.
			continue
		}
		_, _ = f.front.WriteToUDPAddrPort(buffer[:n], f.client)
		select {
		case f.replied <- struct{}{}:
		default:
		}
	}
}
