// Package localcluster runs a whole cluster and its cloud on one machine: the
// control plane, the scheduler, both managers, the local cloud, and nodes that are
// simulated or, with root, real. It owns the folder that holds their state, and
// keeps them to a spec.
package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/controlplane"
	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/sandbox"
)

const pollInterval = 100 * time.Millisecond

// Cluster is a running cluster.
type Cluster struct {
	// Client and Cloud act as the administrator.
	Client kubernetes.Interface
	Cloud  *cloudapi.Client
	// Registered has the Node of each running instance with the role Node, as it was
	// when this run first saw it. A hosted cloud manager starts only after that.
	Registered []v1.Node

	name         string
	progress     io.Writer
	folder       *folder
	cgroup       sandbox.Cgroup
	logger       klog.Logger
	cloud        *localcloud.Cloud
	controlPlane *controlplane.ControlPlane
	rights       rights
	// ranCloudManager says that a member has started one in this run.
	ranCloudManager atomic.Bool
	// baseImages are the archives that every real node imports.
	baseImages []string

	// alive ends, with the cause, when a part fails that the cluster cannot do without.
	alive context.Context
	fail  context.CancelCauseFunc
	// These are closed, in this order, as the start goes on.
	apiPrepared, nodesRegistered, started chan struct{}
	// changing has room for the one start, apply or rolling update that may run.
	changing chan struct{}
	// standIns are by member, and belong to whoever holds changing.
	standIns map[int]*standIn

	mu        sync.Mutex
	current   *target
	instances map[string]*instance
	// closers run last to first, after the instances have stopped.
	closers []func() error
	// stopAnswering comes first, and ends any change.
	stopAnswering func() error
}

// ErrStopped is why a cluster has ended that was asked to.
var ErrStopped = errors.New("the cluster has stopped")

// Start returns once every instance has booted, or has failed to and is stopped.
// The context bounds only the start. Progress gets whole lines, from several goroutines.
func Start(ctx context.Context, p Plan, progress io.Writer) (*Cluster, error) {
	wanted, err := p.target()
	if err != nil {
		return nil, err
	}
	c := &Cluster{
		name: p.Spec.Cluster.Name, folder: &folder{dir: p.Dir}, cgroup: p.Cgroup, progress: progress,
		apiPrepared: make(chan struct{}), nodesRegistered: make(chan struct{}), started: make(chan struct{}),
		changing: make(chan struct{}, 1), standIns: map[int]*standIn{}, current: wanted, instances: map[string]*instance{},
		stopAnswering: func() error { return nil },
	}
	c.alive, c.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	c.changing <- struct{}{}
	if err := c.start(ctx, p.Revision); err != nil {
		if c.alive.Err() != nil {
			err = context.Cause(c.alive)
		}
		if errors.Is(err, controlplane.ErrDamaged) {
			err = c.folder.unusable(err)
		}
		return nil, errors.Join(err, c.Stop())
	}
	close(c.started)
	<-c.changing
	return c, nil
}

func (c *Cluster) target() *target {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

func (c *Cluster) sandboxed() bool { return c.cgroup != nil }

// all lists the instances, with a hosted control plane, by name.
func (c *Cluster) all() []*instance {
	c.mu.Lock()
	defer c.mu.Unlock()
	var all []*instance
	for _, in := range c.instances {
		all = append(all, in)
	}
	slices.SortFunc(all, func(a, b *instance) int { return strings.Compare(a.shape.Name, b.shape.Name) })
	return all
}

// instance returns nil if there is none of that name.
func (c *Cluster) instance(name string) *instance {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.instances[name]
}

// members lists the parts of the control plane that have power.
func (c *Cluster) members() (members []*member) {
	for _, in := range c.all() {
		if m := in.state().member; m != nil {
			members = append(members, m)
		}
	}
	return members
}

func say(progress io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(progress, format+"\n", args...)
}

func (c *Cluster) onStop(closer func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closers = append(c.closers, closer)
}

// WhileAlive returns a context that also ends when the cluster does. Its cause then says why.
func (c *Cluster) WhileAlive(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(c.alive, func() { cancel(context.Cause(c.alive)) })
	return ctx, func() { stop(); cancel(nil) }
}

// patiently bounds one thing that should not take long, even on a busy machine.
func (c *Cluster) patiently(ctx context.Context) (context.Context, context.CancelFunc) {
	if c.sandboxed() {
		return within(ctx, 10*time.Minute)
	}
	return within(ctx, 3*time.Minute)
}

func within(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("gave up after %s", timeout))
}

// final is an error that await does not wait out.
type final struct{ error }

// await repeats a check, which says what is missing, until it passes.
func await(ctx context.Context, check func() error) error {
	var missing error
	for {
		err := check()
		if outcome, ok := errors.AsType[final](err); ok || err == nil {
			return outcome.error
		}
		// A check that was cut short knows less than the one before it.
		if missing == nil || ctx.Err() == nil {
			missing = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", missing, context.Cause(ctx))
		case <-time.After(pollInterval):
		}
	}
}

func awaitClosed(ctx context.Context, gate <-chan struct{}) error {
	select {
	case <-gate:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func closed(gate <-chan struct{}) bool {
	select {
	case <-gate:
		return true
	default:
		return false
	}
}

// Kubeconfig is the administrator's kubeconfig file.
func (c *Cluster) Kubeconfig() string { return c.folder.path(kubeconfigFile) }

// LogDir holds the logs of a hosted control plane, and a folder for each instance's.
func (c *Cluster) LogDir() string { return c.folder.path(logsFolder) }

// Stop ends everything that Start began, and keeps the state. It may be called again.
func (c *Cluster) Stop() error {
	c.fail(ErrStopped)
	err := c.stopAnswering()
	// Managers give up their leases while there is still an API.
	for _, stop := range []func(*member){(*member).stopClients, (*member).stopAPIServer} {
		var stopping sync.WaitGroup
		for _, m := range c.members() {
			stopping.Go(func() { stop(m) })
		}
		stopping.Wait()
	}
	var instances errgroup.Group
	for _, in := range c.all() {
		instances.Go(in.unplug)
	}
	err = errors.Join(err, instances.Wait())
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, closer := range slices.Backward(c.closers) {
		err = errors.Join(err, closer())
	}
	c.instances, c.closers = map[string]*instance{}, nil
	return err
}
