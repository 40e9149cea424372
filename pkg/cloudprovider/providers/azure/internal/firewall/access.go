// Package firewall decides the rules of a network security group. It makes no call.
//
// A rule is named by a hash of its protocol, sources and ports, and lists the addresses that
// have those. So Services, and clusters, share rules, and each changes only its own addresses.
package firewall

import (
	"cmp"
	"net/netip"
	"slices"
)

// Internet is the service tag of all public clients.
const Internet = "Internet"

// Port is a port of a protocol: Tcp, Udp or *.
type Port struct {
	Protocol string
	Number   int32
}

// Access says who may connect.
type Access struct {
	Tags   []string
	Ranges []netip.Prefix
}

// Claim is what one Service wants of some addresses.
type Claim struct {
	// Addresses may have an unspecified one in a plan, for one that Azure has yet to give.
	Addresses []netip.Addr
	// Open are the ports that Access may reach. Closed are those that the Service has given up.
	Open, Closed []Port
	// Deny shuts out all that no rule lets in.
	Deny bool
	// OwnsDenial says that a denial of these addresses is this Service's, even if it has no
	// rule with ranges to show for it.
	OwnsDenial bool
}

// sources has one list for each rule that a protocol needs.
func (a Access) sources(ipv6 bool) (lists [][]string) {
	for _, tag := range a.Tags {
		lists = append(lists, []string{tag})
	}
	var ranges []string
	for _, r := range Merge(a.Ranges) {
		if r.Addr().Is6() == ipv6 {
			ranges = append(ranges, r.String())
		}
	}
	if len(ranges) > 0 {
		lists = append(lists, slices.Sorted(slices.Values(ranges)))
	}
	return lists
}

// Merge returns the fewest ranges that cover the same addresses. ARM refuses any overlap.
func Merge(ranges []netip.Prefix) (merged []netip.Prefix) {
	sorted := slices.SortedFunc(slices.Values(ranges), func(a, b netip.Prefix) int {
		return cmp.Or(a.Addr().Compare(b.Addr()), cmp.Compare(a.Bits(), b.Bits()))
	})
	for _, next := range sorted {
		if len(merged) > 0 && merged[len(merged)-1].Overlaps(next) {
			continue
		}
		for len(merged) > 0 && next.Bits() > 0 {
			last, whole := merged[len(merged)-1], netip.PrefixFrom(next.Addr(), next.Bits()-1).Masked()
			if last.Bits() != next.Bits() || last.Addr() != whole.Addr() {
				break
			}
			merged, next = merged[:len(merged)-1], whole
		}
		merged = append(merged, next)
	}
	return merged
}
