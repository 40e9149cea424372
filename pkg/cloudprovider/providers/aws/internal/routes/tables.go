// Package routes keeps routes to the Nodes' pod ranges in the VPC's route tables.
//
// A route carries no tag, so it is judged by its target. The route loop sees the tables as
// one: it is shown a Node's route only when all of them have it, and is never shown a
// working route of someone else's.
package routes

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
)

// Tables are the cluster's route tables.
type Tables struct {
	account   *account.Account
	directory *instances.Directory
	// onlyTable is empty if the tables are found by their tag.
	onlyTable string
	nodes     corelisters.NodeLister
	synced    cache.InformerSynced
	views     *coalesce.Reader[*view]
	// members is the last view's. Only observe uses it, which never runs twice at once.
	members map[string]string
}

var _ upstream.Routes = (*Tables)(nil)

// New makes no call.
func New(a *account.Account, directory *instances.Directory, settings config.Settings) *Tables {
	t := &Tables{account: a, directory: directory, onlyTable: settings.RouteTableID, synced: func() bool { return false }}
	t.views = coalesce.NewReader(t.observe)
	return t
}

// UseNodes must come before any other call.
func (t *Tables) UseNodes(nodes corelisters.NodeLister, synced cache.InformerSynced) {
	t.nodes, t.synced = nodes, synced
}

// ListRoutes returns the Nodes' routes that need no repair, and the routes that the
// cluster may delete.
func (t *Tables) ListRoutes(ctx context.Context, clusterName string) ([]*upstream.Route, error) {
	v, err := t.views.Since(ctx, time.Now())
	if err != nil {
		return nil, err
	}
	var routes []*upstream.Route
	for destination := range v.entries {
		for shown := range v.list(destination) {
			routes = append(routes, &upstream.Route{
				Name: clusterName + "-" + destination.String(), DestinationCIDR: destination.String(),
				TargetNode: shown.node, Blackhole: shown.blackhole,
			})
		}
	}
	return routes, nil
}

// DeleteRoute deletes a listed route from each table in which it is still as it was listed.
func (t *Tables) DeleteRoute(ctx context.Context, _ string, route *upstream.Route) error {
	destination, err := destinationOf(route)
	if err != nil {
		return err
	}
	v, err := t.views.Since(ctx, time.Now())
	if err != nil {
		return err
	}
	shown := listing{node: route.TargetNode}
	if route.Blackhole {
		shown = listing{blackhole: true}
	}
	return t.remove(ctx, destination, v.list(destination)[shown])
}

func (t *Tables) remove(ctx context.Context, destination netip.Prefix, entries []entry) error {
	for _, e := range entries {
		input := &ec2.DeleteRouteInput{RouteTableId: &e.table}
		input.DestinationCidrBlock, input.DestinationIpv6CidrBlock = byFamily(destination, e.spelling)
		_, err := t.account.EC2.DeleteRoute(ctx, input)
		if err != nil && !account.Is(err, "InvalidRoute.NotFound", codeNoTable) {
			return fmt.Errorf("route table %s: %w", e.table, err)
		}
	}
	return nil
}

func destinationOf(route *upstream.Route) (netip.Prefix, error) {
	destination, err := netip.ParsePrefix(route.DestinationCIDR)
	if err != nil {
		return destination, account.Invalid("the destination %q is not a CIDR such as 10.244.1.0/24", route.DestinationCIDR)
	}
	return destination.Masked(), nil
}

func byFamily(destination netip.Prefix, spelling string) (ipv4, ipv6 *string) {
	if destination.Addr().Is4() {
		return &spelling, nil
	}
	return nil, &spelling
}
