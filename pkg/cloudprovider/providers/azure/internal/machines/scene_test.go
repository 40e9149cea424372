package machines_test

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/fake"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestMain(m *testing.M) { looptest.Main(m) }

// start returns a cloud whose role has only what the package declares.
func start(t *testing.T) *azuretest.Cloud {
	c := azuretest.Start(t)
	c.AllowOnly(machines.Needs)
	c.Tune(func(b *armsim.Behaviour) { b.StrictRole = true })
	return c
}

// nodesOn is the provider's part, in a cluster that has these Nodes.
func nodesOn(t *testing.T, c *azuretest.Cloud, nodes ...*v1.Node) *machines.Nodes {
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for _, node := range nodes {
		if err := store.Add(node); err != nil {
			t.Fatal(err)
		}
	}
	n := machines.NewNodes(machines.NewDirectory(c.NewClient(), c.Settings), c.Settings)
	n.WatchNodes(corelisters.NewNodeLister(store), func() bool { return true })
	return n
}

// provider has instances and nothing else.
type provider struct {
	upstream.Interface
	cloudprovider.ConcurrencySafe
	cloudprovider.LeanNodes
	*machines.Nodes
}

func (p provider) InstancesV2() (upstream.InstancesV2, bool) { return p.Nodes, true }

func (p provider) SetInformers(factory informers.SharedInformerFactory) {
	nodes := factory.Core().V1().Nodes()
	p.WatchNodes(nodes.Lister(), nodes.Informer().HasSynced)
}

// cluster is a subscription and an API server.
type cluster struct {
	*azuretest.Cloud
	kube *clt.Scene
}

func newCluster(t *testing.T) cluster { return cluster{start(t), clt.New(t)} }

func (c cluster) run(args ...string) *looptest.Process {
	return c.runOnly("cloud-node,cloud-node-lifecycle", args...)
}

func (c cluster) runOnly(controllers string, args ...string) *looptest.Process {
	return c.kube.Start(func() *cobra.Command {
		return ccm.NewCommand(ccm.Provider{Name: "azure", New: func(io.Reader) (upstream.Interface, error) {
			return provider{Interface: &fake.Cloud{Provider: "azure"}, Nodes: machines.NewNodes(machines.NewDirectory(c.NewClient(), c.Settings), c.Settings)}, nil
		}})
	}, append([]string{"--cloud-provider=azure", "--controllers=" + controllers}, args...)...)
}

// eager deletes a Node as soon as the evidence allows.
func eager() []string { return []string{"--node-monitor-period=50ms", "--node-deletion-min-age=0s"} }

func (c cluster) register(node *v1.Node, options ...clt.NodeOption) {
	c.kube.Register(node.Name, append([]clt.NodeOption{func(n *v1.Node) { node.DeepCopyInto(n) }}, options...)...)
}

func (c cluster) waitForNodes(names ...string) {
	c.kube.Eventually("the right Nodes remain", func() error { return clt.Same(c.kube.NodeNames(), names) })
}

func (c cluster) allNodes(t *testing.T) []v1.Node {
	return looptest.Must(c.kube.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}))(t).Items
}

var notReady = clt.Ready(v1.ConditionUnknown)

func with(node *v1.Node, options ...clt.NodeOption) *v1.Node {
	for _, option := range options {
		option(node)
	}
	return node
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if err := clt.Same(got, want); err != nil {
		t.Errorf("%s: %v", what, err)
	}
}

func wantError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(phrase)) {
			t.Errorf("got the error %v, want one with %q", err, phrase)
		}
	}
}
