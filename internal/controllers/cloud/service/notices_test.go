package service_test

import (
	"context"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// talkative gives a notice, if one is set. With a denial it always plans a change that
// it then says it may not make.
type talkative struct {
	clt.Provider
	notice atomic.Pointer[cloudprovider.Notice]
	denial atomic.Bool
}

func (p *talkative) talk(ctx context.Context) {
	if notice := p.notice.Load(); notice != nil {
		cloudprovider.Notify(ctx, *notice)
	}
}

func (p *talkative) LoadBalancer() (upstream.LoadBalancer, bool) { return p, true }

func (p *talkative) EnsureLoadBalancer(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	if p.talk(ctx); p.denial.Load() {
		cloudprovider.Notify(ctx, cloudprovider.Notice{Message: "the tag may not be removed"})
	}
	return p.Provider.EnsureLoadBalancer(ctx, cluster, service, nodes)
}

func (p *talkative) PlanLoadBalancer(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node) ([]cloudprovider.Change, error) {
	if p.talk(ctx); p.denial.Load() {
		return []cloudprovider.Change{{Summary: "remove the tag"}}, nil
	}
	return p.Provider.PlanLoadBalancer(ctx, cluster, service, nodes)
}

func TestNoticesShowInTheConditionForAsLongAsTheyHold(t *testing.T) {
	s := clt.New(t)
	provider := &talkative{}
	s.Wrap = func(p clt.Provider) upstream.Interface {
		provider.Provider = p
		return provider
	}
	provider.notice.Store(&cloudprovider.Notice{Message: "a key is unknown"})
	s.AddNode("a")
	s.AddService("web")
	p := s.Run(loop, "--cloud-sweep-period=50ms")
	s.Eventually("it warns", condition(s, "web", "ReadyWithWarnings", "a key is unknown"))
	s.AssertEvent("web", "LoadBalancerWarning", "a key is unknown")
	p = s.AssertAtRest(p, 3)

	provider.notice.Store(&cloudprovider.Notice{Message: "the scheme cannot change", Refused: true})
	s.Eventually("the sweep shows the refusal", condition(s, "web", "Failed", "the scheme cannot change"))
	s.Check(clt.Same(len(s.Service("web").Status.LoadBalancer.Ingress), 1))
	provider.notice.Store(nil)
	s.Eventually("the sweep clears it", condition(s, "web", "Ready", ""))

	provider.denial.Store(true)
	s.Eventually("it warns of the denial", condition(s, "web", "ReadyWithWarnings", "may not be removed"))
	p.WaitForSyncs(3)
	provider.notice.Store(&cloudprovider.Notice{Message: "the last event"})
	s.AssertEvent("web", "LoadBalancerWarning", "the last event")
	for _, event := range s.Events("web") {
		if event.Reason == "Repaired" {
			t.Errorf("a change that was not made counts as a repair: %s", event.Message)
		}
	}
}
