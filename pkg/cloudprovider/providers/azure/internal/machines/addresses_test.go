package machines

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"
)

// addresses reads "h:name i:10.0.0.1 e:192.0.2.1".
func addresses(text string) (list []v1.NodeAddress) {
	kinds := map[string]v1.NodeAddressType{"i": v1.NodeInternalIP, "e": v1.NodeExternalIP, "h": v1.NodeHostName, "d": v1.NodeInternalDNS}
	for field := range strings.FieldsSeq(text) {
		kind, address, _ := strings.Cut(field, ":")
		list = append(list, v1.NodeAddress{Type: kinds[kind], Address: address})
	}
	return list
}

func TestAnAddressGoesOnlyWhenItIsProvedWrong(t *testing.T) {
	for _, c := range []struct{ name, bindings, nodeIP, has, former, want string }{
		{name: "a new Node", bindings: "10.0.0.4=192.0.2.1 10.0.0.5 fd00::4=2001:db8::1", want: "h:n i:10.0.0.4 e:192.0.2.1 i:fd00::4 e:2001:db8::1"},
		{name: "its own hostname and spelling", bindings: "10.0.0.4 fd00::4", has: "h:N i:fd00:0::4 d:n.corp", want: "h:N i:10.0.0.4 i:fd00:0::4 d:n.corp"},
		{name: "a secondary address", bindings: "10.0.0.4 10.0.0.5=192.0.2.5", has: "i:10.0.0.5 e:192.0.2.5", former: "192.0.2.5", want: "h:n i:10.0.0.4 i:10.0.0.5 e:192.0.2.5"},
		{name: "the kubelet's choice", bindings: "10.0.0.4 10.0.0.5", nodeIP: "10.0.0.5,fd00::9", want: "h:n i:10.0.0.4 i:10.0.0.5"},
		{name: "a changed private address", bindings: "10.0.0.9", has: "i:10.0.0.4", want: "h:n i:10.0.0.9"},
		{name: "a public address that ARM does not show", bindings: "10.0.0.4 fd00::4=2001:db8::1", has: "e:192.0.2.7", want: "h:n i:10.0.0.4 i:fd00::4 e:2001:db8::1 e:192.0.2.7"},
		{name: "a changed public address", bindings: "10.0.0.4=192.0.2.2", has: "e:192.0.2.1", want: "h:n i:10.0.0.4 e:192.0.2.2"},
		{name: "a released public address", bindings: "10.0.0.4=", has: "e:192.0.2.1", want: "h:n i:10.0.0.4"},
		{name: "a removed public address", bindings: "10.0.0.4", has: "e:192.0.2.1", former: "192.0.2.1", want: "h:n i:10.0.0.4"},
	} {
		m := &Machine{}
		for field := range strings.FieldsSeq(c.bindings) {
			private, public, hasPublic := strings.Cut(field, "=")
			b := binding{parseIP(private), parseIP(public), hasPublic}
			if m.bindings = append(m.bindings, b); b.private.Is6() {
				m.IPv6 = b.private
			}
		}
		m.IPv4 = m.bindings[0].private
		node := &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "n", Annotations: map[string]string{api.AnnotationAlphaProvidedIPAddr: c.nodeIP}},
			Status:     v1.NodeStatus{Addresses: addresses(c.has)},
		}
		if got := addressesOf(m, node, func(ip netip.Addr) bool { return ip == parseIP(c.former) }); !slices.Equal(got, addresses(c.want)) {
			t.Errorf("%s: got %v, want %s", c.name, got, c.want)
		}
	}
}
