package routes_test

// These tests are of package awstest. They share this binary to save linking another.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	v2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/smithy-go"
	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func differs[T any](got, want T) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("(-want +got):\n%s", diff)
	}
	return nil
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if err := differs(got, want); err != nil {
		t.Error(err)
	}
}

// code is the API's error code, or empty for a success.
func code[T any](_ T, err error) string {
	if failure, ok := errors.AsType[smithy.APIError](err); ok {
		return failure.ErrorCode()
	} else if err != nil {
		return err.Error()
	}
	return ""
}

func TestProxyCountsFaultsAndDeniesOnlyTheProduct(t *testing.T) {
	c, ctx := awstest.New(t), t.Context()
	product, _ := c.Connect()
	group := &ec2.CreateSecurityGroupInput{VpcId: &c.VPC, GroupName: new("a"), Description: new("a")}
	always := func(f awstest.Fault) { c.Inject(func(awstest.Call) *awstest.Fault { return &f }) }
	always(awstest.Fault{Code: "Before"})
	same(t, code(product.EC2.CreateSecurityGroup(ctx, group)), "Before")
	always(awstest.Fault{After: true})
	same(t, code(product.EC2.CreateSecurityGroup(ctx, group)), "InternalError")
	same(t, code(c.EC2.CreateSecurityGroup(ctx, group)), "InvalidGroup.Duplicate")
	always(awstest.Fault{Empty: true})
	same(t, len(must(product.EC2.DescribeSubnets(ctx, nil)).Subnets), 0)
	same(t, code(product.Classic.DescribeLoadBalancers(ctx, nil)), "")
	impatient, giveUp := context.WithCancel(ctx)
	defer giveUp()
	c.Inject(func(awstest.Call) *awstest.Fault { giveUp(); return &awstest.Fault{Hang: true} })
	_, err := product.EC2.DescribeVpcs(impatient, nil)
	same(t, errors.Is(err, context.Canceled), true)
	c.Inject(nil)
	c.AllowOnly([]string{"elasticloadbalancing:DescribeLoadBalancers"})
	same(t, code(product.EC2.DescribeSubnets(ctx, nil)), "UnauthorizedOperation")
	same(t, code(product.Network.DescribeTargetGroups(ctx, nil)), "AccessDenied")
	same(t, code(product.Network.DescribeLoadBalancers(ctx, nil)), "")
	same(t, len(c.Calls()), 8)
	same(t, awstest.Writes(c.TakeCalls()), []string{"ec2:CreateSecurityGroup", "ec2:CreateSecurityGroup"})
	same(t, len(c.Calls()), 0)
}

func TestProxyPagesLagsAndCapsFilters(t *testing.T) {
	c, ctx := awstest.New(t), t.Context()
	product, _ := c.Connect()
	count := func(client *ec2.Client) int {
		return len(must(account.All(ctx, ec2.NewDescribeInstancesPaginator(client, nil), func(page *ec2.DescribeInstancesOutput) (all []ec2types.Instance) {
			for _, reservation := range page.Reservations {
				all = append(all, reservation.Instances...)
			}
			return all
		})))
	}
	old := c.Launch(5)[0]
	c.PageSize(2)
	c.Lag(true)
	fresh := []string{c.Launch(1, func(in *ec2.RunInstancesInput) { in.InstanceType = "p5.48xlarge" })[0].ID}
	same(t, []int{count(product.EC2), count(c.EC2), len(c.TakeCalls())}, []int{5, 6, 3})
	same(t, code(product.EC2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{InstanceIds: fresh})), "InvalidInstanceID.NotFound")
	c.Lag(false)
	topology := must(product.EC2.DescribeInstanceTopology(ctx, &ec2.DescribeInstanceTopologyInput{InstanceIds: append(fresh, old.ID)})).Instances
	same(t, []int{len(topology), len(topology[0].NetworkNodes)}, []int{1, 3})
	many := []ec2types.Filter{account.Filter("instance-id", slices.Repeat(fresh, 201)...)}
	same(t, code(c.EC2.DescribeInstances(ctx, &ec2.DescribeInstancesInput{Filters: many})), "FilterLimitExceeded")

	must(c.EC2.CreateNetworkInterface(ctx, &ec2.CreateNetworkInterfaceInput{SubnetId: &c.Subnets[0]}))
	attached := []ec2types.Filter{account.Filter("attachment.status", "attached"), account.Filter("vpc-id", c.VPC)}
	same(t, len(must(c.EC2.DescribeNetworkInterfaces(ctx, &ec2.DescribeNetworkInterfacesInput{Filters: attached})).NetworkInterfaces), 6)
}

