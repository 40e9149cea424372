// Package localcluster runs a whole cluster and its cloud on one machine: the
// control plane, the scheduler, both managers, the local cloud, and nodes that are
// simulated or, with root, real. It owns the folder that holds their state.
package localcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/tropopause/tropopause/internal/controlplane"
	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcluster/spec"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/internal/sandbox"
)

// These leave out the fetching of programs.
const (
	startTimeout     = 3 * time.Minute
	realStartTimeout = 10 * time.Minute
)

const csiDriver = "local.tropopause.dev"

const storage = `apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: ` + csiDriver + `}
spec: {attachRequired: true}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: ` + csiDriver + `
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
`

// Cluster is a running cluster.
type Cluster struct {
	// Client and Cloud act as the administrator.
	Client kubernetes.Interface
	Cloud  *cloudapi.Client
	// Registered has the Node of each running instance, as it was before the
	// cloud manager started.
	Registered []v1.Node

	spec         *spec.Cluster
	progress     io.Writer
	folder       *folder
	programs     programPaths
	cgroup       sandbox.Cgroup
	logger       klog.Logger
	cloud        *localcloud.Cloud
	controlPlane *controlplane.ControlPlane
	dashboard    *dashboardServer

	// alive ends, with the cause, when any part fails.
	alive context.Context
	fail  context.CancelCauseFunc

	mu       sync.Mutex
	children []*process.Process
	// closers run last to first, after the children have stopped.
	closers []func() error
}

