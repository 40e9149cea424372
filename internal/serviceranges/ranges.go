// Package serviceranges says which Services' addresses depend on a ServiceCIDR.
package serviceranges

import (
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
)

// Allocator is the API server's mark on the addresses that it has given to Services.
const Allocator = "ipallocator.k8s.io"

// ranges are those of one ServiceCIDR or of several.
type ranges []netip.Prefix

func rangesOf(cidr *networkingv1.ServiceCIDR) (r ranges) {
	for _, text := range cidr.Spec.CIDRs {
		// The API server allocates nothing from one that does not parse.
		if prefix, err := netip.ParsePrefix(text); err == nil {
			r = append(r, prefix)
		}
	}
	return r
}

// offer is false for a range's first address and for an IPv4 range's last, which no Service gets.
func (r ranges) offer(address netip.Addr) bool {
	return slices.ContainsFunc(r, func(prefix netip.Prefix) bool {
		return prefix.Contains(address) && prefix.Contains(address.Prev()) && (address.Is6() || prefix.Contains(address.Next()))
	})
}

// DependsOn returns a test for the addresses that would be in no range without a deleted ServiceCIDR.
// Others that are deleted do not count, or two that overlap would each let the other go.
func DependsOn(deleted *networkingv1.ServiceCIDR, all []*networkingv1.ServiceCIDR) func(*networkingv1.IPAddress) bool {
	own := rangesOf(deleted)
	var staying ranges
	for _, other := range all {
		if other.UID != deleted.UID && other.DeletionTimestamp == nil {
			staying = append(staying, rangesOf(other)...)
		}
	}
	return func(ip *networkingv1.IPAddress) bool {
		address, err := netip.ParseAddr(ip.Name)
		return err == nil && ip.Labels[networkingv1.LabelManagedBy] == Allocator && own.offer(address) && !staying.offer(address)
	}
}
