package cidralloc

import (
	"fmt"
	"net/netip"

	netutils "k8s.io/utils/net"
)

// Parse reads a range as Kubernetes does, which allows leading zeros, host bits
// and IPv4 written as IPv6. The result has none of them.
func Parse(text string) (netip.Prefix, error) {
	_, network, err := netutils.ParseCIDRSloppy(text)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%q is not a range such as 10.244.0.0/16 or fd00:10::/56", text)
	}
	return netip.ParsePrefix(network.String())
}
