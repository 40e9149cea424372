package localcloud

import (
	"net/netip"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

func (c *Cloud) createRoute(spec cloudapi.RouteSpec) (cloudapi.Route, error) {
	if !spec.Destination.IsValid() || spec.Destination != spec.Destination.Masked() {
		return cloudapi.Route{}, cloudapi.Errorf(cloudapi.Invalid, "a route's destination must be a network, such as 10.0.1.0/24, not %s", spec.Destination)
	}
	key := spec.Destination.String()
	if existing, taken := c.routes.rows[key]; taken {
		return cloudapi.Route{}, cloudapi.Errorf(cloudapi.AlreadyExists, "a route already leads %s to instance %s", key, existing.InstanceName)
	}
	instance, err := c.liveInstance(spec.InstanceID)
	if err != nil {
		return cloudapi.Route{}, err
	}
	if err := c.network.setRoute(spec.Destination, nextHop(instance)); err != nil {
		return cloudapi.Route{}, err
	}
	route := cloudapi.Route{RouteSpec: spec, InstanceName: instance.Name, Created: time.Now().UTC()}
	c.routes.put(key, route)
	return route, nil
}

func (c *Cloud) getRoute(ref cloudapi.RouteRef) (cloudapi.Route, error) {
	route, err := c.routes.get(ref.Destination.String())
	c.markBlackhole(&route)
	return route, err
}

func (c *Cloud) listRoutes(request cloudapi.PageRequest) (cloudapi.Page[cloudapi.Route], error) {
	page, err := c.routes.page(request)
	for i := range page.Items {
		c.markBlackhole(&page.Items[i])
	}
	return page, err
}

func (c *Cloud) markBlackhole(route *cloudapi.Route) {
	route.Blackhole = c.instances.rows[route.InstanceID].State == cloudapi.Terminated
}

// blackholeRoutes keeps an instance's traffic from whoever gets its address next.
func (c *Cloud) blackholeRoutes(instanceID string) error {
	for _, route := range c.routes.rows {
		if route.InstanceID != instanceID {
			continue
		}
		if err := c.network.setRoute(route.Destination, netip.Addr{}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cloud) deleteRoute(ref cloudapi.RouteRef) error {
	key := ref.Destination.String()
	route, err := c.routes.get(key)
	if err != nil {
		return err
	}
	if ref.IfInstanceID != "" && ref.IfInstanceID != route.InstanceID {
		return cloudapi.Errorf(cloudapi.NotFound, "no route leads %s to instance %s", key, ref.IfInstanceID)
	}
	if err := checkOwner(routeKind, key, route.Tags, ref.IfTags); err != nil {
		return err
	}
	if err := c.network.removeRoute(route.Destination); err != nil {
		return err
	}
	c.routes.delete(key)
	return nil
}
