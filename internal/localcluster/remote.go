package localcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/internal/socketcall"
	"github.com/tropopause/tropopause/internal/version"
)

const waitingNotice = "Waiting for another command to finish with this cluster"

// Remote is the cluster in a state folder, as a command in another process sees it.
type Remote struct {
	Dir      string
	Progress io.Writer
}

func errNotRunning(dir string) error {
	return fmt.Errorf("no cluster is running in %s: run 'local-cluster start', or create one with 'up' or 'apply'", dir)
}

func (r Remote) folder() *folder { return &folder{dir: r.Dir} }

func (r Remote) call(ctx context.Context, q request) (reply, error) {
	if err := CheckOwner(r.Dir); err != nil {
		return reply{}, err
	}
	q.Release = version.String()
	answer, err := socketcall.Call[reply](ctx, r.folder().path(controlSocket), q, r.Progress)
	if errors.Is(err, socketcall.ErrNoAnswer) {
		err = fmt.Errorf("the cluster has ended (log: %s): %w", r.folder().path(outputFile), err)
	}
	return answer, err
}

// mustCall is for what a stopped cluster cannot do.
func (r Remote) mustCall(ctx context.Context, q request) (reply, error) {
	answer, err := r.call(ctx, q)
	if errors.Is(err, socketcall.ErrNobody) {
		err = errNotRunning(r.Dir)
	}
	return answer, err
}

// Status needs the applied spec for a cluster that is stopped.
func (r Remote) Status(ctx context.Context, applied *clusterspec.Spec) (Status, error) {
	answer, err := r.call(ctx, request{Operation: opStatus})
	if errors.Is(err, socketcall.ErrNobody) {
		return r.folder().stoppedStatus(applied)
	}
	return answer.Status, err
}

// DashboardLink is as that of Cluster.
func (r Remote) DashboardLink(ctx context.Context) (string, error) {
	answer, err := r.mustCall(ctx, request{Operation: opDashboard})
	return answer.Link, err
}

// Roll returns the names of the instances that it has replaced.
func (r Remote) Roll(ctx context.Context, update RollingUpdate, drainTimeout time.Duration) ([]string, error) {
	answer, err := r.mustCall(ctx, request{Operation: opRoll, Roll: update, DrainTimeout: drainTimeout})
	return answer.Replaced, err
}

// Apply has the running cluster take on a plan.
func (r Remote) Apply(ctx context.Context, p Plan, drainTimeout time.Duration) error {
	_, err := r.mustCall(ctx, request{Operation: opApply, Plan: &p, DrainTimeout: drainTimeout})
	return err
}

// Await waits until the Node of each running instance can be used, and names any instance that has failed.
func (r Remote) Await(ctx context.Context) error {
	_, err := r.mustCall(ctx, request{Operation: opAwait})
	return err
}

// Running waits out a start or a stop that is under way, and says how it ended.
func (r Remote) Running(ctx context.Context) (running bool, err error) {
	notice := sync.OnceFunc(func() {
		say(r.Progress, "Waiting for the cluster to finish starting or stopping. If it is an earlier release's 'up', end that with Ctrl-C")
	})
	err = await(ctx, func() error {
		if answer, err := r.call(ctx, request{Operation: opState}); err == nil && answer.Status.State == Running {
			running = true
			return nil
		}
		err := r.checkUnclaimed()
		if errors.Is(err, errRunning) {
			notice()
		}
		return err
	})
	return running, err
}

func (r Remote) checkUnclaimed() error {
	f := r.folder()
	if err := CheckOwner(r.Dir); err != nil || !f.has(markFile) {
		return final{err}
	}
	lock, err := process.TryLock(f.path(markFile))
	if errors.Is(err, process.ErrLocked) {
		return errRunning
	} else if err != nil {
		return final{err}
	}
	return final{lock.Close()}
}

// Stop returns once nothing of the cluster runs, and reports whether anything did.
func (r Remote) Stop(ctx context.Context) (wasRunning bool, err error) {
	ctx, cancel := within(ctx, 2*stopGrace)
	defer cancel()
	err = await(ctx, func() error {
		err := r.checkUnclaimed()
		if errors.Is(err, errRunning) {
			wasRunning = true
			// One that is starting does not listen yet, and one that is stopping no longer does.
			_, _ = r.call(ctx, request{Operation: opStop})
		}
		return err
	})
	return wasRunning, err
}

// Exclusively waits for other commands that change the spec, and keeps them waiting until it is closed.
func (r Remote) Exclusively(ctx context.Context) (lock io.Closer, err error) {
	if _, err := markFolder(r.Dir); err != nil {
		return nil, err
	}
	waiting := false
	err = await(ctx, func() error {
		if lock, err = process.TryLockFolder(r.Dir); !errors.Is(err, process.ErrLocked) {
			return final{err}
		}
		if !waiting {
			waiting = true
			say(r.Progress, waitingNotice)
		}
		return err
	})
	return lock, err
}
