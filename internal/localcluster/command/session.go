package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/tropopause/tropopause/internal/localcluster"
	"github.com/tropopause/tropopause/internal/localcluster/walk"
	"github.com/tropopause/tropopause/internal/realnode"
)

// session is what 'up' does with a cluster. It survives JSON, as with real nodes
// it takes place in the sandbox.
type session struct {
	Walk        bool
	StepTimeout time.Duration
	Began       time.Time
	// Attended says that standard input is a terminal.
	Attended bool
	// Background says that nobody reads the output as it comes.
	Background bool
}

func runInSandbox(ctx context.Context, plan localcluster.Plan, s session) error {
	return s.run(ctx, plan, os.Stdout)
}

// runHeld takes the plan's folder, and runs the cluster until it ends.
func (s session) runHeld(ctx context.Context, plan localcluster.Plan, out io.Writer) (err error) {
	held, err := plan.Hold()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, held.Close()) }()
	if !s.Background {
		if err := held.ForgetFailure(); err != nil {
			return err
		}
	}
	if plan.Spec.Real() {
		return held.RunInSandbox(ctx, s)
	}
	return s.run(ctx, plan, out)
}

func (s session) run(ctx context.Context, plan localcluster.Plan, out io.Writer) error {
	progress := &stopwatch{out: out, start: s.Began}
	cluster, err := localcluster.Start(ctx, plan, progress)
	if err != nil {
		return unlessInterrupted(ctx, err)
	}
	w := &walk.Walk{Client: cluster.Client, Cloud: cluster.Cloud, Registered: cluster.Registered, StepTimeout: s.StepTimeout, Progress: progress}
	h := hints{dir: plan.Dir, kubectl: plan.Programs.Kubectl, kubeconfig: cluster.Kubeconfig()}
	if plan.Spec.Real() {
		w.Busybox, h.sandboxed = realnode.BusyboxImage, true
	}
	if s.Background {
		// The link has a token, which must not be in a log.
		return errors.Join(s.use(ctx, cluster, w, func(*walk.Result) {}), cluster.Stop())
	}
	if h.dashboard, err = cluster.DashboardLink(ctx); err != nil {
		return errors.Join(unlessInterrupted(ctx, err), cluster.Stop())
	}
	err = s.use(ctx, cluster, w, func(result *walk.Result) {
		h.walk = result
		_, _ = io.WriteString(out, h.String())
	})
	return errors.Join(err, cluster.Stop())
}

// use returns when it is time to stop the cluster.
func (s session) use(ctx context.Context, cluster *localcluster.Cluster, w *walk.Walk, showHints func(*walk.Result)) error {
	alive, cancel := cluster.WhileAlive(ctx)
	defer cancel()
	var result *walk.Result
	if s.Walk {
		walked, err := w.Run(alive)
		if err != nil {
			return unlessInterrupted(ctx, fmt.Errorf("%w (logs: %s)", err, cluster.LogDir()))
		}
		_, _ = fmt.Fprintln(w.Progress, "The walk passed.")
		if !s.Attended {
			return context.Cause(alive)
		}
		result = &walked
	}
	showHints(result)
	<-alive.Done()
	if ctx.Err() != nil || errors.Is(context.Cause(alive), localcluster.ErrStopped) {
		return nil
	}
	return context.Cause(alive)
}

// unlessInterrupted hides an error that the user caused with Ctrl-C.
func unlessInterrupted(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}
