package cloud

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Balancers are the provider's load balancers. The provider gets its own copy of
// each Service and of each list of Nodes.
type Balancers struct {
	cloud     *Cloud
	balancers upstream.LoadBalancer
	planner   cloudprovider.LoadBalancerPlanner
}

// Balancers reports false if the provider has none.
func (c *Cloud) Balancers() (*Balancers, bool) {
	balancers, ok := c.provider.LoadBalancer()
	planner, _ := c.provider.(cloudprovider.LoadBalancerPlanner)
	return &Balancers{cloud: c, balancers: balancers, planner: planner}, ok && balancers != nil
}

// DeletesByUID reports whether Delete is safe for a Service that may have no
// balancer, as the Inventory contract promises.
func (b *Balancers) DeletesByUID() bool {
	_, ok := b.cloud.provider.(cloudprovider.Inventory)
	return ok
}

// Exists reports whether any piece of a Service's balancer is left.
func (b *Balancers) Exists(ctx context.Context, service *v1.Service) (bool, error) {
	_, exists, err := b.get(ctx, service)
	return exists, err
}

func (b *Balancers) get(ctx context.Context, service *v1.Service) (status *v1.LoadBalancerStatus, exists bool, err error) {
	exists, err = read(ctx, b.cloud, "GetLoadBalancer", func(ctx context.Context) (exists bool, err error) {
		status, exists, err = b.balancers.GetLoadBalancer(ctx, b.cloud.clusterName, service.DeepCopy())
		return exists, err
	})
	return status, exists, err
}

// Ensure creates or updates a balancer. The status is never nil on success.
func (b *Balancers) Ensure(ctx context.Context, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	if b.cloud.Rehearsing() {
		return b.rehearseEnsure(ctx, service, nodes)
	}
	var status *v1.LoadBalancerStatus
	err := b.cloud.write(ctx, "EnsureLoadBalancer", func(ctx context.Context) (err error) {
		status, err = b.balancers.EnsureLoadBalancer(ctx, b.cloud.clusterName, service.DeepCopy(), slices.Clone(nodes))
		if err == nil && status == nil {
			return errors.New("the provider returned neither a status nor an error")
		}
		return err
	})
	return status.DeepCopy(), err
}

// Update sets a balancer's backends.
func (b *Balancers) Update(ctx context.Context, service *v1.Service, nodes []*v1.Node) error {
	if b.cloud.Rehearsing() {
		_, err := b.rehearseEnsure(ctx, service, nodes)
		return err
	}
	return b.cloud.write(ctx, "UpdateLoadBalancer", func(ctx context.Context) error {
		return b.balancers.UpdateLoadBalancer(ctx, b.cloud.clusterName, service.DeepCopy(), slices.Clone(nodes))
	})
}

// Delete removes every piece of a balancer.
func (b *Balancers) Delete(ctx context.Context, service *v1.Service) error {
	if b.cloud.Rehearsing() {
		return b.rehearseDelete(ctx, service)
	}
	return b.cloud.write(ctx, "EnsureLoadBalancerDeleted", func(ctx context.Context) error {
		return b.balancers.EnsureLoadBalancerDeleted(ctx, b.cloud.clusterName, service.DeepCopy())
	})
}

// CanPlan reports whether Plan may be called.
func (b *Balancers) CanPlan() bool { return b.planner != nil }

// Plan lists what Ensure would change.
func (b *Balancers) Plan(ctx context.Context, service *v1.Service, nodes []*v1.Node) ([]cloudprovider.Change, error) {
	if b.cloud.Rehearsing() {
		return b.rehearsePlan(ctx, service, nodes)
	}
	return b.plan(ctx, service, nodes)
}

func (b *Balancers) plan(ctx context.Context, service *v1.Service, nodes []*v1.Node) ([]cloudprovider.Change, error) {
	return read(ctx, b.cloud, "PlanLoadBalancer", func(ctx context.Context) ([]cloudprovider.Change, error) {
		return b.planner.PlanLoadBalancer(ctx, b.cloud.clusterName, service.DeepCopy(), slices.Clone(nodes))
	})
}
