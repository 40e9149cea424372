package provider

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"example.com/nimbus/api"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

// The request that creates a balancer sets these too, so that a kill cannot leave it unmarked.
const (
	clusterLabel    = "nimbus.example.com/cluster"
	clusterUIDLabel = "nimbus.example.com/cluster-uid"
	serviceLabel    = "nimbus.example.com/service"
	serviceUIDLabel = "nimbus.example.com/service-uid"
)

func (p *provider) SetClusterUID(uid types.UID) { p.clusterUID = string(uid) }

// GetLoadBalancerName uses the UID, since a Service's name can be used again.
func (p *provider) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return "k8s-" + string(service.UID)
}

// findBalancer returns nil if the Service has none, and never one that is someone else's.
func (p *provider) findBalancer(ctx context.Context, service *v1.Service) (*api.Balancer, error) {
	balancer, err := found(p.cloud.Balancer(ctx, p.GetLoadBalancerName(ctx, "", service)))
	if balancer != nil && (balancer.Labels[clusterLabel] != p.clusterID || balancer.Labels[serviceUIDLabel] != string(service.UID)) {
		return nil, fmt.Errorf("the balancer %s lacks this cluster's labels: restore them, or check clusterID in the cloud config", balancer.Name)
	}
	return balancer, err
}

// observe returns the balancer that the Service has, which may be nil, and the one that it should have.
func (p *provider) observe(ctx context.Context, service *v1.Service, nodes []*v1.Node) (have, want *api.Balancer, err error) {
	want = &api.Balancer{Name: p.GetLoadBalancerName(ctx, "", service), Labels: map[string]string{}, Servers: serversFor(nodes)}
	if want.Ports, err = portsFor(service); err != nil {
		return nil, nil, err
	}
	if have, err = p.findBalancer(ctx, service); have != nil {
		maps.Copy(want.Labels, have.Labels)
	}
	want.Labels[clusterLabel] = p.clusterID
	want.Labels[serviceLabel], want.Labels[serviceUIDLabel] = service.Namespace+"/"+service.Name, string(service.UID)
	if p.clusterUID != "" {
		want.Labels[clusterUIDLabel] = p.clusterUID
	}
	return have, want, err
}

// apply writes nothing if nothing differs.
func (p *provider) apply(ctx context.Context, have, want *api.Balancer) (*api.Balancer, error) {
	if len(decide(have, want)) == 0 {
		return have, nil
	}
	balancer, err := p.cloud.PutBalancer(ctx, want)
	return balancer, translate(err)
}

func statusOf(balancer *api.Balancer) *v1.LoadBalancerStatus {
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: balancer.Address, IPMode: new(v1.LoadBalancerIPModeProxy)}}}
}

func (p *provider) GetLoadBalancer(ctx context.Context, _ string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	balancer, err := p.findBalancer(ctx, service)
	if balancer == nil {
		return nil, false, err
	}
	return statusOf(balancer), true, nil
}

func (p *provider) PlanLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) ([]tropopause.Change, error) {
	have, want, err := p.observe(ctx, service, nodes)
	if err != nil {
		return nil, err
	}
	return decide(have, want), nil
}

func (p *provider) EnsureLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	have, want, err := p.observe(ctx, service, nodes)
	if err != nil {
		return nil, err
	}
	balancer, err := p.apply(ctx, have, want)
	if err != nil {
		return nil, err
	}
	return statusOf(balancer), nil
}

// UpdateLoadBalancer changes only the servers, so that they stay current while an edit of the Service is refused.
func (p *provider) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	have, err := p.findBalancer(ctx, service)
	if err != nil {
		return err
	} else if have == nil {
		return fmt.Errorf("the balancer %s does not exist", p.GetLoadBalancerName(ctx, "", service))
	}
	want := *have
	want.Servers = serversFor(nodes)
	_, err = p.apply(ctx, have, &want)
	return err
}

// EnsureLoadBalancerDeleted reads only the Service's UID: its spec may have changed, or be unknown.
func (p *provider) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	balancer, err := p.findBalancer(ctx, service)
	if balancer == nil {
		return err
	}
	if err := p.cloud.DeleteBalancer(ctx, balancer.Name); codeOf(err) != api.NotFound {
		return translate(err)
	}
	return nil
}

func (p *provider) DescribeLoadBalancer(ctx context.Context, _ string, service *v1.Service) ([]tropopause.Resource, error) {
	balancer, err := p.findBalancer(ctx, service)
	if balancer == nil {
		return nil, err
	}
	return []tropopause.Resource{{Kind: "balancer", ID: balancer.Name, Detail: fmt.Sprintf("at %s, with %d servers", balancer.Address, len(balancer.Servers))}}, nil
}

// ListOwned goes by the two UIDs. An installer's balancer may have the cluster's label too.
func (p *provider) ListOwned(ctx context.Context, _ string) (owned []tropopause.Owned, err error) {
	balancers, err := p.cloud.Balancers(ctx)
	for _, balancer := range balancers {
		labels := balancer.Labels
		if p.clusterUID == "" || labels[clusterUIDLabel] != p.clusterUID || labels[serviceUIDLabel] == "" {
			continue
		}
		namespace, service, _ := strings.Cut(labels[serviceLabel], "/")
		owned = append(owned, tropopause.Owned{
			Kind: tropopause.OwnedLoadBalancer, ID: balancer.Name,
			Owner: types.NamespacedName{Namespace: namespace, Name: service}, OwnerUID: types.UID(labels[serviceUIDLabel]),
			Proof: "the labels " + clusterUIDLabel + " and " + serviceUIDLabel,
		})
	}
	return owned, translate(err)
}