func TestProxyHeedsTokensAndChecksAttachments(t *testing.T) {
	c, ctx := awstest.New(t), t.Context()
	create := func(token, zone string, size int32) (*ec2.CreateVolumeOutput, error) {
		return c.EC2.CreateVolume(ctx, &ec2.CreateVolumeInput{ClientToken: &token, AvailabilityZone: &zone, Size: &size})
	}
	a, b, far := must(create("a", c.Zones[0], 1)).VolumeId, must(create("b", c.Zones[0], 1)).VolumeId, must(create("far", c.Zones[1], 1)).VolumeId
	same(t, must(create("a", c.Zones[0], 1)).VolumeId, a)
	same(t, code(create("a", c.Zones[0], 2)), "IdempotentParameterMismatch")
	instance := c.Launch(1)[0].ID
	attach := func(volume *string, device string) string {
		return code(c.EC2.AttachVolume(ctx, &ec2.AttachVolumeInput{VolumeId: volume, InstanceId: &instance, Device: &device}))
	}
	c.AttachLimit(1)
	same(t, []string{attach(far, "/dev/sdb"), attach(a, "/dev/sdb"), attach(a, "/dev/sdc"), attach(b, "/dev/sdb"), attach(b, "/dev/sdc")},
		[]string{"InvalidVolume.ZoneMismatch", "", "VolumeInUse", "InvalidParameterValue", "AttachmentLimitExceeded"})
	must(c.EC2.DetachVolume(ctx, &ec2.DetachVolumeInput{VolumeId: a}))
	same(t, attach(b, "/dev/sdb"), "")
	must(c.EC2.DeleteVolume(ctx, &ec2.DeleteVolumeInput{VolumeId: a}))
	same(t, code(create("a", c.Zones[0], 1)), "IdempotentParameterMismatch")
}

func TestProxyKeepsClassicSettingsAndGroupsInUse(t *testing.T) {
	c, ctx := awstest.New(t), t.Context()
	name, group := new("web"), c.AddGroup("web", nil)
	plain := func(port int32) elbtypes.Listener {
		return elbtypes.Listener{Protocol: new("TCP"), LoadBalancerPort: port, InstancePort: new(30000 + port)}
	}
	must(c.Classic.CreateLoadBalancer(ctx, &elb.CreateLoadBalancerInput{
		LoadBalancerName: name, Subnets: c.Subnets, SecurityGroups: []string{group}, Listeners: []elbtypes.Listener{plain(1), plain(2)},
	}))
	must(c.Classic.CreateLoadBalancerListeners(ctx, &elb.CreateLoadBalancerListenersInput{LoadBalancerName: name, Listeners: []elbtypes.Listener{{
		Protocol: new("SSL"), InstanceProtocol: new("TCP"), LoadBalancerPort: 443, InstancePort: new(int32(30443)), SSLCertificateId: new(c.AddCertificate()),
	}}}))
	must(c.Classic.DeleteLoadBalancerListeners(ctx, &elb.DeleteLoadBalancerListenersInput{LoadBalancerName: name, LoadBalancerPorts: []int32{1, 2}}))
	must(c.Classic.CreateLoadBalancerPolicy(ctx, &elb.CreateLoadBalancerPolicyInput{LoadBalancerName: name, PolicyName: new("p"), PolicyTypeName: new("ProxyProtocolPolicyType")}))
	must(c.Classic.SetLoadBalancerPoliciesForBackendServer(ctx, &elb.SetLoadBalancerPoliciesForBackendServerInput{
		LoadBalancerName: name, InstancePort: new(int32(30443)), PolicyNames: []string{"p"},
	}))
	got := must(c.Classic.DescribeLoadBalancers(ctx, nil)).LoadBalancerDescriptions[0]
	same(t, fmt.Sprintln(len(got.ListenerDescriptions), *got.ListenerDescriptions[0].Listener.InstanceProtocol, got.BackendServerDescriptions[0].PolicyNames), "1 TCP [p]\n")

	deleteGroup := func() string {
		return code(c.EC2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: &group}))
	}
	same(t, deleteGroup(), "DependencyViolation")
	must(c.Classic.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerName: name}))
	rule := []ec2types.IpPermission{{IpProtocol: new("-1"), UserIdGroupPairs: []ec2types.UserIdGroupPair{{GroupId: &group}}}}
	must(c.EC2.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &c.NodeGroup, IpPermissions: rule}))
	same(t, deleteGroup(), "DependencyViolation")
	must(c.EC2.RevokeSecurityGroupIngress(ctx, &ec2.RevokeSecurityGroupIngressInput{GroupId: &c.NodeGroup, IpPermissions: rule}))
	release := c.HoldGroup(group)
	same(t, deleteGroup(), "DependencyViolation")
	release()
	same(t, deleteGroup(), "")
}

