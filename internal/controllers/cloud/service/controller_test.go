package service_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/cloud"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/controllers/cloud/service"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
)

const (
	loop       = "service"
	quickSweep = "--cloud-sweep-period=100ms"
	finalizer  = "service.kubernetes.io/load-balancer-cleanup"
)

func TestMain(m *testing.M) { looptest.Main(m) }

func condition(s *clt.Scene, name, reason, phrase string) func() error {
	return func() error {
		conditions := s.Service(name).Status.Conditions
		if len(conditions) != 1 || conditions[0].Reason != reason || !strings.Contains(conditions[0].Message, phrase) {
			return fmt.Errorf("the conditions are %+v", conditions)
		}
		return nil
	}
}

func backends(s *clt.Scene, instances ...cloudapi.Instance) func() error {
	return func() error {
		var ids []string
		for _, instance := range instances {
			ids = append(ids, instance.ID)
		}
		slices.Sort(ids)
		balancers := s.Balancers()
		if len(balancers) != 1 {
			return fmt.Errorf("there are %d balancers", len(balancers))
		}
		return clt.Same(balancers[0].Backends, ids)
	}
}

func gone(s *clt.Scene, name string) func() error {
	return func() error { return errors.Join(clt.Same(s.Service(name), nil), clt.Same(len(s.Balancers()), 0)) }
}

func only(operation cloudapi.Operation) []cloudapi.Operation { return []cloudapi.Operation{operation} }

func TestFitsTheBuiltInRole(t *testing.T) {
	looptest.New(t).AssertFitsBuiltInRole(service.Controller(&cloud.Cloud{}))
}

func TestABalancerIsMadeRestsAndGoes(t *testing.T) {
	clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
		a := s.AddNode("a")
		s.AddService("plain", func(svc *v1.Service) { svc.Spec.Type = v1.ServiceTypeClusterIP })
		p := s.Run(loop, quickSweep)
		s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Hang})
		s.AddService("web")
		s.Eventually("the cloud is called", func() error { return clt.Same(len(s.Cloud.Calls(t)), 1) })
		s.Check(errors.Join(clt.Same(s.Service("web").Finalizers, []string{finalizer}), condition(s, "web", "InProgress", "")()))
		s.Cloud.Heal(t)
		s.Eventually("it serves", s.Serves("web"))
		s.Check(errors.Join(backends(s, a)(), clt.Same(fmt.Sprint(p.Writes()), "[patch services/status default/web patch services/status default/web]")))
		s.WaitForEvent("web", "EnsuringLoadBalancer")
		s.WaitForEvent("web", "EnsuredLoadBalancer")
		s.AssertAtRest(p, 3)

		s.DeleteService("web")
		s.Eventually("it is gone", gone(s, "web"))
		s.WaitForEvent("web", "DeletingLoadBalancer")
		s.WaitForEvent("web", "DeletedLoadBalancer")
	})
}

func TestCreationSurvivesAKill(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := clt.In(t, env)
		a := s.AddNode("a")
		s.AddService("web")
		return s.Scenario(func() error { return errors.Join(s.Serves("web")(), backends(s, a)()) }, loop)
	})
}

func TestATypeChangeWhileTheManagerIsDownRemovesAllDespiteAKill(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := clt.In(t, env)
		s.AddService("web", func(svc *v1.Service) { svc.Annotations = map[string]string{"example.com/kind": "fast"} })
		p := s.Run(loop)
		s.Eventually("it serves", s.Serves("web"))
		p.Stop()
		s.EditService("web", func(svc *v1.Service) { svc.Spec.Type, svc.Annotations = v1.ServiceTypeClusterIP, nil })
		return s.Scenario(func() error {
			svc := s.Service("web")
			return errors.Join(clt.Same(len(s.Balancers()), 0), clt.Same(svc.Finalizers, nil), clt.Same(svc.Status, v1.ServiceStatus{}))
		}, loop)
	})
}

