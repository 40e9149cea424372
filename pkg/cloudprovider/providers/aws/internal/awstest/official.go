package awstest

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
)

// Official lays out a one-port Service's balancer as the official provider leaves it, from
// that provider's names and formats and with none of ours.
type Official struct {
	Cloud *Cloud
	// Service is NAMESPACE/NAME, and Name the balancer's.
	Service, Name  string
	Port, NodePort int32
	Instances      []string
	// Source is the one source range. The default is everyone.
	Source string
	Tags   map[string]string
	// Certificate is for a classic balancer.
	Certificate string
	// TargetGroup and Group name a network balancer's. It has no group by default.
	TargetGroup, Group string
}

func (o Official) source() string { return cmp.Or(o.Source, "0.0.0.0/0") }

func (o Official) tags() map[string]string {
	tags := o.Cloud.ClusterTags()
	tags["kubernetes.io/service-name"] = o.Service
	maps.Copy(tags, o.Tags)
	return tags
}

func permit(protocol string, from, to int32, cidr, description string) ec2types.IpPermission {
	source := ec2types.IpRange{CidrIp: &cidr}
	if description != "" {
		source.Description = &description
	}
	return ec2types.IpPermission{IpProtocol: &protocol, FromPort: &from, ToPort: &to, IpRanges: []ec2types.IpRange{source}}
}

func (o Official) authorize(group string, permissions ...ec2types.IpPermission) {
	_, err := o.Cloud.EC2.AuthorizeSecurityGroupIngress(o.Cloud.t.Context(), &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &group, IpPermissions: permissions})
	o.Cloud.check(err)
}

func (o Official) makeGroup(name string) string {
	id := o.Cloud.AddGroup(name, o.Cloud.ClusterTags())
	o.authorize(id, permit("tcp", o.Port, o.Port, o.source(), ""), permit("icmp", 3, 4, o.source(), ""))
	return id
}

// MakeClassic returns the balancer's DNS name.
func (o Official) MakeClassic() string {
	c, ctx := o.Cloud, o.Cloud.t.Context()
	c.t.Helper()
	group := o.makeGroup("k8s-elb-" + o.Name)
	o.authorize(c.NodeGroup, ec2types.IpPermission{IpProtocol: new("-1"), UserIdGroupPairs: []ec2types.UserIdGroupPair{{GroupId: &group}}})
	listener := elbtypes.Listener{Protocol: new("tcp"), InstanceProtocol: new("tcp"), LoadBalancerPort: o.Port, InstancePort: &o.NodePort}
	if o.Certificate != "" {
		listener.Protocol, listener.SSLCertificateId = new("ssl"), &o.Certificate
	}
	input := &elb.CreateLoadBalancerInput{LoadBalancerName: &o.Name, Listeners: []elbtypes.Listener{listener}, Subnets: c.Subnets, SecurityGroups: []string{group}}
	for key, value := range o.tags() {
		input.Tags = append(input.Tags, elbtypes.Tag{Key: &key, Value: &value})
	}
	created, err := c.Classic.CreateLoadBalancer(ctx, input)
	c.check(err)
	_, err = c.Classic.ConfigureHealthCheck(ctx, &elb.ConfigureHealthCheckInput{LoadBalancerName: &o.Name, HealthCheck: &elbtypes.HealthCheck{
		Target: new(fmt.Sprint("TCP:", o.NodePort)), Interval: new(int32(10)), Timeout: new(int32(5)), HealthyThreshold: new(int32(2)), UnhealthyThreshold: new(int32(6)),
	}})
	c.check(err)
	for _, id := range o.Instances {
		_, err = c.Classic.RegisterInstancesWithLoadBalancer(ctx, &elb.RegisterInstancesWithLoadBalancerInput{LoadBalancerName: &o.Name, Instances: []elbtypes.Instance{{InstanceId: &id}}})
		c.check(err)
	}
	return *created.DNSName
}

// MakeNetwork returns the balancer's DNS name.
func (o Official) MakeNetwork() string {
	c, ctx := o.Cloud, o.Cloud.t.Context()
	c.t.Helper()
	input := &elbv2.CreateLoadBalancerInput{Name: &o.Name, Type: "network", Subnets: c.Subnets}
	for key, value := range o.tags() {
		input.Tags = append(input.Tags, elbv2types.Tag{Key: &key, Value: &value})
	}
	if o.Group != "" {
		input.SecurityGroups = []string{o.makeGroup(o.Group)}
	}
	created, err := c.Network.CreateLoadBalancer(ctx, input)
	c.check(err)
	groups, err := c.Network.CreateTargetGroup(ctx, &elbv2.CreateTargetGroupInput{
		Name: &o.TargetGroup, VpcId: &c.VPC, Port: &o.NodePort, Protocol: "TCP", TargetType: "instance", Tags: input.Tags,
		HealthCheckProtocol: "TCP", HealthCheckPort: new("traffic-port"), HealthCheckIntervalSeconds: new(int32(30)),
		HealthyThresholdCount: new(int32(3)), UnhealthyThresholdCount: new(int32(3)),
	})
	c.check(err)
	group := groups.TargetGroups[0].TargetGroupArn
	for _, id := range o.Instances {
		_, err = c.Network.RegisterTargets(ctx, &elbv2.RegisterTargetsInput{TargetGroupArn: group, Targets: []elbv2types.TargetDescription{{Id: &id, Port: &o.NodePort}}})
		c.check(err)
	}
	_, err = c.Network.CreateListener(ctx, &elbv2.CreateListenerInput{
		LoadBalancerArn: created.LoadBalancers[0].LoadBalancerArn, Port: &o.Port, Protocol: "TCP", Tags: input.Tags,
		DefaultActions: []elbv2types.Action{{Type: "forward", TargetGroupArn: group}},
	})
	c.check(err)

	o.authorize(c.NodeGroup,
		permit("tcp", o.NodePort, o.NodePort, o.source(), "kubernetes.io/rule/nlb/client="+o.Name), permit("icmp", 3, 4, o.source(), "kubernetes.io/rule/nlb/mtu"))
	if o.Source != "" {
		health := "kubernetes.io/rule/nlb/health=" + o.Name
		o.authorize(c.NodeGroup, permit("tcp", o.NodePort, o.NodePort, "10.0.0.0/22", health), permit("tcp", o.NodePort, o.NodePort, "10.0.4.0/22", health))
	}
	return *created.LoadBalancers[0].DNSName
}
