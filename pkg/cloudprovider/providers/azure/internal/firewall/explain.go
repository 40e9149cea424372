package firewall

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// report gathers the addresses that get one kind of change, with what they admit.
type report struct {
	addresses   []string
	old, new    []string
	destructive bool
}

func (r *report) add(address netip.Addr, had, wanted []shape, destructive bool) {
	text := address.String()
	if address.IsUnspecified() {
		text = "the new " + familyOf(address.Is6()) + " address"
	}
	r.addresses, r.destructive = append(r.addresses, text), r.destructive || destructive
	r.old, r.new = append(r.old, admissions(had)...), append(r.new, admissions(wanted)...)
}

func (g *Group) describe(action string, r report) {
	if len(r.addresses) == 0 {
		return
	}
	change := cloudprovider.Change{Summary: action + " " + r.addresses[0], Destructive: r.destructive}
	if len(r.old)+len(r.new) > 0 {
		change.Old, change.New = phrase.Lists(r.old, r.new)
	}
	if len(r.addresses) > 1 {
		change.Summary = fmt.Sprintf("%s %d addresses", action, len(r.addresses))
		side := &change.New
		if len(r.old) > 0 && len(r.new) == 0 {
			side = &change.Old
		}
		*side = strings.TrimSpace(*side + " on " + phrase.List(r.addresses))
	}
	g.changes = append(g.changes, change)
}

// admissions has a text for each port and source, so that a plan can show just those that differ.
func admissions(shapes []shape) (texts []string) {
	for _, s := range shapes {
		for _, port := range s.ports {
			for _, source := range s.sources {
				texts = append(texts, fmt.Sprintf("%s/%s from %s", strings.ToUpper(s.protocol), port, source))
			}
		}
	}
	return texts
}

// openAt returns what the rules in force admit to the owned ports of an address.
func (g *Group) openAt(address netip.Addr, owned sets.Set[Port]) (open []shape) {
	for _, r := range g.allowing(address) {
		if in, _ := r.split(owned); len(in) > 0 && !r.inert {
			open = append(open, shape{protocol: r.protocol, sources: r.sources, ports: in})
		}
	}
	return open
}

// shutsOut reports whether some clients lose a port.
func shutsOut(had, wanted []shape) bool {
	for _, old := range had {
		for _, port := range old.ports {
			var sources []string
			for _, s := range wanted {
				if s.protocol == old.protocol && slices.Contains(s.ports, port) {
					sources = append(sources, s.sources...)
				}
			}
			for _, source := range old.sources {
				if !slices.ContainsFunc(sources, func(wider string) bool { return covers(wider, source) }) {
					return true
				}
			}
		}
	}
	return false
}

// covers takes ranges and service tags. Of the tags, it knows only what Internet holds.
func covers(wider, source string) bool {
	outer, _ := netip.ParsePrefix(wider)
	inner, _ := netip.ParsePrefix(source)
	switch {
	case wider == source, outer.Bits() == 0:
		return true
	case wider == Internet:
		return inner.Bits() > 0 && !inner.Addr().IsPrivate()
	}
	return inner.IsValid() && outer.Contains(inner.Addr()) && outer.Bits() <= inner.Bits()
}

// Describe returns the managers' rules that deny one of the addresses, or open one of the ports on it.
func (g *Group) Describe(addresses []netip.Addr, ports []Port) (rules []cloudprovider.Resource) {
	texts := phrase.Each(addresses)
	for _, r := range g.managed {
		in, _ := r.split(sets.New(ports...))
		to := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return !r.to.Has(text) })
		if len(to) == 0 || len(in) == 0 && !r.deny {
			continue
		}
		effect := "allows " + phrase.List(admissions([]shape{{protocol: r.protocol, sources: r.sources, ports: in}}))
		if r.inert {
			effect = "has been turned round"
		} else if r.deny {
			effect = "denies other clients"
		}
		rules = append(rules, cloudprovider.Resource{Kind: "security rule", ID: r.name, Detail: effect + " on " + phrase.List(to)})
	}
	return rules
}
