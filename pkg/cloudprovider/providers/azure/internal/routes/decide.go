package routes

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// entry is a route as this package judges it.
type entry struct {
	// name is in lower case.
	name string
	// destination is invalid for a service tag, and hop unless the route leads to an address.
	destination netip.Prefix
	hop         netip.Addr
	// namedFor is the Node in a name that a manager made, and otherwise empty.
	namedFor string
}

func entryOf(route *armnetwork.Route) entry {
	p := arm.Value(arm.Value(route).Properties)
	e := entry{name: strings.ToLower(arm.Value(arm.Value(route).Name))}
	if destination, err := netip.ParsePrefix(arm.Value(p.AddressPrefix)); err == nil {
		e.destination = destination.Masked()
		e.namedFor = nodeIn(e.name, *p.AddressPrefix, e.destination)
	}
	if strings.EqualFold(string(arm.Value(p.NextHopType)), string(armnetwork.RouteNextHopTypeVirtualAppliance)) {
		e.hop, _ = netip.ParseAddr(arm.Value(p.NextHopIPAddress))
	}
	return e
}

func routesIn(table *armnetwork.RouteTable) []*armnetwork.Route {
	return arm.Value(table.Properties).Routes
}

// legacyRoutes maps destinations to Nodes, for the routes that have just a Node's name. Such
// a name proves nothing until the Node has been seen with that range.
type legacyRoutes map[netip.Prefix]string

// owner is the Node that a route was provably made for, or "".
func (l legacyRoutes) owner(e entry) string {
	if l[e.destination] == e.name {
		return e.name
	}
	return e.namedFor
}

// madeFor is for a Node that has the route's range.
func (e entry) madeFor(node string) bool {
	return e.namedFor == node || e.name == node || e.name == nameFor(node, e.destination)
}

// wish is the route that a Node should have.
type wish struct {
	node        string
	destination netip.Prefix
	hop         netip.Addr
}

// addTo creates the route, or repairs it in place.
func (w wish) addTo(table *armnetwork.RouteTable, limit int) (changed bool, err error) {
	name := nameFor(w.node, w.destination)
	var route *armnetwork.Route
	for _, candidate := range routesIn(table) {
		switch e := entryOf(candidate); {
		case e.destination == w.destination && e.hop == w.hop:
			return false, nil
		case e.destination == w.destination && !e.madeFor(w.node):
			return false, fmt.Errorf("its route %s already has the prefix %s: delete that route, or give the Node another range", e.name, w.destination)
		case e.name == name || e.destination == w.destination && route == nil:
			route = candidate
		}
	}
	if table.Properties == nil {
		table.Properties = &armnetwork.RouteTablePropertiesFormat{}
	}
	routes := &table.Properties.Routes
	if route == nil {
		if len(*routes) >= limit {
			return false, fmt.Errorf("%w: it has %d routes, and the limit is %d: delete some, or raise routeTableLimit in the cloud config if Azure allows more",
				cloudprovider.ErrExhausted, len(*routes), limit)
		}
		route = &armnetwork.Route{}
		*routes = append(*routes, route)
	}
	*routes = slices.DeleteFunc(*routes, func(other *armnetwork.Route) bool {
		return other != route && entryOf(other).destination == w.destination
	})
	if e := entryOf(route); e.name != name && e.namedFor == "" {
		rename(route, name)
	}
	if route.Properties == nil {
		route.Properties = &armnetwork.RoutePropertiesFormat{}
	}
	route.Properties.AddressPrefix = new(w.destination.String())
	route.Properties.NextHopType = new(armnetwork.RouteNextHopTypeVirtualAppliance)
	route.Properties.NextHopIPAddress = new(w.hop.String())
	return true, nil
}

// removeFrom removes a Node's route to one destination, if it is provably the cluster's.
func (l legacyRoutes) removeFrom(table *armnetwork.RouteTable, node string, destination netip.Prefix) (changed bool) {
	i := slices.IndexFunc(routesIn(table), func(route *armnetwork.Route) bool {
		e := entryOf(route)
		owner := l.owner(e)
		return e.destination == destination && owner != "" && (owner == node || e.madeFor(node))
	})
	if i >= 0 {
		table.Properties.Routes = slices.Delete(table.Properties.Routes, i, i+1)
	}
	return i >= 0
}

// modernize gives legacy routes the names that prove them ours. It rides on a write that is
// needed anyway. ARM refuses two routes with one prefix, so each is replaced in that one write.
func (l legacyRoutes) modernize(table *armnetwork.RouteTable) {
	if len(l) == 0 {
		return
	}
	taken := map[string]bool{}
	for _, route := range routesIn(table) {
		taken[strings.ToLower(arm.Value(arm.Value(route).Name))] = true
	}
	for _, route := range routesIn(table) {
		if e := entryOf(route); e.name != "" && l[e.destination] == e.name && !taken[nameFor(e.name, e.destination)] {
			rename(route, nameFor(e.name, e.destination))
		}
	}
}

func rename(route *armnetwork.Route, name string) {
	*route = armnetwork.Route{Name: &name, Properties: route.Properties}
}