func TestProxyKeepsNetworkBalancerSettings(t *testing.T) {
	c, ctx := awstest.New(t), t.Context()
	input := &elbv2.CreateLoadBalancerInput{
		Name: new("web"), Type: "network", SecurityGroups: []string{c.AddGroup("web", nil)},
		SubnetMappings: []v2types.SubnetMapping{{SubnetId: &c.Subnets[0], AllocationId: new("eipalloc-1")}},
	}
	arn := must(c.Network.CreateLoadBalancer(ctx, input)).LoadBalancers[0].LoadBalancerArn
	again := must(c.Network.CreateLoadBalancer(ctx, input)).LoadBalancers[0]
	same(t, []string{*again.LoadBalancerArn, *again.AvailabilityZones[0].LoadBalancerAddresses[0].AllocationId}, []string{*arn, "eipalloc-1"})
	input.Scheme = "internal"
	same(t, code(c.Network.CreateLoadBalancer(ctx, input)), "DuplicateLoadBalancerName")
	same(t, code(c.EC2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: &input.SecurityGroups[0]})), "DependencyViolation")
	dualStack := &elbv2.SetIpAddressTypeInput{LoadBalancerArn: arn, IpAddressType: "dualstack"}
	same(t, code(c.Network.SetIpAddressType(ctx, dualStack)), "ValidationError")
	subnets := []string{c.AddSubnet(c.Zones[2], nil, awstest.WithIPv6(), awstest.Private())}
	ranges := must(c.EC2.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{SubnetIds: subnets})).Subnets[0].Ipv6CidrBlockAssociationSet
	same(t, ranges[0].Ipv6CidrBlockState.State, "associated")
	must(c.Network.SetSubnets(ctx, &elbv2.SetSubnetsInput{LoadBalancerArn: arn, Subnets: subnets}))
	must(c.Network.SetIpAddressType(ctx, dualStack))
	moved := must(c.Network.DescribeLoadBalancers(ctx, nil)).LoadBalancers[0]
	same(t, []string{*moved.AvailabilityZones[0].ZoneName, string(moved.IpAddressType)}, []string{c.Zones[2], "dualstack"})

	createGroup := func(name string, port int32) (*elbv2.CreateTargetGroupOutput, error) {
		return c.Network.CreateTargetGroup(ctx, &elbv2.CreateTargetGroupInput{Name: &name, Port: &port, Protocol: "TCP", VpcId: &c.VPC})
	}
	forward := func(name string) []v2types.Action {
		return []v2types.Action{{Type: "forward", TargetGroupArn: must(createGroup(name, 30000)).TargetGroups[0].TargetGroupArn}}
	}
	listen := func(group string) (*elbv2.CreateListenerOutput, error) {
		return c.Network.CreateListener(ctx, &elbv2.CreateListenerInput{LoadBalancerArn: arn, Port: new(int32(443)), Protocol: "TCP", DefaultActions: forward(group)})
	}
	listener := must(listen("a")).Listeners[0].ListenerArn
	same(t, must(listen("a")).Listeners[0].ListenerArn, listener)
	same(t, []string{code(listen("b")), code(createGroup("a", 30001))}, []string{"DuplicateListener", "DuplicateTargetGroupName"})
	certificate := c.AddCertificate()
	must(c.Network.ModifyListener(ctx, &elbv2.ModifyListenerInput{
		ListenerArn: listener, Protocol: "TLS", Certificates: []v2types.Certificate{{CertificateArn: &certificate}}, DefaultActions: forward("b"),
	}))
	secure := must(c.Network.DescribeListeners(ctx, &elbv2.DescribeListenersInput{LoadBalancerArn: arn})).Listeners[0]
	same(t, []string{string(secure.Protocol), aws.ToString(secure.Certificates[0].CertificateArn)}, []string{"TLS", certificate})
	links := func(of *string) (names []string) {
		for _, group := range must(c.Network.DescribeTargetGroups(ctx, &elbv2.DescribeTargetGroupsInput{LoadBalancerArn: of})).TargetGroups {
			names = append(names, fmt.Sprint(*group.TargetGroupName, len(group.LoadBalancerArns)))
		}
		return names
	}
	same(t, [][]string{links(nil), links(arn)}, [][]string{{"a0", "b1"}, {"b1"}})
	must(c.Network.DeleteLoadBalancer(ctx, &elbv2.DeleteLoadBalancerInput{LoadBalancerArn: arn}))
	same(t, links(nil), []string{"a0", "b0"})
}

func TestProxyHoldsRoutesToTheRules(t *testing.T) {
	s := newScene(t, 1)
	machines := s.Launch(2)
	second := s.AddInterface(machines[1].ID, 1)
	create := func(destination string, instance, nic *string) string {
		return code(s.EC2.CreateRoute(t.Context(), &ec2.CreateRouteInput{
			RouteTableId: &s.tables[0], DestinationCidrBlock: &destination, InstanceId: instance, NetworkInterfaceId: nic,
		}))
	}
	s.RouteQuota(2)
	same(t, []string{
		create(rangeA, &machines[0].ID, nil), create(rangeA, nil, &second), create(rangeB, &machines[1].ID, nil),
		create(rangeB, nil, &second), create(rangeC, nil, &second),
	}, []string{"", "RouteAlreadyExists", "InvalidInstanceID", "", "RouteLimitExceeded"})
	must(s.EC2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: []string{machines[0].ID}}))
	same(t, s.in(s.tables[0]), targets{rangeA: "blackhole", rangeB: machines[1].ID})
}
