package machines

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// catalog finds resources of one kind through the lists that have them, each read once.
type catalog[T any] struct {
	client *arm.Client
	kind   string
	byID   map[string]*T
	listed map[string]error
}

func newCatalog[T any](client *arm.Client, kind string) *catalog[T] {
	return &catalog[T]{client: client, kind: kind, byID: map[string]*T{}, listed: map[string]error{}}
}

func (c *catalog[T]) find(ctx context.Context, id arm.ID) (*T, error) {
	collection := groupOf(id).Network(c.kind)
	if set := id.NameOf(kindSets); set != "" {
		collection = groupOf(id).Compute(kindSets, set, c.kind)
	}
	err, listed := c.listed[collection.Key()]
	if !listed {
		var all []*arm.Resource[T]
		all, err = arm.List[T](ctx, c.client, collection)
		c.listed[collection.Key()] = err
		for _, resource := range all {
			c.byID[resource.ID.Key()] = resource.Value
		}
	}
	if err == nil && c.byID[id.Key()] == nil {
		err = fmt.Errorf("%s is not among the %s that Azure lists", id.Name(), c.kind)
	}
	return c.byID[id.Key()], err
}

// network joins machines to their NICs and public IPs.
type network struct {
	nics      *catalog[nicModel]
	publicIPs *catalog[publicIPModel]
}

func newNetwork(client *arm.Client) network {
	return network{newCatalog[nicModel](client, "networkInterfaces"), newCatalog[publicIPModel](client, "publicIPAddresses")}
}

// address fills in as much as it can of a new machine's NIC and addresses.
func (n network) address(ctx context.Context, m *Machine, vm *vmModel) (lack error) {
	attached := vm.Properties.NetworkProfile.NetworkInterfaces
	for _, entry := range attached {
		if entry.Properties.Primary || len(attached) == 1 {
			m.PrimaryNIC = entry.ID
		}
	}
	var primary, others []binding
	for _, entry := range attached {
		nic, err := n.nics.find(ctx, entry.ID)
		var bindings []binding
		if err == nil {
			bindings, err = n.bindingsOf(ctx, nic)
		}
		if endsAll(ctx, err) {
			return err
		} else if lack = cmp.Or(lack, err); len(bindings) == 0 {
			continue
		}
		// A uniform instance does not say which is its primary one.
		if m.PrimaryNIC == "" && nic.Properties.Primary {
			m.PrimaryNIC = entry.ID
		}
		if entry.ID.Is(m.PrimaryNIC) {
			primary = bindings
		} else {
			others = append(others, bindings...)
		}
	}
	if len(primary) == 0 {
		return cmp.Or(lack, fmt.Errorf("%s has no primary network interface with an address", m.ID.Name()))
	}
	for _, b := range slices.Backward(primary) {
		if b.private.Is4() {
			m.IPv4 = b.private
		} else {
			m.IPv6 = b.private
		}
	}
	m.bindings = slices.Concat(primary, others)
	return lack
}

// bindingsOf returns them all, even with an error for a public IP.
func (n network) bindingsOf(ctx context.Context, nic *nicModel) (bindings []binding, lack error) {
	for _, configuration := range nic.Properties.IPConfigurations {
		p := configuration.Properties
		// A block of addresses for pods is written as a CIDR.
		if p.PrivateIPAddress == "" || strings.Contains(p.PrivateIPAddress, "/") {
			continue
		}
		private, err := netip.ParseAddr(p.PrivateIPAddress)
		if err != nil {
			return nil, fmt.Errorf("reading a network interface: %w", err)
		}
		b := binding{private: private, hasPublic: p.PublicIPAddress.ID != ""}
		if b.hasPublic {
			publicIP, err := n.publicIPs.find(ctx, p.PublicIPAddress.ID)
			if lack = cmp.Or(lack, err); err == nil {
				b.public, _ = netip.ParseAddr(publicIP.Properties.IPAddress) // A dynamic one has none while its machine is off.
			}
		}
		if p.Primary {
			bindings = slices.Insert(bindings, 0, b)
		} else {
			bindings = append(bindings, b)
		}
	}
	return bindings, lack
}
