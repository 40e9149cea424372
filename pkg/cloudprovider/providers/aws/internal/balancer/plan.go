package balancer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/cloud-provider/api"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

const (
	// lagRetry is the wait for a read to catch up with a write.
	lagRetry = 2 * time.Second
	// inUseRetry is the wait for AWS to let go of a deleted balancer's parts.
	inUseRetry = 5 * time.Second
)

// plan is the outcome of deciding. Deciding makes no call: only a change's apply does.
type plan struct {
	changes []change
	notices []cloudprovider.Notice
}

// step is what people are told of a change.
type step = cloudprovider.Change

// change is one write, which can be repeated.
type change struct {
	step
	apply func(context.Context, *run) error
	// narrow is set on a change that spares what other Services have claimed. It returns
	// the rest of the step, if there is any.
	narrow func(claimed func(need) bool) (step, bool)
}

func (p *plan) add(s step, apply func(context.Context, *run) error) {
	p.changes = append(p.changes, change{step: s, apply: apply})
}

// addOptional is for an action that the official IAM policy lacks. Its denial stops no other change.
func (p *plan) addOptional(action string, s step, apply func(context.Context, *run) error, ifOff ...func(*run)) {
	p.add(s, func(ctx context.Context, r *run) error {
		err := r.Optional(ctx, action, func(ctx context.Context) error { return apply(ctx, r) })
		if account.Off(err) {
			cloudprovider.Notify(ctx, cloudprovider.Notice{Message: fmt.Sprintf("could not %s: %v", s.Summary, err)})
			for _, note := range ifOff {
				note(r)
			}
			return nil
		}
		return err
	})
}

func (p *plan) notice(refused bool, format string, args ...any) {
	if n := (cloudprovider.Notice{Message: fmt.Sprintf(format, args...), Refused: refused}); !slices.Contains(p.notices, n) {
		p.notices = append(p.notices, n)
	}
}

func (p *plan) notify(ctx context.Context) {
	for _, n := range p.notices {
		cloudprovider.Notify(ctx, n)
	}
}

// run is one application of a plan.
type run struct {
	*account.Account
	owner  owner
	memory *memory
	// ids maps the names of what this run made to their ids. A plan refers to a resource
	// that does not exist yet by its name.
	ids      map[string]string
	hostname string
	// stayedPut is true once a move to other subnets has been denied. Probes still come from the old ones.
	stayedPut bool
	// forgetInstances drops them from the cache.
	forgetInstances func(ids ...string)
}

func (r *run) id(nameOrID string) string {
	if id, made := r.ids[nameOrID]; made {
		return id
	}
	return nameOrID
}

func (r *run) allIDs(namesOrIDs []string) (ids []string) {
	for _, nameOrID := range namesOrIDs {
		ids = append(ids, r.id(nameOrID))
	}
	return ids
}

// create makes a resource, and remembers that it may exist even if the call fails.
func (r *run) create(name string, call func() (id string, err error)) error {
	r.memory.expect(r.owner.uid, name)
	id, err := call()
	switch {
	case account.Is(err, "DuplicateLoadBalancerName", "DuplicateTargetGroupName", "InvalidGroup.Duplicate"):
		return api.NewRetryError("it exists, but AWS does not show it yet", lagRetry)
	case refused(err):
		r.memory.saw(r.owner.uid, name)
		return err
	case err != nil:
		return err
	case id == "":
		return account.ErrEmptyReply
	}
	r.ids[name] = id
	return nil
}

// apply stops at the first failure. The next sync observes and decides afresh.
func (r *run) apply(ctx context.Context, p *plan) error {
	for _, c := range p.changes {
		err := c.apply(ctx, r)
		if len(r.ids) > 0 && account.Is(err, "InvalidGroup.NotFound", "InvalidSecurityGroup", "LoadBalancerNotFound", "TargetGroupNotFound") {
			err = api.NewRetryError("AWS does not show what was just made: "+err.Error(), lagRetry)
		}
		if err != nil {
			return fmt.Errorf("could not %s: %w", c.Summary, err)
		}
		klog.FromContext(ctx).V(2).Info("Applied a change to the cloud", "change", c.Summary)
	}
	return nil
}
