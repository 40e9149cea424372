package balancer

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

type (
	loadBalancer  = armnetwork.LoadBalancer
	frontend      = armnetwork.FrontendIPConfiguration
	rule          = armnetwork.LoadBalancingRule
	probe         = armnetwork.Probe
	securityGroup = armnetwork.SecurityGroup
	publicIP      = arm.Resource[armnetwork.PublicIPAddress]
)

// layout is a balancer's parts. A part is replaced and never changed in place, so that one
// read can serve every Service's plan.
type layout struct {
	*armnetwork.LoadBalancerPropertiesFormat
	model *loadBalancer
	id    arm.ID
}

// open makes a draft ready for changes.
func open(id arm.ID, draft *loadBalancer) layout {
	p := new(arm.Value(draft.Properties))
	p.FrontendIPConfigurations, p.LoadBalancingRules = present(p.FrontendIPConfigurations), present(p.LoadBalancingRules)
	p.Probes, p.BackendAddressPools = present(p.Probes), present(p.BackendAddressPools)
	draft.Properties, draft.Tags = p, maps.Clone(draft.Tags)
	return layout{p, draft, id}
}

// view is open for a copy of what was read, which may be nil.
func view(id arm.ID, stored *arm.Resource[loadBalancer]) layout {
	return open(id, new(arm.Value(arm.Value(stored).Value)))
}

func present[T any](parts []*T) []*T {
	return slices.DeleteFunc(slices.Clone(parts), func(part *T) bool { return part == nil })
}

func (l layout) reference(kind, name string) *armnetwork.SubResource {
	return &armnetwork.SubResource{ID: l.id.Child(kind, name).Field()}
}

// nameIn returns the name, in lower case, of the sibling that a reference points to.
func nameIn(reference *armnetwork.SubResource) string {
	return strings.ToLower(arm.Of(arm.Value(reference).ID).Name())
}

func lower(name *string) string { return strings.ToLower(arm.Value(name)) }

func frontendOf(r *rule) string { return nameIn(arm.Value(r.Properties).FrontendIPConfiguration) }

func publicIPOf(f *frontend) arm.ID {
	return arm.Of(arm.Value(arm.Value(f.Properties).PublicIPAddress).ID)
}

func privateAddressOf(f *frontend) netip.Addr {
	address, _ := netip.ParseAddr(arm.Value(arm.Value(f.Properties).PrivateIPAddress))
	return address
}

func addressOf(ip *publicIP) netip.Addr {
	address, _ := netip.ParseAddr(arm.Value(arm.Value(arm.Value(arm.Value(ip).Value).Properties).IPAddress))
	return address
}

func find[T any](parts []*T, match func(*T) bool) *T {
	if i := slices.IndexFunc(parts, match); i >= 0 {
		return parts[i]
	}
	return nil
}

// binding is a span of ports that some rule takes on a frontend.
type binding struct {
	rule        *string
	protocol    armnetwork.TransportProtocol
	first, last int32
}

func (b binding) clashes(other binding) bool {
	all := armnetwork.TransportProtocolAll
	return b.first <= other.last && other.first <= b.last && (b.protocol == all || other.protocol == all || strings.EqualFold(string(b.protocol), string(other.protocol)))
}

func bindingOf(r *rule) binding {
	p := arm.Value(r.Properties)
	b := binding{r.Name, arm.Value(p.Protocol), arm.Value(p.FrontendPort), arm.Value(p.FrontendPort)}
	if b.first == 0 {
		b.last = 65535
	}
	return b
}

// bindings returns those of every kind of rule on a frontend. An outbound rule has no ports.
func (l layout) bindings(f *frontend) (all []binding) {
	name := lower(f.Name)
	for _, r := range l.LoadBalancingRules {
		if frontendOf(r) == name {
			all = append(all, bindingOf(r))
		}
	}
	for _, r := range present(l.InboundNatRules) {
		if p := arm.Value(r.Properties); nameIn(p.FrontendIPConfiguration) == name {
			port := arm.Value(p.FrontendPort)
			all = append(all, binding{r.Name, arm.Value(p.Protocol), max(port, arm.Value(p.FrontendPortRangeStart)), max(port, arm.Value(p.FrontendPortRangeEnd))})
		}
	}
	for _, r := range present(l.InboundNatPools) {
		if p := arm.Value(r.Properties); nameIn(p.FrontendIPConfiguration) == name {
			all = append(all, binding{r.Name, arm.Value(p.Protocol), arm.Value(p.FrontendPortRangeStart), arm.Value(p.FrontendPortRangeEnd)})
		}
	}
	for _, r := range present(l.OutboundRules) {
		if slices.ContainsFunc(arm.Value(r.Properties).FrontendIPConfigurations, func(to *armnetwork.SubResource) bool { return nameIn(to) == name }) {
			all = append(all, binding{rule: r.Name, first: -1, last: -1})
		}
	}
	return all
}

// othersOn returns the bindings on a frontend that are not this Service's.
func (r *request) othersOn(l layout, f *frontend) []binding {
	return slices.DeleteFunc(l.bindings(f), func(b binding) bool { return r.owns(b.rule) })
}

func (r *request) otherServicesOn(l layout, f *frontend) []binding {
	return slices.DeleteFunc(r.othersOn(l, f), func(b binding) bool { return !ofAService(arm.Value(b.rule)) })
}

func (r *request) rulesIn(l layout) []*rule {
	return slices.DeleteFunc(slices.Clone(l.LoadBalancingRules), func(other *rule) bool { return !r.owns(other.Name) })
}

// frontendsIn returns those that the Service's rules use, and those that have its name and
// serve no other Service.
func (r *request) frontendsIn(l layout) []*frontend {
	rules := r.rulesIn(l)
	return slices.DeleteFunc(slices.Clone(l.FrontendIPConfigurations), func(f *frontend) bool {
		if slices.ContainsFunc(rules, func(own *rule) bool { return frontendOf(own) == lower(f.Name) }) {
			return false
		}
		return !r.owns(f.Name) || len(r.otherServicesOn(l, f)) > 0
	})
}

// isIn reports whether the Service has any part of a balancer.
func (r *request) isIn(l layout) bool {
	return len(r.frontendsIn(l)) > 0 || slices.ContainsFunc(l.Probes, func(p *probe) bool { return r.owns(p.Name) })
}
