package node_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/cloud"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/controllers/cloud/node"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
)

const (
	loop       = "cloud-node"
	quickSweep = "--cloud-sweep-period=50ms"
	taint      = api.TaintExternalCloudProvider
)

func TestMain(m *testing.M) { looptest.Main(m) }

func initialized(s *clt.Scene, instance cloudapi.Instance) func() error {
	return func() error {
		n := s.Node(instance.Name)
		var addresses []v1.NodeAddress
		for _, address := range instance.Addresses {
			addresses = append(addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: address.String()})
		}
		return errors.Join(
			s.HasTaint(n.Name, taint, false)(),
			clt.Same(n.Spec.ProviderID, clt.ProviderID(instance)),
			clt.Same(n.Status.Addresses, append(addresses, v1.NodeAddress{Type: v1.NodeHostName, Address: n.Name})),
			clt.Same(n.Labels, map[string]string{
				v1.LabelInstanceTypeStable: instance.Type, v1.LabelInstanceType: instance.Type,
				v1.LabelTopologyZone: instance.Zone, v1.LabelFailureDomainBetaZone: instance.Zone,
				v1.LabelTopologyRegion: instance.Region, v1.LabelFailureDomainBetaRegion: instance.Region,
			}))
	}
}

// rewriting passes each of the cloud's answers through a function.
type rewriting struct {
	upstream.InstancesV2
	rewrite func(context.Context, *v1.Node, *upstream.InstanceMetadata) *upstream.InstanceMetadata
}

func (r rewriting) InstanceMetadata(ctx context.Context, n *v1.Node) (*upstream.InstanceMetadata, error) {
	metadata, err := r.InstancesV2.InstanceMetadata(ctx, n)
	if err != nil {
		return nil, err
	}
	return r.rewrite(ctx, n, metadata), nil
}

func rewrite(s *clt.Scene, f func(context.Context, *v1.Node, *upstream.InstanceMetadata) *upstream.InstanceMetadata) {
	s.Wrap = func(p clt.Provider) upstream.Interface {
		standard := clt.AsStandard(p)
		standard.Machines = rewriting{p, f}
		return standard
	}
}

func TestFitsTheBuiltInRole(t *testing.T) {
	looptest.New(t).AssertFitsBuiltInRole(node.Controller(&cloud.Cloud{}))
}

func TestANewNodeIsInitialisedWithTheTaintLastAndThenRests(t *testing.T) {
	clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
		p := s.Run(loop, quickSweep)
		delays := s.Metric(p, "node_controller_cloud_provider_taint_removal_delay_seconds_count")
		s.Eventually("it is initialised", initialized(s, s.AddNode("a", clt.Uninitialized)))
		if event := s.WaitForEvent("a", "Synced"); event.Source.Component != "cloud-node-controller" {
			t.Errorf("the event is from %q", event.Source.Component)
		}
		s.Check(clt.Same(fmt.Sprint(p.Writes()), "[update nodes/status a update nodes a]"))
		s.WaitForMetric(p, "node_controller_cloud_provider_taint_removal_delay_seconds_count", delays+1)
		s.AssertAtRest(p, 3)
	})
}

func TestAServerOfUnknownAgeIsOnlyPatched(t *testing.T) {
	s := clt.New(t)
	instance := s.AddNode("a", clt.Uninitialized)
	p := s.Launch(s.Command, func(r looptest.Request) int {
		if r.Resource == "" {
			return http.StatusNotFound
		}
		return 0
	}, s.Args(loop)...)
	s.Eventually("it is initialised", initialized(s, instance))
	s.Check(clt.Same(fmt.Sprint(p.Writes()), "[patch nodes/status a patch nodes a]"))
}

func TestInitialisationSurvivesAKill(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := clt.In(t, env)
		return s.Scenario(initialized(s, s.AddNode("a", clt.Uninitialized)), loop)
	})
}

func TestStatusThatTheCacheDropsIsKept(t *testing.T) {
	s := clt.New(t)
	images := []v1.ContainerImage{{Names: []string{"example.com/app:1"}, SizeBytes: 1}}
	instance := s.AddNode("a", clt.Uninitialized, func(n *v1.Node) { n.Status.Images = images })
	s.Run(loop, quickSweep)
	s.Eventually("it is initialised", initialized(s, instance))
	s.EditNodeStatus("a", func(n *v1.Node) { n.Status.Addresses = nil })
	s.Eventually("it is refreshed", initialized(s, instance))
	s.Check(clt.Same(s.Node("a").Status.Images, images))
}

func TestANodeWaitsTaintedUntilItsInstanceShows(t *testing.T) {
	clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
		s.Run(loop)
		s.Register("late", clt.Uninitialized)
		s.AssertEvent("late", "InitializeNodeFailed", "by the Node's name", "instance not found")
		s.Check(s.HasTaint("late", taint, true)())
		s.Eventually("it is initialised", initialized(s, s.Cloud.AddInstance(t, "late", clt.Zone)))
	})
}

func TestACrowdOfNodesSharesLists(t *testing.T) {
	s := clt.New(t)
	const crowd = 100
	for i := range crowd {
		s.AddNode(fmt.Sprint("n", i), clt.Uninitialized)
	}
	s.Run(loop).Settle()
	for _, name := range s.NodeNames() {
		s.Check(s.HasTaint(name, taint, false)())
	}
	if calls := s.Cloud.Calls(t); calls.Reads() > 5 {
		t.Errorf("%d Nodes cost %v", crowd, calls)
	}
}

