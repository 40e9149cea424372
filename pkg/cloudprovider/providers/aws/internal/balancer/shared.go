package balancer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

func (b *Balancers) needsTidying(d *decider) bool {
	return d.seen.balancer != nil && (len(without(d.seen.balancer.groups, d.groups)) > 0 || b.hasUnclaimedRules(d))
}

// foreseeTidying lists what tidyUp will do once the balancer has the groups that d gives it.
func (b *Balancers) foreseeTidying(ctx context.Context, d *decider) ([]step, error) {
	balancers, err := b.listBalancers(ctx)
	own := first(balancers, func(listed *balancer) bool { return listed.id == d.seen.balancer.id })
	if own == nil {
		return nil, err
	}
	own.groups = d.groups
	p := &plan{}
	p.tidyUp(d.request, d.seen, balancers)
	return p.steps(b.memory, ""), nil
}

// hasUnclaimedRules reports whether a tidying may have been cut short.
func (b *Balancers) hasUnclaimedRules(d *decider) bool {
	shared := d.seen.sharedGroup(d.cluster)
	if shared != nil && !d.config.SharedNodeRule && !b.memory.claimed(sharedGroupNeed) {
		return true
	}
	return slices.ContainsFunc(d.seen.groups, func(g *group) bool {
		return slices.ContainsFunc(g.rules, func(r rule) bool {
			return r.description == groupDescription+d.cluster.ID && (shared == nil || r.group != shared.id) && !b.memory.claimed(r.need())
		})
	})
}

// tidyUp follows a balancer's parting with a security group.
func (b *Balancers) tidyUp(ctx context.Context, r *request) error {
	groups, err := b.groups.Since(ctx, time.Now())
	if err != nil {
		return err
	}
	balancers, err := b.listBalancers(ctx)
	if err != nil || !slices.ContainsFunc(balancers, func(listed *balancer) bool { return listed.name == r.name }) {
		return err
	}
	p := &plan{}
	p.tidyUp(r, &observed{groups: groups}, balancers)
	// The Service's own claims count here, as a lagging list may not show its new groups.
	return b.newRun(owner{}).apply(ctx, p)
}

// tidyUp removes what Services share once none of the given balancers uses it: our rules
// that admit a user's group to the Nodes, and the shared group with its rules.
func (p *plan) tidyUp(r *request, seen *observed, balancers []*balancer) {
	if r.config.LeaveNodeGroups {
		return
	}
	inUse := func(group string) bool {
		return slices.ContainsFunc(balancers, func(b *balancer) bool { return slices.Contains(b.groups, group) })
	}
	shared, own := seen.sharedGroup(r.cluster), seen.ownGroup(r.owner, r.Kind)
	var admitting []*group
	for _, g := range seen.groups {
		var unused []rule
		for _, one := range g.rules {
			switch {
			case one.description != groupDescription+r.cluster.ID || inUse(one.group) || own != nil && one.group == own.id:
			case shared != nil && one.group == shared.id:
				admitting = append(admitting, g)
			default:
				unused = append(unused, one)
			}
		}
		p.revoke(g.id, unused)
	}
	// A balancer's own group is made before the balancer, and comes from another API than the list of those.
	awaitsShared := func(g *group) bool {
		return r.config.SharedNodeRule && r.cluster.Uses(g.tags) && g.tags[serviceUIDTag] != "" && !r.marks(g.tags) &&
			!slices.ContainsFunc(balancers, func(b *balancer) bool { return slices.Contains(b.groups, g.id) })
	}
	if shared != nil && !inUse(shared.id) && !slices.ContainsFunc(seen.groups, awaitsShared) {
		p.deleteSharedGroup(shared, groupRule(shared.id, groupDescription+r.cluster.ID), admitting)
	}
}

// deleteSharedGroup must revoke the rules before AWS says whether anything still has the
// group. If something does, they are put back at once.
func (p *plan) deleteSharedGroup(shared *group, admission rule, admitting []*group) {
	rules := []rule{admission}
	deletion := step{Summary: fmt.Sprintf("delete security group %s (%s)", shared.id, shared.name), Destructive: true}
	if len(admitting) > 0 {
		deletion.Old = "admitted to the Nodes by " + phrase.Count(len(admitting), "rule")
	}
	narrow := func(claimed func(need) bool) (step, bool) { return deletion, !claimed(sharedGroupNeed) }
	p.changes = append(p.changes, change{step: deletion, narrow: narrow, apply: func(ctx context.Context, r *run) error {
		return r.memory.revokeUnclaimed(ctx, r.owner.uid, []need{sharedGroupNeed}, func(unclaimed []need) error {
			if len(unclaimed) == 0 {
				return nil
			}
			for _, g := range admitting {
				if err := r.revoke(ctx, g.id, rules); err != nil {
					return err
				}
			}
			if err := r.deleteGroup(ctx, shared.id); !account.Is(err, "DependencyViolation") {
				return err
			}
			var failures []error
			for _, g := range admitting {
				failures = append(failures, r.authorize(ctx, g.id, rules))
			}
			return errors.Join(failures...)
		})
	}})
}
