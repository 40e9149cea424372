package local

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

func (p *provider) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return balancerName(service)
}

func (p *provider) observeBalancer(ctx context.Context, service *v1.Service) (*cloudapi.Balancer, error) {
	name := balancerName(service)
	balancer, err := found(p.cloud.GetBalancer(ctx, name))
	return balancer, translate("reading balancer "+name, err)
}

// ownBalancer returns nil if the Service has no balancer that is ours.
func (p *provider) ownBalancer(ctx context.Context, service *v1.Service) (*cloudapi.Balancer, error) {
	balancer, err := p.observeBalancer(ctx, service)
	if balancer == nil || !balancer.Tags.Contain(balancerOwner(p.clusterID, service)) {
		return nil, err
	}
	return balancer, nil
}

// GetLoadBalancer goes by the Service's UID alone, so it finds the balancer of a
// Service whose spec has since changed beyond recognition.
func (p *provider) GetLoadBalancer(ctx context.Context, _ string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	balancer, err := p.ownBalancer(ctx, service)
	if balancer == nil {
		return nil, false, err
	}
	return statusOf(balancer), true, nil
}

func (p *provider) planBalancer(ctx context.Context, service *v1.Service, nodes []*v1.Node) (*cloudapi.Balancer, []change, error) {
	observed, err := p.observeBalancer(ctx, service)
	if err != nil {
		return nil, nil, err
	}
	return decideBalancer(p.clusterID, p.clusterUID, service, nodes, observed)
}

func (p *provider) PlanLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) ([]tropopause.Change, error) {
	_, changes, err := p.planBalancer(ctx, service, nodes)
	var plan []tropopause.Change
	for _, c := range changes {
		plan = append(plan, explain(c))
	}
	return plan, err
}

func (p *provider) EnsureLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	balancer, changes, err := p.planBalancer(ctx, service, nodes)
	if err != nil {
		return nil, err
	}
	if err := p.apply(ctx, changes); err != nil {
		return nil, err
	}
	return statusOf(balancer), nil
}

// UpdateLoadBalancer looks at backends only, so they stay current while the
// Service asks for something that we refuse.
func (p *provider) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	observed, err := p.ownBalancer(ctx, service)
	if err != nil {
		return err
	}
	if observed == nil {
		return fmt.Errorf("balancer %s does not exist", balancerName(service))
	}
	return p.apply(ctx, decideBackends(backendsOf(nodes), observed))
}

// EnsureLoadBalancerDeleted does not read first: a read may lag and show nothing,
// and the balancer would leak. The cloud checks the tags as it deletes.
func (p *provider) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	return p.apply(ctx, []change{deleteBalancer{name: balancerName(service), ifTags: balancerOwner(p.clusterID, service)}})
}

// statusOf says Proxy because traffic reaches a node addressed to its node port,
// not to the balancer.
func statusOf(balancer *cloudapi.Balancer) *v1.LoadBalancerStatus {
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{
		IP:     balancer.Address.String(),
		IPMode: new(v1.LoadBalancerIPModeProxy),
	}}}
}
