// Package controlplane runs etcd and a real kube-apiserver on loopback, for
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
	"sync"

	"github.com/tropopause/tropopause/internal/pki"
	"github.com/tropopause/tropopause/internal/process"
)

const loopback = "127.0.0.1"

// Options describe a control plane. Dir and APIServer are required.
type Options struct {
	// Dir holds all state, and is made private. Starting again on the same
	// folder keeps the objects and the credentials.
	Dir string
	// LogDir holds the logs. The default is a folder in Dir.
	LogDir string
	// APIServer is the path of the kube-apiserver program.
	APIServer string
	// ServiceCIDRs has one range for each IP family. The default is 10.96.0.0/16.
	ServiceCIDRs []string
	// APIServerArgs come last, and so override the built-in flags.
	APIServerArgs []string
	// Port is the API server's port. Zero picks a free one.
	Port int
	// NodeAddress is where real nodes and their pods reach the API server. If it is
	// set, the server listens on every address, so it is only for a sandbox.
	NodeAddress netip.Addr
	// Audit records the requests of everyone but administrators in AuditLog.
	Audit bool
	// Durable makes etcd sync its writes, so that they survive a power cut.
	Durable bool
}

func (o Options) pkiDir() string { return filepath.Join(o.Dir, "pki") }

func (o Options) logDir() string { return cmp.Or(o.LogDir, filepath.Join(o.Dir, "logs")) }

func (o Options) logFile(name string) string { return filepath.Join(o.logDir(), name+".log") }

// ControlPlane is a running etcd and API server.
type ControlPlane struct {
	options   Options
	lock      io.Closer
	ca        *pki.Authority
	admin     pki.Pair
	etcd      *etcd
	apiServer *process.Process
	port      int

	stopOnce sync.Once
	stopErr  error
}

// Start returns once the API server is ready and the built-in roles and system
// namespaces exist. The context bounds only the start.
func Start(ctx context.Context, o Options) (*ControlPlane, error) {
	if o.Dir == "" || o.APIServer == "" {
		return nil, errors.New("a control plane needs a folder and the path of kube-apiserver")
	}
	if len(o.ServiceCIDRs) == 0 {
		o.ServiceCIDRs = []string{"10.96.0.0/16"}
	}
	c := &ControlPlane{options: o}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *ControlPlane) start(ctx context.Context) (err error) {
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
	if c.lock, err = process.TryLock(filepath.Join(o.Dir, "etcd.lock")); err != nil {
		return fmt.Errorf("start a control plane in %s: %w", o.Dir, err)
	}
	if c.ca, err = pki.OpenAuthority(o.pkiDir(), "ca"); err != nil {
		return err
	}
	if c.admin, err = c.ca.Client("admin", "system:masters"); err != nil {
		return err
	}
	if c.etcd, err = startEtcd(ctx, o); err != nil {
		return err
	}
	return c.startAPIServer(ctx)
}

// Port is the API server's port on 127.0.0.1.
func (c *ControlPlane) Port() int { return c.port }

// AuditLog is the file of audit events, one JSON object a line.
func (c *ControlPlane) AuditLog() string { return c.options.logFile("audit") }

// LogFile is where a component of that name should log.
func (c *ControlPlane) LogFile(name string) string { return c.options.logFile(name) }

// Done is closed when the API server has exited.
func (c *ControlPlane) Done() <-chan struct{} { return c.apiServer.Done() }

// Err explains an exit of the API server that Stop did not ask for.
func (c *ControlPlane) Err() error { return c.apiServer.Err() }

// Stop ends the API server and then etcd, and keeps the folder. It may be
// called again.
func (c *ControlPlane) Stop() error {
	c.stopOnce.Do(func() {
		if c.apiServer != nil {
			c.stopErr = c.apiServer.Stop()
		}
		if c.etcd != nil {
			c.stopErr = errors.Join(c.stopErr, c.etcd.stop())
		}
		if c.lock != nil {
			c.stopErr = errors.Join(c.stopErr, c.lock.Close())
		}
	})
	return c.stopErr
}
