// Package localcluster runs a whole cluster and its cloud on one machine, with
// no root: the control plane, the scheduler, both managers, the local cloud and
// simulated nodes. It owns the folder that holds their state.
package localcluster

import (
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
)

// startTimeout leaves out the fetching of programs.
const startTimeout = 3 * time.Minute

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

// Options say which cluster to run, and where.
type Options struct {
	// Dir is the state folder. A cluster that was stopped there is resumed.
	Dir string
	// Spec must be defaulted and valid. Nil means the cluster that is in Dir, or
	// else the default one.
	Spec *spec.Cluster
	// BinDir holds this project's two managers.
	BinDir string
	// Progress gets whole lines, from several goroutines.
	Progress io.Writer
}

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
	logger       klog.Logger
	cloud        *localcloud.Cloud
	controlPlane *controlplane.ControlPlane

	// alive ends, with the cause, when any part fails.
	alive context.Context
	fail  context.CancelCauseFunc

	mu       sync.Mutex
	children []*process.Process
	// closers run last to first, after the children have stopped.
	closers []func() error
}

// Start returns once every component is ready. The context bounds only the start.
func Start(ctx context.Context, o Options) (*Cluster, error) {
	folder, err := claimFolder(o.Dir)
	if err != nil {
		return nil, err
	}
	c := &Cluster{folder: folder, progress: o.Progress, closers: []func() error{folder.lock.Close}}
	c.alive, c.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := c.start(ctx, o); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, o Options) (err error) {
	if c.spec, err = c.folder.resolve(o.Spec); err != nil {
		return err
	}
	if c.programs, err = findPrograms(ctx, c.spec, o.BinDir, c.progress); err != nil {
		return err
	}
	if _, err := process.FreePort(int(c.spec.Spec.APIServer.Port)); err != nil {
		return fmt.Errorf("spec.apiServer.port: %w", err)
	}
	if err := c.openLog(); err != nil {
		return err
	}
	ctx, cancelTimeout := context.WithTimeoutCause(klog.NewContext(ctx, c.logger), startTimeout, fmt.Errorf("gave up after %s", startTimeout))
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
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.startComponent(ctx, components.scheduler) })
	group.Go(func() error { return c.startComponent(ctx, components.coreManager) })
	group.Go(func() error {
		if err := c.startNodes(ctx); err != nil {
			return err
		}
		return c.startComponent(ctx, components.cloudManager)
	})
	return group.Wait()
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
	} else if c.cloud, err = localcloud.Create(ctx, CloudDir(f.dir), localcloud.Options{}); err != nil {
		return err
	}
	c.onStop(c.cloud.Close)
	c.Cloud = c.cloud.Client()
	c.onStop(func() error { c.Cloud.Close(); return nil })
	if resumed {
		c.say("Resuming cluster %q in %s", name, f.dir)
	} else {
		c.say("Creating cluster %q in %s", name, f.dir)
		if err := f.record(c.spec); err != nil {
			return err
		}
	}
	return c.cloud.WriteProviderConfig(f.path(cloudConfigFile), name)
}

func (c *Cluster) startControlPlane(ctx context.Context) (err error) {
	c.controlPlane, err = controlplane.Start(ctx, controlplane.Options{
		Dir:          c.folder.path(controlPlaneFolder),
		LogDir:       c.LogDir(),
		APIServer:    c.programs.apiServer,
		ServiceCIDRs: c.spec.Spec.Networking.ServiceCIDRs,
		Port:         int(c.spec.Spec.APIServer.Port),
		Audit:        true,
		Durable:      true,
	})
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
