package balancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// The most that the APIs give or take in one call.
const (
	ec2Page, routeTablePage, elbPage int32 = 1000, 100, 400

	tagBatch = 20
)

// describe lists the balancers of one kind that have these names, or all if none is given.
func (b *Balancers) describe(ctx context.Context, kind annotation.Kind, names ...string) (found []*balancer, err error) {
	var pageSize *int32
	if len(names) == 0 {
		pageSize = new(elbPage)
	}
	if kind == annotation.Classic {
		pages := elb.NewDescribeLoadBalancersPaginator(b.account.Classic, &elb.DescribeLoadBalancersInput{LoadBalancerNames: names, PageSize: pageSize})
		err = account.Each(ctx, pages, func(page *elb.DescribeLoadBalancersOutput) []elbtypes.LoadBalancerDescription {
			return page.LoadBalancerDescriptions
		},
			func(d *elbtypes.LoadBalancerDescription) { found = append(found, classicBalancer(*d)) })
	} else {
		pages := elbv2.NewDescribeLoadBalancersPaginator(b.account.Network, &elbv2.DescribeLoadBalancersInput{Names: names, PageSize: pageSize})
		err = account.Each(ctx, pages, func(page *elbv2.DescribeLoadBalancersOutput) []elbv2types.LoadBalancer { return page.LoadBalancers },
			func(d *elbv2types.LoadBalancer) { found = append(found, networkBalancer(*d)) })
	}
	if err != nil {
		return nil, err
	}
	return found, nil
}

// find returns nil only if AWS said that it has no such balancer.
func (b *Balancers) find(ctx context.Context, kind annotation.Kind, name string) (*balancer, error) {
	found, err := b.describe(ctx, kind, name)
	if account.Is(err, "LoadBalancerNotFound") {
		return nil, nil
	} else if err == nil && len(found) == 0 {
		err = account.ErrEmptyReply
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s balancer %s: %w", kind, name, err)
	}
	return found[0], nil
}

// findEither tries the likely kind first.
func (b *Balancers) findEither(ctx context.Context, likely annotation.Kind, name string) (*balancer, error) {
	found, err := b.find(ctx, likely, name)
	if found != nil || err != nil {
		return found, err
	} else if likely == annotation.Classic {
		return b.find(ctx, annotation.Network, name)
	}
	return b.find(ctx, annotation.Classic, name)
}

func (b *Balancers) listBalancers(ctx context.Context) (all []*balancer, err error) {
	for _, kind := range []annotation.Kind{annotation.Classic, annotation.Network} {
		found, err := b.describe(ctx, kind)
		if err != nil {
			return nil, fmt.Errorf("listing %s balancers: %w", kind, err)
		}
		all = append(all, found...)
	}
	return all, nil
}

func (b *Balancers) inVPC() []ec2types.Filter {
	return []ec2types.Filter{account.Filter("vpc-id", b.account.VPC)}
}

func (b *Balancers) listGroups(ctx context.Context) (groups []*group, err error) {
	pages := ec2.NewDescribeSecurityGroupsPaginator(b.account.EC2, &ec2.DescribeSecurityGroupsInput{Filters: b.inVPC(), MaxResults: new(ec2Page)})
	listed, err := account.All(ctx, pages, func(page *ec2.DescribeSecurityGroupsOutput) []ec2types.SecurityGroup { return page.SecurityGroups })
	if err != nil {
		return nil, fmt.Errorf("listing security groups: %w", err)
	} else if len(listed) == 0 {
		return nil, b.account.NoVPC()
	}
	for _, g := range listed {
		groups = append(groups, &group{id: aws.ToString(g.GroupId), name: aws.ToString(g.GroupName), tags: account.TagsOf(g.Tags), rules: rulesOf(g.IpPermissions)})
	}
	slices.SortFunc(groups, func(a, b *group) int { return cmp.Compare(a.id, b.id) })
	return groups, nil
}

func (b *Balancers) listTargetGroups(ctx context.Context) ([]elbv2types.TargetGroup, error) {
	pages := elbv2.NewDescribeTargetGroupsPaginator(b.account.Network, &elbv2.DescribeTargetGroupsInput{PageSize: new(elbPage)})
	listed, err := account.All(ctx, pages, func(page *elbv2.DescribeTargetGroupsOutput) []elbv2types.TargetGroup { return page.TargetGroups })
	if err != nil {
		return nil, fmt.Errorf("listing target groups: %w", err)
	}
	return listed, nil
}

