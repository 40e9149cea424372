package route

import (
	"cmp"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/podranges"
)

func hasFamily(ranges []netip.Prefix, p netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is4() == p.Addr().Is4() })
}

// inside needs the whole of p. A wider route, such as the default one, is someone else's.
func inside(ranges []netip.Prefix, p netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Bits() <= p.Bits() && r.Contains(p.Addr()) })
}

// routedRanges are a Node's pod ranges in the families of --cluster-cidr.
func (c *controller) routedRanges(node *v1.Node) []netip.Prefix {
	if !c.cloud.Owns(node) {
		return nil
	}
	return slices.DeleteFunc(podranges.Of(node), func(podRange netip.Prefix) bool { return !hasFamily(c.clusterRange, podRange) })
}

func podRangeKeys(node *v1.Node) []string {
	var keys []string
	for _, podRange := range podranges.Of(node) {
		keys = append(keys, podRange.String())
	}
	return keys
}

// claimants are the Nodes that have this range, oldest first. There should be one at most.
func (c *controller) claimants(podRange netip.Prefix) []*v1.Node {
	nodes := c.byPodRange.Get(podRange.String())
	slices.SortFunc(nodes, func(a, b *v1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return nodes
}
