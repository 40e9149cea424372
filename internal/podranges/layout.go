package podranges

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/cidralloc"
)

// Layout is a cluster's address plan. Each list has at most one range of an IP family.
type Layout struct {
	// Clusters are divided among the nodes.
	Clusters []netip.Prefix
	// Services are given to no node.
	Services []netip.Prefix
}

// Masks are the prefix lengths of a node's ranges. Zero means 24 for IPv4 and 64 for IPv6.
type Masks struct{ IPv4, IPv6 int }

func (m Masks) within(cluster netip.Prefix) int {
	if cluster.Addr().Is4() {
		return cmp.Or(m.IPv4, 24)
	}
	return cmp.Or(m.IPv6, 64)
}

// ParseLayout reads the values of --cluster-cidr and --service-cluster-ip-range.
func ParseLayout(clusterRanges, serviceRanges string) (Layout, error) {
	clusters, clusterErr := ParseFamilies("--cluster-cidr", clusterRanges)
	services, serviceErr := ParseFamilies("--service-cluster-ip-range", serviceRanges)
	switch err := errors.Join(clusterErr, serviceErr); {
	case err != nil:
		return Layout{}, err
	case len(clusters) == 0:
		return Layout{}, errors.New("--allocate-node-cidrs needs --cluster-cidr, such as 10.244.0.0/16")
	}
	var problems []error
	for _, cluster := range clusters {
		for _, service := range services {
			if service.Overlaps(cluster) && service.Bits() <= cluster.Bits() {
				problems = append(problems, fmt.Errorf("--service-cluster-ip-range %s covers all of --cluster-cidr %s: move one of them", service, cluster))
			}
		}
	}
	return Layout{Clusters: clusters, Services: services}, errors.Join(problems...)
}

// ParseFamilies reads a flag that has at most one range of each IP family.
func ParseFamilies(flag, value string) ([]netip.Prefix, error) {
	var ranges []netip.Prefix
	for text := range strings.SplitSeq(value, ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		parsed, err := cidralloc.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		if slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is4() == parsed.Addr().Is4() }) {
			return nil, fmt.Errorf("%s is %q: give at most one IPv4 range and one IPv6 range", flag, value)
		}
		ranges = append(ranges, parsed)
	}
	return ranges, nil
}

// Check refuses masks that do not fit the cluster's ranges, and names the flag of each.
func (l Layout) Check(masks Masks, ipv4Flag, ipv6Flag string) error {
	var problems []error
	for _, cluster := range l.Clusters {
		flag := ipv6Flag
		if cluster.Addr().Is4() {
			flag = ipv4Flag
		}
		if bits, longest := masks.within(cluster), cluster.Addr().BitLen(); bits < cluster.Bits() || bits > longest {
			problems = append(problems, fmt.Errorf("%s is %d, which does not fit --cluster-cidr %s: use %d to %d", flag, bits, cluster, cluster.Bits(), longest))
		}
	}
	return errors.Join(problems...)
}

// bits has the prefix length of a node's part of each cluster range.
func (l Layout) bits(masks Masks) []int {
	var bits []int
	for _, cluster := range l.Clusters {
		bits = append(bits, masks.within(cluster))
	}
	return bits
}

// Of returns a node's ranges.
func Of(node *v1.Node) (ranges []netip.Prefix) {
	for _, text := range node.Spec.PodCIDRs {
		// The server has validated them, by the same rules.
		if parsed, err := cidralloc.Parse(text); err == nil {
			ranges = append(ranges, parsed)
		}
	}
	return ranges
}
