package conformance

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"
)

func hasRoutes(p upstream.Interface) bool {
	routes, ok := p.Routes()
	return ok && routes != nil
}

func (s *scene) routes() upstream.Routes {
	routes, _ := s.provider.Routes()
	return routes
}

// listRoutes answers with the routes to a Node's pod range.
func (s *scene) listRoutes(node *v1.Node) call {
	return read("ListRoutes", func(ctx context.Context) (any, error) {
		listed, err := s.routes().ListRoutes(ctx, s.ClusterName)
		var found []*upstream.Route
		for _, route := range listed {
			if route != nil && route.DestinationCIDR == node.Spec.PodCIDR {
				found = append(found, route)
			}
		}
		return found, err
	})
}

func (s *scene) routesOf(node *v1.Node) []*upstream.Route {
	return ask[[]*upstream.Route](s, s.listRoutes(node))
}

func (s *scene) createRoute(node *v1.Node) call {
	route := &upstream.Route{TargetNode: types.NodeName(node.Name), TargetNodeAddresses: node.Status.Addresses, DestinationCIDR: node.Spec.PodCIDR}
	return call{name: "CreateRoute", effect: creates, onlyOnce: true, arguments: []any{route}, do: func(ctx context.Context) (any, error) {
		return nil, s.routes().CreateRoute(ctx, s.ClusterName, string(node.UID), route)
	}}
}

// deleteRoute lists until it has seen the route, and from then on passes that entry.
func (s *scene) deleteRoute(node *v1.Node) call {
	var listed *upstream.Route
	return call{name: "DeleteRoute", effect: undoes, onlyOnce: true, do: func(ctx context.Context) (any, error) {
		if listed == nil {
			answer, err := s.listRoutes(node).do(ctx)
			found := answer.([]*upstream.Route)
			if err != nil {
				return nil, err
			} else if len(found) == 0 {
				return nil, fmt.Errorf("ListRoutes does not show the route to %s", node.Spec.PodCIDR)
			}
			listed = found[0]
		}
		return nil, s.routes().DeleteRoute(ctx, s.ClusterName, listed)
	}}
}

func routeStory(s *scene, number int) []call {
	node := s.node(number)
	return []call{s.createRoute(node), s.listRoutes(node), s.deleteRoute(node)}
}

func routesChecks() capability {
	tale := story(routeStory)
	return capability{"Routes", hasRoutes, slices.Concat([]check{{
		name: "Listed", run: routeIsListed,
		harm: "The route loop would delete and create the route on every pass, and cut off the Node's pods each time.",
	}, {
		name: "Blackhole", needs: []hook{deleteMachine, contents}, run: deadRouteIsRemoved,
		harm: "Routes to deleted machines would fill the table, and a new Node that gets the same range would be unreachable.",
	}, {
		name: "Foreign", needs: []hook{neighbour},
		harm: "The route loop deletes listed routes that none of its Nodes has, so it would cut off the pods of a cluster whose --cluster-cidr overlaps.",
		run: func(s *scene) {
			other := s.nextDoor()
			other.must(other.createRoute(other.node(0)))
			s.must(s.createRoute(s.node(0)))
			if found := s.routesOf(other.node(0)); len(found) > 0 {
				failf("ListRoutes shows another cluster's route: %s", text(found))
			}
		},
	}, {
		name: "Foresight", needs: []hook{drift, intercept},
		harm: "The plan command would make repairs that it should only list: ask cloudprovider.Foreseen first.",
		run: func(s *scene) {
			s.must(s.createRoute(s.node(0)))
			s.Drift()
			s.restart()
			s.mustOnlyRead(s.listRoutes(s.node(0)))
		},
	}, tale.arguments(), tale.readOnly(), tale.lagging("routes"), tale.neighbour("routes"),
		tale.concurrent("Concurrency", "When many Nodes join together, some would be marked as routed without a route."),
	}, tale.callChecks("A Node would be marked as routed without a route, or a route would outlive its Node."), tale.lifeChecks("routes"))}
}

func routeIsListed(s *scene) {
	node := s.nodes(2)[1]
	s.must(s.createRoute(node))
	for _, when := range []string{"after CreateRoute", "after a restart"} {
		found := s.routesOf(node)
		if len(found) != 1 || found[0].Blackhole || string(found[0].TargetNode) != node.Name {
			failf("%s, ListRoutes shows %s; want one working route for %s to Node %s", when, text(found), node.Spec.PodCIDR, node.Name)
		}
		if got := found[0].TargetNodeAddresses; found[0].EnableNodeAddresses && !sameAddresses(got, node.Status.Addresses) {
			failf("%s, ListRoutes sets EnableNodeAddresses and shows %v, while the Node has %v", when, got, node.Status.Addresses)
		}
		s.restart()
	}
	s.must(s.deleteRoute(node))
	if found := s.routesOf(node); len(found) > 0 {
		failf("after DeleteRoute, ListRoutes still shows %s", text(found))
	}
}

func sameAddresses(a, b []v1.NodeAddress) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(address v1.NodeAddress) bool { return !slices.Contains(b, address) })
}

// deadRouteIsRemoved accepts a cloud that drops the route with its machine.
func deadRouteIsRemoved(s *scene) {
	gone, heir := s.node(0), s.node(1)
	s.must(s.createRoute(gone))
	s.terminate(0)
	s.leave(gone)
	s.restart()
	if len(s.routesOf(gone)) > 0 {
		s.must(s.deleteRoute(gone))
	}
	before := s.snapshot()
	heir.Spec.PodCIDR, heir.Spec.PodCIDRs = gone.Spec.PodCIDR, gone.Spec.PodCIDRs
	s.update(heir)
	s.tell([]call{s.createRoute(heir), s.deleteRoute(heir)})
	s.mustHold(before, "the route to a deleted machine was left in the cloud, where ListRoutes did not show it")
}
