package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// Group is a security group's rules, while one Service's changes are made to them.
type Group struct {
	stored  []*armnetwork.SecurityRule
	managed []*rule
	changes []cloudprovider.Change
}

// Read never changes the rules that it is given.
func Read(rules []*armnetwork.SecurityRule) *Group {
	g := &Group{stored: slices.DeleteFunc(slices.Clone(rules), func(r *armnetwork.SecurityRule) bool { return r == nil })}
	for _, stored := range g.stored {
		if r, ok := readRule(stored); ok {
			g.managed = append(g.managed, r)
		}
	}
	return g
}

// Changes describes what has been changed so far.
func (g *Group) Changes() []cloudprovider.Change { return g.changes }

// PortsOf returns the ports that the managers' rules open on an address.
func (g *Group) PortsOf(address netip.Addr) (ports []Port) {
	for _, r := range g.managed {
		for _, text := range r.ports {
			if port, ok := r.port(text); ok && r.to.Has(address.String()) {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// AddressesIn returns those of the managers' rules that lie in the ranges.
func (g *Group) AddressesIn(ranges []netip.Prefix) (addresses []netip.Addr) {
	for _, r := range g.managed {
		for text := range r.to {
			if address, err := netip.ParseAddr(text); err == nil && slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(address) }) {
				addresses = append(addresses, address)
			}
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

// Apply makes the claim hold. Rules that already let in the right clients stay as they are,
// however their ports are grouped.
func (g *Group) Apply(access Access, claim Claim) {
	owned := sets.New(claim.Open...).Insert(claim.Closed...)
	wanted := map[bool][]shape{false: shapes(access, claim.Open, false), true: shapes(access, claim.Open, true)}
	var opened, closed, denied, undenied report
	for _, address := range claim.Addresses {
		hadRanges, othersHaveRanges := g.rangesAt(address, owned)
		if want := wanted[address.Is6()]; !g.holds(address, owned, want) {
			if had := g.openAt(address, owned); len(want) > 0 {
				opened.add(address, had, want, shutsOut(had, want))
			} else {
				closed.add(address, had, nil, true)
			}
			g.withdraw(address, owned)
			for _, s := range want {
				g.join(address, s)
			}
		}
		switch deny := g.find(denial().name(address.Is6())); {
		case claim.Deny && g.join(address, denial()):
			denied.add(address, nil, nil, !address.IsUnspecified())
		case !claim.Deny && deny != nil && deny.to.Has(address.String()) && (hadRanges || claim.OwnsDenial) && !othersHaveRanges:
			deny.to.Delete(address.String())
			deny.changed = true
			undenied.add(address, nil, nil, true)
		}
	}
	g.describe("set the security rules of", opened)
	g.describe("remove security rules of", closed)
	g.describe("deny other clients of", denied)
	g.describe("stop denying other clients of", undenied)
}

func shapes(access Access, open []Port, ipv6 bool) (all []shape) {
	for _, protocol := range []string{"Tcp", "Udp", "*"} {
		ports := sets.New[string]()
		for _, port := range open {
			if port.Protocol == protocol {
				ports.Insert(strconv.Itoa(int(port.Number)))
			}
		}
		if len(ports) > 0 {
			for _, sources := range access.sources(ipv6) {
				all = append(all, shape{protocol: protocol, sources: sources, ports: sets.List(ports)})
			}
		}
	}
	return all
}

// allowing returns the allow rules that have an address.
func (g *Group) allowing(address netip.Addr) (rules []*rule) {
	text := address.String()
	for _, r := range g.managed {
		if !r.deny && r.to.Has(text) {
			rules = append(rules, r)
		}
	}
	return rules
}

func (g *Group) rangesAt(address netip.Addr, owned sets.Set[Port]) (own, others bool) {
	for _, r := range g.allowing(address) {
		if r.hasRanges() {
			in, rest := r.split(owned)
			own, others = own || len(in) > 0, others || len(rest) > 0
		}
	}
	return own, others
}

// holds reports whether the owned ports of an address are open to exactly the wanted clients.
func (g *Group) holds(address netip.Addr, owned sets.Set[Port], wanted []shape) bool {
	type opening struct{ protocol, sources, port string }
	have, want := sets.New[opening](), sets.New[opening]()
	add := func(set sets.Set[opening], s shape, ports []string) {
		for _, port := range ports {
			set.Insert(opening{s.protocol, strings.Join(s.sources, ","), port})
		}
	}
	for _, r := range g.allowing(address) {
		in, _ := r.split(owned)
		if r.inert && len(in) > 0 {
			return false
		}
		add(have, r.shape, in)
	}
	for _, s := range wanted {
		add(want, s, s.ports)
	}
	return have.Equal(want)
}

// withdraw takes an address out of the rules of the owned ports. Other Services' ports in
// those rules move to a rule of their own.
func (g *Group) withdraw(address netip.Addr, owned sets.Set[Port]) {
	var kept []shape
	for _, r := range g.allowing(address) {
		if in, rest := r.split(owned); len(in) > 0 {
			r.to.Delete(address.String())
			if r.changed = true; len(rest) > 0 && !r.inert {
				kept = append(kept, shape{protocol: r.protocol, sources: r.sources, ports: rest})
			}
		}
	}
	for _, s := range kept {
		g.join(address, s)
	}
}

func (g *Group) find(name string) *rule {
	if i := slices.IndexFunc(g.managed, func(r *rule) bool { return strings.EqualFold(r.name, name) }); i >= 0 {
		return g.managed[i]
	}
	return nil
}

// join also restores a rule that no longer is what its name says. It reports any change.
func (g *Group) join(address netip.Addr, s shape) bool {
	name := s.name(address.Is6())
	r := g.find(name)
	if r == nil {
		r = &rule{name: name, to: sets.New[string]()}
		g.managed = append(g.managed, r)
	} else if r.to.Has(address.String()) && r.equal(s) && !r.inert {
		return false
	}
	r.shape, r.inert, r.changed = s, false, true
	r.to.Insert(address.String())
	return true
}

// DropLegacy removes the rules that official releases up to 1.28 made for one Service alone.
func (g *Group) DropLegacy(servicePrefix string) {
	g.stored = slices.DeleteFunc(g.stored, func(r *armnetwork.SecurityRule) bool {
		own := strings.HasPrefix(strings.ToLower(arm.Value(r.Name)), servicePrefix+"-")
		if own {
			g.changes = append(g.changes, cloudprovider.Change{Summary: "remove the security rule " + *r.Name, Destructive: true})
		}
		return own
	})
}

// Rules returns the whole list, in which a rule that has not changed is the one that was read.
func (g *Group) Rules() ([]*armnetwork.SecurityRule, error) {
	rules := slices.Clone(g.stored)
	var added []*rule
	for _, r := range g.managed {
		switch i := slices.Index(rules, r.stored); {
		case !r.changed:
		case i >= 0 && len(r.to) == 0:
			rules = slices.Delete(rules, i, i+1)
		case i >= 0:
			rules[i] = r.model()
		case len(r.to) > 0:
			added = append(added, r)
		}
	}
	taken := sets.New[int32]()
	for _, r := range rules {
		taken.Insert(arm.Value(arm.Value(r.Properties).Priority))
	}
	for _, r := range added {
		if slices.ContainsFunc(rules, func(other *armnetwork.SecurityRule) bool { return strings.EqualFold(arm.Value(other.Name), r.name) }) {
			return nil, fmt.Errorf("the security rule %s is not managed, since its priority is below %d: rename or remove it", r.name, firstPriority)
		}
		priority, step := int32(firstPriority), int32(1)
		if r.deny {
			priority, step = lastPriority-1, -1
		}
		for taken.Has(priority) {
			priority += step
		}
		if priority < firstPriority || priority > lastPriority {
			return nil, fmt.Errorf("%w: the security group has no free priority from %d to %d", cloudprovider.ErrExhausted, firstPriority, lastPriority)
		}
		model := r.model()
		model.Properties.Priority = &priority
		taken.Insert(priority)
		rules = append(rules, model)
	}
	return rules, nil
}
