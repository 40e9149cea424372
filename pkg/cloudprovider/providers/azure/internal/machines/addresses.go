package machines

import (
	"net/netip"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cloud-provider/api"
)

// addressesOf lists what the official node manager does, in its order, and then all else
// that the Node has and that is not proved wrong. ARM cannot show every public address that
// the metadata service does, so an unknown one stays unless it was formerly the machine's own
// or the machine has another in its place.
func addressesOf(m *Machine, node *v1.Node, formerlyOwn func(netip.Addr) bool) []v1.NodeAddress {
	var addresses []v1.NodeAddress
	add := func(kind v1.NodeAddressType, ip netip.Addr) {
		address := v1.NodeAddress{Type: kind, Address: ip.String()}
		for _, have := range node.Status.Addresses {
			if have.Type == kind && parseIP(have.Address) == ip {
				address = have // In the Node's spelling.
			}
		}
		if ip.IsValid() && !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	hostname := v1.NodeAddress{Type: v1.NodeHostName, Address: node.Name}
	if i := slices.IndexFunc(node.Status.Addresses, func(a v1.NodeAddress) bool { return a.Type == v1.NodeHostName }); i >= 0 {
		hostname = node.Status.Addresses[i]
	}
	addresses = append(addresses, hostname)

	var main []binding
	for _, ip := range []netip.Addr{m.IPv4, m.IPv6} {
		if i := slices.IndexFunc(m.bindings, func(b binding) bool { return b.private == ip }); i >= 0 {
			main = append(main, m.bindings[i])
			add(v1.NodeInternalIP, ip)
			add(v1.NodeExternalIP, m.bindings[i].public)
		}
	}
	for provided := range strings.SplitSeq(node.Annotations[api.AnnotationAlphaProvidedIPAddr], ",") {
		if m.hasPrivate(v1.NodeAddress{Address: provided}) {
			add(v1.NodeInternalIP, parseIP(provided))
		}
	}
	for _, have := range node.Status.Addresses {
		keep, ip := true, parseIP(have.Address)
		switch have.Type {
		case v1.NodeInternalIP:
			keep = m.hasPrivate(have)
		case v1.NodeExternalIP:
			replaced := slices.ContainsFunc(main, func(b binding) bool { return b.hasPublic && b.private.Is4() == ip.Is4() })
			keep = ip.IsValid() && (m.hasPublic(ip) || !replaced && !formerlyOwn(ip))
		}
		if keep && !slices.Contains(addresses, have) {
			addresses = append(addresses, have)
		}
	}
	return addresses
}

// parseIP returns the zero value for text that is no address.
func parseIP(text string) netip.Addr {
	ip, _ := netip.ParseAddr(text)
	return ip
}

func (m *Machine) hasPublic(ip netip.Addr) bool {
	return slices.ContainsFunc(m.bindings, func(b binding) bool { return b.public == ip })
}

// publicHistory remembers which public addresses ARM has shown on each Node's machine.
type publicHistory struct {
	mu     sync.Mutex
	byNode map[types.UID][]netip.Addr
}

// note returns the machine's public addresses, and its former ones that the Node still has.
func (h *publicHistory) note(node *v1.Node, m *Machine) (own []netip.Addr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, b := range m.bindings {
		if b.public.IsValid() {
			own = append(own, b.public)
		}
	}
	for _, have := range node.Status.Addresses {
		if ip := parseIP(have.Address); slices.Contains(h.byNode[node.UID], ip) && !slices.Contains(own, ip) {
			own = append(own, ip)
		}
	}
	if len(own) > 0 {
		h.byNode[node.UID] = own
	} else {
		delete(h.byNode, node.UID)
	}
	return own
}

func (h *publicHistory) keepOnly(nodes []*v1.Node) {
	present := sets.New[types.UID]()
	for _, node := range nodes {
		present.Insert(node.UID)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for uid := range h.byNode {
		if !present.Has(uid) {
			delete(h.byNode, uid)
		}
	}
}
