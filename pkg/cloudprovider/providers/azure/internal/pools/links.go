package pools

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// decideLinks is for a NIC pool.
func (m *Members) decideLinks(p *plan, family v1.IPFamily, pool *armnetwork.BackendAddressPool, seen *observed) {
	id, members, sets := m.PoolID(family), linked(pool), map[string]arm.ID{}
	serving := 0
	for _, b := range seen.wanted {
		if isInstance(b.holder) {
			sets[b.holder.Parent().Key()] = b.holder.Parent()
		}
		switch {
		case members[b.holder.Key()] != "":
			serving++
		case m.join(p, family, b.holder, b.node, seen):
			p.adds(family, "add Nodes to the pool "+id.Name(), b.node)
			serving++
		}
	}
	for _, set := range sets {
		if m.join(p, family, set, set.Name(), seen) {
			p.adds(family, "add scale sets to the pool "+id.Name(), set.Name())
		}
	}
	for key, member := range members {
		// Exclusion never empties a pool.
		if h, found := seen.holders[key]; seen.unwanted[key] && serving > 0 && found && !h.resting && m.relink(p, member, link{id, family, false}) {
			p.removes(family, "take machines out of the pool "+id.Name(), member.Name())
		}
	}
}

// join plans a write, if one is needed and can be made.
func (m *Members) join(p *plan, family v1.IPFamily, id arm.ID, name string, seen *observed) bool {
	pool := m.PoolID(family)
	h, found := seen.holders[id.Key()]
	switch s := slotFor(h.slots, family); {
	case !found || h.resting:
	case slices.ContainsFunc(h.slots, func(s slot) bool { return s.has(pool) }):
		// The pool does not name it, so the write that linked it may have come to nothing.
		if !isSet(id) && (h.failed || h.busy) {
			return m.relink(p, id, link{pool, family, true})
		}
	case s == nil:
		p.trouble(family, fmt.Sprintf("machines with no %s address on their primary NIC are no backends for that family", family), name)
	case slices.ContainsFunc(s.pools, func(other arm.ID) bool { return pairName(other.Parent()) != pairName(m.balancer) }):
		p.trouble(family, "machines that are in another balancer's pool are no backends: take them out of it, or use the pool type nodeIP", name)
	case h.failed && !isSet(id) && !isInstance(id):
		p.trouble(family, "Nodes whose NIC is in the state Failed are not added to the pool "+pool.Name(), name)
	default:
		return m.relink(p, id, link{pool, family, true})
	}
	return false
}

// relink plans a write, unless the holder is being left alone.
func (m *Members) relink(p *plan, holder arm.ID, l link) bool {
	if cause := m.setbacks.pausedBy(holder); cause != nil {
		p.objection(l.family, cause)
		return false
	}
	p.link(holder, l)
	return true
}

// pairName is the same for a public balancer and its internal twin.
func pairName(balancer arm.ID) string {
	return strings.TrimSuffix(strings.ToLower(balancer.Name()), "-internal")
}

// Unlink takes every machine and scale set out of the cluster's pools of these families, as
// ARM demands before a pool goes. The caller is Alone.
func (m *Members) Unlink(ctx context.Context, balancer *armnetwork.LoadBalancer, families ...v1.IPFamily) error {
	p, lists := newPlan(), map[string]arm.ID{}
	need := func(group arm.ID) { lists[group.Key()] = group.Compute("virtualMachineScaleSets") }
	if !m.settings.Balancers.PoolsByIP {
		need(m.group())
	}
	for _, family := range families {
		for _, member := range linked(new(arm.Value(m.Pool(balancer, family)))) {
			p.link(member, link{m.PoolID(family), family, false})
			if isInstance(member) {
				need(arm.Group(member.NameOf("subscriptions"), member.NameOf("resourceGroups")))
			}
		}
	}
	sets := map[string]holder{}
	for _, list := range lists {
		if err := m.readList(ctx, list, sets); err != nil {
			return err
		}
	}
	for _, set := range sets {
		for _, family := range families {
			if slices.ContainsFunc(set.slots, func(s slot) bool { return s.has(m.PoolID(family)) }) {
				p.link(set.id, link{m.PoolID(family), family, false})
			}
		}
	}
	failures, err := m.writeAll(ctx, p.writes)
	for _, key := range slices.Sorted(maps.Keys(failures)) {
		err = cmp.Or(err, failures[key])
	}
	return err
}
