package balancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// observe reads all that decide needs, around a balancer of the wanted kind or none.
func (b *Balancers) observe(ctx context.Context, r *request, found *balancer, nodes []*v1.Node) (o *observed, err error) {
	began := time.Now()
	o = &observed{name: r.name, balancer: found, spareSubnet: b.account.Subnet, tags: map[string]account.Tags{}}
	if o.backends, err = b.observeBackends(ctx, nodes, r.NodeLabels); err != nil {
		return nil, err
	}
	if o.groups, err = b.groups.Since(ctx, began); err != nil {
		return nil, err
	}
	if o.subnets, err = b.subnets.Since(ctx, began); err != nil {
		return nil, err
	}
	if r.Kind == annotation.Network {
		err = b.observeNetwork(ctx, r, o, began)
	} else if found != nil {
		err = b.observeClassic(ctx, r, o)
	}
	if err != nil {
		return nil, err
	}
	b.memory.saw(r.uid, o.names()...)
	if needsLayout(r, o) {
		o.layout, err = b.observeLayout(ctx, o.subnets)
	}
	return o, err
}

// names are those of all that a run may have created.
func (o *observed) names() []string {
	names := slices.Clone(o.takenNames)
	if o.balancer != nil {
		names = append(names, o.balancer.name)
	}
	for _, g := range o.groups {
		names = append(names, g.name)
	}
	return names
}

func (b *Balancers) observeClassic(ctx context.Context, r *request, o *observed) (err error) {
	if o.tags, err = b.readTags(ctx, annotation.Classic, []string{r.name}); err != nil {
		return err
	} else if o.tags == nil {
		o.lastTags = b.memory.lastTags(r.uid, r.Tags)
	}
	reply, err := b.account.Classic.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: &r.name})
	if err == nil && reply.LoadBalancerAttributes == nil {
		err = account.ErrEmptyReply
	}
	if err != nil {
		return fmt.Errorf("reading the balancer's attributes: %w", err)
	}
	o.classicAttributes = *reply.LoadBalancerAttributes
	return nil
}

func (b *Balancers) observeNetwork(ctx context.Context, r *request, o *observed, since time.Time) (err error) {
	if err := b.observeListeners(ctx, o, since); err != nil {
		return err
	}
	var arns []string
	if o.balancer != nil {
		arns = append(arns, o.balancer.id)
		reply, err := b.account.Network.DescribeLoadBalancerAttributes(ctx, &elbv2.DescribeLoadBalancerAttributesInput{LoadBalancerArn: &o.balancer.id})
		if err != nil {
			return fmt.Errorf("reading the balancer's attributes: %w", err)
		}
		o.networkAttributes = map[string]string{}
		for _, attribute := range reply.Attributes {
			o.networkAttributes[aws.ToString(attribute.Key)] = aws.ToString(attribute.Value)
		}
	}
	for _, l := range o.listeners {
		arns = append(arns, l.arn)
	}
	for _, g := range o.targetGroups {
		if o.attached(g) || len(g.balancers) == 0 && strings.HasPrefix(g.name, r.namePrefix()) {
			arns = append(arns, g.arn)
		}
	}
	if o.tags, err = b.readTags(ctx, annotation.Network, arns); err != nil {
		return err
	}
	usable := slices.DeleteFunc(slices.Clone(o.targetGroups), func(g *targetGroup) bool { return !o.attached(g) && !o.owns(r.owner, g) })
	if err := b.observeTargets(ctx, o, usable); err != nil || len(r.TargetGroupAttributes) == 0 {
		return err
	}
	return b.observeGroupAttributes(ctx, o, usable)
}

func (b *Balancers) observeTargetGroups(ctx context.Context, o *observed, since time.Time) error {
	listed, err := b.targetGroups.Since(ctx, since)
	for _, g := range listed {
		o.takenNames = append(o.takenNames, aws.ToString(g.TargetGroupName))
		if aws.ToString(g.VpcId) == b.account.VPC {
			o.targetGroups = append(o.targetGroups, targetGroupOf(g))
		}
	}
	slices.SortFunc(o.targetGroups, func(a, b *targetGroup) int { return cmp.Compare(a.name, b.name) })
	return err
}

