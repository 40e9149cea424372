package armsim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

func (s *Server) prepareBalancer(w *write) error {
	if says(w.body, "sku.name", "Basic") && len(w.children("outboundRules")) == 0 {
		Set(w.body, "properties.outboundRules", nil)
	}
	for _, step := range []func(*write) error{s.prepareFrontends, checkProbes, s.prepareRules, s.checkRulesOfMembers} {
		if err := step(w); err != nil {
			return err
		}
	}
	return nil
}

func isInternal(balancer Object) bool {
	return At(balancer, "properties.frontendIPConfigurations.0.properties.subnet") != nil
}

func (s *Server) prepareFrontends(w *write) error {
	frontends := w.children("frontendIPConfigurations")
	if limit := s.behaviour.Limits.Frontends; len(frontends) > limit {
		return invalid("LoadBalancerFrontendIPConfigurationCountLimitReached", "A load balancer can have %d frontends.", limit).unconfirmed()
	}
	if len(frontends) == 0 && len(childrenOf(w.kind, w.body)) > 0 {
		return invalid("LoadBalancerWithoutFrontendIPCantHaveChildResources", "Load balancer %s has no frontend, so it can have no pools, rules or probes.", w.id)
	}
	var private []Object
	for _, frontend := range frontends {
		_, address := s.find(Text(frontend, "properties.publicIPAddress.id"))
		inSubnet, isPublic := At(frontend, "properties.subnet.id") != nil, address != nil || At(frontend, "properties.publicIPPrefix.id") != nil
		switch before := w.childBefore(frontend); {
		case inSubnet == isPublic:
			return invalid("FrontendIPConfigurationHasNoSubnetOrPublicIP", "Frontend %s needs either a subnet or a public IP.", Text(frontend, "name")).unconfirmed()
		case inSubnet != isInternal(w.body):
			return invalid("LoadBalancerCannotHavePublicAndPrivateFrontends", "Load balancer %s has both public and private frontends.", w.id).unconfirmed()
		case address != nil && !same(address, w.body, "sku.name"):
			return invalid("PublicIPAndLBSkuDoNotMatch", "Load balancer %s and public IP %s differ in SKU.", w.id, Text(address, "id"))
		case isPublic && len(array(frontend, "zones")) > 0:
			return invalid("LoadBalancerFrontendIPConfigCannotHaveZoneWhenReferencingPublicIPAddress", "Public frontend %s cannot have zones.", Text(frontend, "name")).unconfirmed()
		case before != nil && !w.direct && !same(before, frontend, "zones"):
			return invalid("ResourceAvailabilityZonesCannotBeModified", "The zones of frontend %s cannot change.", Text(frontend, "name")).unconfirmed()
		case inSubnet:
			private = append(private, frontend)
		}
	}
	return cmp.Or(s.checkPublicIPs(w, frontends), s.assignPrivate(w, private))
}

func oneOf(o Object, path string, values ...string) bool {
	return slices.ContainsFunc(values, func(value string) bool { return says(o, path, value) })
}

func between(o Object, path string, least, most int) bool {
	return least <= whole(o, path) && whole(o, path) <= most
}

func checkProbes(w *write) error {
	for _, probe := range w.children("probes") {
		name, p := Text(probe, "name"), object(probe, "properties")
		switch {
		case !oneOf(p, "protocol", "Tcp", "Http", "Https"), !between(p, "port", 1, 65535):
			return invalid("InvalidProbe", "Probe %s needs the protocol Tcp, Http or Https, and a port from 1 to 65535.", name).unconfirmed()
		case says(p, "protocol", "Tcp") != (Text(p, "requestPath") == ""):
			return invalid("ProbeRequestPathDoesNotFitProtocol", "Probe %s must have a requestPath if, and only if, it is not Tcp.", name).unconfirmed()
		case whole(p, "intervalInSeconds") < 5:
			return invalid("ProbeIntervalIsOutOfRange", "The interval of probe %s must be at least 5 seconds.", name).unconfirmed()
		}
	}
	return nil
}

// pairPools gives a rule both forms of its pool.
func pairPools(rule Object) error {
	p := object(rule, "properties")
	switch one, many := Text(p, "backendAddressPool.id"), Objects(p, "backendAddressPools"); {
	case one != "" && len(many) == 0:
		p["backendAddressPools"] = []any{link(one)}
	case one == "" && len(many) == 1:
		p["backendAddressPool"] = clone(many[0])
	case one != "" && (len(many) > 1 || !says(many[0], "id", one)):
		return invalid("LoadBalancingRuleBackendAddressPoolsMismatch", "Rule %s has a backendAddressPool that differs from its backendAddressPools.", Text(rule, "name")).unconfirmed()
	}
	return nil
}

