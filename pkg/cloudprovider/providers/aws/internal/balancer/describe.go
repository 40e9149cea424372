package balancer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// DescribeLoadBalancer looks where a deletion would, so it needs nothing of the Service's spec.
func (b *Balancers) DescribeLoadBalancer(ctx context.Context, clusterName string, service *v1.Service) ([]cloudprovider.Resource, error) {
	o := newOwner(b.account.Cluster, clusterName, service)
	seen, err := b.observeRemains(ctx, o)
	if err != nil {
		return nil, err
	}
	var pieces []cloudprovider.Resource
	for _, own := range seen.own {
		pieces = append(pieces, seen.describeBalancer(own)...)
	}
	for _, g := range seen.targetGroups {
		if !seen.attached(g) && !seen.owns(o, g) {
			continue
		}
		targets, err := b.listTargets(ctx, g)
		if err != nil {
			return nil, err
		}
		pieces = append(pieces, cloudprovider.Resource{Kind: "target group", ID: g.name, Detail: g.text() + ", " + phrase.Count(len(targets), "target")})
	}
	return append(pieces, seen.describeGroups(o)...), nil
}

func (o *observed) describeBalancer(b *balancer) []cloudprovider.Resource {
	facts := []string{schemeText(b.internal), b.hostname}
	var listeners []cloudprovider.Resource
	if b.kind == annotation.Classic {
		facts = append(facts, phrase.Count(len(b.classic.Instances), "instance"))
		all := classicListenersOf(b)
		slices.SortFunc(all, func(a, b classicListener) int { return int(a.port - b.port) })
		for _, l := range all {
			listeners = append(listeners, listenerResource(l.text()))
		}
	} else {
		if b.network.State != nil {
			facts = append(facts, string(b.network.State.Code))
		}
		for _, l := range o.listeners {
			listeners = append(listeners, listenerResource(o.listenerText(l)))
		}
	}
	return slices.Insert(listeners, 0, cloudprovider.Resource{Kind: fmt.Sprintf("%s balancer", b.kind), ID: b.name, Detail: strings.Join(facts, ", ")})
}

// listenerResource takes a text that begins with the protocol and port.
func listenerResource(text string) cloudprovider.Resource {
	id, detail, _ := strings.Cut(text, " ")
	return cloudprovider.Resource{Kind: "listener", ID: id, Detail: detail}
}

// describeGroups returns the balancer's groups, and then its rules in the groups of others.
func (r *remains) describeGroups(service owner) []cloudprovider.Resource {
	var ids []string
	for _, b := range r.own {
		ids = append(ids, b.groups...)
	}
	classic, network := r.ownGroup(service, annotation.Classic), r.ownGroup(service, annotation.Network)
	for _, own := range []*group{classic, network} {
		if own != nil {
			ids = append(ids, own.id)
		}
	}
	var groups, admissions []cloudprovider.Resource
	for _, g := range r.groups {
		if slices.Contains(ids, g.id) {
			detail := g.name + ", " + phrase.Count(len(g.rules), "rule")
			if g != classic && g != network {
				detail += ", not this Service's alone"
			}
			groups = append(groups, cloudprovider.Resource{Kind: "security group", ID: g.id, Detail: detail})
		} else if rules := slices.DeleteFunc(slices.Clone(g.rules), func(one rule) bool {
			return !slices.Contains(ids, one.group) && one.description != clientDescription+service.name && one.description != healthDescription+service.name
		}); len(rules) > 0 {
			admissions = append(admissions, cloudprovider.Resource{Kind: "rules in security group", ID: g.id, Detail: brief(rules)})
		}
	}
	return append(groups, admissions...)
}
