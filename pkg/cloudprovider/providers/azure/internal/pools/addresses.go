package pools

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

type entry = armnetwork.LoadBalancerBackendAddress

// addressIn is invalid for an entry that only echoes a NIC.
func addressIn(e *entry) netip.Addr {
	address, _ := netip.ParseAddr(arm.Value(arm.Value(arm.Value(e).Properties).IPAddress))
	return address
}

// Size counts the members of a pool of either type.
func Size(pool *armnetwork.BackendAddressPool) int {
	return max(len(linked(pool)), len(arm.Value(pool.Properties).LoadBalancerBackendAddresses))
}

// decideAddresses is for an IP pool.
func (m *Members) decideAddresses(p *plan, family v1.IPFamily, pool *armnetwork.BackendAddressPool, r roll) {
	id := m.PoolID(family)
	_, added, removed := entries(pool, family, r)
	for _, name := range added {
		p.adds(family, "add Nodes to the pool "+id.Name(), name)
	}
	for _, name := range removed {
		p.removes(family, "take Nodes out of the pool "+id.Name(), name)
	}
	if len(added)+len(removed) > 0 {
		p.writes[id.Key()] = &write{id: id, do: func(ctx context.Context) error {
			return m.setEntries(ctx, id, func(pool *armnetwork.BackendAddressPool) []*entry {
				all, _, _ := entries(pool, family, r)
				return all
			})
		}}
	}
}

// entries returns what a pool should hold. It never empties one.
func entries(pool *armnetwork.BackendAddressPool, family v1.IPFamily, r roll) (all []*entry, added, removed []string) {
	stored := arm.Value(pool.Properties).LoadBalancerBackendAddresses
	allowed, held, names := map[netip.Addr]bool{}, map[netip.Addr]bool{}, map[string]bool{}
	// A Node that shows no address for now has not lost the one that it had.
	unsure := map[string]bool{}
	for _, node := range slices.Concat(r.wanted, r.tolerated) {
		address := addressOf(node, family)
		allowed[address], unsure[node.Name] = true, !address.IsValid()
	}
	for _, e := range stored {
		if name := arm.Value(arm.Value(e).Name); allowed[addressIn(e)] || unsure[name] || !addressIn(e).IsValid() {
			all, held[addressIn(e)], names[strings.ToLower(name)] = append(all, e), true, true
		} else {
			removed = append(removed, name)
		}
	}
	for _, node := range r.wanted {
		address, name := addressOf(node, family), node.Name
		if !address.IsValid() || held[address] {
			continue
		}
		// Two Nodes may have swapped addresses.
		for names[name] {
			name += "_"
		}
		held[address], added = true, append(added, node.Name)
		all = append(all, &entry{Name: &name, Properties: &armnetwork.LoadBalancerBackendAddressPropertiesFormat{IPAddress: new(address.String())}})
	}
	if len(all) == 0 {
		return stored, nil, nil
	}
	return all, added, removed
}

// setEntries goes through the pool's own address, since a write of the balancer may ignore them.
func (m *Members) setEntries(ctx context.Context, id arm.ID, decide func(*armnetwork.BackendAddressPool) []*entry) error {
	return arm.Retry(ctx, func() error {
		base, err := arm.Settled[armnetwork.BackendAddressPool](ctx, m.client, id)
		if err != nil || base == nil {
			return err
		}
		draft := base.Draft()
		p := new(arm.Value(draft.Properties))
		draft.Properties, p.LoadBalancerBackendAddresses = p, append([]*entry{}, decide(draft)...)
		if len(p.LoadBalancerBackendAddresses) == 0 {
			p.VirtualNetwork = nil
		} else if network := m.settings.Network; p.VirtualNetwork == nil {
			p.VirtualNetwork = &armnetwork.SubResource{ID: arm.Group(network.Subscription, network.VNet.Group).Network("virtualNetworks", network.VNet.Name).Field()}
		}
		// ARM takes the network on the pool or on its entries, and not on both.
		for _, e := range p.LoadBalancerBackendAddresses {
			if e != nil && e.Properties != nil {
				e.Properties.VirtualNetwork = nil
			}
		}
		_, err = arm.Put(ctx, m.client, id, base, draft)
		return err
	})
}

// convert plans the emptying of a pool whose members are of the other type, since a pool
// cannot hold both. It reports whether it did.
func (m *Members) convert(p *plan, family v1.IPFamily, pool *armnetwork.BackendAddressPool, r roll) bool {
	id, byIP := m.PoolID(family), m.settings.Balancers.PoolsByIP
	hasAddresses := slices.ContainsFunc(arm.Value(pool.Properties).LoadBalancerBackendAddresses, func(e *entry) bool { return addressIn(e).IsValid() })
	hasNICs := !hasAddresses && len(linked(pool)) > 0
	if byIP && !hasNICs || !byIP && !hasAddresses {
		return false
	}
	types := map[bool]string{false: "nodeIPConfiguration", true: "nodeIP"}
	p.changes.add(family, cloudprovider.Change{
		Summary: "change the type of the pool " + id.Name(),
		Old:     types[!byIP] + " with " + phrase.Count(Size(pool), "member"), New: types[byIP] + " with " + phrase.Count(len(r.wanted), "Node"),
		// Only a migration keeps the members meanwhile.
		Destructive: !byIP || !m.settings.Balancers.MigratePools,
	}, "")
	p.conversions = append(p.conversions, func(ctx context.Context) error {
		switch {
		case !byIP:
			return m.setEntries(ctx, id, func(*armnetwork.BackendAddressPool) []*entry { return nil })
		case m.settings.Balancers.MigratePools:
			return arm.Post(ctx, m.client, m.balancer.Child("migrateToIpBased"), armnetwork.MigrateLoadBalancerToIPBasedRequest{Pools: []*string{new(id.Name())}})
		}
		return m.Unlink(ctx, &armnetwork.LoadBalancer{Properties: &armnetwork.LoadBalancerPropertiesFormat{BackendAddressPools: []*armnetwork.BackendAddressPool{pool}}}, family)
	})
	return true
}
