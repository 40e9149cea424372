package cloud

import (
	"context"

	upstream "k8s.io/cloud-provider"
)

// Routes is the provider's route table.
type Routes struct {
	cloud  *Cloud
	routes upstream.Routes
}

// Routes reports false if the provider has none.
func (c *Cloud) Routes() (*Routes, bool) {
	routes, ok := c.provider.Routes()
	return &Routes{cloud: c, routes: routes}, ok && routes != nil
}

// List returns the cluster's routes.
func (r *Routes) List(ctx context.Context) ([]*upstream.Route, error) {
	listed, err := r.ListStored(ctx)
	if j := r.cloud.journal; j != nil && err == nil {
		listed = j.amend(listed)
	}
	return listed, err
}

// ListStored is List without what a rehearsal has changed.
func (r *Routes) ListStored(ctx context.Context) ([]*upstream.Route, error) {
	return read(ctx, r.cloud, "ListRoutes", func(ctx context.Context) ([]*upstream.Route, error) {
		return r.routes.ListRoutes(ctx, r.cloud.clusterName)
	})
}

// Create adds a route.
func (r *Routes) Create(ctx context.Context, nameHint string, route *upstream.Route) error {
	if j := r.cloud.journal; j != nil {
		j.createRoute(route)
		return nil
	}
	return r.cloud.write(ctx, "CreateRoute", func(ctx context.Context) error {
		return r.routes.CreateRoute(ctx, r.cloud.clusterName, nameHint, route)
	})
}

// Delete takes a route exactly as List returned it.
func (r *Routes) Delete(ctx context.Context, route *upstream.Route) error {
	if j := r.cloud.journal; j != nil {
		j.deleteRoute(route)
		return nil
	}
	return r.cloud.write(ctx, "DeleteRoute", func(ctx context.Context) error {
		return r.routes.DeleteRoute(ctx, r.cloud.clusterName, route)
	})
}
