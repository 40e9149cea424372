package validation

import (
	"fmt"
	"net/netip"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tropopause/tropopause/internal/clusterspec"
)

// lengths are the prefix lengths that a range may have. The longest pod range
// is the share of one node.
type lengths struct{ shortest, longest int }

func validateNetworking(path *field.Path, spec *clusterspec.Spec) field.ErrorList {
	n, nodes := spec.Cluster.Spec.Networking, min(spec.Count(), MaxInstances)
	podPath, servicePath := path.Child("podCIDRs"), path.Child("serviceCIDRs")
	podLengths := [2]lengths{{8, 24}, {48, 64}}
	pods, mistakes := parseRanges(podPath, n.PodCIDRs, podLengths, spec.Real())
	services, serviceMistakes := parseRanges(servicePath, n.ServiceCIDRs, [2]lengths{{12, 28}, {108, 124}}, spec.Real())
	mistakes = append(mistakes, serviceMistakes...)
	for i, pod := range pods {
		if !pod.IsValid() {
			continue
		}
		share := podLengths[i].longest
		if room := 1 << (share - pod.Bits()); room < nodes {
			mistakes = append(mistakes, field.Invalid(podPath.Index(i), pod.String(),
				fmt.Sprintf("has a /%d for only %d of the %d nodes: use a larger range", share, room, nodes)))
		}
		if pod.Overlaps(services[i]) {
			mistakes = append(mistakes, field.Invalid(servicePath.Index(i), services[i].String(), "must not overlap the pod range "+pod.String()))
		}
	}
	return mistakes
}

// parseRanges returns the IPv4 and the IPv6 range. One that is absent or wrong
// is the zero value.
func parseRanges(path *field.Path, cidrs []string, allowed [2]lengths, realNodes bool) (ranges [2]netip.Prefix, mistakes field.ErrorList) {
	if len(cidrs) > len(ranges) {
		return ranges, field.ErrorList{field.TooMany(path, len(cidrs), len(ranges))}
	}
	for i, cidr := range cidrs {
		prefix, err := netip.ParsePrefix(cidr)
		var fix string
		switch {
		case err != nil || prefix.Addr().Is4In6():
			fix = "must be a CIDR, such as 10.244.0.0/16 or fd00:244::/56"
		case prefix.Addr().Is4() != (i == 0):
			fix = "the first range must be IPv4, and the second IPv6"
		case prefix.Bits() < allowed[i].shortest || prefix.Bits() > allowed[i].longest:
			fix = fmt.Sprintf("the length must be from /%d to /%d", allowed[i].shortest, allowed[i].longest)
		case prefix != prefix.Masked():
			fix = fmt.Sprintf("has bits set past its length: did you mean %s?", prefix.Masked())
		case !prefix.Addr().IsGlobalUnicast():
			fix = "must not be a loopback, link-local, multicast or unspecified range"
		case realNodes && prefix.Addr().Is6():
			fix = "real nodes have IPv4 only: remove this range"
		case realNodes && prefix.Overlaps(clusterspec.Gateway()):
			fix = "must not overlap the real nodes' own range, " + clusterspec.Gateway().Masked().String()
		default:
			ranges[i] = prefix
			continue
		}
		mistakes = append(mistakes, field.Invalid(path.Index(i), Shown(cidr), fix))
	}
	return ranges, mistakes
}
