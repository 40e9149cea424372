package localcluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/customise"
	"github.com/tropopause/tropopause/internal/realnode"
)

// boot is one spell of an instance's power.
type boot struct {
	*instance
	// ctx ends with the power, or with the cause that crash is given.
	ctx   context.Context
	crash context.CancelCauseFunc
	began time.Time
	// member is set on the control plane, and real on a real node.
	member *member
	real   *realnode.Config

	parts sync.WaitGroup
}

func newBoot(power context.Context, in *instance) *boot {
	b := &boot{instance: in, began: time.Now()}
	b.ctx, b.crash = context.WithCancelCause(power)
	if in.shape.Setup.Role == clusterspec.ControlPlane {
		b.member = &member{boot: b, keepers: map[string]*keeper{}}
	}
	return b
}

// keep runs a part of the node until the boot ends. The part's failure ends it.
func (b *boot) keep(run func(context.Context) error) {
	b.parts.Go(func() {
		if err := run(b.ctx); err != nil {
			b.crash(err)
		}
	})
}

// end returns once all that the boot started has gone.
func (b *boot) end() error {
	b.crash(nil)
	b.parts.Wait()
	if b.member != nil {
		return b.member.end()
	}
	return nil
}

func (b *boot) run() error {
	if err := b.powerOn(); err != nil {
		return err
	}
	// The scheduler and the managers do not wait for each other.
	var clients errgroup.Group
	for _, step := range b.shape.Setup.Steps {
		if slices.Contains(clientNames(), step.Name) {
			clients.Go(func() error {
				err := b.take(step)
				if err != nil {
					b.crash(err)
				}
				return err
			})
			continue
		}
		if err := clients.Wait(); err != nil {
			return err
		}
		if err := b.take(step); err != nil {
			return err
		}
	}
	return clients.Wait()
}

// powerOn gives the instance its root, with the file assets in it.
func (b *boot) powerOn() error {
	if err := os.MkdirAll(b.logDir(), 0o700); err != nil || b.hosted() {
		return err
	}
	if b.shape.Setup.Real {
		return b.powerOnRealNode()
	}
	if err := os.MkdirAll(b.root(), 0o700); err != nil {
		return err
	}
	return customise.WriteFiles(b.shape.Setup.Files, "/", b.root())
}

func (b *boot) take(step shape.Step) error {
	c := b.cluster
	if len(step.Command) > 0 {
		return b.runHook(step)
	}
	var gate chan struct{}
	switch {
	case step.Name == shape.CloudManager && b.hosted():
		// The walk then sees the nodes as they register.
		gate = c.nodesRegistered
	case step.Name == shape.Kubelet || slices.Contains(clientNames(), step.Name):
		gate = c.apiPrepared
	}
	if gate != nil {
		if err := awaitClosed(b.ctx, gate); err != nil {
			return err
		}
	}
	ctx, cancel := c.patiently(b.ctx)
	defer cancel()
	switch step.Name {
	case shape.Etcd:
		return b.member.startEtcd(ctx)
	case shape.APIServer:
		return b.member.startAPIServer(ctx)
	case shape.Scheduler, shape.CoreManager, shape.CloudManager:
		return b.member.startClient(ctx, step.Name)
	case shape.Containerd:
		if b.real == nil {
			return nil
		}
		return b.real.Step(ctx, step)
	case shape.Kubelet:
		return b.startKubelet(ctx, step)
	}
	return fmt.Errorf("the step %s is a later release's", step.Name)
}

func (b *boot) runHook(hook shape.Step) error {
	if b.real != nil {
		return b.real.Step(b.ctx, hook)
	}
	return customise.RunHook(b.ctx, hook, customise.Place{
		Root: b.root(), LogDir: b.logDir(), Path: filepath.Dir(b.programs.Kubectl),
		Env: append(b.hookEnv(), "KUBECONFIG="+b.cluster.Kubeconfig()),
	})
}

func (in *instance) hookEnv() []string {
	setup := in.shape.Setup
	return []string{
		"TROPOPAUSE_CLUSTER=" + in.cluster.name, "TROPOPAUSE_GROUP=" + setup.Group, "TROPOPAUSE_INSTANCE=" + in.shape.Name,
		"TROPOPAUSE_ROLE=" + string(setup.Role), "TROPOPAUSE_ZONE=" + setup.Zone,
	}
}

// startKubelet returns once the instance has a Node, with its labels.
func (b *boot) startKubelet(ctx context.Context, step shape.Step) error {
	err := await(ctx, func() error { return b.deleteEarlierNode(ctx) })
	if err != nil {
		return fmt.Errorf("delete the Node of an earlier instance: %w", err)
	}
	if b.real != nil {
		err = b.real.Step(ctx, step)
	} else {
		err = b.startSimulatedNode()
	}
	if err != nil {
		return err
	}
	if err := b.awaitRegistration(ctx); err != nil {
		return fmt.Errorf("it has not registered: %w (logs: %s)", err, b.logDir())
	}
	return nil
}
