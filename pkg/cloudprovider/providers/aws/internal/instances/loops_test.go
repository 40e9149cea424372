package instances

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
	"k8s.io/cloud-provider/fake"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

// moto ends with the test binary.
func TestMain(m *testing.M) { looptest.Main(m) }

// provider has instances and nothing else.
type provider struct {
	upstream.Interface
	cloudprovider.ConcurrencySafe
	*Nodes
}

func (p provider) InstancesV2() (upstream.InstancesV2, bool) { return p.Nodes, true }

func (p provider) SetInformers(factory informers.SharedInformerFactory) {
	nodes := factory.Core().V1().Nodes()
	p.WatchNodes(nodes.Lister(), nodes.Informer().HasSynced)
}

// cluster is an account and an API server.
type cluster struct {
	*scene
	kube *clt.Scene
}

func newCluster(t *testing.T) cluster { return cluster{newScene(t), clt.New(t)} }

func (c cluster) run(args ...string) *looptest.Process {
	c.t.Helper()
	p := provider{Interface: &fake.Cloud{Provider: "aws"}, Nodes: c.connect(nil)}
	p.topology.pace.SetLimit(rate.Inf)
	return c.kube.Start(func() *cobra.Command {
		return ccm.NewCommand(ccm.Provider{Name: "aws", New: func(io.Reader) (upstream.Interface, error) { return p, nil }})
	}, append([]string{"--cloud-provider=aws", "--controllers=cloud-node,cloud-node-lifecycle"}, args...)...)
}

// eager deletes a Node as soon as the evidence allows.
func eager() []string { return []string{"--node-monitor-period=100ms", "--node-deletion-min-age=0s"} }

func (c cluster) arrive(name, providerID string) {
	c.kube.Register(name, clt.Uninitialized, clt.WithProviderID(providerID), clt.Ready(v1.ConditionFalse))
}

func (c cluster) ailing(name, providerID string) {
	c.kube.Register(name, clt.WithProviderID(providerID), clt.Ready(v1.ConditionUnknown))
}

func (c cluster) waitForTainted(want ...string) {
	c.t.Helper()
	c.kube.Eventually("the right Nodes are initialised", func() error {
		var tainted []string
		for _, node := range looptest.Must(c.kube.Client.CoreV1().Nodes().List(c.t.Context(), metav1.ListOptions{}))(c.t).Items {
			if slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == api.TaintExternalCloudProvider }) {
				tainted = append(tainted, node.Name)
			}
		}
		return clt.Same(tainted, distinct(want))
	})
}

func lifecycleSyncs(t *testing.T, p *looptest.Process) (n int) {
	for _, loop := range looptest.Must(p.Loops())(t) {
		for _, worker := range loop.Workers {
			if strings.Contains(loop.Name, "lifecycle") {
				n += worker.Finished
			}
		}
	}
	return n
}

func TestNodesAreMatchedByAnyNameOrStayTaintedWithTheReason(t *testing.T) {
	c := newCluster(t)
	launched, stranger := c.Launch(4), c.Launch(1, untagged)[0]
	twin, otherTwin := c.launchTwins()
	want := map[string]string{
		firstLabel(launched[0].PrivateDNSName): launched[0].ProviderID,
		launched[1].ID + ".corp.example":       launched[1].ProviderID,
		"free-form":                            "aws:////" + launched[2].ID,
	}
	for name := range want {
		c.arrive(name, map[string]string{"free-form": want[name]}[name])
	}
	unmatched := map[string][]string{
		"nobody":                {"private DNS name nobody", "--provider-id"},
		twin.PrivateDNSName:     {"several", twin.ID, otherTwin.ID},
		stranger.PrivateDNSName: {"kubernetes.io/cluster/demo", stranger.ID},
	}
	for name := range unmatched {
		c.arrive(name, "")
	}
	c.kube.Register("witness", clt.WithProviderID(launched[3].ProviderID))
	p := c.run(eager()...)

	c.waitForTainted("nobody", twin.PrivateDNSName, stranger.PrivateDNSName)
	for name, providerID := range want {
		same(t, name, c.kube.Node(name).Spec.ProviderID, providerID)
	}
	for name, phrases := range unmatched {
		c.kube.AssertEvent(name, "InitializeNodeFailed", phrases...)
		c.kube.AssertEvent(name, "InstanceCheckFailed", phrases...)
	}
	p.WaitForSyncs(20)
	same(t, "how many Nodes", len(c.kube.NodeNames()), 7)
}

