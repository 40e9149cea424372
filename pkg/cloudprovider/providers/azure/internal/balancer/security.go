package balancer

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/firewall"
)

// A security rule does not say whose an address or a port is. The balancer's rules and the
// Service's status do, so each is closed before its last record goes:
//
//  1. before the balancer is written, the ports and addresses that only its rules record;
//  2. after that, the wanted ones are opened;
//  3. once the new address has backends, those in the status, which clients still use.

func without[T comparable](all, less []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return slices.Contains(less, item) })
}

// oldPorts returns the frontend ports of the Service's rules, and the node ports of those
// that have no floating IP.
func (d *decider) oldPorts() (front, back []firewall.Port) {
	for internal := range d.seen.sides {
		for _, r := range d.rulesIn(d.seen.layout(internal)) {
			spec := specOf(r)
			if front = append(front, firewall.Port{Protocol: firewallProtocol(spec.protocol), Number: spec.frontPort}); !spec.floating {
				back = append(back, firewall.Port{Protocol: firewallProtocol(spec.protocol), Number: spec.backPort})
			}
		}
	}
	return front, back
}

// hasAlone reports whether all that is open on a frontend's address is the Service's.
func (d *decider) hasAlone(l layout, f *frontend) bool {
	if ip := d.seen.publicIP(publicIPOf(f)); ip != nil && d.manages(ip) && len(slices.DeleteFunc(users(ip.Value.Tags), d.isKey)) > 0 {
		return false
	}
	return len(d.otherServicesOn(l, f)) == 0 && (d.owns(f.Name) || ofAService(arm.Value(f.Name)) && d.usesAlready(f))
}

// onFrontend gives up those of the ports that no other Service has there.
func (d *decider) onFrontend(l layout, f *frontend, address netip.Addr, ports []firewall.Port) firewall.Claim {
	others := d.otherServicesOn(l, f)
	if d.hasAlone(l, f) {
		ports = slices.Concat(ports, d.opened.PortsOf(address))
	}
	return firewall.Claim{Addresses: []netip.Addr{address}, OwnsDenial: len(others) == 0, Closed: slices.DeleteFunc(slices.Clone(ports), func(port firewall.Port) bool {
		return slices.ContainsFunc(others, func(b binding) bool { return b.first == port.Number && firewallProtocol(b.protocol) == port.Protocol })
	})}
}

func (d *decider) usesAlready(f *frontend) bool {
	return slices.ContainsFunc(slices.Concat(d.frontendsIn(d.seen.layout(false)), d.frontendsIn(d.seen.layout(true))), func(used *frontend) bool {
		return lower(used.Name) == lower(f.Name)
	})
}

// frontendAt returns the frontend of either balancer that has an address, or nil.
func (d *decider) frontendAt(address netip.Addr) (layout, *frontend) {
	ip := find(d.seen.publicIPs, func(ip *publicIP) bool { return addressOf(ip) == address })
	l := d.seen.layout(ip == nil)
	return l, find(l.FrontendIPConfigurations, func(f *frontend) bool {
		return ip != nil && publicIPOf(f).Is(ip.ID) || privateAddressOf(f) == address
	})
}

// aloneOnNodes reports whether this Service alone has had traffic sent to the Nodes' own
// addresses, so that a denial of those can be no other's.
func (d *decider) aloneOnNodes() (alone bool) {
	for internal := range d.seen.sides {
		for _, r := range d.seen.layout(internal).LoadBalancingRules {
			if specOf(r).floating || !ofAService(arm.Value(r.Name)) {
				continue
			} else if alone = d.owns(r.Name); !alone {
				return false
			}
		}
	}
	return alone
}