// Start returns once every component is ready. The context bounds only the
// start. Progress gets whole lines, from several goroutines.
func Start(ctx context.Context, p Plan, progress io.Writer) (*Cluster, error) {
	c := &Cluster{spec: p.Spec, folder: &folder{dir: p.Dir}, programs: p.Programs, cgroup: p.Cgroup, progress: progress}
	c.alive, c.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) error {
	timeout := startTimeout
	if c.spec.Spec.Nodes.Real {
		if err := c.setUpRouter(); err != nil {
			return err
		}
		timeout = realStartTimeout
	}
	if _, err := process.FreePort(int(c.spec.Spec.APIServer.Port)); err != nil {
		return fmt.Errorf("spec.apiServer.port: %w", err)
	}
	if err := c.openLog(); err != nil {
		return err
	}
	ctx, cancelTimeout := context.WithTimeoutCause(klog.NewContext(ctx, c.logger), timeout, fmt.Errorf("gave up after %s", timeout))
	defer cancelTimeout()
	ctx, cancel := c.WhileAlive(ctx)
	defer cancel()

	// What needs no cluster comes first, so that a bad flag fails at once.
	components, err := c.components(ctx)
	if err != nil {
		return err
	}
	if err := c.startCloud(ctx); err != nil {
		return err
	}
	if err := c.startControlPlane(ctx); err != nil {
		return err
	}
	if err := c.openDoor(); err != nil {
		return err
	}
	group, starting := errgroup.WithContext(ctx)
	group.Go(func() error { return c.startComponent(starting, components.scheduler) })
	group.Go(func() error { return c.startComponent(starting, components.coreManager) })
	group.Go(func() error {
		if err := c.startNodes(starting); err != nil {
			return err
		}
		return c.startComponent(starting, components.cloudManager)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	return c.awaitReadyNodes(ctx)
}

func (c *Cluster) openLog() error {
	if err := c.folder.rotateLogs(); err != nil {
		return fmt.Errorf("rotate the logs: %w", err)
	}
	log, err := os.OpenFile(c.folder.path(logsFolder, "local-cluster.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	c.onStop(log.Close)
	c.logger = textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(log)))
	return nil
}

func (c *Cluster) startCloud(ctx context.Context) (err error) {
	f, name := c.folder, c.spec.Metadata.Name
	resumed := f.created()
	// A cluster that has lost its cloud must not be given an empty one: its
	// manager would take every instance and disk for gone.
	if resumed || f.has(cloudFolder) {
		if c.cloud, err = localcloud.Open(ctx, CloudDir(f.dir)); err != nil {
			return f.unusable(err)
		}
	} else if c.cloud, err = localcloud.Create(ctx, CloudDir(f.dir), localcloud.Options{Real: c.spec.Spec.Nodes.Real}); err != nil {
		return err
	}
	c.onStop(c.cloud.Close)
	// A run may have been killed between making its cloud and recording its spec.
	if c.cloud.Real != c.spec.Spec.Nodes.Real {
		return f.unusable(fmt.Errorf("spec.nodes.real: the cloud was created with %t", c.cloud.Real))
	}
	c.Cloud = c.cloud.Client()
	c.onStop(func() error { c.Cloud.Close(); return nil })
	if resumed {
		c.say("Resuming cluster %q in %s", name, f.dir)
	} else {
		c.say("Creating cluster %q in %s", name, f.dir)
	}
	if err := f.record(c.spec); err != nil {
		return err
	}
	return c.cloud.WriteProviderConfig(f.path(cloudConfigFile), name)
}

func (c *Cluster) startControlPlane(ctx context.Context) (err error) {
	options := controlplane.Options{
		Dir:          c.folder.path(controlPlaneFolder),
		LogDir:       c.LogDir(),
		APIServer:    c.programs.APIServer,
		ServiceCIDRs: c.spec.Spec.Networking.ServiceCIDRs,
		Port:         int(c.spec.Spec.APIServer.Port),
		Audit:        true,
		Durable:      true,
	}
	if c.spec.Spec.Nodes.Real {
		// Pods keep the address from one run to the next.
		options.NodeAddress, options.Port = spec.Gateway().Addr(), cmp.Or(options.Port, realAPIServerPort)
	}
	c.controlPlane, err = controlplane.Start(ctx, options)
	if errors.Is(err, controlplane.ErrDamaged) {
		return c.folder.unusable(err)
	} else if err != nil {
		return err
	}
	c.onStop(c.controlPlane.Stop)
	go c.watch(c.controlPlane)
	admin := c.controlPlane.AdminConfig()
	if c.Client, err = kubernetes.NewForConfig(admin); err != nil {
		return err
	}
	if err := c.controlPlane.WriteKubeconfig(c.Kubeconfig(), "admin", "system:masters"); err != nil {
		return err
	}
	c.say("kube-apiserver is ready at %s", admin.Host)
	if c.spec.Spec.CloudManager.Implementation == spec.None {
		return nil
	}
	return manifest.Apply(ctx, admin, []byte(storage))
}

// watch fails the cluster if a part exits by itself.
func (c *Cluster) watch(part interface {
	Done() <-chan struct{}
	Err() error
}) {
	<-part.Done()
	if err := part.Err(); err != nil {
		c.fail(err)
	}
}

func (c *Cluster) say(format string, args ...any) {
	_, _ = fmt.Fprintf(c.progress, format+"\n", args...)
}

func (c *Cluster) onStop(closer func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closers = append(c.closers, closer)
}

// WhileAlive returns a context that also ends when a part of the cluster fails.
// Its cause then says which, and why.
func (c *Cluster) WhileAlive(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(c.alive, func() { cancel(context.Cause(c.alive)) })
	return ctx, func() { stop(); cancel(nil) }
}

// Kubeconfig is the administrator's kubeconfig file.
func (c *Cluster) Kubeconfig() string { return c.folder.path(kubeconfigFile) }

// LogDir holds a log for each component, and the audit log.
func (c *Cluster) LogDir() string { return c.folder.path(logsFolder) }

// Stop ends everything that Start began, and keeps the state. It may be called again.
func (c *Cluster) Stop() error {
	c.fail(errors.New("the cluster has stopped"))
	c.mu.Lock()
	defer c.mu.Unlock()
	var children errgroup.Group
	for _, child := range c.children {
		children.Go(child.Stop)
	}
	err := children.Wait()
	for _, closer := range slices.Backward(c.closers) {
		err = errors.Join(err, closer())
	}
	c.children, c.closers = nil, nil
	return err
}
