package local

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// change is one write to the cloud. The functions that decide on changes are pure.
type change interface {
	// String names the change, for logs and errors.
	fmt.Stringer
	apply(ctx context.Context, cloud *cloudapi.Client) error
}

// apply stops at the first failure. The next sync decides afresh.
func (p *provider) apply(ctx context.Context, changes []change) error {
	for _, c := range changes {
		if err := c.apply(ctx, p.cloud); err != nil {
			return translate("could not "+c.String(), err)
		}
		klog.FromContext(ctx).V(2).Info("Applied a change to the cloud", "change", c.String())
	}
	return nil
}

// createBalancer fills in the balancer's address when it is applied.
type createBalancer struct{ balancer *cloudapi.Balancer }

func (c createBalancer) String() string { return "create balancer " + c.balancer.Name }

func (c createBalancer) apply(ctx context.Context, cloud *cloudapi.Client) error {
	created, err := cloud.CreateBalancer(ctx, c.balancer.BalancerSpec)
	c.balancer.Address = created.Address
	return err
}

type configureBalancer struct {
	name        string
	old, config cloudapi.BalancerConfig
}

func (c configureBalancer) String() string {
	var names []string
	for _, setting := range differences(c.old, c.config) {
		names = append(names, setting.name)
	}
	return fmt.Sprintf("set the %s of balancer %s", strings.Join(names, ", "), c.name)
}

func (c configureBalancer) apply(ctx context.Context, cloud *cloudapi.Client) error {
	return cloud.ConfigureBalancer(ctx, c.name, c.config)
}

type setBackends struct {
	name          string
	old, backends []string
}

func (c setBackends) String() string { return "set the backends of balancer " + c.name }

func (c setBackends) apply(ctx context.Context, cloud *cloudapi.Client) error {
	return cloud.SetBackends(ctx, c.name, c.backends)
}

type deleteBalancer struct {
	name   string
	ifTags cloudapi.Tags
}

func (c deleteBalancer) String() string { return "delete balancer " + c.name }

func (c deleteBalancer) apply(ctx context.Context, cloud *cloudapi.Client) error {
	return unlessGoneOrForeign(cloud.DeleteBalancer(ctx, c.name, c.ifTags))
}

type createRoute struct{ spec cloudapi.RouteSpec }

func (c createRoute) String() string { return "create route " + c.spec.Destination.String() }

func (c createRoute) apply(ctx context.Context, cloud *cloudapi.Client) error {
	_, err := cloud.CreateRoute(ctx, c.spec)
	return err
}

type deleteRoute struct{ ref cloudapi.RouteRef }

func (c deleteRoute) String() string { return "delete route " + c.ref.Destination.String() }

func (c deleteRoute) apply(ctx context.Context, cloud *cloudapi.Client) error {
	return unlessGoneOrForeign(cloud.DeleteRoute(ctx, c.ref))
}

// unlessGoneOrForeign is for resources that go by a name: if another's has the
// name, ours is gone.
func unlessGoneOrForeign(err error) error {
	if cloudapi.CodeOf(err) == cloudapi.NotOwned {
		return nil
	}
	return unlessGone(err)
}
