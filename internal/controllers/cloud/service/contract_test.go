package service_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// scripted is a vendor's provider that counts calls and can replace Ensure's result.
type scripted struct {
	upstream.LoadBalancer
	result func(attempt int, status *v1.LoadBalancerStatus) (*v1.LoadBalancerStatus, error)

	mu                   sync.Mutex
	ensures, updates     int
	inFlight, mostAtOnce int
}

func script(s *clt.Scene) *scripted {
	provider := &scripted{result: func(_ int, status *v1.LoadBalancerStatus) (*v1.LoadBalancerStatus, error) { return status, nil }}
	s.Wrap = func(p clt.Provider) upstream.Interface {
		standard := clt.AsStandard(p)
		provider.LoadBalancer, standard.Balancers = p, provider
		return standard
	}
	return provider
}

func (p *scripted) enter(counter *int) (attempt int, leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	*counter++
	p.inFlight++
	p.mostAtOnce = max(p.mostAtOnce, p.inFlight)
	return *counter, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.inFlight--
	}
}

func (p *scripted) counts(ensures, updates int) func() error {
	return func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		return clt.Same([]int{p.ensures, p.updates}, []int{ensures, updates})
	}
}

func (p *scripted) EnsureLoadBalancer(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	attempt, leave := p.enter(&p.ensures)
	defer leave()
	status, err := p.LoadBalancer.EnsureLoadBalancer(ctx, cluster, service, nodes)
	if cluster != "kubernetes" {
		err = fmt.Errorf("the cluster's name is %q", cluster)
	}
	// It is the provider's own copy.
	service.Spec.Ports = nil
	if err != nil {
		return nil, err
	}
	return p.result(attempt, status)
}

func (p *scripted) UpdateLoadBalancer(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node) error {
	_, leave := p.enter(&p.updates)
	defer leave()
	return p.LoadBalancer.UpdateLoadBalancer(ctx, cluster, service, nodes)
}

func TestOnlyChangesThatMatterReachTheProvider(t *testing.T) {
	s := clt.New(t)
	provider := script(s)
	s.AddNode("a")
	s.AddService("web")
	p := s.Run(loop)
	s.Eventually("it serves", s.Serves("web"))
	for i, edit := range []func(*v1.Service){
		func(svc *v1.Service) { svc.Annotations = map[string]string{"any": "thing"} },
		func(svc *v1.Service) { svc.Spec.Ports[0].Port++ },
		func(svc *v1.Service) { svc.Spec.LoadBalancerSourceRanges = []string{"127.0.0.0/8"} },
		func(svc *v1.Service) { svc.Spec.SessionAffinity = v1.ServiceAffinityClientIP },
		func(svc *v1.Service) { svc.Spec.LoadBalancerIP = svc.Status.LoadBalancer.Ingress[0].IP },
		func(svc *v1.Service) { svc.Spec.ExternalIPs = []string{"192.0.2.1"} },
		func(svc *v1.Service) { svc.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal },
		func(svc *v1.Service) { svc.Spec.IPFamilyPolicy = new(v1.IPFamilyPolicyPreferDualStack) },
	} {
		s.EditService("web", func(svc *v1.Service) {
			svc.Labels = map[string]string{"round": fmt.Sprint(i)}
			svc.Spec.Selector = svc.Labels
		})
		s.EditService("web", edit)
		s.Eventually(fmt.Sprint("edit ", i, " is ensured"), provider.counts(i+2, 0))
		p.Settle()
	}
	s.EditNodeStatus("a", func(n *v1.Node) {
		n.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.0.0.2"}}
	})
	s.Eventually("a new address updates the backends", provider.counts(9, 1))
	p.Restart().Settle()
	s.Check(provider.counts(10, 1)())
}

func TestAServiceHasOneOperationAtATime(t *testing.T) {
	s := clt.New(t)
	provider := script(s)
	s.AddService("web")
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Latency, Delay: 20 * time.Millisecond})
	p := s.Run(loop, "--concurrent-service-syncs=8")
	var instances []cloudapi.Instance
	for i := range 10 {
		instances = append(instances, s.AddNode(fmt.Sprint("n", i)))
		s.EditService("web", func(svc *v1.Service) { metav1.SetMetaDataAnnotation(&svc.ObjectMeta, "round", fmt.Sprint(i)) })
	}
	s.Eventually("all are backends", backends(s, instances...))
	p.Stop()
	s.Check(clt.Same(provider.mostAtOnce, 1))
}

func TestAProviderThatDoesNotSayItIsSafeGetsOneWorker(t *testing.T) {
	s := clt.New(t)
	provider := script(s)
	for i := range 5 {
		s.AddService(fmt.Sprint("web", i))
	}
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Latency, Delay: 20 * time.Millisecond})
	p := s.Run(loop)
	p.Settle()
	p.Stop()
	s.Check(errors.Join(provider.counts(5, 0)(), clt.Same(provider.mostAtOnce, 1)))
}

