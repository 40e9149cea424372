package armsim

import (
	"cmp"
	"net/netip"
	"slices"
)

func (s *Server) checkRoutes(w *write) error {
	routes, prefixes := w.children("routes"), map[string]string{}
	if limit := s.behaviour.Limits.Routes; len(routes) > limit {
		return invalid("RouteCountLimitReached", "A route table can have %d routes.", limit).unconfirmed()
	}
	for _, route := range routes {
		name, p := Text(route, "name"), object(route, "properties")
		destination := keyOf(Text(p, "addressPrefix"))
		prefix, err := netip.ParsePrefix(destination)
		if err == nil {
			destination = prefix.String()
		}
		hop, _ := netip.ParseAddr(Text(p, "nextHopIpAddress"))
		switch {
		case (err != nil || prefix != prefix.Masked()) && !serviceTag.MatchString(destination):
			return invalid("InvalidAddressPrefixFormat", "Route %s has %q, which is no CIDR or service tag.", name, destination).unconfirmed()
		case !oneOf(p, "nextHopType", "VirtualAppliance", "VirtualNetworkGateway", "VnetLocal", "Internet", "None"):
			return invalid("InvalidRequestFormat", "Route %s has no valid nextHopType.", name).unconfirmed()
		case says(p, "nextHopType", "VirtualAppliance") != hop.IsValid(), hop.IsValid() && prefix.IsValid() && hop.Is6() != prefix.Addr().Is6():
			return invalid("InvalidNextHopIpAddress", "Route %s must have a next hop of its own family if, and only if, it is to a VirtualAppliance.", name).unconfirmed()
		case prefixes[destination] != "":
			return invalid("RouteConflict", "Routes %s and %s have the same prefix, %s.", prefixes[destination], name, destination)
		}
		prefixes[destination] = name
	}
	return nil
}

func checkSubnets(w *write) error {
	var all []netip.Prefix
	for _, subnet := range w.children("subnets") {
		if len(subnetRanges(subnet)) == 0 {
			return invalid("NoAddressPrefixOrPoolProvided", "Subnet %s needs an addressPrefix or addressPrefixes.", Text(subnet, "name")).unconfirmed()
		}
		for _, text := range subnetRanges(subnet) {
			prefix, ok := parseRange(text)
			if !ok || !slices.ContainsFunc(texts(w.body, "properties.addressSpace.addressPrefixes"), func(text string) bool {
				space, _ := parseRange(text)
				return space.Contains(prefix.Addr()) && space.Bits() <= prefix.Bits()
			}) {
				return invalid("NetcfgSubnetRangeOutsideVnet", "Subnet %s has %q, which is no CIDR within the network's addressSpace.", Text(subnet, "name"), text).unconfirmed()
			}
			all = append(all, prefix)
		}
	}
	if a, b, found := overlap(all); found {
		return invalid("NetcfgSubnetRangesOverlap", "The subnets %s and %s overlap.", a, b).unconfirmed()
	}
	return nil
}

func (s *Server) prepareNIC(w *write) error {
	configurations, primaries := w.children("ipConfigurations"), 0
	for _, configuration := range configurations {
		fill(configuration, Object{"properties": Object{"primary": len(configurations) == 1}})
		if isTrue(configuration, "properties.primary") {
			primaries++
		}
	}
	if primaries != 1 {
		return invalid("NicMustHaveOnePrimaryIpConfiguration", "%s needs ipConfigurations, of which one is primary.", w.id).unconfirmed()
	}
	return cmp.Or(s.checkPublicIPs(w, configurations), s.checkJoins(w), s.assignPrivate(w, configurations))
}

// preparePrivateLink does little: such a service matters here only for holding a frontend.
func (s *Server) preparePrivateLink(w *write) error {
	if len(w.children("loadBalancerFrontendIpConfigurations")) == 0 {
		return invalid("PrivateLinkServiceNeedsFrontend", "%s needs loadBalancerFrontendIpConfigurations.", w.id).unconfirmed()
	}
	alias := keyOf(nameOf(w.id)) + "." + Text(w.body, "properties.resourceGuid") + "." + Text(w.body, "location") + ".azure.privatelinkservice"
	fill(w.body, Object{"properties": Object{"alias": alias}})
	return s.assignPrivate(w, w.children("ipConfigurations"))
}
