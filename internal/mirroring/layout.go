package mirroring

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"
)

// Layout is the slices that an Endpoints object calls for, less their metadata. It depends
// only on which address serves which port, and not on how the subsets spell that.
type Layout struct {
	Slices []*discoveryv1.EndpointSlice
	// Invalid and Excess count the addresses that are left out.
	Invalid, Excess int
}

// port is comparable, unlike the API's types.
type port struct {
	name        string
	number      int32
	protocol    v1.Protocol
	appProtocol string
}

func comparePorts(a, b port) int {
	return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.number, b.number), cmp.Compare(a.protocol, b.protocol), cmp.Compare(a.appProtocol, b.appProtocol))
}

// identity has the target's UID, since pods on a host's network share an address.
type identity struct {
	ip     string
	target types.UID
}

type backend struct {
	identity
	address *v1.EndpointAddress
	ready   bool
}

// group is some ports, and the backends that serve just those.
type group struct {
	ports    []port
	backends []backend
}

// LayOut gives each group a slice for each IP family, with at most limit addresses between them.
func LayOut(subsets []v1.EndpointSubset, limit int) (l Layout) {
	listed := make([][]backend, len(subsets))
	for i, subset := range subsets {
		listed[i] = slices.Concat(backendsAt(subset.Addresses, true), backendsAt(subset.NotReadyAddresses, false))
		l.Invalid += len(subset.Addresses) + len(subset.NotReadyAddresses) - len(listed[i])
	}
	for _, g := range regroup(subsets, listed) {
		kept := g.backends[:min(len(g.backends), limit)]
		l.Excess += len(g.backends) - len(kept)
		for _, family := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
			if endpoints := endpointsOf(kept, family); len(endpoints) > 0 {
				l.Slices = append(l.Slices, &discoveryv1.EndpointSlice{AddressType: family, Ports: slicePorts(g.ports), Endpoints: endpoints})
			}
		}
	}
	return l
}

// backendsAt rewrites addresses in their one standard form. Endpoints may have others, such
// as leading zeros, which slices refuse.
func backendsAt(addresses []v1.EndpointAddress, ready bool) (backends []backend) {
	for i := range addresses {
		if address, ip := &addresses[i], netutils.ParseIPSloppy(addresses[i].IP); ip != nil {
			b := backend{identity: identity{ip: ip.String()}, address: address, ready: ready}
			if address.TargetRef != nil {
				b.target = address.TargetRef.UID
			}
			backends = append(backends, b)
		}
	}
	return backends
}

// regroup puts ports together if they have the same backends, equally ready.
func regroup(subsets []v1.EndpointSubset, listed [][]backend) (groups []*group) {
	listedIn := map[port][]int{}
	var portless []int
	for i, subset := range subsets {
		for _, p := range subset.Ports {
			key := port{p.Name, p.Port, p.Protocol, ptr.Deref(p.AppProtocol, "")}
			listedIn[key] = append(listedIn[key], i)
		}
		if len(subset.Ports) == 0 {
			portless = append(portless, i)
		}
	}
	// Ports of the same subsets share a pool, so that many ports do not each cost a pass over many addresses.
	type pool struct {
		backends []backend
		groups   []*group
	}
	bySubsets, byContent := map[string]*pool{}, map[string]*pool{}
	poolOf := func(indexes []int) *pool {
		key := fmt.Sprint(indexes)
		if bySubsets[key] == nil {
			backends := union(listed, indexes)
			content := fingerprint(backends)
			byContent[content] = cmp.Or(byContent[content], &pool{backends: backends})
			bySubsets[key] = byContent[content]
		}
		return bySubsets[key]
	}
	for _, p := range slices.SortedFunc(maps.Keys(listedIn), comparePorts) {
		pool := poolOf(listedIn[p])
		// A slice cannot have two ports of one name. They come in order, so a namesake would be last.
		i := slices.IndexFunc(pool.groups, func(g *group) bool { return g.ports[len(g.ports)-1].name != p.name })
		if i < 0 {
			i, pool.groups = len(pool.groups), append(pool.groups, &group{backends: pool.backends})
			groups = append(groups, pool.groups[i])
		}
		pool.groups[i].ports = append(pool.groups[i].ports, p)
	}
	if pool := poolOf(portless); len(pool.groups) == 0 {
		groups = append(groups, &group{backends: pool.backends})
	}
	return groups
}

// union lists each backend once, the ready ones first. One that is listed both ways is not ready.
func union(listed [][]backend, indexes []int) []backend {
	merged := map[identity]backend{}
	for _, i := range indexes {
		for _, b := range listed[i] {
			if first, seen := merged[b.identity]; seen {
				b.address, b.ready = first.address, first.ready && b.ready
			}
			merged[b.identity] = b
		}
	}
	rank := map[bool]int{true: 0, false: 1}
	return slices.SortedFunc(maps.Values(merged), func(a, b backend) int {
		return cmp.Or(rank[a.ready]-rank[b.ready], cmp.Compare(a.ip, b.ip), cmp.Compare(a.target, b.target))
	})
}

func fingerprint(backends []backend) string {
	var text strings.Builder
	for _, b := range backends {
		fmt.Fprintf(&text, "%s %q %t,", b.ip, b.target, b.ready)
	}
	return text.String()
}

func endpointsOf(backends []backend, family discoveryv1.AddressType) (endpoints []discoveryv1.Endpoint) {
	for _, b := range backends {
		if strings.Contains(b.ip, ":") == (family == discoveryv1.AddressTypeIPv6) {
			endpoints = append(endpoints, discoveryv1.Endpoint{
				Addresses: []string{b.ip}, Conditions: discoveryv1.EndpointConditions{Ready: new(b.ready)},
				Hostname: nilIfEmpty(b.address.Hostname), NodeName: b.address.NodeName, TargetRef: b.address.TargetRef,
			})
		}
	}
	return endpoints
}

func slicePorts(ports []port) (converted []discoveryv1.EndpointPort) {
	for _, p := range ports {
		converted = append(converted, discoveryv1.EndpointPort{Name: &p.name, Port: &p.number, Protocol: &p.protocol, AppProtocol: nilIfEmpty(p.appProtocol)})
	}
	return converted
}

func nilIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
