package awstest

import (
	"fmt"
	"net/netip"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

// layout is what has been handed out so far.
type layout struct {
	subnets, certificates int
	privateTable          string
	ipv6                  netip.Prefix
}

func (c *Cloud) layOut() {
	c.t.Helper()
	ctx := c.t.Context()
	vpc, err := c.EC2.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: new("10.0.0.0/16")})
	c.check(err)
	c.VPC = *vpc.Vpc.VpcId
	gateway, err := c.EC2.CreateInternetGateway(ctx, &ec2.CreateInternetGatewayInput{})
	c.check(err)
	c.Gateway = *gateway.InternetGateway.InternetGatewayId
	_, err = c.EC2.AttachInternetGateway(ctx, &ec2.AttachInternetGatewayInput{InternetGatewayId: &c.Gateway, VpcId: &c.VPC})
	c.check(err)
	tables, err := c.EC2.DescribeRouteTables(ctx, &ec2.DescribeRouteTablesInput{Filters: []ec2types.Filter{account.Filter("vpc-id", c.VPC)}})
	c.check(err)
	c.MainTable = *tables.RouteTables[0].RouteTableId
	_, err = c.EC2.CreateRoute(ctx, &ec2.CreateRouteInput{RouteTableId: &c.MainTable, DestinationCidrBlock: new("0.0.0.0/0"), GatewayId: &c.Gateway})
	c.check(err)
	c.Subnets = []string{c.AddSubnet(c.Zones[0], c.ClusterTags()), c.AddSubnet(c.Zones[1], c.ClusterTags())}
	c.NodeGroup = c.AddGroup("nodes", c.ClusterTags())
}

// ClusterTags returns the tag that an installer puts on the cluster's resources.
func (c *Cloud) ClusterTags() map[string]string {
	return map[string]string{account.ClusterTagPrefix + c.ClusterID: "owned"}
}

func tagged(kind ec2types.ResourceType, tags account.Tags) []ec2types.TagSpecification {
	if len(tags) == 0 {
		return nil
	}
	return []ec2types.TagSpecification{{ResourceType: kind, Tags: tags.EC2()}}
}

// SubnetOption changes what AddSubnet makes.
type SubnetOption func(*subnetOptions)

type subnetOptions struct{ private, ipv6 bool }

// Private leaves a subnet without a route to the internet gateway.
func Private() SubnetOption { return func(o *subnetOptions) { o.private = true } }

// WithIPv6 gives a subnet an IPv6 range too.
func WithIPv6() SubnetOption { return func(o *subnetOptions) { o.ipv6 = true } }

// AddSubnet adds a public subnet with the next /22 of the VPC, and returns its ID.
func (c *Cloud) AddSubnet(zone string, tags map[string]string, options ...SubnetOption) string {
	c.t.Helper()
	var o subnetOptions
	for _, apply := range options {
		apply(&o)
	}
	index := c.layout.subnets
	c.layout.subnets++
	input := &ec2.CreateSubnetInput{
		VpcId: &c.VPC, AvailabilityZone: &zone, CidrBlock: new(fmt.Sprintf("10.0.%d.0/22", 4*index)),
		TagSpecifications: tagged(ec2types.ResourceTypeSubnet, tags),
	}
	if o.ipv6 {
		address := c.ipv6Range().Addr().As16()
		address[7] = byte(index)
		input.Ipv6CidrBlock = new(netip.PrefixFrom(netip.AddrFrom16(address), 64).String())
	}
	subnet, err := c.EC2.CreateSubnet(c.t.Context(), input)
	c.check(err)
	if o.private {
		if c.layout.privateTable == "" {
			c.layout.privateTable = c.AddTable(nil)
		}
		_, err := c.EC2.AssociateRouteTable(c.t.Context(), &ec2.AssociateRouteTableInput{
			RouteTableId: &c.layout.privateTable, SubnetId: subnet.Subnet.SubnetId,
		})
		c.check(err)
	}
	return *subnet.Subnet.SubnetId
}

