// Package controlplane runs etcd and real kube-apiservers on loopback, for
// local-cluster and for tests, and issues the credentials that reach them.
package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tropopause/tropopause/internal/pki"
	"github.com/tropopause/tropopause/internal/process"
)

const loopback = "127.0.0.1"

// Options describe a control plane. Dir is required.
type Options struct {
	// Dir holds all state, and is made private. Starting again on the same
	// folder keeps the objects and the credentials.
	Dir string
	// LogDir holds the logs. The default is a folder in Dir.
	LogDir string
	// ServiceCIDRs has one range for each IP family. The default is 10.96.0.0/16.
	ServiceCIDRs []string
	// Port is where clients connect. Zero picks a free one.
	Port int
	// NodeAddress is where real nodes and their pods connect. If it is set, Open
	// listens on every address, so it is only for a sandbox.
	NodeAddress netip.Addr
	// Audit records the requests of everyone but administrators in AuditLog.
	Audit bool
	// Durable makes etcd sync its writes, so that they survive a power cut.
	Durable bool

	// APIServer is the path of the kube-apiserver that Start runs.
	APIServer string
	// APIServerArgs come last, and so override that one's built-in flags.
	APIServerArgs []string
}

func (o Options) pkiDir() string { return filepath.Join(o.Dir, "pki") }

func (o Options) logDir() string { return cmp.Or(o.LogDir, filepath.Join(o.Dir, "logs")) }

func (o Options) logFile(name string) string { return filepath.Join(o.logDir(), name+".log") }

// ControlPlane is what the etcd members and the API servers of a cluster share.
type ControlPlane struct {
	options Options
	ca      *pki.Authority
	admin   pki.Pair
	etcd    *etcdCluster
	// sharedArgs are the same for every API server.
	sharedArgs []string
	port       int
	// Open makes a balancer, and Start its only API server.
	balancer *balancer
	only     *APIServer
	// staleServers says that some may still write with the key before the present one.
	staleServers bool

	closers  []io.Closer
	stopOnce sync.Once
	stopErr  error
}

// Start runs one etcd member that can have no peers and one API server, as tests
// need. It returns once that is ready, and the built-in roles and system namespaces
// exist. The context bounds only the start.
func Start(ctx context.Context, o Options) (*ControlPlane, error) {
	return prepared(o, func(c *ControlPlane) error {
		etcd, err := c.etcd.start(ctx, 1, o.logDir())
		if err != nil {
			return err
		}
		c.closers = append(c.closers, etcd)
		server, err := c.StartAPIServer(ctx, Server{Path: o.APIServer, Args: o.APIServerArgs, Etcd: etcd, LogDir: o.logDir(), port: o.Port})
		if err != nil {
			return err
		}
		c.port, c.only, c.closers = server.port, server, append(c.closers, server)
		return nil
	})
}

// Open starts only a balancer, for the API servers that StartAPIServer will add.
// Those encrypt Secrets, once SetKey has given them a key.
func Open(o Options) (*ControlPlane, error) {
	return prepared(o, func(c *ControlPlane) (err error) {
		if c.etcd.peers, err = openPeers(o.Dir); err != nil {
			return err
		}
		if c.balancer, err = listen(o); err != nil {
			return err
		}
		c.port, c.closers = c.balancer.port(), append(c.closers, c.balancer)
		c.sharedArgs = append(c.sharedArgs, "--encryption-provider-config="+filepath.Join(o.Dir, keyringFile), "--enable-bootstrap-token-auth")
		return nil
	})
}

func prepared(o Options, then func(*ControlPlane) error) (*ControlPlane, error) {
	if o.Dir == "" {
		return nil, errors.New("a control plane needs a folder")
	}
	if len(o.ServiceCIDRs) == 0 {
		o.ServiceCIDRs = []string{"10.96.0.0/16"}
	}
	c := &ControlPlane{options: o}
	err := c.prepare()
	if err == nil {
		err = then(c)
	}
	if err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *ControlPlane) prepare() error {
	o := c.options
	for _, dir := range []string{o.Dir, o.pkiDir(), o.logDir()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	if err := os.Chmod(o.Dir, 0o700); err != nil {
		return err
	}
	// A second etcd would wait for the first one's database without end.
	lock, err := process.TryLock(filepath.Join(o.Dir, "etcd.lock"))
	if err != nil {
		return fmt.Errorf("start a control plane in %s: %w", o.Dir, err)
	}
	c.closers = append(c.closers, lock)
	if c.ca, err = pki.OpenAuthority(o.pkiDir(), "ca"); err != nil {
		return err
	}
	if c.admin, err = c.ca.Client("admin", "system:masters"); err != nil {
		return err
	}
	if c.etcd, err = newEtcdCluster(o); err != nil {
		return err
	}
	c.sharedArgs, err = c.apiServerArgs()
	return err
}

// Port is where clients connect, on 127.0.0.1.
func (c *ControlPlane) Port() int { return c.port }

// AuditLog is the file of audit events, one JSON object a line.
func (c *ControlPlane) AuditLog() string { return c.options.logFile("audit") }

// LogFile is where a component of that name should log.
func (c *ControlPlane) LogFile(name string) string { return c.options.logFile(name) }

// Err explains an exit of Start's API server that Stop did not ask for.
func (c *ControlPlane) Err() error { return c.only.Err() }

// Stop ends what Start or Open began, and keeps the folder. It may be called again.
func (c *ControlPlane) Stop() error {
	c.stopOnce.Do(func() {
		for _, closer := range slices.Backward(c.closers) {
			c.stopErr = errors.Join(c.stopErr, closer.Close())
		}
	})
	return c.stopErr
}
