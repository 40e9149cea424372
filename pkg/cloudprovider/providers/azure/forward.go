package azure

import (
	"context"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// The loops keep the provider for good, so each call is passed to the parts of the moment.

func (p *provider) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	return p.parts.Load().nodes.InstanceExists(ctx, node)
}

func (p *provider) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	return p.parts.Load().nodes.InstanceShutdown(ctx, node)
}

func (p *provider) InstanceMetadata(ctx context.Context, node *v1.Node) (*upstream.InstanceMetadata, error) {
	return p.parts.Load().nodes.InstanceMetadata(ctx, node)
}

func (p *provider) InstanceState(ctx context.Context, node *v1.Node) (cloudprovider.InstanceState, error) {
	return p.parts.Load().nodes.InstanceState(ctx, node)
}

func (p *provider) ListInstances(ctx context.Context) ([]cloudprovider.Instance, error) {
	return p.parts.Load().nodes.ListInstances(ctx)
}

func (p *provider) NodeCIDRMasks(ctx context.Context, node *v1.Node) (ipv4, ipv6 int, err error) {
	return p.parts.Load().nodes.NodeCIDRMasks(ctx, node)
}

func (p *provider) ManagesNode(node *v1.Node) bool {
	return p.parts.Load().nodes.ManagesNode(node)
}

func (p *provider) OwnsProviderID(id string) bool {
	return p.parts.Load().nodes.OwnsProviderID(id)
}

func (p *provider) ListRoutes(ctx context.Context, cluster string) ([]*upstream.Route, error) {
	return p.parts.Load().routes.ListRoutes(ctx, cluster)
}

func (p *provider) CreateRoute(ctx context.Context, cluster, hint string, route *upstream.Route) error {
	return p.parts.Load().routes.CreateRoute(ctx, cluster, hint, route)
}

func (p *provider) DeleteRoute(ctx context.Context, cluster string, route *upstream.Route) error {
	return p.parts.Load().routes.DeleteRoute(ctx, cluster, route)
}

func (p *provider) GetLoadBalancerName(ctx context.Context, cluster string, service *v1.Service) string {
	return p.parts.Load().balancers.GetLoadBalancerName(ctx, cluster, service)
}

func (p *provider) GetLoadBalancer(ctx context.Context, cluster string, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	return p.parts.Load().balancers.GetLoadBalancer(ctx, cluster, service)
}

func (p *provider) PlanLoadBalancer(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node) ([]cloudprovider.Change, error) {
	return p.parts.Load().balancers.PlanLoadBalancer(ctx, cluster, service, nodes)
}

func (p *provider) EnsureLoadBalancer(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	return p.parts.Load().balancers.EnsureLoadBalancer(ctx, cluster, service, nodes)
}

func (p *provider) UpdateLoadBalancer(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node) error {
	return p.parts.Load().balancers.UpdateLoadBalancer(ctx, cluster, service, nodes)
}

func (p *provider) EnsureLoadBalancerDeleted(ctx context.Context, cluster string, service *v1.Service) error {
	return p.parts.Load().balancers.EnsureLoadBalancerDeleted(ctx, cluster, service)
}

func (p *provider) DescribeLoadBalancer(ctx context.Context, cluster string, service *v1.Service) ([]cloudprovider.Resource, error) {
	return p.parts.Load().balancers.DescribeLoadBalancer(ctx, cluster, service)
}

func (p *provider) DescribeVolume(ctx context.Context, id string) ([]cloudprovider.Resource, error) {
	return p.parts.Load().disks.DescribeVolume(ctx, id)
}

func (p *provider) VolumeDriver() string {
	return p.parts.Load().disks.VolumeDriver()
}

func (p *provider) CreateVolume(ctx context.Context, cluster string, request cloudprovider.VolumeRequest) (*cloudprovider.Volume, error) {
	return p.parts.Load().disks.CreateVolume(ctx, cluster, request)
}

func (p *provider) DeleteVolume(ctx context.Context, cluster, id string) error {
	return p.parts.Load().disks.DeleteVolume(ctx, cluster, id)
}

func (p *provider) RetainVolume(ctx context.Context, cluster, id string) error {
	return p.parts.Load().disks.RetainVolume(ctx, cluster, id)
}

func (p *provider) ExpandVolume(ctx context.Context, cluster string, expansion cloudprovider.VolumeExpansion) (int64, error) {
	return p.parts.Load().disks.ExpandVolume(ctx, cluster, expansion)
}

func (p *provider) AttachVolume(ctx context.Context, attachment cloudprovider.VolumeAttachment) (map[string]string, error) {
	return p.parts.Load().disks.AttachVolume(ctx, attachment)
}

func (p *provider) DetachVolume(ctx context.Context, attachment cloudprovider.VolumeAttachment) error {
	return p.parts.Load().disks.DetachVolume(ctx, attachment)
}
