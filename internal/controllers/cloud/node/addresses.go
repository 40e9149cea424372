package node

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/api"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/tropopause/tropopause/internal/manager"
)

func providedIP(node *v1.Node) string { return node.Annotations[api.AnnotationAlphaProvidedIPAddr] }

// initialAddresses follows the cloud's order.
func initialAddresses(node *v1.Node, fromCloud []v1.NodeAddress) ([]v1.NodeAddress, error) {
	if len(fromCloud) == 0 && providedIP(node) == "" {
		return node.Status.Addresses, nil
	}
	return leadWithProvided(node, withHostname(node, fromCloud))
}

// refreshedAddresses keeps the Node's order. The first of a type is the one that pods
// and proxies use, and clouds list in any order. A new address goes last, unless it
// replaces all of its type and family: the Node's first family must not change.
func refreshedAddresses(node *v1.Node, fromCloud []v1.NodeAddress) ([]v1.NodeAddress, error) {
	current := node.Status.Addresses
	if len(fromCloud) == 0 {
		return current, nil
	}
	position := func(address v1.NodeAddress) int {
		if i := slices.Index(current, address); i >= 0 {
			return i
		}
		ofKind := func(other v1.NodeAddress) bool { return alike(address, other) }
		survives := func(other v1.NodeAddress) bool { return ofKind(other) && slices.Contains(fromCloud, other) }
		if i := slices.IndexFunc(current, ofKind); i >= 0 && !slices.ContainsFunc(current, survives) {
			return i
		}
		return len(current)
	}
	addresses := withHostname(node, fromCloud)
	slices.SortStableFunc(addresses, func(a, b v1.NodeAddress) int { return position(a) - position(b) })
	led, err := leadWithProvided(node, addresses)
	// Azure's node manager begins with the hostname, and moves nothing for --node-ip.
	if err == nil && len(current) > 0 && current[0].Type == v1.NodeHostName && sameFirstOfEachKind(addresses, led) {
		return addresses, nil
	}
	return led, err
}

// alike is true of addresses of one type and family.
func alike(a, b v1.NodeAddress) bool {
	return a.Type == b.Type && strings.Contains(a.Address, ":") == strings.Contains(b.Address, ":")
}

func sameFirstOfEachKind(a, b []v1.NodeAddress) bool {
	return !slices.ContainsFunc(b, func(address v1.NodeAddress) bool {
		ofKind := func(other v1.NodeAddress) bool { return alike(address, other) }
		return a[slices.IndexFunc(a, ofKind)] != b[slices.IndexFunc(b, ofKind)]
	})
}

// withHostname returns a copy with no duplicates, which the API server refuses,
// and with the Node's own hostname if the cloud gave none.
func withHostname(node *v1.Node, fromCloud []v1.NodeAddress) []v1.NodeAddress {
	isHostname := func(a v1.NodeAddress) bool { return a.Type == v1.NodeHostName }
	var addresses []v1.NodeAddress
	for _, address := range fromCloud {
		if address.Address != "" && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	if own := slices.IndexFunc(node.Status.Addresses, isHostname); own >= 0 && !slices.ContainsFunc(addresses, isHostname) {
		addresses = append(addresses, node.Status.Addresses[own])
	}
	return addresses
}

// leadWithProvided puts the kubelet's --node-ip first. Each of its addresses
// displaces the others of the same type and family.
func leadWithProvided(node *v1.Node, addresses []v1.NodeAddress) ([]v1.NodeAddress, error) {
	if providedIP(node) == "" {
		return addresses, nil
	}
	provided, err := nodeutil.ParseNodeIPAnnotation(providedIP(node))
	if err != nil {
		return nil, manager.Stuck(fmt.Errorf("annotation %s: %w: give the kubelet's --node-ip one address, or one of each family", api.AnnotationAlphaProvidedIPAddr, err))
	}
	type kind struct {
		addressType v1.NodeAddressType
		ipv6        bool
	}
	var result []v1.NodeAddress
	taken := map[kind]bool{}
	for _, ip := range provided {
		wanted, _ := netip.AddrFromSlice(ip)
		before := len(result)
		for _, address := range addresses {
			if parsed, err := netip.ParseAddr(address.Address); err == nil && parsed.Unmap() == wanted.Unmap() {
				result = append(result, address)
				taken[kind{address.Type, parsed.Unmap().Is6()}] = true
			}
		}
		if len(result) == before {
			return nil, fmt.Errorf("the kubelet's --node-ip %s is not among the instance's addresses (%s): change it to one of those", ip, list(addresses))
		}
	}
	for _, address := range addresses {
		if parsed, err := netip.ParseAddr(address.Address); err != nil || !taken[kind{address.Type, parsed.Unmap().Is6()}] {
			result = append(result, address)
		}
	}
	return result, nil
}

func list(addresses []v1.NodeAddress) string {
	var parts []string
	for _, address := range addresses {
		parts = append(parts, string(address.Type)+" "+address.Address)
	}
	return strings.Join(parts, ", ")
}
