package armsim

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func defaultSecurityRules(group *resource) (rules []any) {
	for _, rule := range []struct {
		name, direction, source, destination, access, description string
		priority                                                  int
	}{
		{"AllowVnetInBound", "Inbound", "VirtualNetwork", "VirtualNetwork", "Allow", "Inbound from the virtual network", 65000},
		{"AllowAzureLoadBalancerInBound", "Inbound", "AzureLoadBalancer", "*", "Allow", "Inbound from load balancers", 65001},
		{"DenyAllInBound", "Inbound", "*", "*", "Deny", "No other inbound traffic", 65500},
		{"AllowVnetOutBound", "Outbound", "VirtualNetwork", "VirtualNetwork", "Allow", "Outbound to the virtual network", 65000},
		{"AllowInternetOutBound", "Outbound", "*", "Internet", "Allow", "Outbound to the Internet", 65001},
		{"DenyAllOutBound", "Outbound", "*", "*", "Deny", "No other outbound traffic", 65500},
	} {
		body := Object{
			"name": rule.name, "id": group.id + "/defaultSecurityRules/" + rule.name, "type": shapes[securityGroupKind].name + "/defaultSecurityRules",
			"properties": Object{
				"description": rule.description, "protocol": "*", "sourcePortRange": "*", "destinationPortRange": "*",
				"sourceAddressPrefix": rule.source, "destinationAddressPrefix": rule.destination,
				"access": rule.access, "priority": number(rule.priority), "direction": rule.direction,
			},
		}
		fill(body, emptyRuleLists)
		group.stamp(body)
		rules = append(rules, body)
	}
	return rules
}

func (s *Server) checkSecurityGroup(w *write) error {
	rules, limits := w.children("securityRules"), s.behaviour.Limits
	if len(rules) > limits.SecurityRules {
		return invalid("SecurityRuleCountLimitReached", "A security group can have %d rules.", limits.SecurityRules).unconfirmed()
	}
	priorities, prefixes := map[string]string{}, map[string]int{}
	for _, rule := range rules {
		name, p := Text(rule, "name"), object(rule, "properties")
		place := fmt.Sprint(keyOf(Text(p, "direction")), whole(p, "priority"))
		switch {
		case !between(p, "priority", 100, 4096):
			return invalid("SecurityRuleInvalidPriority", "The priority of rule %s must be from 100 to 4096.", name).unconfirmed()
		case !oneOf(p, "direction", "Inbound", "Outbound"), !oneOf(p, "access", "Allow", "Deny"), !oneOf(p, "protocol", "Tcp", "Udp", "Icmp", "Esp", "Ah", "*"):
			return invalid("InvalidRequestFormat", "Rule %s needs a direction, an access and a protocol.", name).unconfirmed()
		case priorities[place] != "":
			return invalid("SecurityRuleConflict", "Rules %s and %s have the same priority and direction.", priorities[place], name)
		}
		priorities[place] = name
		families := map[string]string{}
		for _, side := range []string{"source", "destination"} {
			var err error
			if families[side], err = checkPrefixes(name, p, side); err != nil {
				return err
			}
			if err := checkPortRanges(name, p, side); err != nil {
				return err
			}
			if prefixes[side] += len(oneOrMany(p, side+"AddressPrefix", side+"AddressPrefixes")); prefixes[side] > limits.SecurityPrefixes {
				return invalid("SecurityGroupAddressPrefixLimitReached", "A security group can have %d %s prefixes.", limits.SecurityPrefixes, side).unconfirmed()
			}
		}
		if from, to := families["source"], families["destination"]; from != "" && to != "" && from != to {
			return mixedFamilies(name)
		}
	}
	return nil
}

func mixedFamilies(rule string) error {
	return invalid("ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies", "Rule %s has both IPv4 and IPv6 addresses.", rule).unconfirmed()
}

var serviceTag = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_.-]*$`)

// parseRange takes a CIDR with no host bits, or one address.
func parseRange(text string) (netip.Prefix, bool) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix, err == nil && prefix == prefix.Masked()
}

// overlap returns two of the ranges that overlap, if any do.
func overlap(ranges []netip.Prefix) (a, b netip.Prefix, found bool) {
	slices.SortFunc(ranges, func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
	for i := 1; i < len(ranges); i++ {
		if ranges[i-1].Overlaps(ranges[i]) {
			return ranges[i-1], ranges[i], true
		}
	}
	return a, b, false
}

// checkPrefixes returns the family of one side of a rule, or "" if it has no addresses.
func checkPrefixes(rule string, p Object, side string) (family string, err error) {
	one, forms := Text(p, side+"AddressPrefix"), 0
	for _, size := range []int{len(one), len(array(p, side+"AddressPrefixes")), len(array(p, side+"ApplicationSecurityGroups"))} {
		forms += min(size, 1)
	}
	if forms != 1 {
		return "", invalid("SecurityRuleParametersMissingOrAmbiguous", "Rule %s needs just one of a %s prefix, prefixes and application security groups.", rule, side).unconfirmed()
	}
	if one == "*" || serviceTag.MatchString(one) {
		return "", nil
	}
	var ranges []netip.Prefix
	for _, text := range oneOrMany(p, side+"AddressPrefix", side+"AddressPrefixes") {
		prefix, ok := parseRange(text)
		if !ok {
			return "", invalid("SecurityRuleInvalidAddressPrefix", "Rule %s has %q, which is no address or CIDR. A service tag must stand alone.", rule, text).unconfirmed()
		}
		bits := strconv.Itoa(prefix.Addr().BitLen())
		if family != "" && family != bits {
			return "", mixedFamilies(rule)
		}
		family, ranges = bits, append(ranges, prefix)
	}
	if a, b, found := overlap(ranges); found {
		return "", invalid("OverlappingSubnetsNotPermittedInSecurityRule", "Rule %s has %s and %s, which overlap.", rule, a, b)
	}
	return family, nil
}

func checkPortRanges(rule string, p Object, side string) error {
	one, many := Text(p, side+"PortRange"), texts(p, side+"PortRanges")
	valid, seen := (one == "") != (len(many) == 0), map[string]bool{}
	for _, text := range oneOrMany(p, side+"PortRange", side+"PortRanges") {
		valid, seen[text] = valid && !seen[text], true
		for _, end := range strings.SplitN(text, "-", 2) {
			_, err := strconv.ParseUint(end, 10, 16)
			valid = valid && (err == nil || one == "*")
		}
	}
	if !valid {
		return invalid("SecurityRuleInvalidPortRange", "Rule %s needs either one %s port range or a list of distinct ones.", rule, side).unconfirmed()
	}
	return nil
}