// ports maps a protocol and port, at a frontend or a pool, to the rule that uses it.
type ports map[string]string

// take returns the name of the rule that is in the way, if any.
func (used ports) take(rule Object, at string, port int) string {
	protocols := []string{keyOf(Text(rule, "properties.protocol"))}
	if protocols[0] == "all" {
		protocols = []string{"tcp", "udp"}
	}
	for _, protocol := range protocols {
		key := fmt.Sprint(at, " ", protocol, " ", port)
		if other := used[key]; other != "" {
			return other
		}
		used[key] = Text(rule, "name")
	}
	return ""
}

func (s *Server) prepareRules(w *write) error {
	rules, used, outbound := w.children("loadBalancingRules"), ports{}, map[string]bool{}
	if limit := s.behaviour.Limits.Rules; len(rules)+len(w.children("inboundNatRules")) > limit {
		return invalid("LoadBalancerRuleCountLimitReached", "A load balancer can have %d rules.", limit).unconfirmed()
	}
	for _, rule := range w.children("outboundRules") {
		for _, frontend := range Objects(rule, "properties.frontendIPConfigurations") {
			outbound[Text(frontend, "id")] = true
		}
	}
	for _, rule := range w.children("inboundNatRules") {
		used.take(rule, Text(rule, "properties.frontendIPConfiguration.id"), whole(rule, "properties.frontendPort"))
	}
	for _, rule := range rules {
		if err := pairPools(rule); err != nil {
			return err
		}
		name, p := Text(rule, "name"), object(rule, "properties")
		fill(p, Object{"backendPort": p["frontendPort"]})
		frontend, pool, lowest := Text(p, "frontendIPConfiguration.id"), Text(p, "backendAddressPool.id"), 1
		if says(p, "protocol", "All") {
			lowest = 0
		}
		switch {
		case !strings.HasPrefix(frontend, w.id+"/"), pool != "" && !strings.HasPrefix(pool, w.id+"/"):
			return invalid("InvalidResourceReference", "Rule %s needs a frontend, and may have a pool, of its own load balancer.", name)
		case !oneOf(p, "protocol", "Tcp", "Udp", "All"), !between(p, "frontendPort", lowest, 65534), !between(p, "backendPort", lowest, 65535):
			return invalid("InvalidLoadBalancingRule", "Rule %s needs the protocol Tcp, Udp or All, a frontend port up to 65534, and a backend port.", name).unconfirmed()
		case says(p, "protocol", "All") && !isInternal(w.body):
			return invalid("HAPortsNotSupportedForPublicLoadBalancer", "Rule %s has the protocol All, which needs an internal load balancer.", name).unconfirmed()
		case !between(p, "idleTimeoutInMinutes", 4, 100):
			return invalid("LoadBalancerRuleIdleTimeoutOutOfRange", "The idle timeout of rule %s must be from 4 to 100 minutes.", name).unconfirmed()
		case outbound[frontend] && !isTrue(p, "disableOutboundSnat"):
			return invalid("LoadBalancingRuleMustDisableSNATSinceSameFrontendIPConfigurationIsReferencedByOutboundRule", "Rule %s shares its frontend with an outbound rule, so it must disable SNAT.", name)
		}
		if other := used.take(rule, frontend, whole(p, "frontendPort")); other != "" {
			return invalid("RulesOfSameLoadBalancerTypeUseSameFrontendPortProtocolAndIPConfig", "Rules %s and %s use the same frontend, protocol and port.", other, name).unconfirmed()
		}
		if pool == "" || isTrue(p, "enableFloatingIP") {
			continue
		}
		if other := used.take(rule, pool, whole(p, "backendPort")); other != "" {
			return invalid("RulesUseSameBackendPortProtocolAndPool", "Rules %s and %s use the same pool, protocol and backend port without floating IP.", other, name)
		}
	}
	return nil
}

func (s *Server) showBalancer(r *resource, body Object) {
	children := childrenOf(r.kind, body)
	for _, ref := range r.references {
		if target := children[ref.to]; target != nil && ref.field != "backendAddressPools" && strings.Contains(ruleLinks, nameOf(above(ref.from))) {
			push(target, "properties."+nameOf(above(ref.from)), link(ref.from))
		}
	}
	for _, frontend := range Objects(body, "properties.frontendIPConfigurations") {
		s.showReferrers(frontend, "loadBalancerFrontendIpConfigurations", "privateLinkServices")
	}
	for _, rule := range Objects(body, "properties.inboundNatRules") {
		for _, user := range s.referringTo(Text(rule, "id"), "loadBalancerInboundNatRules") {
			Set(rule, "properties.backendIPConfiguration", link(user))
		}
	}
	for _, pool := range Objects(body, "properties.backendAddressPools") {
		s.showMembers(pool)
	}
}
