package balancer

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
)

// UpdateLoadBalancer goes by the balancer as it is, and of the annotations reads only the
// Nodes' labels. Backends thus stay current while the Service asks for something wrong.
func (b *Balancers) UpdateLoadBalancer(ctx context.Context, clusterName string, service *v1.Service, nodes []*v1.Node) error {
	r := b.newRequest(clusterName, service)
	if r.HandedOff {
		return upstream.ImplementedElsewhere
	}
	seen, err := b.observeForUpdate(ctx, r, nodes)
	if err != nil {
		return err
	}
	p, needsMore := decideBackends(r, seen)
	p.notify(ctx)
	if err := b.newRun(r.owner).apply(ctx, p); err != nil || !needsMore || admit(r, seen.balancer) != nil {
		return err
	}
	return errOf(b.EnsureLoadBalancer(ctx, clusterName, service, nodes))
}

func (b *Balancers) observeForUpdate(ctx context.Context, r *request, nodes []*v1.Node) (o *observed, err error) {
	began := time.Now()
	o = &observed{name: r.name}
	if o.balancer, err = b.findEither(ctx, r.Kind, r.name); err != nil {
		return nil, err
	} else if o.balancer == nil {
		return nil, fmt.Errorf("balancer %s does not exist", r.name)
	}
	if o.backends, err = b.observeBackends(ctx, nodes, r.NodeLabels); err != nil {
		return nil, err
	}
	if !b.config.LeaveNodeGroups {
		if o.groups, err = b.groups.Since(ctx, began); err != nil {
			return nil, err
		}
	}
	if o.balancer.kind == annotation.Classic {
		return o, nil
	}
	if err := b.observeListeners(ctx, o, began); err != nil {
		return nil, err
	}
	return o, b.observeTargets(ctx, o, o.servingGroups(r))
}

// servingGroups are the target groups that the listeners use, less any that a user added.
func (o *observed) servingGroups(r *request) []*targetGroup {
	return slices.DeleteFunc(slices.Clone(o.targetGroups), func(g *targetGroup) bool {
		return !slices.ContainsFunc(o.listeners, func(l listener) bool { return l.targetGroup == g.arn }) ||
			!o.owns(r.owner, g) && !slices.ContainsFunc(r.ports, func(p port) bool { return p.nodePort == g.nodePort })
	})
}

// decideBackends also reports whether the new backends need more than it can work out: a
// subnet in another zone, or rules for which there is no model.
func decideBackends(r *request, seen *observed) (p *plan, needsMore bool) {
	p = &plan{}
	var added []string
	if seen.balancer.kind == annotation.Classic {
		added = p.setClassicTargets(seen.balancer, seen.backends)
	}
	serving := seen.servingGroups(r)
	for _, g := range serving {
		added = append(added, p.setNetworkTargets(g, seen.targets[g.arn], seen.backends)...)
	}
	p.warnOfUnusable(seen, r.cluster.TagKey())
	needsMore = len(added) > 0 && slices.ContainsFunc(seen.backends.usable, func(i *instances.Instance) bool {
		return !slices.Contains(seen.balancer.zones, i.Zone) && slices.Contains(added, i.ID)
	})
	if r.config.LeaveNodeGroups {
		return p, needsMore
	}

	nodeGroups, unclear := seen.nodeGroups(r.cluster)
	p.warnOfUnclearGroups(unclear, r.cluster)
	sources := seen.balancer.groups
	if shared := seen.sharedGroup(r.cluster); shared != nil && slices.Contains(sources, shared.id) {
		sources = []string{shared.id}
	}
	var model []rule
	for _, g := range seen.groups {
		if r.cluster.Uses(g.tags) && !slices.Contains(seen.balancer.groups, g.id) || slices.Contains(nodeGroups, g) {
			model = append(model, servingRules(g, seen.balancer, sources, serving)...)
		}
	}
	for _, g := range nodeGroups {
		if len(servingRules(g, seen.balancer, sources, serving)) == 0 {
			p.allow(g.id, lacking(model, g.rules), nil)
		}
	}
	return p, needsMore || len(model) == 0 && len(nodeGroups) > 0
}

// servingRules are those of a group that admit a balancer, or none if its traffic is not admitted.
func servingRules(g *group, b *balancer, sources []string, targetGroups []*targetGroup) []rule {
	direct := slices.DeleteFunc(slices.Clone(g.rules), func(r rule) bool {
		return !slices.Contains(sources, r.group) && r.description != clientDescription+b.name
	})
	if len(direct) == 0 {
		return nil
	}
	return append(direct, slices.DeleteFunc(slices.Clone(g.rules), func(r rule) bool {
		if r.description == mtuDescription {
			return !slices.ContainsFunc(direct, func(client rule) bool { return client.cidr == r.cidr })
		}
		return !strings.HasPrefix(r.description, healthDescription) ||
			!slices.ContainsFunc(targetGroups, func(t *targetGroup) bool { return probePort(t.probe, t.nodePort) == r.from })
	})...)
}
