package balancer

import (
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

// officialScene lays out what the official provider leaves for a Service of webService's name.
func officialScene(t *testing.T, configLines ...string) (*scene, awstest.Official) {
	s := newScene(t, configLines...)
	return s, awstest.Official{
		Cloud: s.Cloud, Service: "ingress-nginx/web-front", Name: webBalancer, Port: 443, NodePort: 31443,
		Instances: []string{lastPart(&s.nodes[0].Spec.ProviderID)},
	}
}

// adopt wants no write and no change of address, under the official IAM policy and under ours.
func (s *scene) adopt(service *v1.Service, hostname string) {
	s.t.Helper()
	for _, policy := range [][]string{iam.Official(), nil} {
		s.AllowOnly(policy)
		s.restart(s.lines...)
		s.wantNoWrites(func() {
			s.update(service)
			if got := s.settle(service); got != hostname {
				s.t.Errorf("the address went from %s to %s", hostname, got)
			}
		})
	}
}

func TestAnOfficialClassicBalancerIsAdoptedAsItIs(t *testing.T) {
	s, official := officialScene(t)
	official.Certificate, official.Tags = s.AddCertificate(), map[string]string{"token": "x"}
	hostname := official.MakeClassic()
	// The official provider read none of these as they were meant.
	service := webService(dualStack(v1.IPFamilyPolicyRequireDualStack), annotate(
		"ssl-cert", official.Certificate, "backend-protocol", "HTTP", "additional-resource-tags", "token=x==",
		"internal", "true", "scheme", "internal", "eip-allocations", "eipalloc-1"))
	s.adopt(service, hostname)
	s.wantNotice(true, "to be internal, but it is public")
	s.wantNotice(false, "backend-protocol is not applied", "tropopause.dev/apply-all-settings=true")
	s.wantNotice(false, "second =")
	s.wantNotice(false, "IPv4 addresses only")
	s.wantNotice(false, "eip-allocations is only for network balancers")

	// What the official provider applied is applied.
	s.settle(edited(service, withPort(v1.ProtocolTCP, 80, 30080), annotate("ssl-ports", "443", "additional-resource-tags", "token=x==,team=a")))
	s.want("listener TCP/80", "listener SSL/443", "nodes admits all from k8s-elb", "!shared")
	if tags := s.tagsByPiece()["balancer"]; tags["team"] != "a" || tags["token"] != "x" || tags[serviceUIDTag] != "" {
		t.Errorf("the tags are %v", tags)
	}

	if got := s.settle(webService(optIn, annotate("ssl-cert", official.Certificate, "backend-protocol", "HTTP"))); got != hostname {
		t.Errorf("the address went from %s to %s", hostname, got)
	}
	s.want("listener HTTPS/443 to HTTP/31443", "nodes admits all from shared", "!from k8s-elb")
	s.delete(service)
	s.wantNothingLeft()
}

func TestAnOfficialNetworkBalancerIsAdoptedAsItIs(t *testing.T) {
	for name, lines := range map[string][]string{"without a group": nil, "with a group": {managed}} {
		t.Run(name, func(t *testing.T) {
			s, official := officialScene(t, lines...)
			official.TargetGroup, official.Source = webTargetGroup, "192.0.2.0/24"
			if lines != nil {
				official.Group = webNetworkSG
			}
			hostname := official.MakeNetwork()
			service := webService(nlb, from(official.Source), annotate(
				"healthcheck-timeout", "4", "healthcheck-unhealthy-threshold", "7", "additional-resource-tags", "team=a",
				"subnets", s.Subnets[0]+","+s.addSubnet("subnet-c", 2, nil), "proxy-protocol", "*", "connection-idle-timeout", "long"))
			s.adopt(service, hostname)
			for _, setting := range []string{"healthcheck-timeout", "healthcheck-unhealthy-threshold", "additional-resource-tags", "the move to the subnets"} {
				s.wantNotice(false, setting, "tropopause.dev/apply-all-settings=true")
			}
			s.wantNotice(false, "proxy-protocol is only for classic")

			if got := s.settle(edited(service, optIn)); got != hostname {
				t.Errorf("the address went from %s to %s", hostname, got)
			}
			s.want("within 4, 3 up, 7 down", "in subnet-a,subnet-c", "!10.0.4.0")
			if lines != nil {
				s.want("nodes admits all from shared", "!nodes admits (tcp|icmp)")
			}
			for piece, tags := range s.tagsByPiece() {
				if tags["team"] != "a" || tags[serviceUIDTag] != webUID {
					t.Errorf("the %s has %v", piece, tags)
				}
			}
		})
	}
}

func TestAllThatTheOfficialProviderMadeIsDeleted(t *testing.T) {
	for _, policy := range [][]string{iam.Official(), nil} {
		s, official := officialScene(t)
		s.AllowOnly(policy)
		// A change of type could leave both kinds. Old releases named target groups otherwise.
		official.MakeClassic()
		official.Group, official.TargetGroup, official.Source = webNetworkSG, "k8s-tg-0123456789", "192.0.2.0/24"
		official.MakeNetwork()
		s.delete(webService())
		s.wantNothingLeft()
	}
}

func TestTheSharedGroupCanBeUndoneBeforeGoingBack(t *testing.T) {
	s, official := officialScene(t)
	official.MakeClassic()
	want := s.picture()
	s.delete(webService())

	other := webService(numbered(1))
	s.ensure(webService())
	s.ensure(other)
	s.restart("[Tropopause]", "SharedNodeRule = false")
	s.settle(webService())
	s.want("nodes admits all from shared")
	s.settle(other)
	s.want("!shared")
	s.delete(other)
	if got := s.picture(); !slices.Equal(got, want) {
		t.Errorf("ours is\n%q\nand the official provider's\n%q", got, want)
	}
}

func TestWhatTheOfficialProviderLeftOddIsAdoptedToo(t *testing.T) {
	s, official := officialScene(t, "ClusterServiceLoadBalancerHealthProbeMode = Shared")
	ctx, given := t.Context(), s.AddGroup("given", nil)
	official.Certificate = s.AddCertificate()
	hostname := official.MakeClassic()
	// The balancer got the user's group and its own was left behind. The user admits it narrowly.
	must(s.Classic.ApplySecurityGroupsToLoadBalancer(ctx, &elb.ApplySecurityGroupsToLoadBalancerInput{LoadBalancerName: &official.Name, SecurityGroups: []string{given}}))(s)
	must(s.EC2.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &s.NodeGroup, IpPermissions: []ec2types.IpPermission{{
		IpProtocol: new("tcp"), FromPort: new(int32(10256)), ToPort: new(int32(32767)), UserIdGroupPairs: []ec2types.UserIdGroupPair{{GroupId: &given}},
	}}}))(s)
	must(s.Classic.ConfigureHealthCheck(ctx, &elb.ConfigureHealthCheckInput{LoadBalancerName: &official.Name, HealthCheck: &elbtypes.HealthCheck{
		Target: new("HTTP:10256/healthz"), Interval: new(int32(10)), Timeout: new(int32(5)), HealthyThreshold: new(int32(2)), UnhealthyThreshold: new(int32(6)),
	}}))(s)
	s.addSubnet("for-elb", 0, map[string]string{"kubernetes.io/role/elb": "1"})
	s.adopt(webService(annotate("security-groups", given, "healthcheck-port", "traffic-port", "internal", "true", "ssl-cert", strings.Replace(official.Certificate, "site", "SITE", 1))), hostname)
	s.wantNotice(false, "healthcheck-port is not applied")

	// An earlier Service of this name leaked its target group.
	s, official = officialScene(t)
	official.TargetGroup = webTargetGroup
	official.MakeNetwork()
	must(s.Network.DeleteLoadBalancer(ctx, &elbv2.DeleteLoadBalancerInput{LoadBalancerArn: new(s.networkARN())}))(s)
	must(s.EC2.RevokeSecurityGroupIngress(ctx, &ec2.RevokeSecurityGroupIngressInput{GroupId: &s.NodeGroup, IpPermissions: s.groupNamed("nodes").IpPermissions}))(s)
	official.TargetGroup, official.NodePort = "k8s-ingressn-webfront-0123456789", 31444
	s.adopt(webService(nlb, onPort(443, 31444), annotate("security-groups", "a-name")), official.MakeNetwork())
	s.wantNotice(false, "security-groups is not applied")
}