func TestANodeIsWrittenOnlyWhenItsSetOfAddressesChanges(t *testing.T) {
	c := newCluster(t)
	var interfaces atomic.Int32
	interfaces.Store(3)
	c.answer(describeInstances, func(*http.Request, url.Values) string {
		var nics string
		for _, n := range rand.Perm(int(interfaces.Load())) {
			nics += fmt.Sprintf("<item><status>in-use</status><privateIpAddress>10.0.%d.9</privateIpAddress><attachment><deviceIndex>%d</deviceIndex></attachment></item>", 9-n, n)
		}
		return reservation("<instanceId>" + unknownID + "</instanceId><instanceState><name>running</name></instanceState><placement><availabilityZone>" +
			c.Zones[0] + "</availabilityZone></placement><networkInterfaceSet>" + nics + "</networkInterfaceSet>")
	})
	c.kube.Register(unknownID, clt.Uninitialized)
	p := c.run("--node-status-update-frequency=5ms")
	c.waitForTainted()
	want := []string{"InternalIP 10.0.9.9", "InternalIP 10.0.8.9", "InternalIP 10.0.7.9"}
	readFiftyTimes := func() {
		target := c.count(describeInstances) + 50
		until(t, func() bool { return c.count(describeInstances) >= target })
		same(t, "addresses", shown(c.kube.Node(unknownID).Status.Addresses), want)
	}
	before := len(p.Writes())
	readFiftyTimes()
	interfaces.Add(1)
	want = append(want, "InternalIP 10.0.6.9")
	c.kube.Eventually("the address is added", func() error { return clt.Same(shown(c.kube.Node(unknownID).Status.Addresses), want) })
	readFiftyTimes()
	same(t, "writes", len(p.Writes())-before, 1)
}

func TestManyNodesCostFewCalls(t *testing.T) {
	s := newScene(t)
	launched := s.Launch(60)
	fresh := func(t *testing.T) cluster { return cluster{&scene{Cloud: s.Cloud, t: t}, clt.New(t)} }
	forms := func(i int) string {
		return []string{launched[i].ProviderID, "aws:////" + launched[i].ID, launched[i].ID}[i%3]
	}

	for name, providerID := range map[string]func(int) string{"waiting with provider IDs": forms, "waiting with none": func(int) string { return "" }} {
		t.Run(name, func(t *testing.T) {
			c := fresh(t)
			for i, instance := range launched {
				c.arrive(instance.PrivateDNSName, providerID(i))
			}
			c.run()
			c.waitForTainted()
			t.Logf("%d calls", c.count(""))
			if calls := c.count(""); calls > 15 {
				t.Errorf("%d calls, want at most 15", calls)
			}
		})
	}
	t.Run("not ready", func(t *testing.T) {
		c := fresh(t)
		const nodes = 30
		for i, instance := range launched[:nodes] {
			c.ailing(instance.PrivateDNSName, forms(i))
		}
		const period = 400 * time.Millisecond
		began := time.Now()
		p := c.run("--node-monitor-period="+period.String(), "--node-deletion-min-age=0s")
		c.kube.Eventually("six passes are done", func() error { return clt.Same(min(lifecycleSyncs(t, p), 6*nodes), 6*nodes) })
		calls := c.count("")
		// On a busy machine more have begun by now, and each may make its one list.
		passes := max(6, 1+int(time.Since(began)/period))
		t.Logf("%d calls in %d passes", calls, passes)
		if calls > 10+passes-6 {
			t.Errorf("%d calls in %d passes, want at most 10 in six", calls, passes)
		}
	})
}

