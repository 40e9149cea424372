package fleet

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
)

func TestCheckFindsSkippedWork(t *testing.T) {
	instance := cloudprovider.InstanceMetadata{
		ProviderID: "local://a/i-1", InstanceType: "standard", Zone: "a", Region: "local",
		NodeAddresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "127.1.0.1"}, {Type: v1.NodeHostName, Address: "n"}},
	}
	for name, skip := range map[string]func(*v1.Node){
		"nothing":     func(*v1.Node) {},
		"taint":       func(n *v1.Node) { n.Spec.Taints = Registered("n").Spec.Taints },
		"provider ID": func(n *v1.Node) { n.Spec.ProviderID = "" },
		"an address":  func(n *v1.Node) { n.Status.Addresses = n.Status.Addresses[:1] },
		"a label":     func(n *v1.Node) { delete(n.Labels, v1.LabelFailureDomainBetaZone) },
		"images":      func(n *v1.Node) { n.Status.Images = nil },
	} {
		node := Registered("n")
		node.Status.Addresses = instance.NodeAddresses
		Initialize(node, instance)
		skip(node)
		if err := Check(node, instance); (err == nil) != (name == "nothing") {
			t.Errorf("skipping %s: Check returned %v", name, err)
		}
	}
}
