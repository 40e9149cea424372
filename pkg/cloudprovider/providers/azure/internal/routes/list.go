package routes

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// lookupTimeout keeps a list from waiting long for Compute, which it can do without.
const lookupTimeout = 20 * time.Second

// ListRoutes returns the Nodes' routes that need no repair, and the routes that the cluster
// may delete. It also sees to the table's upkeep.
func (t *Tables) ListRoutes(ctx context.Context, _ string) ([]*upstream.Route, error) {
	if err := t.waitUntilUsable(ctx); err != nil {
		return nil, err
	}
	table, err := t.editor.Read(ctx)
	if err == nil && table != nil {
		table, err = t.keepUp(ctx, table)
	}
	if err != nil || table == nil {
		return nil, err
	}
	claims, err := t.claims()
	if err != nil {
		return nil, err
	}
	var entries []entry
	known, legacy := arm.Value(t.legacy.Load()), legacyRoutes{}
	for _, route := range routesIn(table.Value) {
		e := entryOf(route)
		if !e.destination.IsValid() {
			continue
		}
		entries = append(entries, e)
		if known[e.destination] == e.name || slices.ContainsFunc(claims[e.destination], func(node *v1.Node) bool { return node.Name == e.name }) {
			legacy[e.destination] = e.name
		}
	}
	t.legacy.Store(&legacy)

	// Together, so that the lookups share their calls.
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	routes := make([]*upstream.Route, len(entries))
	var lookups sync.WaitGroup
	for i, e := range entries {
		lookups.Go(func() {
			if target := t.targetOf(ctx, e, claims[e.destination], legacy); target != "" {
				routes[i] = &upstream.Route{Name: e.name, TargetNode: types.NodeName(target), DestinationCIDR: e.destination.String()}
			}
		})
	}
	lookups.Wait()
	return slices.DeleteFunc(routes, func(route *upstream.Route) bool { return route == nil }), nil
}

// claims are the Nodes that have each range. There should be one at most.
func (t *Tables) claims() (map[netip.Prefix][]*v1.Node, error) {
	nodes, err := t.nodes.List(labels.Everything())
	claims := map[netip.Prefix][]*v1.Node{}
	for _, node := range nodes {
		for _, cidr := range node.Spec.PodCIDRs {
			if podRange, err := netip.ParsePrefix(cidr); err == nil {
				claims[podRange.Masked()] = append(claims[podRange.Masked()], node)
			}
		}
	}
	return claims, err
}

// targetOf is the Node that the loop is told a route leads to, or "" if it is not told of it.
// It asks Compute only about a next hop that the Node does not have.
func (t *Tables) targetOf(ctx context.Context, e entry, claimants []*v1.Node, legacy legacyRoutes) string {
	for _, node := range claimants {
		if slices.Contains(node.Status.Addresses, v1.NodeAddress{Type: v1.NodeInternalIP, Address: e.hop.String()}) {
			return node.Name
		}
	}
	for _, node := range claimants {
		machine, err := t.directory.WithPrivateAddresses(ctx, node)
		switch {
		case e.hop.IsValid() && err == nil && e.hop == hopTo(machine, e.destination):
			return node.Name
		case e.madeFor(node.Name) && e.hop.IsValid() && err != nil:
			return node.Name // Nothing shows it to be wrong.
		case e.madeFor(node.Name):
			return ""
		}
	}
	return legacy.owner(e)
}