// observeListeners also reads the target groups, and makes sure that the two agree.
func (b *Balancers) observeListeners(ctx context.Context, o *observed, since time.Time) (err error) {
	if err := b.observeTargetGroups(ctx, o, since); err != nil || o.balancer == nil {
		return err
	}
	if o.listeners, err = b.listListeners(ctx, o.balancer.id); err != nil {
		return err
	}
	for _, l := range o.listeners {
		if l.targetGroup != "" && o.targetGroup(l.targetGroup) == nil {
			return api.NewRetryError(fmt.Sprintf("AWS does not list the target group of port %d", l.port), lagRetry)
		}
	}
	return nil
}

func (b *Balancers) observeTargets(ctx context.Context, o *observed, groups []*targetGroup) (err error) {
	o.targets = map[string][]target{}
	for _, g := range groups {
		if o.targets[g.arn], err = b.listTargets(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

func (b *Balancers) observeGroupAttributes(ctx context.Context, o *observed, groups []*targetGroup) error {
	o.groupAttributes = map[string]map[string]string{}
	for _, g := range groups {
		err := b.account.Optional(ctx, "elasticloadbalancing:DescribeTargetGroupAttributes", func(ctx context.Context) error {
			reply, err := b.account.Network.DescribeTargetGroupAttributes(ctx, &elbv2.DescribeTargetGroupAttributesInput{TargetGroupArn: &g.arn})
			if err != nil {
				return err
			}
			o.groupAttributes[g.arn] = map[string]string{}
			for _, attribute := range reply.Attributes {
				o.groupAttributes[g.arn][aws.ToString(attribute.Key)] = aws.ToString(attribute.Value)
			}
			return nil
		})
		if account.Off(err) {
			o.groupAttributesOff = err
			return nil
		} else if err != nil {
			return fmt.Errorf("reading the attributes of %s: %w", g.name, err)
		}
	}
	return nil
}

func (b *Balancers) observeLayout(ctx context.Context, subnets []subnet) (layout, error) {
	l := layout{private: map[string]bool{}, edgeZones: map[string]bool{}}
	zones, err := b.account.EC2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{})
	if err == nil && len(zones.AvailabilityZones) == 0 {
		err = account.ErrEmptyReply
	}
	if err != nil {
		return l, fmt.Errorf("listing zones: %w", err)
	}
	for _, zone := range zones.AvailabilityZones {
		l.edgeZones[aws.ToString(zone.ZoneName)] = zone.ZoneType != nil && *zone.ZoneType != "availability-zone"
	}

	pages := ec2.NewDescribeRouteTablesPaginator(b.account.EC2, &ec2.DescribeRouteTablesInput{Filters: b.inVPC(), MaxResults: new(routeTablePage)})
	tables, err := account.All(ctx, pages, func(page *ec2.DescribeRouteTablesOutput) []ec2types.RouteTable { return page.RouteTables })
	if err == nil && len(tables) == 0 {
		err = account.ErrEmptyReply
	}
	if err != nil {
		return l, fmt.Errorf("listing route tables: %w", err)
	}
	// The main table's entry is the one for no subnet.
	public := map[string]bool{}
	for _, table := range tables {
		for _, association := range table.Associations {
			if association.SubnetId != nil || aws.ToBool(association.Main) {
				public[aws.ToString(association.SubnetId)] = slices.ContainsFunc(table.Routes, func(route ec2types.Route) bool {
					return strings.HasPrefix(aws.ToString(route.GatewayId), "igw")
				})
			}
		}
	}
	for _, s := range subnets {
		isPublic, associated := public[s.id]
		l.private[s.id] = !isPublic && (associated || !public[""])
	}
	return l, nil
}
