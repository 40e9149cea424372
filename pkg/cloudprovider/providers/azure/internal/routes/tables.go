// Package routes keeps routes to the Nodes' pod ranges in the cluster's route table.
//
// A route carries no tag, so its name is the proof of ownership. The route loop is never shown
// a route that it must not delete, nor one that needs repair: it then asks for that route to be
// created, which mends it in place.
package routes

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/role"
)

const (
	defaultLimit = 400
	withRoutes   = "the route loop runs"
)

// Needs are the actions that routes take, beside machines.Needs.
var Needs = []role.Need{
	{Action: "Microsoft.Network/routeTables/read", When: withRoutes},
	{Action: "Microsoft.Network/routeTables/write", When: withRoutes},
}

var errNoTable = fmt.Errorf("%w: the cloud config has no routeTableName: set it, or pass --configure-cloud-routes=false", cloudprovider.ErrInvalidRequest)

// Tables is the cluster's route table.
type Tables struct {
	directory *machines.Directory
	settings  config.Settings
	editor    *arm.Editor[armnetwork.RouteTable]
	nodes     corelisters.NodeLister
	synced    cache.InformerSynced
	legacy    atomic.Pointer[legacyRoutes]
	upkeep    upkeep
}

var _ upstream.Routes = (*Tables)(nil)

// New makes no call.
func New(client *arm.Client, directory *machines.Directory, settings config.Settings) *Tables {
	network := settings.Network
	id := arm.Group(network.Subscription, network.RouteTable.Group).Network("routeTables", network.RouteTable.Name)
	return &Tables{
		directory: directory, settings: settings, synced: func() bool { return false },
		editor: arm.NewEditor[armnetwork.RouteTable](client, id, nil),
	}
}

// UseNodes must come before any other call.
func (t *Tables) UseNodes(nodes corelisters.NodeLister, synced cache.InformerSynced) {
	t.nodes, t.synced = nodes, synced
}

func (t *Tables) waitUntilUsable(ctx context.Context) error {
	if t.settings.Network.RouteTable.Name == "" {
		return errNoTable
	}
	if !t.synced() && !cache.WaitForCacheSync(ctx.Done(), t.synced) {
		return fmt.Errorf("waiting for the list of Nodes: %w", ctx.Err())
	}
	return nil
}

// CreateRoute also creates the table, if that is missing.
func (t *Tables) CreateRoute(ctx context.Context, _, _ string, route *upstream.Route) error {
	destination, err := t.destinationOf(ctx, route)
	if err != nil {
		return err
	}
	node, err := t.nodes.Get(string(route.TargetNode))
	if err != nil {
		return err
	}
	machine, err := t.directory.WithPrivateAddresses(ctx, node)
	if err != nil {
		return err
	}
	w := wish{node: node.Name, destination: destination, hop: hopTo(machine, destination)}
	if !w.hop.IsValid() {
		return fmt.Errorf("the network interface %s has no address in the family of %s: add an IP configuration of that family", machine.PrimaryNIC.Name(), destination)
	}
	return t.edit(ctx, destination, func(table *armnetwork.RouteTable) (bool, error) {
		if table.Location == nil {
			table.Location = &t.settings.Location
			t.tag(table)
		}
		return w.addTo(table, t.limitOf(table))
	})
}

// limitOf leaves it to Azure once that has allowed a table more than the default.
func (t *Tables) limitOf(table *armnetwork.RouteTable) int {
	limit := cmp.Or(t.settings.Network.RouteLimit, defaultLimit)
	if limit == defaultLimit && len(routesIn(table)) > limit {
		return math.MaxInt
	}
	return limit
}

// DeleteRoute deletes a listed route if it is still that Node's, and provably the cluster's.
func (t *Tables) DeleteRoute(ctx context.Context, _ string, route *upstream.Route) error {
	destination, err := t.destinationOf(ctx, route)
	if err != nil {
		return err
	}
	legacy := arm.Value(t.legacy.Load())
	return t.edit(ctx, destination, func(table *armnetwork.RouteTable) (bool, error) {
		return legacy.removeFrom(table, string(route.TargetNode), destination), nil
	})
}

func (t *Tables) edit(ctx context.Context, destination netip.Prefix, change arm.Change[armnetwork.RouteTable]) error {
	_, err := t.editor.Edit(ctx, destination.String(), func(table *armnetwork.RouteTable) (bool, error) {
		changed, err := change(table)
		if err != nil {
			return false, fmt.Errorf("route table %s: %w", t.settings.Network.RouteTable.Name, err)
		}
		if changed {
			arm.Value(t.legacy.Load()).modernize(table)
		}
		return changed, nil
	})
	return err
}

// tag leaves alone a table outside the cluster's group, which others may share.
func (t *Tables) tag(table *armnetwork.RouteTable) (changed bool) {
	s := t.settings
	return strings.EqualFold(s.Network.RouteTable.Group, s.ResourceGroup) && strings.EqualFold(s.Network.Subscription, s.Subscription) &&
		arm.ApplyTags(&table.Tags, s.Tags.Wanted, s.Tags.System)
}

func (t *Tables) destinationOf(ctx context.Context, route *upstream.Route) (netip.Prefix, error) {
	destination, err := netip.ParsePrefix(route.DestinationCIDR)
	if err != nil {
		return destination, fmt.Errorf("%w: the destination %q is not a CIDR such as 10.244.1.0/24", cloudprovider.ErrInvalidRequest, route.DestinationCIDR)
	}
	return destination.Masked(), t.waitUntilUsable(ctx)
}

func hopTo(machine *machines.Machine, destination netip.Prefix) netip.Addr {
	if destination.Addr().Is4() {
		return machine.IPv4
	}
	return machine.IPv6
}
