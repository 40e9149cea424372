package process

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	portAttempts  = 5
	probeInterval = 100 * time.Millisecond
	probeTimeout  = 10 * time.Second
)

// Server describes a child that listens on one loopback port.
type Server struct {
	// Port is the port to use. Zero picks a free one.
	Port    int
	Command func(port int) Command
	// Ready says why the server is not ready yet. Another program may take the
	// port first, so Ready must check who answers, as TLS does.
	Ready func(ctx context.Context, port int) error
}

// Serve starts a server, and returns it and its port once it is ready. The
// context bounds only the start.
func Serve(ctx context.Context, s Server) (*Process, int, error) {
	for attempt := 1; ; attempt++ {
		port, err := FreePort(s.Port)
		if err != nil {
			return nil, 0, fmt.Errorf("start %s: %w", s.Command(s.Port).Name, err)
		}
		p, err := Start(s.Command(port))
		if err != nil {
			return nil, 0, err
		}
		err = p.await(ctx, func(ctx context.Context) error { return s.Ready(ctx, port) })
		if err == nil {
			return p, port, nil
		}
		if stopErr := p.Stop(); stopErr != nil {
			return nil, 0, errors.Join(err, stopErr)
		}
		// A child has no way but its log to say that it lost the port.
		lostPort := p.Err() != nil && strings.Contains(p.logTail(), syscall.EADDRINUSE.Error())
		if !lostPort || s.Port != 0 || attempt == portAttempts {
			return nil, 0, err
		}
	}
}

// FreePort checks that a loopback TCP port is free, or picks one if it is zero.
func FreePort(port int) (int, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if errors.Is(err, syscall.EADDRINUSE) {
		return 0, fmt.Errorf("port %d is busy: stop what listens there, or choose another", port)
	}
	if err != nil {
		return 0, err
	}
	port = listener.Addr().(*net.TCPAddr).Port
	return port, listener.Close()
}

func (p *Process) await(ctx context.Context, ready func(context.Context) error) error {
	// A probe that hangs on a stranger's port must not hide the child's exit.
	alive, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-p.done:
			cancel()
		case <-alive.Done():
		}
	}()
	reason := "no answer yet"
	for {
		probe, cancelProbe := context.WithTimeout(alive, probeTimeout)
		err := ready(probe)
		cancelProbe()
		if err == nil {
			return nil
		}
		if alive.Err() == nil {
			reason = strings.Join(strings.Fields(err.Error()), " ")
		}
		select {
		case <-p.done:
			return p.explainExit()
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %s: %w (log: %s)", p.command.Name, reason, context.Cause(ctx), p.command.Log)
		case <-time.After(probeInterval):
		}
	}
}