func TestOnlyProofDeletesANode(t *testing.T) {
	c := newCluster(t)
	// With no tag on any instance, only the Nodes lead a list to them.
	launched := c.Launch(5, untagged)
	names := []string{"healthy", "running", "stopped", "terminated", "vanished"}
	c.kube.Register("healthy", clt.WithProviderID(launched[0].ProviderID))
	c.ailing("running", launched[1].ID)
	c.ailing("stopped", "aws:////"+launched[2].ID)
	c.ailing("terminated", "aws:///"+launched[3].ID)
	c.ailing("vanished", providerid.Of(c.Zones[0], unknownID))

	t.Run("in the wrong account", func(t *testing.T) {
		wrong := cluster{newScene(t), c.kube}
		wrong.Launch(1)
		p := wrong.run(eager()...)
		defer p.Stop()
		for _, name := range names[1:] {
			until(t, func() bool {
				return slices.ContainsFunc(c.kube.Events(name), func(e v1.Event) bool { return e.Reason == "NodeDeletionHeld" })
			})
		}
		p.WaitForSyncs(12)
	})
	c.answer(describeInstances, always("<reservationSet/>"))
	p := c.run(eager()...)
	c.kube.WaitForMetric(p, "tropopause_node_deletions_held", 4)
	p.WaitForSyncs(12)
	c.Inject(func(awstest.Call) *awstest.Fault { return &awstest.Fault{Empty: true} })
	c.answer(describeInstances, nil)
	for _, name := range names[1:] {
		c.kube.AssertEvent(name, "InstanceCheckFailed", "no content")
	}
	p.WaitForSyncs(4)
	same(t, "Nodes", c.kube.NodeNames(), names)

	c.stop(launched[2].ID)
	c.terminate(launched[3].ID)
	c.Inject(nil)
	c.kube.Eventually("the Nodes without an instance go", func() error { return clt.Same(c.kube.NodeNames(), names[:3]) })
	c.kube.AssertEvent("terminated", "DeletingNode", "is terminated")
	c.kube.Eventually("the stopped Node is tainted", c.kube.HasTaint("stopped", api.TaintNodeShutdown, true))
	check(t, c.kube.HasTaint("running", api.TaintNodeShutdown, false)())
}

func TestAThrottledTopologyHoldsBackOnlyTheNodesThatRequireIt(t *testing.T) {
	c := newCluster(t)
	var held []string
	for _, instance := range c.Launch(3, ofType(requiredType)) {
		held = append(held, instance.PrivateDNSName)
		c.arrive(instance.PrivateDNSName, instance.ProviderID)
	}
	for _, instance := range c.Launch(3, ofType(optionalType)) {
		c.arrive(instance.PrivateDNSName, "")
	}
	c.answer(describeTopology, always(errorCode("RequestLimitExceeded")))
	p := c.run(eager()...)
	for _, name := range held {
		c.kube.AssertEvent(name, "InitializeNodeFailed", requiredType, "network topology")
	}
	c.waitForTainted(held...)
	same(t, "throttled calls", c.kube.Metric(p, "tropopause_cloud_throttled"), 0)
	c.answer(describeTopology, placed)
	c.waitForTainted()
	for _, name := range held {
		same(t, "the first layer", c.kube.Node(name).Labels["topology.k8s.aws/network-node-layer-1"], "nn-top")
		if slices.ContainsFunc(c.kube.Events(name), func(e v1.Event) bool { return e.Reason == "NodeDeletionHeld" }) {
			t.Errorf("the lifecycle loop missed the instance of %s", name)
		}
	}
}
