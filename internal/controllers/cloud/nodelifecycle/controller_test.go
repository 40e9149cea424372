package nodelifecycle_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/cloud"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/controllers/cloud/nodelifecycle"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	loop   = "cloud-node-lifecycle"
	quick  = "--node-monitor-period=50ms"
	anyAge = "--node-deletion-min-age=0s"
	held   = "tropopause_node_deletions_held"
)

var (
	notReady  = clt.Ready(v1.ConditionUnknown)
	forgotten = clt.WithProviderID("local://zone-a/i-forgotten")
)

func TestMain(m *testing.M) { looptest.Main(m) }

func remain(s *clt.Scene, names ...string) func() error {
	return func() error { return clt.Same(s.NodeNames(), names) }
}

func addMany(count int, add func(name string)) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("n%02d", i))
		add(names[i])
	}
	return names
}

func TestFitsTheBuiltInRole(t *testing.T) {
	looptest.New(t).AssertFitsBuiltInRole(nodelifecycle.Controller(&cloud.Cloud{}))
}

func TestAStoppedInstanceIsTaintedUntilItsNodeIsReady(t *testing.T) {
	clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
		instance := s.AddNode("a", notReady)
		s.Cloud.SetState(t, instance, cloudapi.Stopped)
		p := s.Run(loop, quick, anyAge)
		s.Eventually("it is tainted", s.HasTaint("a", api.TaintNodeShutdown, true))
		s.Check(s.HasTaint("a", v1.TaintNodeOutOfService, false)())
		p = s.AssertAtRest(p, 3)

		s.Cloud.SetState(t, instance, cloudapi.Running)
		p.WaitForSyncs(3)
		s.Check(s.HasTaint("a", api.TaintNodeShutdown, true)())
		s.EditNodeStatus("a", clt.Ready(v1.ConditionTrue))
		s.Eventually("the taint goes", s.HasTaint("a", api.TaintNodeShutdown, false))
	})
}

func TestReadyNodesCostNoCloudCall(t *testing.T) {
	s := clt.New(t)
	s.Register("a", forgotten)
	p := s.Run(loop, quick, anyAge)
	passes := "cloud_node_lifecycle_controller_monitor_nodes_duration_seconds_count"
	target := s.Metric(p, passes) + 3
	s.Eventually("three passes are done", func() error { return clt.Same(s.Metric(p, passes) >= target, true) })
	s.Check(clt.Same(s.Cloud.Calls(t), nil))
}

func TestTheNodeOfATerminatedInstanceIsDeleted(t *testing.T) {
	clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
		s.AddNode("alive")
		s.Cloud.SetState(t, s.AddNode("dead", func(n *v1.Node) { n.Status.Conditions = nil }), cloudapi.Terminated)
		s.Run(loop, quick, anyAge)
		s.Eventually("it is deleted", remain(s, "alive"))
		s.WaitForEvent("dead", "DeletingNode")
	})
}

func TestTaintingAndDeletionSurviveAKill(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := clt.In(t, env)
		s.Cloud.SetState(t, s.AddNode("stopped", notReady), cloudapi.Stopped)
		s.Cloud.SetState(t, s.AddNode("dead", notReady), cloudapi.Terminated)
		return s.Scenario(func() error {
			if err := remain(s, "stopped")(); err != nil {
				return err
			}
			return s.HasTaint("stopped", api.TaintNodeShutdown, true)()
		}, loop, quick)
	})
}

func TestAYoungNodeOutlastsACloudThatDoesNotShowItYet(t *testing.T) {
	clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
		s.AddNode("old")
		s.Register("young", clt.Uninitialized, notReady)
		p := s.Run(loop+",cloud-node", quick)
		p.WaitForSyncs(10)
		s.Cloud.AddInstance(t, "young", clt.Zone)
		s.Eventually("it is initialised", s.HasTaint("young", api.TaintExternalCloudProvider, false))
	})
}

func TestOneMissDeletesNothing(t *testing.T) {
	clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
		s.AddNode("alive")
		s.AddNode("flaky", notReady)
		s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Empty, Operations: []cloudapi.Operation{cloudapi.OpGetInstance}, Calls: 1})
		s.Run(loop, quick, anyAge).WaitForSyncs(5)
		s.Check(remain(s, "alive", "flaky")())
	})
}

func TestACloudThatSeesNothingDeletesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		fault  cloudapi.Fault
		reason string
	}{
		"rejected credentials": {cloudapi.Fault{Kind: cloudapi.Fail, Code: cloudapi.Unauthorized}, "InstanceCheckFailed"},
		"an outage":            {cloudapi.Fault{Kind: cloudapi.Fail}, "InstanceCheckFailed"},
		"not found":            {cloudapi.Fault{Kind: cloudapi.Fail, Code: cloudapi.NotFound}, ""},
		"empty answers":        {cloudapi.Fault{Kind: cloudapi.Empty}, "NodeDeletionHeld"},
	} {
		t.Run(name, func(t *testing.T) {
			clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
				s.Cloud.SetState(t, s.AddNode("dead", notReady), cloudapi.Terminated)
				names := addMany(10, func(name string) { s.AddNode(name, notReady) })
				s.AddNode("ready")
				s.Cloud.Inject(t, c.fault)
				p := s.Run(loop, quick, anyAge)
				if c.reason != "" {
					s.WaitForEvent("n09", c.reason)
				}
				if c.reason == "NodeDeletionHeld" {
					s.WaitForMetric(p, held, 11)
				}
				p.WaitForSyncs(33)
				s.Check(remain(s, slices.Concat([]string{"dead"}, names, []string{"ready"})...)())

				s.Cloud.Heal(t)
				s.Eventually("work resumes", remain(s, append(names, "ready")...))
				s.WaitForMetric(p, held, 0)
			})
		})
	}
}

func TestWithNoReadyNodeADoubtfulCloudStillDeletesNothingSoon(t *testing.T) {
	clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
		names := addMany(3, func(name string) { s.AddNode(name, notReady) })
		s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Empty})
		p := s.Run(loop, quick, anyAge)
		s.AssertEvent("n00", "NodeDeletionHeld", "kubectl annotate node n00 tropopause.dev/instance-gone=true")
		p.WaitForSyncs(9)
		s.Check(remain(s, names...)())

		s.EditNode("n00", clt.WithAnnotation("tropopause.dev/instance-gone", "true"))
		s.Eventually("the released Node goes", remain(s, names[1:]...))
	})
}

func TestTheReleaseAnnotationNeverDeletesALiveInstancesNode(t *testing.T) {
	s := clt.New(t)
	s.AddNode("a", notReady, clt.WithAnnotation("tropopause.dev/instance-gone", "true"))
	s.Run(loop, quick, anyAge).WaitForSyncs(3)
	s.Check(remain(s, "a")())
}

func TestAWholeGroupThatTheCloudHasForgottenIsDeleted(t *testing.T) {
	clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
		s.AddNode("survivor")
		addMany(20, func(name string) { s.Register(name, notReady, clt.WithProviderID("local://zone-a/i-"+name)) })
		p := s.Run(loop, quick, anyAge)
		s.Eventually("they are deleted", remain(s, "survivor"))
		p.Settle()
		before := s.Cloud.Calls(t)
		s.AssertAtRest(p, 0)
		s.Check(clt.Same(s.Cloud.Calls(t), before))
	})
}

func TestAClusterTerminatedWholeIsCleanedUpWhateverItsAge(t *testing.T) {
	s := clt.New(t)
	addMany(20, func(name string) { s.Cloud.SetState(t, s.AddNode(name, notReady), cloudapi.Terminated) })
	s.Run(loop, quick)
	s.Eventually("all are deleted", remain(s))
	s.Check(clt.Same(s.Cloud.Calls(t)[cloudapi.OpGetInstance] >= 20, true))
}

func TestManyUnreadyNodesCostOneListAPass(t *testing.T) {
	s := clt.New(t)
	addMany(30, func(name string) { s.AddNode(name, notReady) })
	s.Run(loop, "--node-monitor-period=1h").Settle()
	s.Check(clt.Same(s.Cloud.Calls(t), cloudapi.Calls{cloudapi.OpListInstances: 1}))
}

