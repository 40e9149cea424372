package route

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"
)

// observed is all that bears on one destination range.
type observed struct {
	listed []*upstream.Route
	// claimants are this cloud's Nodes that have the range, oldest first.
	claimants []*v1.Node
	// inCluster is true if the range lies wholly inside --cluster-cidr.
	inCluster bool
	// foreign is true if the range or a route's target belongs to a Node that is
	// not this cloud's.
	foreign bool
}

// plan is what to do about one range. Deletes come first.
type plan struct {
	// owner is the Node that the range should lead to, if any.
	owner  *v1.Node
	remove []*upstream.Route
	create bool
}

func (p plan) empty() bool { return len(p.remove) == 0 && !p.create }

func decide(o observed) plan {
	if o.foreign && len(o.claimants) == 0 {
		return plan{}
	}
	p := plan{owner: chooseOwner(o)}
	p.create = p.owner != nil
	for _, route := range o.listed {
		leadsToOwner := p.owner != nil && leadsTo(route, p.owner)
		switch {
		case leadsToOwner && (!route.EnableNodeAddresses || sameAddresses(route.TargetNodeAddresses, p.owner.Status.Addresses)):
			p.create = false
		case leadsToOwner, o.inCluster && !o.foreign:
			p.remove = append(p.remove, route)
		}
	}
	return p
}

// chooseOwner leaves a working route alone when two Nodes claim one range.
func chooseOwner(o observed) *v1.Node {
	for _, node := range o.claimants {
		if slices.ContainsFunc(o.listed, func(route *upstream.Route) bool { return leadsTo(route, node) }) {
			return node
		}
	}
	if len(o.claimants) > 0 {
		return o.claimants[0]
	}
	return nil
}

func leadsTo(route *upstream.Route, node *v1.Node) bool {
	return !route.Blackhole && string(route.TargetNode) == node.Name
}

// sameAddresses ignores order.
func sameAddresses(a, b []v1.NodeAddress) bool {
	within := func(part, whole []v1.NodeAddress) bool {
		return !slices.ContainsFunc(part, func(address v1.NodeAddress) bool { return !slices.Contains(whole, address) })
	}
	return within(a, b) && within(b, a)
}