func TestBackendsIgnoreReadinessAndFollowMembership(t *testing.T) {
	s := clt.New(t)
	a, b := s.AddNode("a"), s.AddNode("b", clt.WithLabel(v1.LabelNodeExcludeBalancers, "false"))
	s.Register("foreign", clt.WithProviderID("aws:///us-east-1a/i-1"))
	s.AddService("web")
	p := s.Run(loop)
	s.Eventually("both are backends", backends(s, a, b))
	p.Settle()
	updates := s.Metric(p, "service_controller_loadbalancer_sync_total")

	s.EditNodeStatus("a", clt.Ready(v1.ConditionFalse))
	s.EditNode("a", func(n *v1.Node) { n.Spec.Unschedulable = true })
	c := s.AddNode("c")
	s.Eventually("the new Node joins the others", backends(s, a, b, c))
	s.WaitForEvent("web", "UpdatedLoadBalancer")
	s.Check(clt.Same(s.Cloud.Calls(t)[cloudapi.OpSetBackends], 1))
	s.WaitForMetric(p, "service_controller_loadbalancer_sync_total", updates+1)

	s.EditNode("b", func(n *v1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, v1.Taint{Key: "ToBeDeletedByClusterAutoscaler", Effect: v1.TaintEffectNoSchedule})
	})
	s.EditNode("a", clt.WithLabel(v1.LabelNodeExcludeBalancers, ""))
	s.Eventually("the labelled Node goes, and the doomed one with it", backends(s, c))
	s.DeleteNode("c")
	s.Eventually("none is left", backends(s))
	s.WaitForEvent("web", "UnAvailableLoadBalancer")
}

func TestABadEditIsShownAndTheBalancerKeepsItsBackendsCurrent(t *testing.T) {
	s := clt.New(t)
	a := s.AddNode("a")
	s.AddService("web")
	s.Run(loop)
	s.Eventually("it serves", s.Serves("web"))
	s.EditService("web", func(svc *v1.Service) { svc.Spec.Ports[0].Protocol = v1.ProtocolSCTP })
	s.Eventually("the condition says why", condition(s, "web", "Failed", "use TCP or UDP"))
	s.AssertEvent("web", "SyncLoadBalancerFailed", "SCTP")
	s.Eventually("a new Node is added all the same", backends(s, a, s.AddNode("b")))
	s.EditService("web", func(svc *v1.Service) { svc.Spec.Ports[0].Protocol = v1.ProtocolUDP })
	s.Eventually("it serves again", s.Serves("web"))
	s.Check(clt.Same(s.Balancers()[0].Listeners[0].Protocol, cloudapi.UDP))
}

func TestTheFinalizerStaysWhileAPieceIsLeftAndOthersProceed(t *testing.T) {
	s := clt.New(t)
	s.AddService("web")
	s.Run(loop, quickSweep)
	s.Eventually("it serves", s.Serves("web"))
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Fail, Code: cloudapi.Conflict, Operations: only(cloudapi.OpDeleteBalancer)})
	s.DeleteService("web")
	s.AssertEvent("web", "SyncLoadBalancerFailed", "delete balancer svc-")
	s.AddService("other")
	s.Eventually("the other serves", s.Serves("other"))
	s.Check(condition(s, "web", "Failed", "deleting")())
	s.Cloud.Heal(t)
	s.DeleteService("other")
	s.Eventually("all is gone", gone(s, "web"))
}

func TestAnEmptyAnswerLeaksNoBalancer(t *testing.T) {
	s := clt.New(t)
	s.AddService("web")
	s.Run(loop)
	s.Eventually("it serves", s.Serves("web"))
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Empty})
	s.DeleteService("web")
	s.Eventually("it is gone", gone(s, "web"))
}

func TestAServiceThatVanishesOrIsReplacedIsCleanedUpFromItsLastCopy(t *testing.T) {
	clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
		s.AddService("web")
		p := s.Run(loop, quickSweep)
		s.Eventually("it serves", s.Serves("web"))
		p.Settle()
		release := p.HoldWatch("services")
		s.DeleteService("web")
		s.EditService("web", func(svc *v1.Service) { svc.Finalizers = nil })
		replacement := s.AddService("web")
		s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Fail, Operations: only(cloudapi.OpDeleteBalancer)})
		release()
		s.WaitForEvent("web", "DeleteLoadBalancerFailed")
		s.Cloud.Heal(t)
		s.Eventually("the new one serves", s.Serves("web"))
		if balancers := s.Balancers(); len(balancers) != 1 || balancers[0].Name != "svc-"+string(replacement.UID) {
			t.Errorf("the balancers are %+v", balancers)
		}
	})
}

