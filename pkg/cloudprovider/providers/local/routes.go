package local

import (
	"context"
	"net/netip"

	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

func (p *provider) routeTags(node types.NodeName) cloudapi.Tags {
	return cloudapi.Tags{clusterTag: p.clusterID, nodeTag: string(node)}
}

func ownsRoute(clusterID string, route *cloudapi.Route) bool {
	return route.Tags[clusterTag] == clusterID && route.Tags[nodeTag] != ""
}

// ListRoutes leaves out what is not ours, because the loop deletes from this list.
// A route's name is its instance's ID, which tells it from a later route to a
// Node of the same name.
func (p *provider) ListRoutes(ctx context.Context, _ string) ([]*cloudprovider.Route, error) {
	table, err := p.cloud.ListRoutes(ctx)
	if err != nil {
		return nil, translate("listing routes", err)
	}
	var routes []*cloudprovider.Route
	for _, route := range table {
		if ownsRoute(p.clusterID, &route) {
			routes = append(routes, &cloudprovider.Route{
				Name:            route.InstanceID,
				TargetNode:      types.NodeName(route.Tags[nodeTag]),
				DestinationCIDR: route.Destination.String(),
				Blackhole:       route.Blackhole,
			})
		}
	}
	return routes, nil
}

func (p *provider) CreateRoute(ctx context.Context, _, _ string, route *cloudprovider.Route) error {
	destination, err := parseDestination(route)
	if err != nil {
		return err
	}
	instance, err := p.findInstance(ctx, cloudapi.Ref{Name: string(route.TargetNode)})
	if err != nil {
		return err
	}
	if instance == nil {
		return errNoInstanceNamed(string(route.TargetNode))
	}
	observed, err := found(p.cloud.GetRoute(ctx, destination))
	if err != nil {
		return translate("reading route "+route.DestinationCIDR, err)
	}
	changes, err := decideRoute(cloudapi.RouteSpec{Destination: destination, InstanceID: instance.ID, Tags: p.routeTags(route.TargetNode)}, observed)
	if err != nil {
		return err
	}
	return p.apply(ctx, changes)
}

// decideRoute replaces a blackhole of ours, and no other route: one that works
// may be carrying another Node's traffic.
func decideRoute(wanted cloudapi.RouteSpec, observed *cloudapi.Route) ([]change, error) {
	switch {
	case observed == nil:
		return []change{createRoute{wanted}}, nil
	case !ownsRoute(wanted.Tags[clusterTag], observed):
		return nil, invalid("a route to %s exists that this cluster did not make; delete it, or give the cluster another pod range", wanted.Destination)
	case observed.InstanceID == wanted.InstanceID:
		return nil, nil
	case observed.Blackhole:
		stale := cloudapi.RouteRef{Destination: observed.Destination, IfTags: observed.Tags, IfInstanceID: observed.InstanceID}
		return []change{deleteRoute{stale}, createRoute{wanted}}, nil
	}
	return nil, cloudapi.Errorf(cloudapi.Conflict, "the route to %s still leads to Node %s", wanted.Destination, observed.Tags[nodeTag])
}

// DeleteRoute has the cloud check that the route is still the one that was listed.
func (p *provider) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	destination, err := parseDestination(route)
	if err != nil {
		return err
	}
	return p.apply(ctx, []change{deleteRoute{cloudapi.RouteRef{Destination: destination, IfTags: p.routeTags(route.TargetNode), IfInstanceID: route.Name}}})
}

func parseDestination(route *cloudprovider.Route) (netip.Prefix, error) {
	destination, err := netip.ParsePrefix(route.DestinationCIDR)
	if err != nil {
		return destination, invalid("the pod range %q of Node %s is not a CIDR", route.DestinationCIDR, route.TargetNode)
	}
	return destination.Masked(), nil
}
