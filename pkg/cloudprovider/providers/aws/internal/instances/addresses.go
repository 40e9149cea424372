package instances

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// addressesOf follows the official provider's order. It fails rather than leave a Node
// with no IP address. Current are those that the Node has now.
func addressesOf(instance *Instance, families []v1.IPFamily, current []v1.NodeAddress) ([]v1.NodeAddress, error) {
	var addresses []v1.NodeAddress
	add := func(kind v1.NodeAddressType, values ...string) {
		for _, value := range values {
			if address := (v1.NodeAddress{Type: kind, Address: value}); value != "" && !slices.Contains(addresses, address) {
				addresses = append(addresses, address)
			}
		}
	}
	for _, family := range families {
		if family == v1.IPv6Protocol {
			add(v1.NodeInternalIP, ipv6Addresses(instance, current)...)
		} else {
			add(v1.NodeInternalIP, instance.PrivateIP)
			for _, nic := range instance.Interfaces {
				add(v1.NodeInternalIP, nic.IPv4...)
			}
		}
		switch {
		case isFargate(instance):
			add(v1.NodeInternalDNS, instance.PrivateDNSName)
		case family == v1.IPv4Protocol:
			add(v1.NodeExternalIP, instance.PublicIP)
			add(v1.NodeInternalDNS, instance.PrivateDNSName)
			add(v1.NodeHostName, instance.PrivateDNSName)
			add(v1.NodeExternalDNS, instance.PublicDNSName)
		}
	}
	if !slices.ContainsFunc(addresses, func(a v1.NodeAddress) bool { return a.Type == v1.NodeInternalIP }) {
		return nil, fmt.Errorf("%s has no private address of the families %v: give it one, or change NodeIPFamilies in the cloud config", instance.ID, families)
	}
	return addresses, nil
}

// ipv6Addresses has one for each interface. EC2's order is not stable, so the one that
// the Node already has stays.
func ipv6Addresses(instance *Instance, current []v1.NodeAddress) []string {
	if len(instance.Interfaces) == 0 {
		return []string{instance.IPv6}
	}
	var addresses []string
	for _, nic := range instance.Interfaces {
		if len(nic.IPv6) > 0 {
			kept := slices.IndexFunc(nic.IPv6, func(ip string) bool {
				return slices.Contains(current, v1.NodeAddress{Type: v1.NodeInternalIP, Address: ip})
			})
			addresses = append(addresses, nic.IPv6[max(kept, 0)])
		}
	}
	return addresses
}
