package balancer

import (
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// observed is the part of AWS that bears on one Service. Syncs share its lists, so
// nothing in it is changed.
type observed struct {
	// name is the balancer's, which is nil if there is none.
	name     string
	balancer *balancer
	// tags are by a classic balancer's name, or by ARN. The map is nil if they may not be read.
	tags map[string]account.Tags
	// lastTags stand in for a classic balancer's then.
	lastTags map[string]string

	backends backends
	// groups, subnets and targetGroups are all those of the VPC.
	groups       []*group
	subnets      []subnet
	targetGroups []*targetGroup
	// takenNames are those of all target groups in the region.
	takenNames []string
	layout     layout
	// spareSubnet is the last resort of discovery.
	spareSubnet string

	classicAttributes elbtypes.LoadBalancerAttributes
	networkAttributes map[string]string
	listeners         []listener
	// targets and groupAttributes are by the ARNs of the Service's own target groups.
	targets         map[string][]target
	groupAttributes map[string]map[string]string
	// groupAttributesOff says why those could not be read.
	groupAttributesOff error
}

// balancer is one of either kind.
type balancer struct {
	kind annotation.Kind
	// id is a classic balancer's name, or a network balancer's ARN.
	id, name, hostname     string
	internal               bool
	subnets, zones, groups []string

	classic elbtypes.LoadBalancerDescription
	network elbv2types.LoadBalancer
}

func classicBalancer(d elbtypes.LoadBalancerDescription) *balancer {
	name := aws.ToString(d.LoadBalancerName)
	return &balancer{
		kind: annotation.Classic, id: name, name: name, hostname: aws.ToString(d.DNSName), internal: aws.ToString(d.Scheme) == "internal",
		subnets: d.Subnets, zones: d.AvailabilityZones, groups: d.SecurityGroups, classic: d,
	}
}

func networkBalancer(d elbv2types.LoadBalancer) *balancer {
	b := &balancer{
		kind: annotation.Network, id: aws.ToString(d.LoadBalancerArn), name: aws.ToString(d.LoadBalancerName), hostname: aws.ToString(d.DNSName),
		internal: d.Scheme == elbv2types.LoadBalancerSchemeEnumInternal, groups: d.SecurityGroups, network: d,
	}
	for _, zone := range d.AvailabilityZones {
		b.subnets, b.zones = append(b.subnets, aws.ToString(zone.SubnetId)), append(b.zones, aws.ToString(zone.ZoneName))
	}
	return b
}

func (b *balancer) dualStack() bool {
	return b != nil && b.network.IpAddressType == elbv2types.IpAddressTypeDualstack
}

// group is a security group.
type group struct {
	id, name string
	tags     account.Tags
	rules    []rule
}

// first returns nil if nothing matches.
func first[T any](all []*T, matches func(*T) bool) *T {
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i]
	}
	return nil
}

func (o *observed) group(id string) *group {
	return first(o.groups, func(g *group) bool { return g.id == id })
}

// ownGroup returns the group that was made for the Service's balancer of that kind, or nil.
func (o *observed) ownGroup(service owner, kind annotation.Kind) *group {
	name := service.groupName(kind)
	return first(o.groups, func(g *group) bool {
		// A network balancer's group has --cluster-name in its name, and that can change.
		return g.name == name || kind == annotation.Network && service.marks(g.tags) && g.name != service.groupName(annotation.Classic)
	})
}

func (o *observed) sharedGroup(cluster account.Cluster) *group {
	name := sharedGroupName(cluster)
	return first(o.groups, func(g *group) bool { return g.name == name && g.tags[sharedGroupTag] == cluster.ID })
}

// groupShape is what cannot change in a target group.
type groupShape struct {
	nodePort int32
	protocol string
	ipv6     bool
}

type targetGroup struct {
	groupShape
	arn, name string
	probe     annotation.Probe
	balancers []string
}

func targetGroupOf(g elbv2types.TargetGroup) *targetGroup {
	probe := annotation.Probe{
		Protocol: string(g.HealthCheckProtocol), Port: aws.ToString(g.HealthCheckPort),
		Interval: aws.ToInt32(g.HealthCheckIntervalSeconds), Timeout: aws.ToInt32(g.HealthCheckTimeoutSeconds),
		Healthy: aws.ToInt32(g.HealthyThresholdCount), Unhealthy: aws.ToInt32(g.UnhealthyThresholdCount),
	}
	if g.HealthCheckProtocol != elbv2types.ProtocolEnumTcp {
		probe.Path = aws.ToString(g.HealthCheckPath)
	}
	return &targetGroup{
		groupShape: groupShape{aws.ToInt32(g.Port), string(g.Protocol), g.IpAddressType == elbv2types.TargetGroupIpAddressTypeEnumIpv6},
		arn:        aws.ToString(g.TargetGroupArn), name: aws.ToString(g.TargetGroupName), probe: probe, balancers: g.LoadBalancerArns,
	}
}

type target struct {
	instance string
	port     int32
}

// listener is a network balancer's.
type listener struct {
	arn                           string
	port                          int32
	protocol, certificate, policy string
	targetGroup                   string
}

func listenerOf(l elbv2types.Listener) listener {
	found := listener{arn: aws.ToString(l.ListenerArn), port: aws.ToInt32(l.Port), protocol: string(l.Protocol)}
	if l.Protocol == elbv2types.ProtocolEnumTls {
		found.policy = aws.ToString(l.SslPolicy)
		if len(l.Certificates) > 0 {
			found.certificate = aws.ToString(l.Certificates[0].CertificateArn)
		}
	}
	for _, action := range l.DefaultActions {
		if found.targetGroup = aws.ToString(action.TargetGroupArn); found.targetGroup == "" && action.ForwardConfig != nil && len(action.ForwardConfig.TargetGroups) == 1 {
			found.targetGroup = aws.ToString(action.ForwardConfig.TargetGroups[0].TargetGroupArn)
		}
	}
	return found
}
