package balancer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// A description is the only mark that a rule on the Nodes' groups has. The first three
// are the official provider's, and two of them end in the balancer's name.
const (
	clientDescription = "kubernetes.io/rule/nlb/client="
	healthDescription = "kubernetes.io/rule/nlb/health="
	mtuDescription    = "kubernetes.io/rule/nlb/mtu"
	// groupDescription ends in the cluster's ID. It marks a rule whose source group several
	// balancers may have.
	groupDescription = "tropopause.dev/rule/balancers="

	everyone = "0.0.0.0/0"

	sharedGroupNeed need = "the shared group"
)

// need is empty for a rule that only one Service can rely on.
func (r rule) need() need {
	switch {
	case r.group != "":
		return need(r.group)
	case r.description == mtuDescription, strings.HasPrefix(r.description, clientDescription):
		return need(r.String())
	case strings.HasPrefix(r.description, healthDescription):
		return need(fmt.Sprint("probes on ", r.from))
	}
	return ""
}

// needs errs on the side of too many, since it must be known before anything is read.
func (r *request) needs() (needs []need) {
	for _, id := range slices.Concat(r.givenGroups(), r.ExtraGroups) {
		needs = append(needs, need(id))
	}
	if r.config.SharedNodeRule && len(r.givenGroups()) == 0 && (r.Kind == annotation.Classic || r.config.ManagedNetworkGroups || r.wantsIPv6) {
		needs = append(needs, sharedGroupNeed)
	}
	if r.Kind == annotation.Network {
		for _, one := range slices.Concat(r.clientRules(), r.healthRules([]subnet{{}})) {
			needs = append(needs, one.need())
		}
	}
	return needs
}

// nodeGroups returns the group of each backend that takes the rules. Unclear are the
// instances for which there is no such choice.
func (o *observed) nodeGroups(cluster account.Cluster) (groups []*group, unclear []string) {
	byID := make(map[string]*group, len(o.groups))
	for _, g := range o.groups {
		byID[g.id] = g
	}
	for _, instance := range o.backends.usable {
		choices := slices.DeleteFunc(slices.Clone(instance.Groups), func(id string) bool { return byID[id] == nil || !cluster.Uses(byID[id].tags) })
		if len(choices) == 0 {
			choices = instance.Groups
		}
		if len(choices) != 1 || byID[choices[0]] == nil {
			unclear = append(unclear, instance.ID)
		} else if !slices.Contains(groups, byID[choices[0]]) {
			groups = append(groups, byID[choices[0]])
		}
	}
	return groups, unclear
}

func (p *plan) warnOfUnclearGroups(unclear []string, cluster account.Cluster) {
	if len(unclear) > 0 {
		p.notice(true, "the balancer is not admitted to %s: exactly one security group of each must have the tag %s", brief(unclear), cluster.TagKey())
	}
}

// clientRules admit each source range to each node port, for a network balancer.
func (r *request) clientRules() (rules []rule) {
	for _, source := range r.sources(false) {
		for _, p := range r.ports {
			for _, protocol := range p.transports() {
				rules = append(rules, portRule(protocol, p.nodePort, source, clientDescription+r.name))
			}
		}
		rules = append(rules, mtuRule(source, mtuDescription))
	}
	return rules
}

func (r *request) healthRules(subnets []subnet) (rules []rule) {
	for _, p := range r.ports {
		for _, s := range subnets {
			rules = append(rules, portRule("tcp", probePort(r.probe, p.nodePort), s.cidr, healthDescription+r.name))
		}
	}
	return rules
}

// probesNeedNoRule is true if the client rules admit them.
func (r *request) probesNeedNoRule() bool {
	return slices.Equal(r.sources(false), []string{everyone}) &&
		!slices.ContainsFunc(r.ports, func(p port) bool { return p.protocol == "UDP" || probePort(r.probe, p.nodePort) != p.nodePort })
}

// ruleFrom admits a balancer by one of its groups.
func (d *decider) ruleFrom(main string) []rule {
	if own := d.seen.ownGroup(d.owner, d.Kind); main == d.groupName(d.Kind) || own != nil && main == own.id {
		return []rule{groupRule(main, "")}
	}
	return []rule{groupRule(main, groupDescription+d.cluster.ID)}
}

