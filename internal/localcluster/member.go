package localcluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/controlplane"
	"github.com/tropopause/tropopause/internal/process"
)

// member is one etcd member, with the API server, scheduler and managers beside it.
// They run on this machine, or in the sandbox's router, but live by their instance's power.
type member struct {
	boot *boot

	mu       sync.Mutex
	etcd     *controlplane.Etcd
	keepers  map[string]*keeper
	stopping bool
}

var errStopping = errors.New("the control plane is stopping")

func (m *member) startEtcd(ctx context.Context) error {
	b := m.boot
	etcd, err := b.cluster.controlPlane.StartEtcd(ctx, b.shape.Setup.Member, b.logDir())
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.etcd = etcd
	b.keep(func(ctx context.Context) error {
		if awaitClosed(ctx, etcd.Done()) == nil && !m.isStopping() {
			return fmt.Errorf("etcd has stopped (log: %s)", filepath.Join(b.logDir(), "etcd.log"))
		}
		return nil
	})
	return nil
}

func (m *member) isStopping() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stopping
}

func (m *member) etcdMember() *controlplane.Etcd {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.etcd
}

func (m *member) startAPIServer(ctx context.Context) error {
	b := m.boot
	server := controlplane.Server{Path: b.programs.APIServer, Args: b.shape.Software.APIServerArgs, Etcd: m.etcdMember(), LogDir: b.logDir()}
	return m.keep(ctx, shape.APIServer, func(ctx context.Context) (*child, error) {
		running, err := b.cluster.controlPlane.StartAPIServer(ctx, server)
		if err != nil {
			return nil, err
		}
		return &child{Process: running.Process, url: running.URL(), close: running.Close}, nil
	})
}

func (m *member) startClient(ctx context.Context, name string) error {
	b, c := m.boot, m.boot.cluster
	program := c.client(name, b.shape, b.programs)
	if program.path == "" {
		return nil
	}
	if err := c.admit(ctx, program, b.hosted()); err != nil {
		return fmt.Errorf("prepare for %s: %w", name, err)
	}
	connection, err := c.connectionArgs(program, b.shape.Setup.Member)
	if err != nil {
		return err
	}
	return m.keep(ctx, name, func(ctx context.Context) (_ *child, err error) {
		running := &child{}
		running.Process, running.port, err = process.Serve(ctx, process.Server{
			Command: func(port int) process.Command {
				args := slices.Concat(program.args, connection, []string{"--secure-port=" + strconv.Itoa(port)})
				if name == shape.CloudManager {
					c.ranCloudManager.Store(true)
					running.dashboardPort = dashboardPort(b.shape.Software)
					args = append(args, dashboardArgs(running.dashboardPort)...)
				}
				return process.Command{Name: name, Path: program.path, Args: append(args, program.extraArgs...), Log: filepath.Join(b.logDir(), name+".log")}
			},
			Ready: func(ctx context.Context, port int) error { return c.controlPlane.Probe(ctx, port, program.readyPath) },
		})
		if err != nil {
			return nil, err
		}
		running.close = running.Stop
		where := " on " + b.shape.Name
		if b.hosted() {
			where = ""
		}
		say(c.progress, "%s is ready%s at https://127.0.0.1:%d", program.title, where, running.port)
		return running, nil
	})
}

// keep starts a program. On an instance, one that exits is started again, as a kubelet
// would: a manager exits whenever it loses its lease.
func (m *member) keep(ctx context.Context, name string, start func(context.Context) (*child, error)) error {
	b := m.boot
	k := &keeper{
		start: func(ctx context.Context) (*child, error) {
			ctx, cancel := b.cluster.patiently(ctx)
			defer cancel()
			return start(ctx)
		},
		died: func(err error) bool {
			if b.hosted() {
				b.cluster.fail(err)
			}
			return !b.hosted()
		},
	}
	first := make(chan error, 1)
	m.mu.Lock()
	if m.stopping || ctx.Err() != nil {
		m.mu.Unlock()
		return errStopping
	}
	m.keepers[name] = k
	k.run(b.ctx, first)
	m.mu.Unlock()
	return <-first
}

// keeper returns nil if the program has not been started.
func (m *member) keeper(name string) *keeper {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.keepers[name]
}

// running returns nil unless the program is ready.
func (m *member) running(name string) *child {
	if k := m.keeper(name); k != nil {
		return k.current.Load()
	}
	return nil
}

// leads asks a scheduler or a manager whether it holds its lease.
func (m *member) leads(ctx context.Context, name string) bool {
	running := m.running(name)
	if running == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	metrics, err := m.boot.cluster.controlPlane.Get(ctx, running.port, "/metrics")
	return err == nil && bytes.Contains(metrics, fmt.Appendf(nil, "\nleader_election_master_status{name=%q} 1\n", name))
}

func (m *member) stop(names ...string) {
	m.mu.Lock()
	m.stopping = true
	m.mu.Unlock()
	var stopping sync.WaitGroup
	for _, name := range names {
		if k := m.keeper(name); k != nil {
			stopping.Go(k.stopAndWait)
		}
	}
	stopping.Wait()
}

func (m *member) stopClients() { m.stop(clientNames()...) }

func (m *member) stopAPIServer() { m.stop(shape.APIServer) }

// stopGracefully hands over what the member leads.
func (m *member) stopGracefully() {
	m.stopClients()
	m.stopAPIServer()
	if etcd := m.etcdMember(); etcd != nil {
		etcd.Resign()
	}
}

// end is for when the power has gone, and so finds the programs killed.
func (m *member) end() error {
	m.stop(append(clientNames(), shape.APIServer)...)
	if etcd := m.etcdMember(); etcd != nil {
		return etcd.Close()
	}
	return nil
}
