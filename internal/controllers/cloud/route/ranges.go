package route

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

func parseClusterCIDR(flag string) ([]netip.Prefix, error) {
	var ranges []netip.Prefix
	for part := range strings.SplitSeq(flag, ",") {
		parsed, ok := parseRange(part)
		if !ok {
			return nil, fmt.Errorf("--cluster-cidr: %q is not a CIDR such as 10.244.0.0/16", part)
		}
		if hasFamily(ranges, parsed) {
			return nil, fmt.Errorf("--cluster-cidr %q has two ranges of one IP family: give one, or one IPv4 and one IPv6", flag)
		}
		ranges = append(ranges, parsed)
	}
	return ranges, nil
}

// parseRange gives every spelling of a range the same value.
func parseRange(cidr string) (netip.Prefix, bool) {
	parsed, err := netip.ParsePrefix(strings.TrimSpace(cidr))
	return parsed.Masked(), err == nil
}

func podRanges(node *v1.Node) []netip.Prefix {
	var ranges []netip.Prefix
	for _, cidr := range node.Spec.PodCIDRs {
		if parsed, ok := parseRange(cidr); ok {
			ranges = append(ranges, parsed)
		}
	}
	return ranges
}

func hasFamily(ranges []netip.Prefix, p netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is4() == p.Addr().Is4() })
}

// inside needs the whole of p. A wider route, such as the default one, is someone else's.
func inside(ranges []netip.Prefix, p netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Bits() <= p.Bits() && r.Contains(p.Addr()) })
}
