package route

import (
	"net/netip"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestInsideMeansEveryAddress(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		draw := func(label string) netip.Prefix {
			return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, rapid.Byte().Draw(t, label)}), rapid.IntRange(24, 32).Draw(t, label+" bits")).Masked()
		}
		cluster, p, want := draw("cluster"), draw("route"), true
		for address := p.Addr(); p.Contains(address); address = address.Next() {
			want = want && cluster.Contains(address)
		}
		if inside([]netip.Prefix{cluster}, p) != want {
			t.Fatalf("%s inside %s should be %v", p, cluster, want)
		}
	})
}

func TestApplyingAPlanLeavesNoneAndSparesWhatIsNotOurs(t *testing.T) {
	names := rapid.SampledFrom([]string{"a", "b", "c"})
	addresses := rapid.SampledFrom([][]v1.NodeAddress{nil, {{Address: "10.0.0.1"}}})
	proptest.Check(t, func(t *rapid.T) {
		o := observed{inCluster: rapid.Bool().Draw(t, "inCluster"), foreign: rapid.Bool().Draw(t, "foreign")}
		for _, name := range rapid.SliceOfNDistinct(names, 0, 2, rapid.ID).Draw(t, "claimants") {
			o.claimants = append(o.claimants, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1.NodeStatus{Addresses: addresses.Draw(t, "addresses")}})
		}
		for _, name := range rapid.SliceOfN(names, 0, 3).Draw(t, "routes") {
			o.listed = append(o.listed, &upstream.Route{
				TargetNode: types.NodeName(name), Blackhole: rapid.Bool().Draw(t, "blackhole"),
				EnableNodeAddresses: rapid.Bool().Draw(t, "follows"), TargetNodeAddresses: addresses.Draw(t, "listed addresses"),
			})
		}
		p := decide(o)
		for _, route := range p.remove {
			if ownersOwn := p.owner != nil && leadsTo(route, p.owner); !ownersOwn && (!o.inCluster || o.foreign) {
				t.Fatalf("%+v is not ours to remove", route)
			}
		}
		o.listed = slices.DeleteFunc(o.listed, func(route *upstream.Route) bool { return slices.Contains(p.remove, route) })
		if p.create {
			o.listed = append(o.listed, &upstream.Route{TargetNode: types.NodeName(p.owner.Name), EnableNodeAddresses: true, TargetNodeAddresses: p.owner.Status.Addresses})
		}
		if again := decide(o); !again.empty() || (again.owner == nil) != (len(o.claimants) == 0) {
			t.Fatalf("after %+v comes %+v", p, again)
		}
	})
}
