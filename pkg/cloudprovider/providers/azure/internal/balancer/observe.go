package balancer

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/pools"
)

// observed is all that a decision rests on. It is shared, so it is never changed.
type observed struct {
	sides     sides
	balancers map[bool]*arm.Resource[loadBalancer]
	// group and subnet are nil if they are absent, or were not needed.
	group     *arm.Resource[securityGroup]
	subnet    *armnetwork.Subnet
	publicIPs []*publicIP
	nodes     pools.Addresses
	// stray is a balancer that the config does not name, and that has the Service.
	stray arm.ID
}

// layout returns a copy that may be changed.
func (o *observed) layout(internal bool) layout {
	return view(o.sides[internal].id, o.balancers[internal])
}

func (o *observed) publicIP(id arm.ID) *publicIP {
	return find(o.publicIPs, func(ip *publicIP) bool { return ip.ID.Is(id) })
}

func (o *observed) add(ips ...*publicIP) {
	known := map[string]bool{}
	for _, ip := range o.publicIPs {
		known[ip.ID.Key()] = true
	}
	for _, ip := range ips {
		if ip != nil && !known[ip.ID.Key()] {
			o.publicIPs = append(o.publicIPs, ip)
		}
	}
}

// address is invalid if the frontend has none yet.
func (o *observed) address(f *frontend) netip.Addr {
	if id := publicIPOf(f); id != "" {
		return addressOf(o.publicIP(id))
	}
	return privateAddressOf(f)
}

func (b *Balancers) readBalancers(ctx context.Context, cluster string) (*observed, error) {
	seen := &observed{sides: b.sidesOf(cluster)}
	var public, internal *arm.Resource[loadBalancer]
	var reads errgroup.Group
	reads.Go(func() (err error) { public, err = seen.sides[false].Read(ctx); return err })
	reads.Go(func() (err error) { internal, err = seen.sides[true].Read(ctx); return err })
	err := reads.Wait()
	seen.balancers = map[bool]*arm.Resource[loadBalancer]{false: public, true: internal}
	return seen, err
}

// observe reads the security group first. A port in it then has its rule in the balancer too,
// and so cannot be mistaken for this Service's while another is joining its address.
func (b *Balancers) observe(ctx context.Context, r *request, nodes []*v1.Node, deleting bool) (seen *observed, err error) {
	var group *arm.Resource[securityGroup]
	if b.group != nil {
		if group, err = b.group.Read(ctx); err != nil {
			return nil, err
		}
	}
	if seen, err = b.readBalancers(ctx, r.cluster); err != nil {
		return nil, err
	}
	seen.group = group
	seen.nodes = b.fleet.Addresses(nodes, r.families)
	if id := r.subnetID(); id != "" && !deleting && (r.Internal || slices.Contains(r.families, v1.IPv6Protocol)) {
		subnet, err := b.subnets.get(ctx, id)
		if err != nil {
			return nil, err
		}
		seen.subnet = arm.Value(subnet).Value
	}
	if err := b.observePublicIPs(ctx, r, seen, deleting); err != nil {
		return nil, err
	}
	seen.stray, err = b.findStray(ctx, r, seen)
	return seen, err
}

// findStray looks for a Service that has an address, and no part of either balancer.
func (b *Balancers) findStray(ctx context.Context, r *request, seen *observed) (arm.ID, error) {
	if len(r.announced()) == 0 || r.isIn(seen.layout(false)) || r.isIn(seen.layout(true)) {
		return "", nil
	}
	foreign := func(id arm.ID) bool { return !id.Is(seen.sides[false].id) && !id.Is(seen.sides[true].id) }
	for _, ip := range seen.publicIPs {
		if holder := holderOf(ip); r.owns(new(holder.Name())) && foreign(holder.Parent()) {
			return holder.Parent(), nil
		}
	}
	all, err := b.listBalancers(ctx)
	for _, stored := range all {
		if foreign(stored.ID) && r.isIn(view(stored.ID, stored)) {
			return stored.ID, nil
		}
	}
	return "", err
}

func (b *Balancers) listBalancers(ctx context.Context) ([]*arm.Resource[loadBalancer], error) {
	return b.balancers.get(ctx, arm.Group(b.settings.Network.Subscription, b.settings.Balancers.Group).Network("loadBalancers"))
}

// observePublicIPs looks beyond the annotated group, which may have been edited or removed.
func (b *Balancers) observePublicIPs(ctx context.Context, r *request, seen *observed, deleting bool) error {
	for _, group := range slices.CompactFunc([]arm.ID{r.homeGroup(), r.publicIPGroup()}, arm.ID.Is) {
		ips, err := b.publicIPs.get(ctx, group.Network("publicIPAddresses"))
		switch {
		case err == nil:
			seen.add(ips...)
		case group.Is(r.homeGroup()):
			return err
		case !arm.GroupNotFound(err) || !deleting:
			return fmt.Errorf("%s names the group %s: %w", annotation.PublicIPGroup, group.Name(), err)
		}
	}
	var found []netip.Addr
	for internal := range seen.sides {
		l := seen.layout(internal)
		own := r.frontendsIn(l)
		for _, f := range l.FrontendIPConfigurations {
			// An additional address may be that of another Service.
			if !slices.Contains(own, f) && (len(r.AdditionalIPs)+len(r.recorded(seen.group)) == 0 || !ofAService(arm.Value(f.Name))) {
				continue
			}
			if id := publicIPOf(f); id != "" && seen.publicIP(id) == nil {
				ip, err := arm.Find[armnetwork.PublicIPAddress](ctx, b.client, id)
				if err != nil {
					return err
				}
				seen.add(ip)
			}
			if slices.Contains(own, f) {
				found = append(found, seen.address(f))
			}
		}
	}
	// Only the status is left to tell of an address whose frontend has just been removed.
	if deleting || slices.ContainsFunc(r.announced(), func(a netip.Addr) bool { return !slices.Contains(found, a) && !slices.Contains(r.AdditionalIPs, a) }) {
		ips, err := b.allPublicIPs(ctx)
		seen.add(ips...)
		return err
	}
	return nil
}

// allPublicIPs returns none if the role covers only some groups.
func (b *Balancers) allPublicIPs(ctx context.Context) ([]*publicIP, error) {
	ips, err := b.publicIPs.get(ctx, arm.Subscription(b.settings.Network.Subscription).Network("publicIPAddresses"))
	if arm.Denied(err) {
		return nil, nil
	}
	return ips, err
}
