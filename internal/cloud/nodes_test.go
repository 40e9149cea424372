package cloud

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/fake"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func TestOnlyAnotherWellKnownCloudsIDIsForeignToAPlainProvider(t *testing.T) {
	c := &Cloud{selector: labels.Everything(), provider: &fake.Cloud{Provider: "hcloud"}}
	for id, want := range map[string]bool{
		"": true, "hcloud://1": true, "hrobot://2": true, "ocid1.instance.x": true, "aws:///a/i-1": false, "Azure:///subscriptions/x": false,
	} {
		if got := c.Owns(&v1.Node{Spec: v1.NodeSpec{ProviderID: id}}); got != want {
			t.Errorf("%q: ours is %v", id, got)
		}
	}
}

func TestAListMatchesANameOnlyIfOneLiveInstanceHasIt(t *testing.T) {
	instance := func(id string, state cloudprovider.InstanceState, names ...string) cloudprovider.Instance {
		return cloudprovider.Instance{InstanceMetadata: upstream.InstanceMetadata{ProviderID: id}, State: state, NodeNames: names}
	}
	fleet := newFleet([]cloudprovider.Instance{
		instance("old", cloudprovider.InstanceTerminated, "reused", "dead"),
		instance("new", cloudprovider.InstanceRunning, "reused", "reused", "shared"),
		instance("other", cloudprovider.InstanceStopped, "shared"),
	})
	for name, want := range map[string]string{"reused": "new", "dead": "", "shared": ""} {
		node, got := &v1.Node{}, ""
		node.Name = name
		if found := fleet.Find(node); found != nil {
			got = found.ProviderID
		}
		if got != want {
			t.Errorf("%s matches %q, want %q", name, got, want)
		}
	}
}