func TestBusyNodesAreEachLookedUpOnceAndABadOneDelaysNoOther(t *testing.T) {
	s := clt.New(t)
	var mu sync.Mutex
	lookups := map[string]int{}
	rewrite(s, func(ctx context.Context, n *v1.Node, m *upstream.InstanceMetadata) *upstream.InstanceMetadata {
		mu.Lock()
		lookups[n.Name]++
		mu.Unlock()
		switch n.Name {
		case "hangs":
			<-ctx.Done()
		case "panics":
			panic("a bug in the provider")
		case "unmanaged":
			return nil
		}
		return m
	})
	for _, name := range []string{"hangs", "panics", "unmanaged"} {
		s.AddNode(name, clt.Uninitialized)
	}
	var instances []cloudapi.Instance
	for i := range 25 {
		instances = append(instances, s.AddNode(fmt.Sprint("n", i), clt.Uninitialized))
	}
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Hang})
	s.Run(loop)
	// Each Node reports its status twice while its lookup is in flight.
	for beat := range 2 {
		for _, instance := range instances {
			s.EditNodeStatus(instance.Name, func(n *v1.Node) {
				n.Status.Conditions[0].LastHeartbeatTime = metav1.NewTime(time.Unix(int64(beat+1), 0))
			})
		}
	}
	s.Cloud.Heal(t)
	for _, instance := range instances {
		s.Eventually("it is initialised", initialized(s, instance))
	}
	s.AssertEvent("panics", "InitializeNodeFailed", "the provider panicked in InstanceMetadata")
	s.AssertEvent("unmanaged", "InitializeNodeFailed", "--node-selector")
	s.Check(errors.Join(s.HasTaint("panics", taint, true)(), s.HasTaint("unmanaged", taint, true)(), s.HasTaint("hangs", taint, true)()))
	mu.Lock()
	defer mu.Unlock()
	for _, instance := range instances {
		s.Check(clt.Same(lookups[instance.Name], 1))
	}
}

func TestShuffledAddressesAreWrittenOnlyWhenTheSetChanges(t *testing.T) {
	s := clt.New(t)
	internal := func(ip string) v1.NodeAddress { return v1.NodeAddress{Type: v1.NodeInternalIP, Address: ip} }
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 1))
	addresses := []v1.NodeAddress{internal("10.0.0.1"), internal("10.0.0.2"), internal("10.0.0.3")}
	rewrite(s, func(_ context.Context, n *v1.Node, m *upstream.InstanceMetadata) *upstream.InstanceMetadata {
		mu.Lock()
		defer mu.Unlock()
		m.NodeAddresses = slices.Clone(addresses)
		if !cloud.Uninitialized(n) {
			random.Shuffle(len(addresses), func(i, j int) { m.NodeAddresses[i], m.NodeAddresses[j] = m.NodeAddresses[j], m.NodeAddresses[i] })
		}
		return m
	})
	s.AddNode("a", clt.Uninitialized)
	p := s.Run(loop, "--node-status-update-frequency=10ms")
	p.WaitForSyncs(50)
	mu.Lock()
	addresses = append(addresses, internal("10.0.0.4"))
	mu.Unlock()
	p.WaitForSyncs(50)
	s.Eventually("the new address is last", func() error { return clt.Same(s.Node("a").Status.Addresses, addresses) })
	s.Check(clt.Same(len(p.Writes()), 3))
}

func TestANodeIPThatTheInstanceLacksKeepsTheTaint(t *testing.T) {
	s := clt.New(t)
	instance := s.AddNode("a", clt.Uninitialized, clt.WithAnnotation(api.AnnotationAlphaProvidedIPAddr, "192.0.2.9"))
	s.Run(loop)
	s.AssertEvent("a", "InitializeNodeFailed", "192.0.2.9", instance.Addresses[0].String())
	s.Check(s.HasTaint("a", taint, true)())
	s.EditNode("a", clt.WithAnnotation(api.AnnotationAlphaProvidedIPAddr, instance.Addresses[0].String()))
	s.Eventually("it is initialised", initialized(s, instance))
}

func TestTheSweepRestoresLabelsAndAddresses(t *testing.T) {
	s := clt.New(t)
	instance := s.AddNode("a", clt.Uninitialized)
	s.AddNode("adopted", clt.WithLabel(v1.LabelTopologyZone, "an-admins-choice"))
	s.Run(loop, quickSweep)
	s.Eventually("it is initialised", initialized(s, instance))

	s.EditNode("a", clt.WithLabel(v1.LabelFailureDomainBetaZone, "elsewhere"))
	s.EditNode("a", func(n *v1.Node) { delete(n.Labels, v1.LabelInstanceTypeStable) })
	s.EditNodeStatus("a", func(n *v1.Node) { n.Status.Addresses = nil })
	s.Eventually("it is restored", initialized(s, instance))
	s.AssertEvent("a", "Repaired", v1.LabelFailureDomainBetaZone)
	s.AssertEvent("a", "Repaired", instance.Addresses[0].String())
	s.Check(clt.Same(s.Node("adopted").Labels, map[string]string{v1.LabelTopologyZone: "an-admins-choice"}))
}

func TestABetaLabelIsCopiedOverItsPartner(t *testing.T) {
	s := clt.New(t)
	s.Run(loop)
	s.AddNode("a", clt.WithLabel(v1.LabelFailureDomainBetaZone, "beta"))
	s.Eventually("it is copied", func() error { return clt.Same(s.Node("a").Labels[v1.LabelTopologyZone], "beta") })
}

func TestAnEmptyAnswerChangesNothing(t *testing.T) {
	clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
		instance := s.AddNode("a", clt.Uninitialized)
		p := s.Run(loop, quickSweep)
		s.Eventually("it is initialised", initialized(s, instance))
		s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Empty})
		s.AssertEvent("a", "RefreshNodeFailed", clt.ProviderID(instance))
		s.Check(errors.Join(initialized(s, instance)(), clt.Same(len(p.Writes()), 2)))
	})
}
