package localcluster

import (
	"context"
	"errors"
	"fmt"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// instance is one machine of the cloud's, or the hosted control plane, and what runs while it has power.
type instance struct {
	cluster  *Cluster
	shape    shape.Shape
	machine  cloudapi.Instance
	programs programPaths
	// fresh says that this run made it.
	fresh bool
	// stray says that this run found it, and that the spec of the last run has no place for it.
	stray bool

	mu  sync.Mutex
	now instanceState
	// pull and ended are set while it is plugged in.
	pull  context.CancelFunc
	ended chan error
}

type phase int

const (
	off phase = iota
	booting
	up
)

type instanceState struct {
	phase phase
	// booted says that some boot has taken all its steps.
	booted bool
	// failure is why the instance was stopped, until it gets power again.
	failure error
	// member is the instance's part of the control plane, while it has power.
	member *member
	// node is the Node as the last boot first saw it.
	node *v1.Node
}

func (c *Cluster) newInstance(machine cloudapi.Instance, r record, programs programPaths) *instance {
	in := &instance{cluster: c, shape: r.Shape, machine: machine, programs: programs, now: instanceState{booted: r.Booted}}
	if r.Failure != "" {
		in.now.failure = errors.New(r.Failure)
	}
	return in
}

func (in *instance) hosted() bool { return in.shape.Name == shape.Hosted }

func (in *instance) root() string { return in.cluster.folder.path(nodesFolder, in.machine.ID) }

func (in *instance) logDir() string {
	if in.hosted() {
		return in.cluster.LogDir()
	}
	return in.cluster.folder.path(logsFolder, in.shape.Name)
}

func (in *instance) state() instanceState {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.now
}

func (in *instance) update(change func(*instanceState)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	change(&in.now)
}

func (in *instance) save() error {
	if in.hosted() {
		return nil
	}
	state := in.state()
	r := record{ID: in.machine.ID, Shape: in.shape, Booted: state.booted}
	if state.failure != nil {
		r.Failure = state.failure.Error()
	}
	return in.cluster.folder.writeRecord(r)
}

// plugIn has the instance boot whenever the cloud gives it power, until unplug.
func (in *instance) plugIn(hasPower bool) error {
	c := in.cluster
	if err := c.nameNodes(); err != nil {
		return err
	}
	// A cluster that fails is still stopped in order, so this outlives c.alive.
	ctx, pull := context.WithCancel(klog.NewContext(context.WithoutCancel(c.alive), c.logger))
	ended := make(chan error, 1)
	in.mu.Lock()
	defer in.mu.Unlock()
	in.pull, in.ended = pull, ended
	if hasPower {
		in.now.phase, in.now.failure = booting, nil
	}
	go func() { ended <- in.follow(ctx) }()
	return nil
}

func (in *instance) follow(ctx context.Context) error {
	defer in.update(func(s *instanceState) { s.phase = off })
	if in.hosted() {
		return in.whilePowered(ctx)
	}
	if err := in.cluster.cloud.WhileRunning(ctx, in.machine.ID, in.whilePowered); err != nil || ctx.Err() != nil {
		return err
	}
	// The cloud closes only after ctx has ended, so the instance is terminated.
	return removeRoot(in.root())
}

// unplug cuts the power, and returns once nothing of the instance runs.
func (in *instance) unplug() error {
	in.mu.Lock()
	pull, ended := in.pull, in.ended
	in.pull, in.ended = nil, nil
	in.mu.Unlock()
	if pull == nil {
		return nil
	}
	pull()
	return <-ended
}

// whilePowered boots the instance, and stops it if a step fails or a part dies for good.
func (in *instance) whilePowered(power context.Context) error {
	c := in.cluster
	b := newBoot(power, in)
	in.update(func(s *instanceState) { s.phase, s.failure, s.member = booting, nil, b.member })
	err := b.run()
	if err == nil {
		in.update(func(s *instanceState) { s.booted = true })
		err = in.save()
	}
	if err == nil {
		in.update(func(s *instanceState) { s.phase = up })
	} else {
		b.crash(err)
	}
	<-b.ctx.Done()
	var failure error
	switch {
	case power.Err() != nil:
	case c.alive.Err() != nil:
		// The steps of a cluster that is stopping fail for no fault of the instance's.
		<-power.Done()
	case in.hosted():
		failure = context.Cause(b.ctx)
		c.fail(failure)
		<-power.Done()
	default:
		failure = fmt.Errorf("%s is stopped: %w", in.shape.Name, context.Cause(b.ctx))
		say(c.progress, "%v", failure)
	}
	err = b.end()
	if failure != nil && !in.hosted() {
		in.update(func(s *instanceState) { s.failure = failure })
		err = errors.Join(err, in.save(), c.Cloud.SetInstanceState(context.WithoutCancel(power), in.machine.ID, cloudapi.Stopped))
	}
	in.update(func(s *instanceState) { s.phase, s.member = off, nil })
	return err
}

// awaitBoots waits until no instance is booting. If strict, it returns the first
// failure of one that this run made.
func awaitBoots(ctx context.Context, instances []*instance, strict bool) error {
	return await(ctx, func() (missing error) {
		for _, in := range instances {
			switch state := in.state(); {
			case state.phase == booting:
				missing = fmt.Errorf("%s is still booting", in.shape.Name)
			case state.failure != nil && strict && in.fresh:
				return final{state.failure}
			}
		}
		return missing
	})
}

func failuresOf(instances []*instance) (failures error) {
	for _, in := range instances {
		failures = errors.Join(failures, in.state().failure)
	}
	return failures
}
