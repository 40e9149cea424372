package node

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

// parse reads "i:10.0.0.1 e:192.0.2.1 h:name".
func parse(text string) (addresses []v1.NodeAddress) {
	types := map[string]v1.NodeAddressType{"i": v1.NodeInternalIP, "e": v1.NodeExternalIP, "h": v1.NodeHostName}
	for field := range strings.FieldsSeq(text) {
		kind, address, _ := strings.Cut(field, ":")
		addresses = append(addresses, v1.NodeAddress{Type: types[kind], Address: address})
	}
	return addresses
}

func nodeWith(addresses []v1.NodeAddress, nodeIP string) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{api.AnnotationAlphaProvidedIPAddr: nodeIP}},
		Status:     v1.NodeStatus{Addresses: addresses},
	}
}

func TestInitialAddresses(t *testing.T) {
	const dual = "i:10.0.0.1 i:10.0.0.2 i:fd00::1 i:fd00::2 e:192.0.2.1"
	for _, c := range []struct{ name, current, nodeIP, cloud, want, wantErr string }{
		{name: "an empty answer changes nothing", current: "i:10.0.0.1", want: "i:10.0.0.1"},
		{name: "the Node keeps its hostname", current: "h:own i:10.0.0.9", cloud: "i:10.0.0.1", want: "i:10.0.0.1 h:own"},
		{name: "the cloud's hostname wins", current: "h:own", cloud: "h:cloud", want: "h:cloud"},
		{name: "duplicates go", cloud: "i:10.0.0.1 i:10.0.0.1 i:", want: "i:10.0.0.1"},
		{name: "an unnamed family is kept", nodeIP: "10.0.0.2", cloud: dual, want: "i:10.0.0.2 i:fd00::1 i:fd00::2 e:192.0.2.1"},
		{name: "a pair leads in its own order", nodeIP: "fd00:0::2,10.0.0.2", cloud: dual, want: "i:fd00::2 i:10.0.0.2 e:192.0.2.1"},
		{name: "an address the instance lacks", nodeIP: "10.0.0.7", cloud: dual, wantErr: "InternalIP 10.0.0.1"},
		{name: "a node IP and no answer", nodeIP: "10.0.0.7", wantErr: "10.0.0.7"},
		{name: "not an address", nodeIP: "eth0", cloud: dual, wantErr: "--node-ip"},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, err := initialAddresses(nodeWith(parse(c.current), c.nodeIP), parse(c.cloud))
			if (err != nil) != (c.wantErr != "") || err != nil && !strings.Contains(err.Error(), c.wantErr) {
				t.Fatalf("error %v, want %q", err, c.wantErr)
			}
			if diff := cmp.Diff(parse(c.want), got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestAChangedAddressTakesThePlaceOfTheOld(t *testing.T) {
	for _, c := range []struct{ current, cloud, want string }{
		{"h:a i:10.0.0.1 e:192.0.2.1 i:fd00::1", "i:fd00::1 i:10.0.0.2 e:192.0.2.2", "h:a i:10.0.0.2 e:192.0.2.2 i:fd00::1"},
		{"i:fd00::1 i:10.0.0.1", "i:10.0.0.1 i:fd00::2", "i:fd00::2 i:10.0.0.1"},
		{"i:10.0.0.1 i:10.0.0.2 h:a", "i:10.0.0.3 i:10.0.0.2", "i:10.0.0.2 h:a i:10.0.0.3"},
	} {
		got, err := refreshedAddresses(nodeWith(parse(c.current), ""), parse(c.cloud))
		if err != nil || !slices.Equal(got, parse(c.want)) {
			t.Errorf("%s became %s, %v: want %s", c.current, list(got), err, c.want)
		}
	}
}

func TestAListThatBeginsWithTheHostnameIsNotReorderedForANodeIP(t *testing.T) {
	const current = "h:a i:10.0.0.1 e:192.0.2.1 i:fd00::1"
	for nodeIP, want := range map[string]string{
		"10.0.0.1":         current + " i:10.0.0.2",
		"fd00::1,10.0.0.1": current + " i:10.0.0.2",
		"10.0.0.2":         "i:10.0.0.2 h:a e:192.0.2.1 i:fd00::1",
	} {
		got, err := refreshedAddresses(nodeWith(parse(current), nodeIP), parse(current+" i:10.0.0.2"))
		if err != nil || !slices.Equal(got, parse(want)) {
			t.Errorf("with %s it became %s, %v: want %s", nodeIP, list(got), err, want)
		}
	}
}

func TestRefreshingInAnyOrderChangesNothing(t *testing.T) {
	pool := parse("i:10.0.0.1 i:10.0.0.2 i:fd00::1 i:fd00::2 e:192.0.2.1 e:10.0.0.1 h:a")
	proptest.Check(t, func(t *rapid.T) {
		fromCloud := rapid.SliceOfN(rapid.SampledFrom(pool), 1, 8).Draw(t, "cloud")
		node := nodeWith(parse(rapid.SampledFrom([]string{"", "h:own"}).Draw(t, "current")), rapid.SampledFrom([]string{"", "10.0.0.1", "fd00::2,10.0.0.2"}).Draw(t, "nodeIP"))
		var err error
		if node.Status.Addresses, err = initialAddresses(node, fromCloud); err != nil {
			return
		}
		again, err := refreshedAddresses(node, rapid.Permutation(fromCloud).Draw(t, "shuffled"))
		if err != nil || !slices.Equal(again, node.Status.Addresses) {
			t.Fatalf("%v became %v, %v", node.Status.Addresses, again, err)
		}
	})
}

func TestInitializedKeepsWhatIsNotTheCloudsToSet(t *testing.T) {
	other := v1.Taint{Key: "dedicated", Effect: v1.TaintEffectNoSchedule}
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"mine": "kept", v1.LabelTopologyZone: "stale"}},
		Spec:       v1.NodeSpec{ProviderID: "from://kubelet", Taints: []v1.Taint{{Key: api.TaintExternalCloudProvider, Effect: v1.TaintEffectNoExecute}, other}},
	}
	metadata := &upstream.InstanceMetadata{ProviderID: "from://cloud", Zone: "z", AdditionalLabels: map[string]string{
		"mine": "lost", "topology.k8s.aws/zone-id": "z1", "notkubernetes.io/a": "b",
		"kubernetes.io/role": "x", "node-role.kubernetes.io/control-plane": "", "a.k8s.io/b": "x",
	}}
	got := initialized(node, metadata)
	if diff := cmp.Diff(map[string]string{
		"mine": "kept", "topology.k8s.aws/zone-id": "z1", "notkubernetes.io/a": "b", v1.LabelTopologyZone: "z", v1.LabelFailureDomainBetaZone: "z",
	}, got.Labels); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(v1.NodeSpec{ProviderID: "from://kubelet", Taints: []v1.Taint{other}}, got.Spec); diff != "" {
		t.Error(diff)
	}
	delete(got.Labels, v1.LabelFailureDomainBetaZone)
	if drifted := driftedLabels(got, metadata); len(drifted) > 0 {
		t.Errorf("a new Node without its beta label has drifted: %v", drifted)
	}
}

func TestOnlyAServerNoNewerThanTheClientGetsWholeNodes(t *testing.T) {
	for server, want := range map[string]bool{"v1.34.3": true, "v1.37.9-eks-1": true, "v1.999.0": false, "v2.0.0": false, "": false} {
		if got := noNewerThanClient(server); got != want {
			t.Errorf("%q gives %v", server, got)
		}
	}
}
