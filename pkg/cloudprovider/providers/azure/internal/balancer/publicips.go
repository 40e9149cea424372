package balancer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

func familyOf(ip *publicIP) v1.IPFamily {
	if strings.EqualFold(string(arm.Value(arm.Value(ip.Value.Properties).PublicIPAddressVersion)), "IPv6") {
		return v1.IPv6Protocol
	}
	return v1.IPv4Protocol
}

// holderOf returns the frontend, NIC configuration or gateway that has a public IP, if any does.
func holderOf(ip *publicIP) arm.ID {
	p := arm.Value(ip.Value.Properties)
	if gateway := arm.Of(arm.Value(p.NatGateway).ID); gateway != "" {
		return gateway
	}
	return arm.Of(arm.Value(p.IPConfiguration).ID)
}

// publicTarget chooses the public IP of a family. The stored one is nil if it is to be made.
func (d *decider) publicTarget(family v1.IPFamily) (id arm.ID, stored *publicIP, err error) {
	if pin := d.Pin(family); pin.Name != "" || pin.Address.IsValid() {
		stored, err = d.pinned(family, pin)
		return arm.Value(stored).ID, stored, err
	}
	// A name that derives from the UID is the Service's, whichever suffix it has.
	fits := func(ip *publicIP) bool {
		prefix := arm.Of(arm.Value(arm.Value(ip.Value.Properties).PublicIPPrefix).ID)
		return familyOf(ip) == family && ip.ID.Within(d.publicIPGroup()) && prefix.Is(arm.ID(d.Pin(family).PrefixID)) &&
			(d.namesPublicIP(ip.ID.Name()) || strings.EqualFold(ip.ID.Name(), d.publicIPName(family)) && (d.marked(ip.Value.Tags) || d.listedIn(ip.Value.Tags)))
	}
	for _, current := range d.currentPublicIPs() {
		switch {
		case current == nil || familyOf(current) != family:
		case fits(current) || current.ID.Is(d.publicIPGroup().Network("publicIPAddresses", d.publicIPName(family))):
			return current.ID, current, nil
		case !d.AllowAddressChange && slices.Contains(d.announced(), addressOf(current)):
			d.notice(true, "the Service keeps its address %s, of the public IP %s, though its annotations now mean a new one: name that public IP or its address to keep it, or set %s to true to give it up",
				addressOf(current), current.ID.Name(), annotation.AllowAddressChange)
			return current.ID, current, nil
		}
	}
	if stored = find(d.seen.publicIPs, fits); stored != nil {
		return stored.ID, stored, nil
	}
	named := func(name string) arm.ID { return d.publicIPGroup().Network("publicIPAddresses", name) }
	return named(freeName(d.publicIPName(family), func(name string) bool {
		return d.seen.publicIP(named(name)) != nil || slices.ContainsFunc(d.targets, func(t target) bool { return t.publicIP.Is(named(name)) })
	})), nil, nil
}

// currentPublicIPs returns those of the Service's frontends, and then those in its status
// whose frontend has been lost.
func (d *decider) currentPublicIPs() (all []*publicIP) {
	for _, f := range d.frontendsIn(d.seen.layout(false)) {
		all = append(all, d.seen.publicIP(publicIPOf(f)))
	}
	for _, ip := range d.seen.publicIPs {
		if holderOf(ip) == "" && slices.Contains(d.announced(), addressOf(ip)) && d.holds(ip, nil) {
			all = append(all, ip)
		}
	}
	return all
}

func (d *decider) pinned(family v1.IPFamily, pin *annotation.Pin) (*publicIP, error) {
	group, what := d.publicIPGroup(), pin.Name
	ip := d.seen.publicIP(group.Network("publicIPAddresses", pin.Name))
	if pin.Name == "" {
		what, ip = pin.Address.String(), find(d.seen.publicIPs, func(ip *publicIP) bool { return addressOf(ip) == pin.Address && ip.ID.Within(group) })
	}
	switch {
	case ip == nil:
		return nil, invalid("%s is %s, but the group %s has no such public IP: create it, or name its group in %s", pin.Source, what, group.Name(), annotation.PublicIPGroup)
	case familyOf(ip) != family:
		return nil, invalid("%s is %s, which is an %s address: name an %s one", pin.Source, what, familyOf(ip), family)
	case strings.EqualFold(string(arm.Value(arm.Value(ip.Value.SKU).Name)), "Basic"):
		return nil, invalid("%s is %s, which has the Basic SKU: upgrade it to Standard", pin.Source, what)
	case holderOf(ip) != "" && !holderOf(ip).Within(d.seen.sides[false].id):
		return nil, invalid("%s is %s, which is in use by %s: free it, or name another", pin.Source, what, holderOf(ip))
	}
	return ip, nil
}

// decidePublicIP plans the making or the upkeep of one.
func (d *decider) decidePublicIP(family v1.IPFamily, id arm.ID, stored *publicIP) {
	changes := []change{{Summary: "create the public IP " + id.Name(), New: d.newPublicIPText(family)}}
	if stored != nil {
		var refusals []string
		changes, refusals = d.keepUp(stored, stored.Draft(), d.sharesFrontend(id))
		for _, refusal := range refusals {
			d.notice(true, "%s", refusal)
		}
		if d.public[family] = addressOf(stored); stored.Failed() {
			changes = append(changes, change{Summary: "provision the public IP " + id.Name() + " again"})
		}
		if len(changes) == 0 && !stored.Busy() {
			return
		}
	}
	shared := d.sharesFrontend(id)
	d.add(changes, func(ctx context.Context, r *run) error {
		return arm.Retry(ctx, func() error {
			ip, err := arm.Settled[armnetwork.PublicIPAddress](ctx, r.client, id)
			if err != nil {
				return err
			}
			draft, write := ip.Draft(), ip.Failed()
			switch {
			case ip != nil:
				changes, _ := d.keepUp(ip, draft, shared)
				write = write || len(changes) > 0
			case stored != nil:
				return fmt.Errorf("the public IP %s has just been deleted", id.Name())
			default:
				zones, err := r.zones(ctx)
				if err != nil {
					return err
				}
				draft, write = d.newPublicIP(family, zones), true
			}
			if write {
				isNew := ip == nil
				if ip, err = arm.Put(ctx, r.client, id, ip, draft); isNew {
					r.unseen.note(r.service, id, err)
				}
			}
			r.public[family] = addressOf(ip)
			return err
		})
	})
}

func (d *decider) sharesFrontend(id arm.ID) bool {
	l := d.seen.layout(false)
	f := d.frontendFor(l, target{publicIP: id})
	return f != nil && len(d.otherServicesOn(l, f)) > 0
}
