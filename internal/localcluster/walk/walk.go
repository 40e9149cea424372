// Package walk takes a running cluster through the managers' jobs, as a
// user would, and reports what it sees in the cluster and in the cloud.
package walk

import (
	"context"
	"fmt"
	"io"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// MinNodes leaves a node to serve after one is terminated.
const MinNodes = 2

const pollInterval = 200 * time.Millisecond

// Walk is one pass over a cluster.
type Walk struct {
	Client kubernetes.Interface
	Cloud  *cloudapi.Client
	// Registered has the Nodes as they were first seen.
	Registered []v1.Node
	// Busybox is the image that real nodes run. It is empty if they are simulated.
	Busybox string
	// StepTimeout bounds each step.
	StepTimeout time.Duration
	Progress    io.Writer

	// Each step leaves what later ones need.
	members   []member
	namespace string
	// home is where the walk's disk is attached.
	home     member
	balancer cloudapi.Balancer
	url      string
}

// member is a node and its instance.
type member struct {
	node     *v1.Node
	instance cloudapi.Instance
}

// Result says where to find what the walk made.
type Result struct {
	Namespace string
	// URL reaches the Service through its balancer.
	URL string
}

// Run takes every step. An error names the step and what it was waiting for.
func (w *Walk) Run(ctx context.Context) (Result, error) {
	if len(w.Registered) < MinNodes {
		return Result{}, fmt.Errorf("the walk terminates an instance, so it needs at least %d running, not %d", MinNodes, len(w.Registered))
	}
	steps := []struct {
		title string
		run   func(context.Context) error
	}{
		{"Tainted nodes are initialised", w.initialiseNodes},
		{"Their pod ranges are routed", w.routePodRanges},
		{"A Deployment's pods run", w.runDeployment},
		{"Its Service gets endpoints and a load balancer", w.balanceService},
		{"A claim is bound and attached", w.attachClaim},
		{"A terminated instance's Node, route and backend go", w.terminateInstance},
	}
	for i, step := range steps {
		_, _ = fmt.Fprintf(w.Progress, "Step %d of %d: %s\n", i+1, len(steps), step.title)
		ctx, cancel := context.WithTimeoutCause(ctx, w.StepTimeout, fmt.Errorf("gave up after %s", w.StepTimeout))
		err := step.run(ctx)
		cancel()
		if err != nil {
			return Result{}, fmt.Errorf("step %d (%s) failed: %w", i+1, step.title, err)
		}
	}
	return Result{Namespace: w.namespace, URL: w.url}, nil
}

func (w *Walk) say(format string, args ...any) {
	_, _ = fmt.Fprintf(w.Progress, "  "+format+"\n", args...)
}

// await repeats a check, which says what is missing, until it passes.
func await(ctx context.Context, check func() error) error {
	var missing error
	for {
		err := check()
		if err == nil {
			return nil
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
