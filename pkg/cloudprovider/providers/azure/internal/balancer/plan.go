package balancer

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// plan is the outcome of deciding. Deciding makes no call: only a step's apply does.
type plan struct {
	steps   []step
	notices []cloudprovider.Notice
}

// change is what people are told of a part of a step.
type change = cloudprovider.Change

// step is one write, which can be repeated. One with no changes waits for an operation that
// is under way, or has work only if an earlier step had.
type step struct {
	changes []change
	apply   func(context.Context, *run) error
}

func (s step) summary() string {
	var summaries []string
	for _, c := range s.changes {
		summaries = append(summaries, c.Summary)
	}
	return strings.Join(summaries, "; ")
}

func (p *plan) add(changes []change, apply func(context.Context, *run) error) {
	p.steps = append(p.steps, step{changes, apply})
}

func (p *plan) notice(refused bool, format string, args ...any) {
	p.notices = append(p.notices, cloudprovider.Notice{Message: fmt.Sprintf(format, args...), Refused: refused})
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", cloudprovider.ErrInvalidRequest, fmt.Sprintf(format, args...))
}

// run is one application of a plan, and holds what its steps learn.
type run struct {
	*Balancers
	service types.UID
	nodes   []*v1.Node
	// layout is the Service's balancer as it was last seen.
	layout layout
	// public has the addresses of its public IPs.
	public map[v1.IPFamily]netip.Addr
	// edited is true once the balancer has been changed or waited for.
	edited bool
	// foreseen is true of the run that a plan imagines, in which a new address is not known.
	foreseen bool
}

// apply stops at the first failure. The next sync observes and decides afresh.
func (r *run) apply(ctx context.Context, p *plan) error {
	for _, s := range p.steps {
		err := s.apply(ctx, r)
		switch {
		case len(s.changes) == 0 && err != nil:
			return err
		case err != nil:
			return fmt.Errorf("could not %s: %w", s.changes[0].Summary, err)
		case len(s.changes) > 0:
			klog.FromContext(ctx).V(2).Info("Applied a change to the cloud", "change", s.summary())
		}
	}
	return nil
}
