package ccm_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manifest"
)

const quickSweep = "--cloud-sweep-period=100ms"

func TestMain(m *testing.M) { looptest.Main(m) }

// giveEveryLoopWork returns the check that it is done.
func giveEveryLoopWork(t *testing.T, s *clt.Scene) func() error {
	s.AddNode("new", clt.Uninitialized, clt.WithPodCIDRs("10.244.1.0/24"))
	s.Cloud.SetState(t, s.AddNode("stopped", clt.Ready(v1.ConditionUnknown)), cloudapi.Stopped)
	s.AddService("web")
	return func() error {
		return errors.Join(
			s.HasTaint("new", api.TaintExternalCloudProvider, false)(),
			s.HasTaint("stopped", api.TaintNodeShutdown, true)(),
			clt.Same(len(looptest.Must(s.Cloud.Admin.ListRoutes(t.Context()))(t)), 1),
			s.Serves("web")())
	}
}

func TestEveryLoopWorksFromAnotherNamespace(t *testing.T) {
	s := clt.New(t)
	namespace := &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "cloud", Labels: map[string]string{"app.kubernetes.io/part-of": "tropopause"}}}
	if _, err := s.Client.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		s.Check(err)
	}
	done := giveEveryLoopWork(t, s)
	s.Run("*", "--service-account-namespace=cloud", "--leader-elect", "--leader-elect-resource-namespace=cloud")
	s.Eventually("the work is done", done)
}

func TestTheStockMetricsKeepTheirNames(t *testing.T) {
	s := clt.New(t)
	done := giveEveryLoopWork(t, s)
	p := s.Run("*", "--leader-elect")
	s.Eventually("the work is done", done)
	for _, series := range []string{
		"node_controller_cloud_provider_taint_removal_delay_seconds_count",
		"node_controller_initial_node_sync_delay_seconds_count",
		"cloud_node_lifecycle_controller_monitor_nodes_duration_seconds_count",
		`cloud_node_lifecycle_controller_cloud_provider_calls_total{operation="instance_exists",result="success"}`,
		`route_controller_route_sync_total{outcome="changed",trigger="node_change"}`,
		`trigger="periodic"}`,
		"service_controller_loadbalancer_sync_total",
		"service_controller_nodesync_error_total",
		"service_controller_nodesync_latency_seconds_count",
		"service_controller_update_loadbalancer_host_latency_seconds_count",
		`running_managed_controllers{manager="cloud-controller-manager",name="cloud-node"} 1`,
		`leader_election_master_status{name="cloud-controller-manager"} 1`,
		`workqueue_depth{name="Nodes"}`, `workqueue_depth{name="service"}`, `workqueue_depth{name="node"}`, `workqueue_depth{name="Routes"}`,
	} {
		s.Eventually("/metrics has "+series, func() error {
			return clt.Same(strings.Contains(looptest.Must(p.Get("/metrics"))(t), series), true)
		})
	}
}