// admitToNodes adds the wanted rules to the backends' groups now, and returns a function
// that revokes the stale ones. A rule that is still wanted stays on a group that has no
// backend at the moment. Spared, which may be nil, keeps further rules.
func (d *decider) admitToNodes(wanted []rule, spared func(rule) bool) (revokeStale func()) {
	if d.config.LeaveNodeGroups {
		return func() {}
	}
	d.nodeRules = wanted
	unwanted := func(r rule) bool { return !admits(wanted, r.traffic) && (spared == nil || !spared(r)) }
	stale := d.seen.staleRules(d.owner, nil, wanted, unwanted)
	nodeGroups, unclear := d.seen.nodeGroups(d.cluster)
	d.warnOfUnclearGroups(unclear, d.cluster)
	for _, g := range nodeGroups {
		// Someone who admits the balancer's group on a few ports does not want it on all.
		missing := slices.DeleteFunc(lacking(wanted, g.rules), func(r rule) bool {
			return r.group != "" && slices.ContainsFunc(g.rules, func(narrow rule) bool { return narrow.group == r.group })
		})
		if d.adopted && !slices.ContainsFunc(missing, func(r rule) bool { return r.description != mtuDescription }) {
			continue
		}
		// A rule from a group may be all that admits the balancer until its groups are changed.
		d.allow(g.id, missing, slices.DeleteFunc(slices.Clone(stale[g.id]), func(r rule) bool { return r.group != "" }))
	}
	return func() {
		for _, g := range d.seen.groups {
			// What others have left over waits until a rule of this balancer's goes too.
			if slices.ContainsFunc(stale[g.id], func(r rule) bool {
				return strings.HasSuffix(r.description, d.name) || !d.adopted && r.description != mtuDescription
			}) {
				d.revoke(g.id, stale[g.id])
			}
		}
		// If the balancer keeps its own group, deleteGroup will not see to this.
		if own := d.seen.ownGroup(d.owner, d.Kind); own != nil && !d.adopted && slices.Contains(d.groups, own.id) && unwanted(groupRule(own.id, "")) {
			for _, g := range nodeGroups {
				d.revoke(g.id, slices.DeleteFunc(slices.Clone(g.rules), func(r rule) bool { return r.traffic != groupRule(own.id, "").traffic || r.description != "" }))
			}
		}
	}
}

// staleRules returns, by group, the unwanted rules that were made for a network balancer
// and that no other needs. Gone are its target groups that have just been deleted.
//
// EC2 holds equal rules once, so a rule with one balancer's name may serve another. The
// last to use its port removes it.
func (o *observed) staleRules(service owner, gone []*targetGroup, wanted []rule, unwanted func(rule) bool) map[string][]rule {
	mine, others := slices.Clone(gone), []*targetGroup(nil)
	for _, g := range o.targetGroups {
		if o.attached(g) || o.owns(service, g) {
			mine = append(mine, g)
		} else {
			others = append(others, g)
		}
	}
	obsolete := func(r rule, inCluster bool) bool {
		forwards := func(g *targetGroup) bool { return g.nodePort == r.from }
		probes := func(g *targetGroup) bool { return probePort(g.probe, g.nodePort) == r.from }
		probesApart := func(g *targetGroup) bool { return probes(g) && !forwards(g) }
		switch {
		case r.description == clientDescription+service.name:
			return true
		case r.description == healthDescription+service.name:
			return !slices.ContainsFunc(others, probesApart)
		case inCluster && strings.HasPrefix(r.description, clientDescription):
			return slices.ContainsFunc(mine, forwards) && !slices.ContainsFunc(others, forwards)
		case inCluster && strings.HasPrefix(r.description, healthDescription):
			return slices.ContainsFunc(mine, probes) && !slices.ContainsFunc(others, probes)
		}
		return false
	}
	stale := map[string][]rule{}
	for _, g := range o.groups {
		inCluster, remaining := service.cluster.Uses(g.tags), slices.Clone(wanted)
		for _, r := range g.rules {
			if obsolete(r, inCluster) && unwanted(r) {
				stale[g.id] = append(stale[g.id], r)
			} else {
				remaining = append(remaining, r)
			}
		}
		for _, r := range g.rules {
			serves := func(client rule) bool {
				return client.cidr == r.cidr && strings.HasPrefix(client.description, clientDescription)
			}
			if r.description == mtuDescription && (inCluster || len(stale[g.id]) > 0) && !slices.ContainsFunc(remaining, serves) {
				stale[g.id] = append(stale[g.id], r)
			}
		}
	}
	return stale
}

// keptNeeds narrows the claims to what the balancer turned out to use.
func (d *decider) keptNeeds() (needs []need) {
	shared := sharedGroupName(d.cluster)
	if g := d.seen.sharedGroup(d.cluster); g != nil {
		shared = g.id
	}
	if slices.Contains(d.groups, shared) {
		needs = append(needs, sharedGroupNeed)
	}
	for _, id := range d.groups {
		needs = append(needs, need(id))
	}
	for _, r := range d.nodeRules {
		needs = append(needs, r.need())
	}
	return needs
}