func (b *Balancers) listListeners(ctx context.Context, arn string) (listeners []listener, err error) {
	pages := elbv2.NewDescribeListenersPaginator(b.account.Network, &elbv2.DescribeListenersInput{LoadBalancerArn: &arn, PageSize: new(elbPage)})
	listed, err := account.All(ctx, pages, func(page *elbv2.DescribeListenersOutput) []elbv2types.Listener { return page.Listeners })
	if err != nil {
		return nil, fmt.Errorf("listing listeners: %w", err)
	}
	for _, l := range listed {
		listeners = append(listeners, listenerOf(l))
	}
	slices.SortFunc(listeners, func(a, b listener) int { return cmp.Compare(a.port, b.port) })
	return listeners, nil
}

// listTargets leaves out those that are already draining.
func (b *Balancers) listTargets(ctx context.Context, g *targetGroup) (targets []target, err error) {
	reply, err := b.account.Network.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: &g.arn})
	if err != nil {
		return nil, fmt.Errorf("listing the targets of %s: %w", g.name, err)
	}
	for _, d := range reply.TargetHealthDescriptions {
		draining := d.TargetHealth != nil && (d.TargetHealth.State == elbv2types.TargetHealthStateEnumDraining || d.TargetHealth.Reason == elbv2types.TargetHealthReasonEnumDeregistrationInProgress)
		if d.Target != nil && !draining {
			targets = append(targets, target{aws.ToString(d.Target.Id), cmp.Or(aws.ToInt32(d.Target.Port), g.nodePort)})
		}
	}
	return targets, nil
}

// readTags takes the ids of balancers of one kind, and for network ones of their parts.
// It returns nil if tags may not be read.
func (b *Balancers) readTags(ctx context.Context, kind annotation.Kind, ids []string) (map[string]account.Tags, error) {
	tags := map[string]account.Tags{}
	set := func(id, key, value *string) {
		if tags[aws.ToString(id)] == nil {
			tags[aws.ToString(id)] = account.Tags{}
		}
		tags[aws.ToString(id)][aws.ToString(key)] = aws.ToString(value)
	}
	for batch := range slices.Chunk(ids, tagBatch) {
		var described int
		err := b.account.Optional(ctx, "elasticloadbalancing:DescribeTags", func(ctx context.Context) error {
			if kind == annotation.Classic {
				reply, err := b.account.Classic.DescribeTags(ctx, &elb.DescribeTagsInput{LoadBalancerNames: batch})
				if err != nil {
					return err
				}
				described = len(reply.TagDescriptions)
				for _, d := range reply.TagDescriptions {
					for _, tag := range d.Tags {
						set(d.LoadBalancerName, tag.Key, tag.Value)
					}
				}
				return nil
			}
			reply, err := b.account.Network.DescribeTags(ctx, &elbv2.DescribeTagsInput{ResourceArns: batch})
			if err != nil {
				return err
			}
			described = len(reply.TagDescriptions)
			for _, d := range reply.TagDescriptions {
				for _, tag := range d.Tags {
					set(d.ResourceArn, tag.Key, tag.Value)
				}
			}
			return nil
		})
		if account.Off(err) {
			return nil, nil
		} else if err == nil && described == 0 {
			err = account.ErrEmptyReply
		}
		if err != nil {
			return nil, fmt.Errorf("reading tags: %w", err)
		}
	}
	return tags, nil
}

func (b *Balancers) listSubnets(ctx context.Context) (subnets []subnet, err error) {
	pages := ec2.NewDescribeSubnetsPaginator(b.account.EC2, &ec2.DescribeSubnetsInput{Filters: b.inVPC(), MaxResults: new(ec2Page)})
	listed, err := account.All(ctx, pages, func(page *ec2.DescribeSubnetsOutput) []ec2types.Subnet { return page.Subnets })
	if err != nil {
		return nil, fmt.Errorf("listing subnets: %w", err)
	} else if len(listed) == 0 {
		return nil, fmt.Errorf("AWS lists no subnet in %s: check the account, region and VPC", b.account.VPC)
	}
	for _, s := range listed {
		subnets = append(subnets, subnet{
			id: aws.ToString(s.SubnetId), zone: aws.ToString(s.AvailabilityZone), cidr: aws.ToString(s.CidrBlock), tags: account.TagsOf(s.Tags),
			ipv6: slices.ContainsFunc(s.Ipv6CidrBlockAssociationSet, func(a ec2types.SubnetIpv6CidrBlockAssociation) bool {
				state := ptr.Deref(a.Ipv6CidrBlockState, ec2types.SubnetCidrBlockState{}).State
				return state == ec2types.SubnetCidrBlockStateCodeAssociated || !slices.Contains(state.Values(), state)
			}),
		})
	}
	return subnets, nil
}
