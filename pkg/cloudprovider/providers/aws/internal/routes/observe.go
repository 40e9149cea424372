package routes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

const (
	// instanceAge is how long a source/destination check can be back on unnoticed.
	instanceAge = time.Minute
	pageSize    = 100
	codeNoTable = "InvalidRouteTableID.NotFound"
)

var errNoNodes = errors.New("the Nodes have not been read yet")

func (t *Tables) observe(ctx context.Context) (*view, error) {
	if !t.synced() {
		return nil, errNoNodes
	}
	tables, err := t.readTables(ctx)
	if err != nil {
		return nil, err
	}
	v := &view{cluster: t.account.Cluster, entries: map[netip.Prefix][]entry{}}
	for _, table := range tables {
		v.addTable(table)
	}
	// The Nodes are read second, so that they are no older than the routes made for them.
	if err := t.readNodes(v); err != nil {
		return nil, err
	}
	if err := t.readInstances(ctx, v); err != nil {
		return nil, err
	}
	v.resolveTargets(t.members)
	t.members = v.members
	return v, nil
}

// readTables returns at least one table, in the order of their IDs.
func (t *Tables) readTables(ctx context.Context) ([]ec2types.RouteTable, error) {
	cluster := t.account.Cluster
	input := &ec2.DescribeRouteTablesInput{RouteTableIds: []string{t.onlyTable}}
	if t.onlyTable == "" {
		input = &ec2.DescribeRouteTablesInput{MaxResults: new(int32(pageSize)), Filters: []ec2types.Filter{
			account.Filter("vpc-id", t.account.VPC), account.Filter("tag-key", cluster.TagKey(), account.LegacyClusterTag),
		}}
	}
	tables, err := account.All(ctx, ec2.NewDescribeRouteTablesPaginator(t.account.EC2, input),
		func(page *ec2.DescribeRouteTablesOutput) []ec2types.RouteTable { return page.RouteTables })
	if err != nil && !account.Is(err, codeNoTable) {
		return nil, fmt.Errorf("reading route tables: %w", err)
	}
	byID := map[string]ec2types.RouteTable{}
	for _, table := range tables {
		id := aws.ToString(table.RouteTableId)
		if id != "" && (id == t.onlyTable || t.onlyTable == "" && cluster.Uses(account.TagsOf(table.Tags))) {
			byID[id] = table
		}
	}
	switch {
	case len(byID) > 0:
		return slices.SortedFunc(maps.Values(byID), func(a, b ec2types.RouteTable) int { return cmp.Compare(*a.RouteTableId, *b.RouteTableId) }), nil
	case t.onlyTable != "":
		return nil, fmt.Errorf("EC2 shows no route table %s in %s: check RouteTableID in the cloud config", t.onlyTable, t.account.Region)
	}
	return nil, fmt.Errorf("no route table of %s has the tag %s: tag each table that the Nodes' subnets use, "+
		"set RouteTableID in the cloud config, or pass --configure-cloud-routes=false", t.account.VPC, cluster.TagKey())
}

func (v *view) addTable(table ec2types.RouteTable) {
	v.tables = append(v.tables, *table.RouteTableId)
	for _, route := range table.Routes {
		e := entry{
			table:     *table.RouteTableId,
			spelling:  cmp.Or(aws.ToString(route.DestinationCidrBlock), aws.ToString(route.DestinationIpv6CidrBlock)),
			instance:  aws.ToString(route.InstanceId),
			blackhole: route.State == ec2types.RouteStateBlackhole,
			gateway: aws.ToString(cmp.Or(route.NetworkInterfaceId, route.GatewayId, route.NatGatewayId, route.TransitGatewayId,
				route.VpcPeeringConnectionId, route.EgressOnlyInternetGatewayId, route.LocalGatewayId, route.CarrierGatewayId, route.CoreNetworkArn)),
		}
		// A prefix list is no pod range. A propagated route cannot be deleted, and gives way to ours.
		if destination, err := netip.ParsePrefix(e.spelling); err == nil && route.Origin != ec2types.RouteOriginEnableVgwRoutePropagation {
			v.entries[destination.Masked()] = append(v.entries[destination.Masked()], e)
		}
	}
}

func (t *Tables) readNodes(v *view) error {
	nodes, err := t.nodes.List(labels.Everything())
	if err != nil {
		return err
	}
	v.claims, v.members = map[netip.Prefix][]claim{}, map[string]string{}
	for _, node := range nodes {
		id, onEC2 := providerid.Instance(node.Spec.ProviderID)
		if onEC2 {
			// Two Nodes can name one instance. Any of them will do, but always the same.
			v.members[id] = max(v.members[id], node.Name)
		}
		for _, cidr := range node.Spec.PodCIDRs {
			if podRange, err := netip.ParsePrefix(cidr); err == nil {
				v.claims[podRange.Masked()] = append(v.claims[podRange.Masked()], claim{node: node.Name, instance: id})
			}
		}
	}
	return nil
}

// readInstances reads the routes' targets, mostly from the directory's cache.
func (t *Tables) readInstances(ctx context.Context, v *view) (err error) {
	ids := map[string]bool{}
	var dark []string
	unnamed := false
	for _, entries := range v.entries {
		for _, e := range entries {
			unnamed = unnamed || e.namesOnlyInterface()
			if e.instance != "" {
				ids[e.instance] = true
			}
			if e.instance != "" && e.blackhole {
				dark = append(dark, e.instance)
			}
		}
	}
	if unnamed {
		for _, id := range slices.Concat(slices.Collect(maps.Keys(v.members)), slices.Collect(maps.Keys(t.members))) {
			ids[id] = true
		}
	}
	if v.instances, err = t.directory.Get(ctx, instanceAge, slices.Collect(maps.Keys(ids))...); err != nil {
		return err
	}
	// A blackhole to an instance that was running is news: it may just have been stopped.
	dark = slices.DeleteFunc(dark, func(id string) bool { return !running(v.instances[id]) })
	fresh, err := t.directory.Get(ctx, 0, dark...)
	maps.Copy(v.instances, fresh)
	return err
}

// resolveTargets finds the instance of each route that names only an interface, and keeps
// those of the earlier members that a route still leads to.
func (v *view) resolveTargets(earlierMembers map[string]string) {
	holders := map[string]string{}
	for id, instance := range v.instances {
		for _, nic := range instance.Interfaces {
			holders[nic.ID] = id
		}
	}
	for _, entries := range v.entries {
		for i := range entries {
			e := &entries[i]
			if e.namesOnlyInterface() {
				e.instance = holders[e.gateway]
			}
			if name, was := earlierMembers[e.instance]; was && v.members[e.instance] == "" {
				v.members[e.instance] = name
			}
		}
	}
}
