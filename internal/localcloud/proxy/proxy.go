// Package proxy is the data path of the local cloud's balancers: it listens,
// checks backends, and forwards TCP and UDP.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// maxAffinities bounds the clients that one balancer remembers.
const maxAffinities = 1 << 16

// Proxy forwards the traffic of one balancer.
type Proxy struct {
	address netip.Addr
	checker *Checker

	mu     sync.Mutex
	config cloudapi.BalancerConfig
	ports  map[port]*openPort
	// backends is sorted, and replaced rather than changed.
	backends []string
	// turn, modulo the number of backends, is the next one to try.
	turn       int
	affinities map[netip.Addr]affinity
}

type port struct {
	protocol cloudapi.Protocol
	number   uint16
}

type openPort struct {
	socket io.Closer
	serve  func()
	// cancel ends the port's connections.
	cancel context.CancelFunc
}

func (o *openPort) close() {
	o.cancel()
	o.socket.Close()
}

type affinity struct {
	backend string
	expires time.Time
}

// New returns a proxy that has no ports yet.
func New(address netip.Addr, checker *Checker) *Proxy {
	return &Proxy{address: address, checker: checker, affinities: map[netip.Addr]affinity{}}
}

// SetBackends takes a sorted list of instance IDs, which must not change afterwards.
func (p *Proxy) SetBackends(ids []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backends = ids
}

// Configure applies config. If a port cannot be opened, nothing changes.
func (p *Proxy) Configure(config cloudapi.BalancerConfig) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	ports := map[port]*openPort{}
	for _, listener := range config.Listeners {
		key := port{listener.Protocol, listener.Port}
		open := p.ports[key]
		if open == nil {
			var err error
			if open, err = p.open(key); err != nil {
				closeAllBut(ports, p.ports)
				return explain(key, err)
			}
		}
		ports[key] = open
	}
	closeAllBut(p.ports, ports)
	for key, open := range ports {
		if p.ports[key] == nil {
			go open.serve()
		}
	}
	p.config, p.ports = config, ports
	return nil
}

// Close frees the ports and ends every connection.
func (p *Proxy) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	closeAllBut(p.ports, nil)
	p.ports = nil
}

func closeAllBut(ports, keep map[port]*openPort) {
	for key, open := range ports {
		if keep[key] == nil {
			open.close()
		}
	}
}

func (p *Proxy) open(key port) (*openPort, error) {
	address := netip.AddrPortFrom(p.address, key.number)
	// A port lives until it is closed, not as long as the call that opened it.
	ctx, cancel := context.WithCancel(context.Background())
	if key.protocol == cloudapi.UDP {
		conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address))
		if err != nil {
			cancel()
			return nil, err
		}
		return &openPort{socket: conn, cancel: cancel, serve: func() { p.serveUDP(ctx, key, conn) }}, nil
	}
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
	if err != nil {
		cancel()
		return nil, err
	}
	return &openPort{socket: listener, cancel: cancel, serve: func() { p.serveTCP(ctx, key, listener) }}, nil
}

// explain says how to get a port that was refused. It leaves out the address,
// which differs at each try, so that repeats of the error read the same.
func explain(key port, err error) error {
	problem := fmt.Sprintf("cannot listen on %s port %d", key.protocol, key.number)
	switch {
	case errors.Is(err, syscall.EACCES):
		return cloudapi.Errorf(cloudapi.Invalid, "%s without root; use a port from 1024 up, such as 8080, or run: sudo sysctl net.ipv4.ip_unprivileged_port_start=%d", problem, key.number)
	case errors.Is(err, syscall.EADDRINUSE):
		return cloudapi.Errorf(cloudapi.Exhausted, "%s: another program on this machine is using it; stop that program, or use another port", problem)
	}
	return cloudapi.Errorf(cloudapi.Exhausted, "%s: %v", problem, err)
}

// rules is what governs one client's traffic to one port, at one moment.
type rules struct {
	backends    []string
	backendPort uint16
	check       cloudapi.HealthCheck
	// sticky is the backend that the client has an affinity for, if any.
	sticky string
}

// rulesFor reports false if the client is not let in.
func (p *Proxy) rulesFor(key port, client netip.Addr) (rules, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	listener := slices.IndexFunc(p.config.Listeners, func(l cloudapi.Listener) bool { return key == port{l.Protocol, l.Port} })
	allowed := len(p.config.SourceRanges) == 0 ||
		slices.ContainsFunc(p.config.SourceRanges, func(source netip.Prefix) bool { return source.Contains(client) })
	if listener < 0 || !allowed {
		return rules{}, false
	}
	r := rules{backends: p.backends, backendPort: p.config.Listeners[listener].BackendPort, check: p.config.HealthCheck}
	if known := p.affinities[client]; p.config.AffinitySeconds > 0 && time.Now().Before(known.expires) {
		r.sticky = known.backend
	}
	return r, true
}

// target is a healthy backend.
type target struct {
	id      string
	address netip.AddrPort
}

// choose finds the backend for a client: current if that still serves, else the
// one it has an affinity for, else the next healthy one. It passes over those in
// failed.
func (p *Proxy) choose(ctx context.Context, key port, client netip.Addr, current string, failed []string) (target, bool) {
	r, ok := p.rulesFor(key, client)
	if !ok {
		return target{}, false
	}
	for _, id := range []string{current, r.sticky} {
		if _, member := slices.BinarySearch(r.backends, id); !member || slices.Contains(failed, id) {
			continue
		}
		if address, err := p.checker.start(id, r.check).wait(ctx); err == nil {
			p.remember(client, id)
			return target{id, netip.AddrPortFrom(address, r.backendPort)}, true
		}
	}
	passed := 0
	for i, probe := range p.checker.inTurn(r.backends, p.takeTurn(), r.check) {
		id := r.backends[i]
		if address, err := probe.wait(ctx); err == nil && !slices.Contains(failed, id) {
			if !p.settle(client, r, id, passed) {
				return p.choose(ctx, key, client, current, failed)
			}
			return target{id, netip.AddrPortFrom(address, r.backendPort)}, true
		}
		passed++
	}
	return target{}, false
}

// takeTurn comes before any check, or all clients that arrive during one would get the same backend.
func (p *Proxy) takeTurn() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turn++
	return p.turn - 1
}

// settle gives a client a backend, and uses up the turns of those that it passed over. It reports
// false if another of the client's connections has settled its affinity on a different one meanwhile.
func (p *Proxy) settle(client netip.Addr, r rules, backend string, passed int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.affinities[client]
	if p.config.AffinitySeconds > 0 && time.Now().Before(known.expires) && known.backend != r.sticky && known.backend != backend {
		return false
	}
	p.turn += passed
	p.rememberLocked(client, backend)
	return true
}

func (p *Proxy) remember(client netip.Addr, backend string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rememberLocked(client, backend)
}

func (p *Proxy) rememberLocked(client netip.Addr, backend string) {
	if p.config.AffinitySeconds <= 0 {
		return
	}
	if len(p.affinities) >= maxAffinities {
		clear(p.affinities)
	}
	p.affinities[client] = affinity{backend, time.Now().Add(time.Duration(p.config.AffinitySeconds) * time.Second)}
}