func TestAStaleTypeChangeDeletesNothing(t *testing.T) {
	s := clt.New(t)
	s.AddService("web")
	p := s.Run(loop)
	s.Eventually("it serves", s.Serves("web"))
	asked, answer := make(chan struct{}, 1), make(chan struct{})
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "list" && r.Name == "web" {
			asked <- struct{}{}
			<-answer
		}
		return 0
	})
	s.EditService("web", func(svc *v1.Service) { svc.Spec.Type = v1.ServiceTypeNodePort })
	s.Eventually("the loop checks with the API server", func() error { return clt.Same(len(asked), 1) })
	p.Intercept(nil)
	s.EditService("web", func(svc *v1.Service) { svc.Spec.Type = v1.ServiceTypeLoadBalancer })
	close(answer)
	s.Eventually("it serves again", s.Serves("web"))
	s.Check(clt.Same(s.Cloud.Calls(t)[cloudapi.OpDeleteBalancer], 0))
}

func TestTheSweepRepairsTheBalancerAndTheService(t *testing.T) {
	s := clt.New(t)
	a := s.AddNode("a")
	s.AddService("web")
	p := s.Run(loop, quickSweep)
	s.Eventually("it serves", s.Serves("web"))
	repairs := s.Metric(p, `tropopause_repairs_total{kind="load_balancer"}`)
	made := s.Balancers()[0]

	s.Check(s.Cloud.Admin.ConfigureBalancer(t.Context(), made.Name, cloudapi.BalancerConfig{
		Listeners: []cloudapi.Listener{{Protocol: cloudapi.TCP, Port: 18081, BackendPort: 1}}, HealthCheck: made.HealthCheck,
	}))
	s.AssertEvent("web", "Repaired", "listeners")
	s.Check(clt.Same(s.Balancers()[0].Listeners, made.Listeners))

	s.Check(s.Cloud.Admin.DeleteBalancer(t.Context(), made.Name, nil))
	s.AssertEvent("web", "Repaired", "create balancer")
	s.Check(errors.Join(s.Serves("web")(), backends(s, a)()))
	s.WaitForMetric(p, `tropopause_repairs_total{kind="load_balancer"}`, repairs+2)

	svc := s.Service("web")
	svc.Status, svc.Finalizers = v1.ServiceStatus{}, nil
	looptest.Must(s.Client.CoreV1().Services(svc.Namespace).UpdateStatus(t.Context(), svc, metav1.UpdateOptions{}))(t)
	s.AssertEvent("web", "Repaired", "status")
	s.AssertEvent("web", "Repaired", "finalizer")
	s.Check(errors.Join(s.Serves("web")(), clt.Same(s.Service("web").Finalizers, []string{finalizer})))
}

func TestEachClassHasItsOwnManagerAndFinalizer(t *testing.T) {
	s := clt.New(t)
	class := func(name string) func(*v1.Service) {
		return func(svc *v1.Service) { svc.Spec.LoadBalancerClass = &name }
	}
	s.AddService("classless")
	s.AddService("theirs", class("example.com/theirs"), func(svc *v1.Service) { svc.Finalizers = []string{finalizer} })
	s.AddService("ours", class("example.com/ours"))
	p := s.Run(loop, "--load-balancer-class=example.com/ours")
	s.Eventually("ours serves", s.Serves("ours"))
	p.Settle()
	s.Check(errors.Join(clt.Same(len(s.Balancers()), 1), clt.Same(s.Service("ours").Finalizers, []string{"tropopause.dev/load-balancer-cleanup-9fe2c41a92"})))

	classless := s.Run(loop)
	s.Eventually("the classless one serves", s.Serves("classless"))
	classless.Settle()
	s.Check(clt.Same(s.Service("theirs").Finalizers, []string{finalizer}))
	s.EditService("ours", func(svc *v1.Service) { svc.Spec.Type, svc.Spec.LoadBalancerClass = v1.ServiceTypeClusterIP, nil })
	s.Eventually("its finalizer goes", func() error { return clt.Same(s.Service("ours").Finalizers, nil) })
	s.Check(errors.Join(clt.Same(len(s.Balancers()), 1), s.Serves("classless")()))
}
