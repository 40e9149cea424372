package localcluster

import (
	"context"
	"errors"
	"io"
	"time"

	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/socketcall"
	"github.com/tropopause/tropopause/internal/version"
)

type operation string

const (
	// opState is the part of the status that costs nothing.
	opState     operation = "state"
	opStatus    operation = "status"
	opStop      operation = "stop"
	opDashboard operation = "dashboard"
	// opAwait waits for the start, and for the nodes to be of use.
	opAwait operation = "await"
	opApply operation = "apply"
	opRoll  operation = "rolling-update"
)

// request is what a command asks of the process that runs a cluster. That may be of another
// release, so state, status and stop must stay as they are.
type request struct {
	Operation    operation
	Release      string
	Plan         *Plan
	Roll         RollingUpdate
	DrainTimeout time.Duration
}

type reply struct {
	Status   Status
	Link     string
	Replaced []string
}

func (c *Cluster) answer() (stop func() error, err error) {
	return socketcall.Serve(klog.NewContext(c.alive, c.logger), c.folder.path(controlSocket), c.handle)
}

func (c *Cluster) handle(ctx context.Context, r request, progress io.Writer) (answer reply, err error) {
	switch r.Operation {
	case opStop:
		c.fail(ErrStopped)
		return answer, nil
	case opState:
		answer.Status.State = c.state()
		return answer, nil
	case opStatus:
		answer.Status, err = c.status(ctx)
		return answer, err
	}
	if r.Release != version.String() {
		return answer, errors.New("the cluster was started by local-cluster " + version.String() + ": run 'local-cluster stop', and then this again")
	}
	if r.Operation == opDashboard {
		answer.Link, err = c.DashboardLink(ctx)
		return answer, err
	}
	if len(c.changing) > 0 && r.Operation != opAwait {
		say(progress, waitingNotice)
	}
	select {
	case c.changing <- struct{}{}:
		defer func() { <-c.changing }()
	case <-ctx.Done():
		return answer, context.Cause(ctx)
	}
	switch r.Operation {
	case opAwait:
		if err = failuresOf(c.all()); err == nil {
			err = c.awaitUsable(ctx, c.all(), c.runs(shape.CloudManager))
		}
	case opApply:
		err = c.apply(ctx, *r.Plan, r.DrainTimeout, progress)
	case opRoll:
		answer.Replaced, err = c.roll(ctx, r.Roll, r.DrainTimeout, progress)
	}
	return answer, err
}