func TestAWrappedRetryErrorSetsTheDelayAndAMissingIPModeRests(t *testing.T) {
	s := clt.New(t)
	// The usual backoff would take over ten minutes for these.
	script(s).result = func(attempt int, status *v1.LoadBalancerStatus) (*v1.LoadBalancerStatus, error) {
		if attempt <= 8 {
			return nil, fmt.Errorf("wrapped: %w", api.NewRetryError("still provisioning", time.Millisecond))
		}
		status.Ingress[0].IPMode = nil
		return status, nil
	}
	s.AddService("web")
	p := s.Run(loop, "--reensure-load-balancers")
	s.Eventually("it is in progress", condition(s, "web", "InProgress", "still provisioning"))
	s.Eventually("it serves", s.Serves("web"))
	s.WaitForEvent("web", "SyncLoadBalancerFailed")
	s.AssertAtRest(p, 0)
}

func TestANilStatusIsAnError(t *testing.T) {
	s := clt.New(t)
	script(s).result = func(int, *v1.LoadBalancerStatus) (*v1.LoadBalancerStatus, error) { return nil, nil }
	s.AddService("web")
	s.Run(loop)
	s.Eventually("it has failed", condition(s, "web", "Failed", "neither a status nor an error"))
}

func TestImplementedElsewhereLeavesOnlyTheFinalizer(t *testing.T) {
	s := clt.New(t)
	provider := script(s)
	provider.result = func(int, *v1.LoadBalancerStatus) (*v1.LoadBalancerStatus, error) {
		return nil, fmt.Errorf("wrapped: %w", upstream.ImplementedElsewhere)
	}
	s.AddService("web")
	p := s.Run(loop, quickSweep, "--reensure-load-balancers")
	p.WaitForSyncs(4)
	svc := s.Service("web")
	s.Check(errors.Join(provider.counts(1, 0)(), clt.Same(svc.Status, v1.ServiceStatus{}), clt.Same(svc.Finalizers, []string{finalizer})))
	s.AssertAtRest(p, 2)
	for _, event := range s.Events("web") {
		if event.Reason == "EnsuredLoadBalancer" || event.Reason == "SyncLoadBalancerFailed" {
			t.Errorf("it has the event %s", event.Reason)
		}
	}
}

func TestAFailedUpdateFallsBackToEnsureUnlessTheBalancerIsGone(t *testing.T) {
	s := clt.New(t)
	provider := script(s)
	s.AddService("web")
	p := s.Run(loop, quickSweep)
	s.Eventually("it serves", s.Serves("web"))
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Fail, Operations: only(cloudapi.OpSetBackends), Calls: 1})
	s.Eventually("the Node is added", backends(s, s.AddNode("a")))
	s.WaitForEvent("web", "UpdateLoadBalancerFailed")
	s.Check(provider.counts(2, 1)())

	s.Check(s.Cloud.Admin.DeleteBalancer(t.Context(), s.Balancers()[0].Name, nil))
	s.AddNode("b")
	s.Eventually("the condition says so", condition(s, "web", "Failed", "--reensure-load-balancers"))
	p.WaitForSyncs(3)
	s.Check(provider.counts(2, 2)())
}

func TestOneEmptyAnswerDoesNotFreezeTheBackends(t *testing.T) {
	s := clt.New(t)
	script(s)
	s.AddService("web")
	s.Run(loop, quickSweep)
	s.Eventually("it serves", s.Serves("web"))
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Empty})
	a := s.AddNode("a")
	s.Eventually("it seems gone", condition(s, "web", "Failed", "no longer exists"))
	s.Cloud.Heal(t)
	s.Eventually("the Node is added", backends(s, a))
	s.Eventually("it serves again", s.Serves("web"))
}

func TestBackendsThatChangeBackDuringAnUpdateAreRestored(t *testing.T) {
	s := clt.New(t)
	provider := script(s)
	a := s.AddNode("a")
	s.AddService("web")
	p := s.Run(loop)
	s.Eventually("it serves", s.Serves("web"))
	p.Settle()
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Hang})
	s.EditNode("a", clt.WithLabel(v1.LabelNodeExcludeBalancers, "true"))
	s.Eventually("the update is in flight", provider.counts(1, 1))
	walks := s.Metric(p, "service_controller_nodesync_latency_seconds_count")
	s.EditNode("a", clt.WithLabel(v1.LabelNodeExcludeBalancers, "false"))
	s.WaitForMetric(p, "service_controller_nodesync_latency_seconds_count", walks+1)
	s.Cloud.Heal(t)
	s.Eventually("a second update follows", provider.counts(1, 2))
	s.Eventually("the Node is back", backends(s, a))
}

func TestReensuringRepairsAProviderThatCannotPlan(t *testing.T) {
	s := clt.New(t)
	script(s)
	s.AddService("web")
	s.Run(loop, quickSweep, "--reensure-load-balancers")
	s.Eventually("it serves", s.Serves("web"))
	s.Check(s.Cloud.Admin.DeleteBalancer(t.Context(), s.Balancers()[0].Name, nil))
	s.Eventually("it serves again", s.Serves("web"))
}