// closings returns the claims of the first step and of the third.
func (d *decider) closings() (early, late []firewall.Claim) {
	front, back := d.ports()
	oldFront, oldBack := d.oldPorts()
	staying := slices.Concat(d.addressesIn(d.after[d.Internal], d.public), d.additional())
	if len(d.targets) == 0 {
		staying = nil
	}
	addresses := d.announced()
	for internal := range d.seen.sides {
		for _, f := range d.frontendsIn(d.seen.layout(internal)) {
			addresses = append(addresses, d.seen.address(f))
		}
	}
	addresses = slices.Concat(addresses, d.additional(), d.recorded(d.seen.group))
	slices.SortFunc(addresses, netip.Addr.Compare)
	for _, address := range without(slices.Compact(addresses), []netip.Addr{{}}) {
		all := firewall.Claim{Addresses: []netip.Addr{address}, Closed: slices.Concat(front, oldFront, back, oldBack), OwnsDenial: true}
		l, f := d.frontendAt(address)
		if f != nil {
			all = d.onFrontend(l, f, address, slices.Concat(front, oldFront))
		}
		stale := firewall.Claim{Addresses: all.Addresses, Closed: without(all.Closed, slices.Concat(front, back)), Deny: d.denies()}
		switch stays := slices.Contains(staying, address); {
		case !stays && (len(d.targets) == 0 || !slices.Contains(d.announced(), address)):
			early = append(early, all)
			continue
		case !stays:
			late = append(late, all)
		case f != nil && d.hasAlone(l, f):
			// Whatever is open on it can be found again.
			continue
		}
		if len(stale.Closed) > 0 {
			early = append(early, stale)
		}
	}
	nodes := firewall.Claim{Addresses: slices.Concat(d.seen.nodes.Wanted, d.seen.nodes.Tolerated, d.seen.nodes.Others), Closed: slices.Concat(oldBack, back)}
	if len(d.targets) > 0 {
		nodes.Closed = without(oldBack, back)
	} else {
		nodes.Addresses = append(nodes.Addresses, without(d.recordedNodes(d.securityDraft.Tags, d.opened), nodes.Addresses)...)
		nodes.OwnsDenial = d.aloneOnNodes() || d.NoFloatingIP && d.denies()
	}
	if len(nodes.Closed) > 0 {
		early = append(early, nodes)
	}
	return early, late
}

// leftBehind drops the claims on an address that Azure has given the Service once more.
func (d *decider) leftBehind(late []firewall.Claim, r *run) []firewall.Claim {
	now := d.addressesIn(r.layout, r.public)
	return slices.DeleteFunc(slices.Clone(late), func(claim firewall.Claim) bool { return slices.Contains(now, claim.Addresses[0]) })
}

// openings returns the claims of the second step, given the balancer once it is written.
func (d *decider) openings(r *run) (claims []firewall.Claim) {
	front, back := d.ports()
	extra := firewall.Claim{Addresses: d.additional(), Closed: slices.Concat(front, back)}
	backends := firewall.Claim{Addresses: slices.Clone(d.seen.nodes.Wanted), Closed: back, OwnsDenial: d.aloneOnNodes()}
	for _, address := range d.seen.nodes.Tolerated {
		// It may still be in the pool.
		if slices.ContainsFunc(d.opened.PortsOf(address), func(port firewall.Port) bool { return slices.Contains(back, port) }) {
			backends.Addresses = append(backends.Addresses, address)
		}
	}
	for _, t := range d.targets {
		if f := d.frontendFor(r.layout, t); f != nil && r.addressOf(t, f).IsValid() {
			claim := d.onFrontend(r.layout, f, r.addressOf(t, f), front)
			if !d.NoFirewall && !d.NoFloatingIP {
				// A port with no rule of its own may be another Service's.
				claim.Open, claim.Deny = without(front, without(front, claim.Closed)), d.denies()
			}
			claims = append(claims, claim)
		}
	}
	switch {
	case d.NoFirewall:
	case d.NoFloatingIP:
		extra.Open, extra.Deny, backends.Open, backends.Deny = back, d.denies(), back, d.denies()
	default:
		extra.Open, extra.Deny = front, d.denies()
	}
	return append(claims, extra, backends, firewall.Claim{Addresses: d.seen.nodes.Others, Closed: back})
}