func TestTheStockAccountsAreMadeAndTheirBuiltInRolesSuffice(t *testing.T) {
	s := clt.New(t)
	p := s.Run("cloud-node,cloud-node-lifecycle,route,service", "--service-account-prefix=", "--node-monitor-period=50ms")
	p.Stop()
	rbac, none := s.Client.RbacV1(), metav1.DeleteOptions{}
	for _, loop := range []string{"cloud-node-controller", "cloud-node-lifecycle-controller", "node-route-controller", "service-lb-controller"} {
		s.Check(rbac.ClusterRoleBindings().Delete(t.Context(), "tropopause:"+loop, none))
	}
	for _, account := range []string{"node-controller", "route-controller", "service-controller"} {
		s.Check(s.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Delete(t.Context(), account, none))
	}
	// Vendors' roles let the process create accounts.
	s.Check(manifest.ApplyRBAC(t.Context(), s.Config, []byte(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: vendor}
rules: [{apiGroups: [""], resources: [serviceaccounts], verbs: [create]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: vendor}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vendor}
subjects: [{kind: ServiceAccount, namespace: kube-system, name: cloud-controller-manager}]`)))
	done := giveEveryLoopWork(t, s)
	p.Restart()
	s.Eventually("the work is done", done)
}

func TestACloudThatNeverAnswersIsOutlastedWithoutARestart(t *testing.T) {
	clt.ForBothKinds(t, func(t *testing.T, s *clt.Scene) {
		done := giveEveryLoopWork(t, s)
		s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Hang})
		p := s.Run("*", quickSweep, "--cloud-read-timeout=1s", "--cloud-write-timeout=1s", "--node-monitor-period=50ms")
		for object, reason := range map[string]string{"new": "InitializeNodeFailed", "stopped": "InstanceCheckFailed", "web": "SyncLoadBalancerFailed"} {
			s.AssertEvent(object, reason, "the cloud did not finish", "within 1s")
			looptest.Must(p.Get("/livez"))(t)
			looptest.Must(p.Get("/readyz"))(t)
		}
		s.AssertEvent("new", "FailedToCreateRoute", "did not finish ListRoutes")
		s.Check(clt.Same(s.Metric(p, `tropopause_cloud_calls_total{operation="ListRoutes",result="timeout"}`) > 0, true))
		s.Cloud.Heal(t)
		s.Eventually("the work is done", done)
	})
}

// deaf ignores its context.
type deaf struct {
	clt.Provider
	until <-chan struct{}
}

func (d deaf) Routes() (upstream.Routes, bool) { return d, true }

func (d deaf) ListRoutes(context.Context, string) ([]*upstream.Route, error) {
	<-d.until
	return nil, nil
}

func TestAProviderThatIgnoresItsDeadlineFailsLivenessByName(t *testing.T) {
	s := clt.New(t)
	s.Wrap = func(p clt.Provider) upstream.Interface { return deaf{p, t.Context().Done()} }
	p := s.Run("*", "--cloud-read-timeout=200ms")
	s.Eventually("liveness fails", func() error {
		page, _ := p.Get("/livez")
		return clt.Same(strings.Contains(page, "[-]node-route-controller failed") && strings.Contains(page, "ListRoutes"), true)
	})
}

func TestThrottlingPausesEveryLoopForTheDelayThatTheCloudAsks(t *testing.T) {
	s := clt.New(t)
	p := s.Run("*", quickSweep, "--node-monitor-period=50ms", "--node-deletion-min-age=0s")
	paused := s.Metric(p, "tropopause_cloud_throttled_seconds_total")
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Throttle, Delay: 10 * time.Minute})
	s.Eventually("the pause shows in a metric", func() error {
		return clt.Same(s.Metric(p, "tropopause_cloud_throttled_seconds_total") >= paused+600, true)
	})
	p.Settle()
	before := s.Cloud.Calls(t)
	giveEveryLoopWork(t, s)
	s.AssertEvent("new", "InitializeNodeFailed", "throttled")
	s.AssertEvent("web", "SyncLoadBalancerFailed", "throttled")
	s.Eventually("the other loops wait too", func() error {
		page := looptest.Must(p.Get("/debug/loops"))(t)
		return clt.Same(strings.Contains(page, `"stopped": `) && strings.Contains(page, `"10.244.1.0/24": `), true)
	})
	s.Check(errors.Join(clt.Same(s.Cloud.Calls(t), before), clt.Same(s.NodeNames(), []string{"new", "stopped"})))
}

func TestWorkFinishesOnceThrottlingEnds(t *testing.T) {
	s := clt.New(t)
	done := giveEveryLoopWork(t, s)
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Throttle, Delay: 100 * time.Millisecond, Calls: 10})
	s.Run("*", "--node-monitor-period=50ms")
	s.Eventually("the work is done", done)
}

func TestASettledClusterCostsReadsByThePageAndNoWrite(t *testing.T) {
	s := clt.New(t)
	const nodes, services = 120, 5
	for i := range nodes {
		s.AddNode(fmt.Sprint("n", i), clt.Uninitialized, clt.WithPodCIDRs(fmt.Sprintf("10.244.%d.0/24", i)))
	}
	for i := range services {
		s.AddService(fmt.Sprint("web", i))
	}
	p := s.Run("*")
	s.Eventually("all is routed", func() error { return clt.Same(len(looptest.Must(s.Cloud.Admin.ListRoutes(t.Context()))(t)), nodes) })
	// Updates of backends are spaced, so an idle manager may still owe one.
	s.Eventually("every Node is a backend", func() error {
		backends := 0
		for _, balancer := range s.Balancers() {
			backends += len(balancer.Backends)
		}
		return clt.Same(backends, nodes*services)
	})
	p.Settle()
	p.Stop()

	before := s.Cloud.Calls(t)
	p = s.Run("*", "--cloud-sweep-period=1s")
	const refreshes = `tropopause_syncs_total{controller="cloud-node-controller",queue="node-refresh"`
	first := s.Metric(p, refreshes)
	s.Eventually("two sweeps are done", func() error { return clt.Same(s.Metric(p, refreshes) >= first+2*nodes, true) })
	// The start is one more, and another may have begun.
	sweeps := int(s.Metric(p, refreshes)-first)/nodes + 2
	p.Stop()
	calls := s.Cloud.Calls(t)
	for operation, count := range before {
		calls[operation] -= count
	}
	if budget := sweeps * (services + 8); calls.Writes() > 0 || calls.Reads() > budget || len(p.Writes()) > 0 {
		t.Errorf("%d sweeps made the calls %v, against a budget of %d reads, and the writes %v", sweeps, calls, budget, p.Writes())
	}
}

func TestTwoManagersShareAClusterAndTouchOnlyTheirOwn(t *testing.T) {
	first := clt.New(t)
	second := clt.In(t, first.Env)
	managers := map[string]*looptest.Process{}
	instances := map[string]cloudapi.Instance{}
	for i, s := range []*clt.Scene{first, second} {
		name := []string{"first", "second"}[i]
		instances[name] = s.AddNode(name, clt.Uninitialized, clt.WithLabel("cloud", name), clt.WithPodCIDRs(fmt.Sprintf("10.244.%d.0/24", i)))
		s.Cloud.SetState(t, s.AddNode(name+"-dead", clt.WithLabel("cloud", name), clt.Ready(v1.ConditionUnknown), clt.WithLabel(v1.LabelNodeExcludeBalancers, "true")), cloudapi.Terminated)
		s.AddService(name, func(service *v1.Service) { service.Spec.LoadBalancerClass = new("example.com/" + name) })
	}
	unready := clt.Ready(v1.ConditionUnknown)
	first.Register("on-premises", clt.Uninitialized, unready, clt.WithPodCIDRs("10.244.8.0/24"))
	first.Register("on-aws", unready, clt.WithLabel("cloud", "first"), clt.WithProviderID("aws:///us-east-1a/i-1"), clt.WithPodCIDRs("10.244.9.0/24"))
	// One provider recognises its own IDs, and the other is a plain vendor's.
	first.Wrap = func(p clt.Provider) upstream.Interface { return clt.AsStandard(p) }
	for name, s := range map[string]*clt.Scene{"first": first, "second": second} {
		managers[name] = s.Run("*", quickSweep, "--node-monitor-period=50ms", "--node-deletion-min-age=0s", "--node-selector=cloud="+name,
			"--load-balancer-class=example.com/"+name, "--service-account-prefix="+name+"-", "--leader-elect", "--leader-elect-resource-name="+name)
	}

	first.Eventually("each dead Node is deleted", func() error { return clt.Same(first.NodeNames(), []string{"first", "on-aws", "on-premises", "second"}) })
	for name, s := range map[string]*clt.Scene{"first": first, "second": second} {
		s.Eventually(name+" serves its own", func() error {
			routes, balancers := looptest.Must(s.Cloud.Admin.ListRoutes(t.Context()))(t), s.Balancers()
			if len(routes) != 1 || len(balancers) != 1 {
				return fmt.Errorf("there are %d routes and %d balancers", len(routes), len(balancers))
			}
			return errors.Join(s.Serves(name)(), clt.Same(routes[0].InstanceName, name), clt.Same(balancers[0].Backends, []string{instances[name].ID}))
		})
		managers[name].WaitForSyncs(10)
		if foreign := slices.DeleteFunc(managers[name].Writes(), func(r looptest.Request) bool { return strings.HasPrefix(r.Name, name) }); len(foreign) > 0 {
			t.Errorf("%s wrote %v", name, foreign)
		}
	}
	// A lookup of either would have failed, and so raised a Warning.
	first.Check(errors.Join(clt.Same(first.Events("on-aws"), nil), clt.Same(first.Events("on-premises"), nil)))
}

func TestAnotherClustersBalancerForANamesakeIsLeftAlone(t *testing.T) {
	s := clt.New(t)
	theirs := looptest.Must(s.Cloud.Admin.CreateBalancer(t.Context(), cloudapi.BalancerSpec{
		Name: "svc-their-uid",
		Tags: cloudapi.Tags{
			"tropopause.dev/cluster": "test", "tropopause.dev/cluster-uid": "theirs",
			"tropopause.dev/service": "default/web", "tropopause.dev/service-uid": "their-uid",
		},
		BalancerConfig: cloudapi.BalancerConfig{
			Listeners: []cloudapi.Listener{{Protocol: cloudapi.TCP, Port: 18080, BackendPort: 30000}}, HealthCheck: cloudapi.HealthCheck{Port: 30000, Path: "/"},
		},
	}))(t)
	s.AddNode("a")
	s.AddService("web")
	p := s.Run("*", quickSweep, "--delete-orphans", "--orphan-grace-period=1ns")
	s.Eventually("ours serves", s.Serves("web"))
	s.DeleteService("web")
	s.Eventually("ours is gone", func() error { return clt.Same(s.Service("web"), nil) })
	p.WaitForSyncs(12)
	s.Check(clt.Same(fmt.Sprint(s.Balancers()), fmt.Sprint([]cloudapi.Balancer{theirs})))
}

func TestAProviderWithRoutesNeedsTheClusterCIDR(t *testing.T) {
	s := clt.New(t)
	if err := s.Launch(s.Command, nil, s.Args("*", "--cluster-cidr=")...).Wait(); !strings.Contains(fmt.Sprint(err), "--cluster-cidr is required") {
		t.Errorf("the manager ended with %v", err)
	}
	s.Run("*", "--cluster-cidr=", "--configure-cloud-routes=false")
}
