package awstest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

// contents gathers the lines of Contents.
type contents struct {
	*Cloud
	lines []string
}

// Contents returns a line for each balancer, security group, route and volume of the account,
// for each of their parts, and for each tag of an instance.
func (c *Cloud) Contents() []string {
	c.t.Helper()
	all := &contents{Cloud: c}
	all.groups()
	all.routes()
	all.volumes()
	all.tags()
	all.classic()
	all.network()
	slices.Sort(all.lines)
	return all.lines
}

func (c *contents) add(parts ...any) {
	words := make([]string, len(parts))
	for i, part := range parts {
		text, err := json.Marshal(part)
		c.check(err)
		words[i] = strings.Trim(string(text), `"`)
	}
	c.lines = append(c.lines, strings.Join(words, " "))
}

func (c *contents) inVPC() []ec2types.Filter {
	return []ec2types.Filter{account.Filter("vpc-id", c.VPC)}
}

func (c *contents) groups() {
	groups, err := c.EC2.DescribeSecurityGroups(c.t.Context(), &ec2.DescribeSecurityGroupsInput{Filters: c.inVPC()})
	c.check(err)
	for _, group := range groups.SecurityGroups {
		c.add("security group", group.GroupId, group.GroupName)
		for _, rule := range group.IpPermissions {
			ports := fmt.Sprintf("%s %d-%d", *rule.IpProtocol, aws.ToInt32(rule.FromPort), aws.ToInt32(rule.ToPort))
			for _, source := range rule.IpRanges {
				c.add("rule of", group.GroupName, ports, source)
			}
			for _, source := range rule.Ipv6Ranges {
				c.add("rule of", group.GroupName, ports, source)
			}
			for _, source := range rule.UserIdGroupPairs {
				c.add("rule of", group.GroupName, ports, source.GroupId)
			}
		}
	}
}

func (c *contents) routes() {
	tables, err := c.EC2.DescribeRouteTables(c.t.Context(), &ec2.DescribeRouteTablesInput{Filters: c.inVPC()})
	c.check(err)
	for _, table := range tables.RouteTables {
		for _, route := range table.Routes {
			c.add("route of", table.RouteTableId, route.DestinationCidrBlock, route.DestinationIpv6CidrBlock, route.GatewayId, route.NetworkInterfaceId)
		}
	}
}

func (c *contents) volumes() {
	volumes, err := c.EC2.DescribeVolumes(c.t.Context(), &ec2.DescribeVolumesInput{})
	c.check(err)
	for _, volume := range volumes.Volumes {
		c.add("volume", volume.VolumeId, volume.Size, volume.VolumeType, volume.AvailabilityZone)
		for _, attachment := range volume.Attachments {
			c.add("attachment of", volume.VolumeId, attachment.InstanceId, attachment.Device)
		}
		for _, tag := range volume.Tags {
			c.add("tag of", volume.VolumeId, tag.Key, tag.Value)
		}
	}
}

func (c *contents) tags() {
	tags, err := c.EC2.DescribeTags(c.t.Context(), &ec2.DescribeTagsInput{Filters: []ec2types.Filter{account.Filter("resource-type", "instance")}})
	c.check(err)
	for _, tag := range tags.Tags {
		c.add("tag of", tag.ResourceId, tag.Key, tag.Value)
	}
}

func (c *contents) classic() {
	balancers, err := c.Classic.DescribeLoadBalancers(c.t.Context(), &elb.DescribeLoadBalancersInput{})
	c.check(err)
	for _, balancer := range balancers.LoadBalancerDescriptions {
		name := balancer.LoadBalancerName
		c.add("classic balancer", name, balancer.SecurityGroups, balancer.HealthCheck)
		for _, listener := range balancer.ListenerDescriptions {
			c.add("listener of", name, listener)
		}
		for _, instance := range balancer.Instances {
			c.add("instance of", name, instance.InstanceId)
		}
	}
}

func (c *contents) network() {
	ctx := c.t.Context()
	balancers, err := c.Network.DescribeLoadBalancers(ctx, &elbv2.DescribeLoadBalancersInput{})
	c.check(err)
	for _, balancer := range balancers.LoadBalancers {
		c.add("network balancer", balancer.LoadBalancerName, balancer.SecurityGroups)
		listeners, err := c.Network.DescribeListeners(ctx, &elbv2.DescribeListenersInput{LoadBalancerArn: balancer.LoadBalancerArn})
		c.check(err)
		for _, listener := range listeners.Listeners {
			c.add("listener of", balancer.LoadBalancerName, listener.Protocol, listener.Port, listener.DefaultActions[0].TargetGroupArn)
		}
	}
	groups, err := c.Network.DescribeTargetGroups(ctx, &elbv2.DescribeTargetGroupsInput{})
	c.check(err)
	for _, group := range groups.TargetGroups {
		c.add("target group", group.TargetGroupName, group.Port, group.HealthCheckProtocol, group.HealthCheckPort, group.HealthCheckIntervalSeconds)
		targets, err := c.Network.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{TargetGroupArn: group.TargetGroupArn})
		c.check(err)
		for _, target := range targets.TargetHealthDescriptions {
			c.add("target of", group.TargetGroupName, target.Target.Id, target.Target.Port)
		}
	}
}