func (c *Cloud) ipv6Range() netip.Prefix {
	c.t.Helper()
	if !c.layout.ipv6.IsValid() {
		block, err := c.EC2.AssociateVpcCidrBlock(c.t.Context(), &ec2.AssociateVpcCidrBlockInput{VpcId: &c.VPC, AmazonProvidedIpv6CidrBlock: new(true)})
		c.check(err)
		c.layout.ipv6, err = netip.ParsePrefix(*block.Ipv6CidrBlockAssociation.Ipv6CidrBlock)
		c.check(err)
	}
	return c.layout.ipv6
}

// AddTable adds a route table that no subnet uses, and returns its ID.
func (c *Cloud) AddTable(tags map[string]string) string {
	c.t.Helper()
	table, err := c.EC2.CreateRouteTable(c.t.Context(), &ec2.CreateRouteTableInput{
		VpcId: &c.VPC, TagSpecifications: tagged(ec2types.ResourceTypeRouteTable, tags),
	})
	c.check(err)
	return *table.RouteTable.RouteTableId
}

// AddGroup adds a security group, and returns its ID.
func (c *Cloud) AddGroup(name string, tags map[string]string) string {
	c.t.Helper()
	group, err := c.EC2.CreateSecurityGroup(c.t.Context(), &ec2.CreateSecurityGroupInput{
		VpcId: &c.VPC, GroupName: &name, Description: &name, TagSpecifications: tagged(ec2types.ResourceTypeSecurityGroup, tags),
	})
	c.check(err)
	return *group.GroupId
}

// AddCertificate returns a new ARN that both kinds of listener accept.
func (c *Cloud) AddCertificate() string {
	c.layout.certificates++
	// moto looks up only those of ACM.
	return fmt.Sprintf("arn:aws:iam::%s:server-certificate/site-%d", c.proxy.account, c.layout.certificates)
}

// Instance is a launched machine.
type Instance struct{ ID, Zone, PrivateDNSName, PrivateIP, ProviderID string }

// Launch starts cluster-tagged instances in the first subnet and NodeGroup.
func (c *Cloud) Launch(count int, edits ...func(*ec2.RunInstancesInput)) []Instance {
	c.t.Helper()
	input := &ec2.RunInstancesInput{
		MinCount: new(int32(count)), MaxCount: new(int32(count)),
		ImageId: new("ami-0123456789abcdef0"), InstanceType: ec2types.InstanceTypeM5Large,
		SubnetId: new(c.Subnets[0]), SecurityGroupIds: []string{c.NodeGroup},
		TagSpecifications: tagged(ec2types.ResourceTypeInstance, c.ClusterTags()),
	}
	for _, edit := range edits {
		edit(input)
	}
	reservation, err := c.EC2.RunInstances(c.t.Context(), input)
	c.check(err)
	var launched []Instance
	for _, i := range reservation.Instances {
		id, zone := *i.InstanceId, *i.Placement.AvailabilityZone
		launched = append(launched, Instance{
			ID: id, Zone: zone, PrivateDNSName: *i.PrivateDnsName, PrivateIP: *i.PrivateIpAddress,
			ProviderID: "aws:///" + zone + "/" + id,
		})
	}
	return launched
}

// AddInterface attaches a new network interface to an instance of the first zone, and
// returns its ID.
func (c *Cloud) AddInterface(instanceID string, deviceIndex int32) string {
	c.t.Helper()
	created, err := c.EC2.CreateNetworkInterface(c.t.Context(), &ec2.CreateNetworkInterfaceInput{SubnetId: &c.Subnets[0]})
	c.check(err)
	id := created.NetworkInterface.NetworkInterfaceId
	_, err = c.EC2.AttachNetworkInterface(c.t.Context(), &ec2.AttachNetworkInterfaceInput{
		InstanceId: &instanceID, NetworkInterfaceId: id, DeviceIndex: &deviceIndex,
	})
	c.check(err)
	return *id
}

// Node returns the instance's Node, named as a kubelet names it.
func (i Instance) Node() *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: i.PrivateDNSName}, Spec: v1.NodeSpec{ProviderID: i.ProviderID}}
}
