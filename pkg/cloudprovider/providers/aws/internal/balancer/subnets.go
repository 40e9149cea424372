package balancer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

const publicRoleTag, internalRoleTag = "kubernetes.io/role/elb", "kubernetes.io/role/internal-elb"

type subnet struct {
	id, zone, cidr string
	ipv6           bool
	tags           account.Tags
}

// layout rules subnets out of discovery. Its zero value rules out none.
type layout struct{ private, edgeZones map[string]bool }

func subnetIDs(subnets []subnet) (ids []string) {
	for _, s := range subnets {
		ids = append(ids, s.id)
	}
	return ids
}

func sameSet(a, b []string) bool { return len(without(a, b)) == 0 && len(without(b, a)) == 0 }

func without(all, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool { return slices.Contains(unwanted, s) })
}

// currentSubnets are the balancer's, by zone. It fails if the list of subnets lacks one.
func (o *observed) currentSubnets() (current []subnet, err error) {
	if o.balancer == nil {
		return nil, nil
	}
	current = slices.DeleteFunc(slices.Clone(o.subnets), func(s subnet) bool { return !slices.Contains(o.balancer.subnets, s.id) })
	slices.SortFunc(current, func(a, b subnet) int { return cmp.Compare(a.zone, b.zone) })
	if missing := without(o.balancer.subnets, subnetIDs(current)); len(missing) > 0 {
		err = fmt.Errorf("the balancer is in %s, which AWS does not list in the cluster's VPC: check VPC in the cloud config", brief(missing))
	}
	return current, err
}

// pinnedSubnets keeps the annotation's order, which pairs subnets with addresses.
func pinnedSubnets(items []string, all []subnet) (pinned []subnet, err error) {
	const key = annotation.Prefix + "subnets"
	for _, item := range items {
		matches := slices.DeleteFunc(slices.Clone(all), func(s subnet) bool { return s.id != item && s.tags["Name"] != item })
		if len(matches) == 0 {
			return nil, fmt.Errorf("%s names %.80q, which is no subnet of the cluster's VPC: give a subnet's id or Name tag", key, item)
		} else if len(matches) > 1 {
			return nil, fmt.Errorf("%s names %.80q, which is the name of %s: give an id", key, item, brief(subnetIDs(matches)))
		}
		if slices.ContainsFunc(pinned, func(s subnet) bool { return s.zone == matches[0].zone }) {
			return nil, fmt.Errorf("%s has two subnets in %s: give one for each zone", key, matches[0].zone)
		}
		pinned = append(pinned, matches[0])
	}
	return pinned, nil
}

// needsLayout is false if discovery would change nothing even with every subnet suitable.
// A balancer at rest then costs two reads less.
func needsLayout(r *request, o *observed) bool {
	current, _ := o.currentSubnets()
	return len(r.Subnets) == 0 && (len(current) == 0 || !sameSet(subnetIDs(discoverSubnets(r, o, current)), subnetIDs(current)))
}

// discoverSubnets picks one for each zone, in the order of the zones' names. It never takes
// a zone from a balancer. A network balancer has an address in each subnet, so it keeps
// those that it has, and gains one only where it has backends.
func discoverSubnets(r *request, o *observed, current []subnet) []subnet {
	internal := r.Internal
	if o.balancer != nil {
		internal = o.balancer.internal
	}
	candidates := slices.DeleteFunc(candidateSubnets(r.cluster, o), func(s subnet) bool {
		return s.cidr == "" || o.layout.edgeZones[s.zone] || o.layout.private[s.id] && !internal
	})
	lacksIPv6 := func(s subnet) bool { return !s.ipv6 }
	if o.balancer.dualStack() || o.balancer == nil && r.wantsIPv6 && r.Kind == annotation.Network && !r.hasUDP() {
		if capable := slices.DeleteFunc(slices.Clone(candidates), lacksIPv6); len(capable) > 0 || o.balancer != nil {
			candidates = capable
		}
	}
	role := publicRoleTag
	if internal {
		role = internalRoleTag
	}
	currentIDs := subnetIDs(current)
	slices.SortFunc(candidates, func(a, b subnet) int {
		_, aHasRole := a.tags[role]
		_, bHasRole := b.tags[role]
		return cmp.Or(
			trueFirst(aHasRole, bHasRole),
			trueFirst(r.cluster.Uses(a.tags), r.cluster.Uses(b.tags)),
			trueFirst(slices.Contains(currentIDs, a.id), slices.Contains(currentIDs, b.id)),
			cmp.Compare(a.id, b.id))
	})
	ranked := slices.Concat(candidates, current)
	if r.Kind == annotation.Network && len(current) > 0 {
		fixed := len(r.ElasticIPs)+len(r.PrivateIPs) > 0
		ranked = slices.Concat(current, slices.DeleteFunc(candidates, func(s subnet) bool { return fixed || !slices.Contains(o.backends.zones(), s.zone) }))
	}
	byZone := map[string]subnet{}
	for _, s := range slices.Backward(ranked) {
		byZone[s.zone] = s
	}
	return slices.SortedFunc(maps.Values(byZone), func(a, b subnet) int { return cmp.Compare(a.zone, b.zone) })
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// candidateSubnets are those that no other cluster has claimed.
func candidateSubnets(cluster account.Cluster, o *observed) []subnet {
	candidates := slices.DeleteFunc(slices.Clone(o.subnets), func(s subnet) bool {
		return !cluster.Uses(s.tags) && slices.ContainsFunc(s.tags.Keys(), func(key string) bool { return strings.HasPrefix(key, account.ClusterTagPrefix) })
	})
	if len(candidates) > 0 {
		return candidates
	}
	return slices.DeleteFunc(slices.Clone(o.subnets), func(s subnet) bool { return s.id != o.spareSubnet })
}

// wantedSubnets are those that the Service asks for, whether or not the balancer will get them.
func (d *decider) wantedSubnets(current []subnet) ([]subnet, error) {
	if len(d.Subnets) > 0 {
		pinned, err := pinnedSubnets(d.Subnets, d.seen.subnets)
		if err != nil {
			return nil, account.Invalid("%v", err)
		}
		return pinned, nil
	}
	if found := discoverSubnets(d.request, d.seen, current); len(found) > 0 {
		return found, nil
	}
	what, role := "public subnet (one with a route to an internet gateway)", publicRoleTag
	if d.Internal {
		what, role = "subnet", internalRoleTag
	}
	return nil, fmt.Errorf("the VPC has no %s that this cluster may use: tag one with %s and %s, or set %ssubnets", what, d.cluster.TagKey(), role, annotation.Prefix)
}

// uncoveredZones have backends and no subnet of the balancer.
func (d *decider) uncoveredZones() []string {
	var covered []string
	for _, s := range d.subnets {
		covered = append(covered, s.zone)
	}
	return without(d.seen.backends.zones(), covered)
}

func (d *decider) warnOfUncoveredZones() {
	zones := d.uncoveredZones()
	if len(zones) == 0 {
		return
	}
	fix := "tag a suitable subnet there with " + d.cluster.TagKey()
	if len(d.Subnets) > 0 || len(d.ElasticIPs)+len(d.PrivateIPs) > 0 {
		fix = "add one to " + annotation.Prefix + "subnets"
	}
	d.notice(false, "Nodes in %s get no traffic, since the balancer has no subnet there: %s", brief(zones), fix)
}