// addressOf has the unspecified address stand in, in a plan, for one that Azure has yet to give.
func (r *run) addressOf(t target, f *frontend) netip.Addr {
	switch address := t.addressIn(f, r.public); {
	case address.IsValid() || !r.foreseen:
		return address
	case t.family == v1.IPv6Protocol:
		return netip.IPv6Unspecified()
	}
	return netip.IPv4Unspecified()
}

// secure changes a draft of the security group, but no rule of it in place.
func (d *decider) secure(draft *securityGroup, claims []firewall.Claim) (changes []change, err error) {
	p := new(arm.Value(draft.Properties))
	rules := firewall.Read(p.SecurityRules)
	for _, claim := range claims {
		rules.Apply(d.access(), claim)
	}
	// Such a rule would keep open what has just been closed.
	if len(rules.Changes()) > 0 || len(d.targets) == 0 {
		rules.DropLegacy(d.prefix)
	}
	if changes = rules.Changes(); len(changes) > 0 {
		p.SecurityRules, err = rules.Rules()
		p.SecurityRules = append([]*armnetwork.SecurityRule{}, p.SecurityRules...)
	}
	draft.Properties, draft.Tags = p, maps.Clone(draft.Tags)
	if len(changes) > 0 {
		d.record(&draft.Tags, claims)
		d.recordNodes(&draft.Tags, rules)
	} else if len(d.targets) == 0 && d.dropRecords(draft.Tags) {
		changes = append(changes, change{Summary: "remove the Service's tag from the security group"})
	}
	// Clusters that share the group may disagree on a tag, so that alone causes no write.
	tags := d.settings.Tags
	lacking := slices.ContainsFunc(slices.Collect(maps.Keys(tags.Wanted)), func(key string) bool { return !arm.DeleteTag(maps.Clone(draft.Tags), key) })
	if len(d.targets) > 0 && (len(changes) > 0 || lacking) {
		changes = append(changes, retag("set the security group's tags", &draft.Tags, tags.Wanted, tags.System)...)
	}
	return changes, err
}

// decideSecurity plans one of the three steps. The claims are asked for again when it is
// applied, since an address may be known only then.
func (d *decider) decideSecurity(claims func(*run) []firewall.Claim, always bool) error {
	if d.seen.group == nil || d.holdsPublic {
		return nil
	}
	changes, err := d.secure(d.securityDraft, claims(&run{layout: d.after[d.Internal], public: d.public, foreseen: true}))
	if err != nil || len(changes) == 0 && !always {
		return err
	}
	if len(changes) == 0 && d.seen.group.Failed() {
		changes = []change{{Summary: "provision the security group again"}}
	}
	d.add(changes, func(ctx context.Context, r *run) error {
		if len(changes) == 0 && !r.edited && !d.seen.group.Busy() {
			return nil
		}
		wanted := claims(r)
		_, err := r.group.Edit(ctx, d.key(), func(draft *securityGroup) (bool, error) {
			if draft.ID == nil {
				return false, d.lacksGroup()
			}
			changes, err := d.secure(draft, wanted)
			return len(changes) > 0, err
		})
		return err
	})
	return err
}

func (d *decider) lacksGroup() error {
	group := d.settings.Network.SecurityGroup
	return invalid("the security group %s does not exist in %s: create it, correct securityGroupName in the cloud config, or set %s to true", group.Name, group.Group, annotation.NoFirewall)
}

// checkGroup fails before any write if the Service's rules have no place to go.
func (d *decider) checkGroup() error {
	access := d.access()
	switch {
	case d.seen.group != nil || d.NoFirewall || len(access.Tags)+len(access.Ranges) == 0 && !d.denies():
		return nil
	case d.settings.Network.SecurityGroup.Name == "":
		return invalid("the Service needs security rules: set securityGroupName in the cloud config, or %s to true", annotation.NoFirewall)
	}
	return d.lacksGroup()
}
