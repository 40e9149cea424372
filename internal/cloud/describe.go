package cloud

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// CanDescribe reports whether the provider is a Describer. If it is not, the calls below return nothing.
func (c *Cloud) CanDescribe() bool {
	_, ok := c.provider.(cloudprovider.Describer)
	return ok
}

func describe[T any](ctx context.Context, c *Cloud, operation string, call func(context.Context, cloudprovider.Describer) (T, error)) (none T, _ error) {
	describer, ok := c.provider.(cloudprovider.Describer)
	if !ok {
		return none, nil
	}
	return read(ctx, c, operation, func(ctx context.Context) (T, error) { return call(ctx, describer) })
}

// Describe tries the credentials, and says where the provider works.
func (c *Cloud) Describe(ctx context.Context) (cloudprovider.Location, error) {
	return describe(ctx, c, "DescribeCloud", func(ctx context.Context, d cloudprovider.Describer) (cloudprovider.Location, error) {
		return d.DescribeCloud(ctx, c.clusterName)
	})
}

// DescribeBalancer returns the pieces of a Service's balancer.
func (c *Cloud) DescribeBalancer(ctx context.Context, service *v1.Service) ([]cloudprovider.Resource, error) {
	return describe(ctx, c, "DescribeLoadBalancer", func(ctx context.Context, d cloudprovider.Describer) ([]cloudprovider.Resource, error) {
		return d.DescribeLoadBalancer(ctx, c.clusterName, service.DeepCopy())
	})
}

// DescribeVolume returns a disk, if the cloud knows it.
func (c *Cloud) DescribeVolume(ctx context.Context, id string) ([]cloudprovider.Resource, error) {
	return describe(ctx, c, "DescribeVolume", func(ctx context.Context, d cloudprovider.Describer) ([]cloudprovider.Resource, error) {
		return d.DescribeVolume(ctx, id)
	})
}