func TestAStaleCacheDeletesNeitherAReadyNodeNorANamesake(t *testing.T) {
	s := clt.New(t)
	recovered, replaced := s.AddNode("recovered", notReady), s.AddNode("replaced", notReady)
	p := s.Run(loop, quick, anyAge)
	release := p.HoldWatch("nodes")
	s.EditNodeStatus("recovered", clt.Ready(v1.ConditionTrue))
	s.DeleteNode("replaced")
	s.Register("replaced", forgotten)
	s.Cloud.SetState(t, recovered, cloudapi.Terminated)
	s.Cloud.SetState(t, replaced, cloudapi.Terminated)
	s.Eventually("both deletes are tried", func() error {
		tried := map[string]bool{}
		for _, write := range p.Writes() {
			tried[write.Name] = true
		}
		return clt.Same(len(tried), 2)
	})
	release()
	p.Settle()
	s.Check(remain(s, "recovered", "replaced")())
}

func TestDeletionCanBeSwitchedOff(t *testing.T) {
	s := clt.New(t)
	s.Cloud.SetState(t, s.AddNode("dead", notReady), cloudapi.Terminated)
	p := s.Run(loop, quick, "--delete-nodes=false")
	s.AssertEvent("dead", "NodeDeletionHeld", "--delete-nodes")
	p.WaitForSyncs(3)
	s.Check(clt.Same(p.Writes(), nil))
}

func TestAFailedDeleteIsReportedAndRetried(t *testing.T) {
	s := clt.New(t)
	instance := s.AddNode("dead", notReady)
	p := s.Run(loop, quick)
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "delete" {
			return http.StatusInternalServerError
		}
		return 0
	})
	s.Cloud.SetState(t, instance, cloudapi.Terminated)
	s.WaitForEvent("dead", "DeletingNodeFailed")
	p.Intercept(nil)
	s.Eventually("it is deleted", remain(s))
}

// credulous says that it has no instance for any ID that is not its own.
type credulous struct{ upstream.InstancesV2 }

func (c credulous) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	exists, _ := c.InstancesV2.InstanceExists(ctx, node)
	return exists, nil
}

func TestANodeOfAnUnfamiliarCloudIsHeld(t *testing.T) {
	for _, lists := range []bool{false, true} {
		t.Run(fmt.Sprint("listing is ", lists), func(t *testing.T) {
			s := clt.New(t)
			s.Wrap = func(p clt.Provider) upstream.Interface {
				standard := clt.AsStandard(p)
				standard.Machines = credulous{p}
				if !lists {
					return standard
				}
				return struct {
					*clt.Standard
					cloudprovider.InstanceLister
				}{standard, p}
			}
			s.AddNode("ours")
			s.Register("theirs", notReady, clt.WithProviderID("basement://rack-1"))
			p := s.Run(loop, quick, anyAge)
			s.WaitForEvent("theirs", "NodeDeletionHeld")
			p.WaitForSyncs(3)
			s.Check(remain(s, "ours", "theirs")())
		})
	}
}

// namesake answers about a terminated instance that once had the Node's name.
type namesake struct{ clt.Provider }

func (namesake) InstanceState(context.Context, *v1.Node) (cloudprovider.InstanceState, error) {
	return cloudprovider.InstanceTerminated, nil
}

func TestTerminatedIsNoProofForANodeThatIsKnownOnlyByName(t *testing.T) {
	s := clt.New(t)
	s.Wrap = func(p clt.Provider) upstream.Interface { return namesake{p} }
	s.Register("young", clt.Uninitialized, notReady)
	s.Run(loop, quick).WaitForSyncs(3)
	s.Check(remain(s, "young")())
}

func TestFailoverTaintsOnlyAnInstanceThatIsOffAndOnlyWhileItIs(t *testing.T) {
	s := clt.New(t)
	operators := v1.Taint{Key: v1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: v1.TaintEffectNoExecute}
	stopped := s.AddNode("stopped", notReady)
	s.AddNode("running", notReady)
	s.AddNode("operators", notReady, func(n *v1.Node) { n.Spec.Taints = []v1.Taint{operators} })
	s.Cloud.SetState(t, stopped, cloudapi.Stopped)
	p := s.Run(loop, quick, "--fail-over-stopped-nodes")
	s.Eventually("it is out of service", s.HasTaint("stopped", v1.TaintNodeOutOfService, true))
	s.WaitForEvent("stopped", "FailingOver")
	s.AssertAtRest(p, 6)
	s.Check(s.HasTaint("running", v1.TaintNodeOutOfService, false)())

	s.Cloud.SetState(t, stopped, cloudapi.Running)
	s.Eventually("the taint is lifted", s.HasTaint("stopped", v1.TaintNodeOutOfService, false))
	s.Check(s.HasTaint("operators", v1.TaintNodeOutOfService, true)())
}
