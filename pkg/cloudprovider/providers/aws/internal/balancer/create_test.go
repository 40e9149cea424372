package balancer

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

func TestWhatIsMadeHasTheOfficialNamesAndDefaults(t *testing.T) {
	s := newScene(t)
	s.settle(webService())
	s.wantNoNotice()
	s.wantExactly(
		"classic "+webBalancer+" internet-facing in subnet-a,subnet-b with "+webClassicSG+",shared",
		"listener TCP/443 to TCP/31443", "probe TCP:31443 every 10 within 5, 2 up, 6 down", "target node-0",
		"group "+webClassicSG, webClassicSG+" admits tcp/443 from 0.0.0.0/0", webClassicSG+" admits icmp/3 from 0.0.0.0/0",
		"group shared", "nodes admits all from shared")
	if got := *s.groupNamed(webClassicSG).Description; got != "Security group for Kubernetes ELB "+webBalancer+" (ingress-nginx/web-front)" {
		t.Errorf("the group's description is %q", got)
	}
	s.delete(webService())

	s.settle(webService(nlb))
	common := []string{"listener TCP/443 to TCP/31443", "target group " + webTargetGroup + " for TCP/31443", "probe TCP:traffic-port every 30 within 10, 3 up, 3 down", "target node-0"}
	s.wantExactly(append(common,
		"network "+webBalancer+" internet-facing ipv4 in subnet-a,subnet-b with no group",
		"nodes admits tcp/31443 from 0.0.0.0/0 kubernetes.io/rule/nlb/client="+webBalancer, "nodes admits icmp/3 from 0.0.0.0/0 kubernetes.io/rule/nlb/mtu")...)
	s.delete(webService())

	s.restart(managed, "KubernetesClusterTag = demo")
	s.settle(webService(nlb))
	s.wantExactly(append(common,
		"network "+webBalancer+" internet-facing ipv4 in subnet-a,subnet-b with "+webNetworkSG+",shared",
		"group "+webNetworkSG, webNetworkSG+" admits tcp/443 from 0.0.0.0/0", webNetworkSG+" admits icmp/3 from 0.0.0.0/0",
		"group shared", "nodes admits all from shared")...)
	marks := map[string]string{
		"kubernetes.io/cluster/demo": "owned", "KubernetesCluster": "demo", "tropopause.dev/cluster-uid": "cluster-uid", "tropopause.dev/service-uid": webUID,
	}
	withName := func(key string) map[string]string {
		tags := maps.Clone(marks)
		tags[key] = "ingress-nginx/web-front"
		return tags
	}
	official := withName("kubernetes.io/service-name")
	want := map[string]map[string]string{"balancer": official, "target group": official, "listener": official, "group": withName("tropopause.dev/service")}
	if diff := cmp.Diff(want, s.tagsByPiece()); diff != "" {
		t.Error(diff)
	}
}

// Each step meets a provider that has just started, which is the costliest case. The official
// counts are those that make test-official measures.
func TestNoStepCostsMoreCallsThanWithTheOfficialProvider(t *testing.T) {
	for name, c := range map[string]struct {
		kind     edit
		official []int
	}{"classic": {classic, []int{19, 15, 5, 4, 9}}, "network": {nlb, []int{17, 19, 14, 13, 10}}} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			moved := webService(c.kind, onPort(8443, 31444))
			var counts []int
			for i, step := range []func(){
				func() { s.ensure(webService(c.kind)) },
				func() { s.ensure(moved) },
				func() { s.addNode(); s.update(moved) },
				func() { s.nodes = s.nodes[1:]; s.update(moved) },
				func() {
					s.want("target node-1", "!node-0", "listener TCP/8443 to TCP/31444", "!/443|31443")
					s.delete(moved)
				},
			} {
				s.restart()
				step()
				calls := s.TakeCalls()
				if counts = append(counts, len(calls)); len(calls) > c.official[i] {
					t.Errorf("step %d made %d calls, and the official provider %d: %v", i, len(calls), c.official[i], awstest.Actions(calls))
				}
			}
			t.Log("calls to create, change a port, add a Node, remove one and delete:", counts)
			s.wantNothingLeft()
		})
	}
}

func TestTheOfficialPolicyOnPlainMotoIsEnough(t *testing.T) {
	for _, lines := range [][]string{nil, {managed}} {
		s := sceneIn(t, awstest.NewPlain(t), lines...)
		s.AllowOnly(iam.Official())
		for _, kind := range []edit{classic, nlb} {
			for _, edits := range [][]edit{{}, {local, from("10.0.0.0/8"), withPort(v1.ProtocolTCP, 80, 30080)}, {onPort(8443, 31444)}} {
				service := webService(append(edits, kind)...)
				s.ensure(service)
				s.wantNoWrites(func() { s.ensure(service) })
			}
			s.want("listener TCP/8443 to TCP/31444", "!30080|31443|32000")
			s.delete(webService())
			s.wantNothingLeft()
		}
	}
}

func TestEveryListIsReadToItsLastPage(t *testing.T) {
	s := newScene(t, managed)
	s.addNode()
	s.PageSize(1)
	services := []*v1.Service{webService(numbered(1)), webService(numbered(2)), webService(nlb, withPort(v1.ProtocolTCP, 80, 30080))}
	for _, service := range services {
		s.settle(service)
	}
	s.want("in subnet-a,subnet-b", "target node-1")
	s.restart(managed)
	s.delete(services[0])
	s.delete(services[2])
	s.want("nodes admits all from shared", "!target group")
}

func TestClassicAnnotations(t *testing.T) {
	s := newScene(t)
	extra, certificate := s.AddGroup("extra", nil), s.AddCertificate()
	service := webService(withPort(v1.ProtocolTCP, 80, 30080), withPort(v1.ProtocolTCP, 8443, 30443), annotate(
		"internal", "true", "subnets", s.Subnets[1]+", "+s.Subnets[0], "extra-security-groups", extra,
		"ssl-cert", certificate, "ssl-ports", "https, 8443", "backend-protocol", "HTTP", "ssl-negotiation-policy", "Strict", "proxy-protocol", "*",
		"access-log-enabled", "true", "access-log-s3-bucket-name", "logs", "access-log-s3-bucket-prefix", "web", "access-log-emit-interval", "5",
		"connection-draining-enabled", "true", "connection-draining-timeout", "45", "connection-idle-timeout", "120", "cross-zone-load-balancing-enabled", "true",
		"healthcheck-protocol", "http", "healthcheck-port", "8080", "healthcheck-path", "/up", "healthcheck-interval", "20",
		"healthcheck-timeout", "7", "healthcheck-healthy-threshold", "4", "healthcheck-unhealthy-threshold", "5"))
	s.settle(service)
	s.wantNoNotice()
	s.want("internal in subnet-a,subnet-b with extra,k8s-elb-.*,shared",
		"HTTPS/443 to HTTP/31443 site-1 k8s-SSLNegotiationPolicy-Strict$", "HTTPS/8443 to HTTP/30443 site-1 k8s-SSL", "HTTP/80 to HTTP/30080$",
		"node port 30080 has k8s-proxyprotocol-enabled", "node port 31443 has", "probe HTTP:8080/up every 20 within 7, 4 up, 5 down")
	attributes := func() []any {
		a := must(s.Classic.DescribeLoadBalancerAttributes(t.Context(), &elb.DescribeLoadBalancerAttributesInput{LoadBalancerName: new(webBalancer)}))(s).LoadBalancerAttributes
		return []any{
			a.AccessLog.Enabled, a.ConnectionDraining.Enabled, a.CrossZoneLoadBalancing.Enabled, *a.ConnectionSettings.IdleTimeout,
			aws.ToString(a.AccessLog.S3BucketName), aws.ToString(a.AccessLog.S3BucketPrefix), aws.ToInt32(a.AccessLog.EmitInterval), aws.ToInt32(a.ConnectionDraining.Timeout),
		}
	}
	if diff := cmp.Diff([]any{true, true, true, int32(120), "logs", "web", int32(5), int32(45)}, attributes()); diff != "" {
		t.Error(diff)
	}

	renewed := edited(service, annotate("ssl-cert", s.AddCertificate()))
	if writes := s.writes(func() { s.settle(renewed) }); slices.Contains(writes, "elb:DeleteLoadBalancerListeners") {
		t.Errorf("a new certificate dropped connections: %v", writes)
	}
	s.AllowOnly(iam.Official())
	s.settle(edited(service, annotate("ssl-cert", s.AddCertificate())))
	s.want("HTTPS/443 to HTTP/31443 site-3 k8s-SSLNegotiationPolicy-Strict$")

	s.settle(webService(annotate("internal", "true", "ssl-cert", certificate, "backend-protocol", "ssl")))
	s.want("SSL/443 to SSL/31443 site-1$", "probe SSL:31443 every 10 within 5, 2 up, 6 down", "!node port", "!with extra", "!/80 ")
	if diff := cmp.Diff([]any{false, false, false, int32(60)}, attributes()[:4]); diff != "" {
		t.Error(diff)
	}
}

func TestNetworkAnnotations(t *testing.T) {
	s := newScene(t)
	s.addSubnet("subnet-c", 2, map[string]string{"Name": "edge"})
	service := webService(nlb, withPort(v1.ProtocolUDP, 514, 30514), from("192.0.2.7/24"), annotate(
		"subnets", "edge,"+s.Subnets[0], "eip-allocations", "eipalloc-1, eipalloc-2",
		"ssl-cert", s.AddCertificate(), "backend-protocol", "ssl", "ssl-negotiation-policy", "ELBSecurityPolicy-TLS-1-2-2017-01",
		"access-log-enabled", "true", "access-log-s3-bucket-name", "logs", "access-log-s3-bucket-prefix", "web", "cross-zone-load-balancing-enabled", "true",
		"target-group-attributes", "proxy_protocol_v2.enabled=true",
		"healthcheck-protocol", "https", "healthcheck-port", "8080", "healthcheck-path", "/up", "healthcheck-interval", "20",
		"healthcheck-timeout", "7", "healthcheck-healthy-threshold", "4", "healthcheck-unhealthy-threshold", "5"))
	s.settle(service)
	s.wantNoNotice()
	s.want("address eipalloc-1 in subnet-c", "address eipalloc-2 in subnet-a",
		"TLS/443 to TLS/31443 site-1 ELBSecurityPolicy-TLS-1-2-2017-01", "UDP/514 to UDP/30514", "probe HTTPS:8080/up every 20 within 7, 4 up, 5 down",
		"nodes admits tcp/31443 from 192.0.2.0/24 ", "nodes admits udp/30514 from 192.0.2.0/24 ", "nodes admits icmp/3 from 192.0.2.0/24 ", "!0.0.0.0/0",
		"nodes admits tcp/8080 from 10.0.0.0/22 kubernetes.io/rule/nlb/health="+webBalancer, "nodes admits tcp/8080 from 10.0.8.0/22", "!10.0.4.0")
	got := map[string]string{}
	for _, a := range must(s.Network.DescribeLoadBalancerAttributes(t.Context(), &elbv2.DescribeLoadBalancerAttributesInput{LoadBalancerArn: new(s.networkARN())}))(s).Attributes {
		got[*a.Key] = aws.ToString(a.Value)
	}
	group := must(s.Network.DescribeTargetGroups(t.Context(), &elbv2.DescribeTargetGroupsInput{}))(s).TargetGroups[0]
	for _, a := range must(s.Network.DescribeTargetGroupAttributes(t.Context(), &elbv2.DescribeTargetGroupAttributesInput{TargetGroupArn: group.TargetGroupArn}))(s).Attributes {
		got["group "+*a.Key] = aws.ToString(a.Value)
	}
	for key, want := range map[string]string{
		"access_logs.s3.enabled": "true", "access_logs.s3.bucket": "logs", "access_logs.s3.prefix": "web",
		"load_balancing.cross_zone.enabled": "true", "group proxy_protocol_v2.enabled": "true",
	} {
		if got[key] != want {
			t.Errorf("%s is %q, want %q", key, got[key], want)
		}
	}

	s.settle(edited(service, annotate("subnets", "edge,"+s.Subnets[0]+","+s.Subnets[1], "eip-allocations", "eipalloc-3,eipalloc-2,eipalloc-1")))
	s.want("address eipalloc-1 in subnet-c", "address eipalloc-2 in subnet-a", "address eipalloc-3 in subnet-b")
	s.ensure(edited(service, annotate("eip-allocations", "eipalloc-8,eipalloc-9")))
	s.wantNotice(true, "eip-allocations", "cannot change", "second Service")
	s.want("address eipalloc-1 in subnet-c", "address eipalloc-3 in subnet-b")
	s.delete(service)

	s.settle(webService(nlb, annotate("internal", "0.0.0.0/0", "private-ipv4-addresses", "10.0.0.9,10.0.4.9,10.0.8.9")))
	s.want(" internal ipv4", "address 10.0.0.9 in subnet-a", "address 10.0.4.9 in subnet-b")
}

func TestTCPAndUDPShareAPortAndAnAddress(t *testing.T) {
	dns := []edit{withPort(v1.ProtocolUDP, 53, 30053), withPort(v1.ProtocolTCP, 53, 30053)}
	s := newScene(t)
	s.wantRefusal(webService(dns...), "port 53 is UDP", "type to nlb")
	s.wantRefusal(webService(nlb, dns[0], withPort(v1.ProtocolTCP, 53, 30054)), "port 53", "same nodePort")
	service := webService(append(dns, nlb)...)
	s.settle(service)
	s.want("TCP_UDP/53 to TCP_UDP/30053", "TCP/443 to TCP/31443", "nodes admits udp/30053 from 0.0.0.0/0", "nodes admits tcp/30053 from 0.0.0.0/0", "nodes admits tcp/31443")
	s.delete(service)
	s.restart(managed)
	s.settle(service)
	s.want("k8s-.* admits udp/53 from", "k8s-.* admits tcp/53 from", "k8s-.* admits tcp/443 from", "!udp/443")
}

func TestDualStackIsWholeOrRefused(t *testing.T) {
	s := newScene(t)
	service := webService(nlb, dualStack(v1.IPFamilyPolicyRequireDualStack), from("192.0.2.0/24", "2001:db8::/32"))
	s.wantRefusal(service, "requires IPv6", "no IPv6 range in", s.Subnets[0])
	s.wantRefusal(webService(dualStack(v1.IPFamilyPolicyRequireDualStack)), "classic balancer has no IPv6")

	preferring := edited(service, dualStack(v1.IPFamilyPolicyPreferDualStack))
	s.settle(preferring)
	s.wantNotice(false, "IPv4 addresses only")
	s.want(" ipv4 in ", "!2001:db8")
	s.delete(preferring)

	s.addSubnet("six-a", 0, nil, awstest.WithIPv6())
	s.addSubnet("six-b", 1, nil, awstest.WithIPv6())
	s.settle(service)
	s.wantNoNotice()
	s.want("dualstack in six-a,six-b with "+webNetworkSG, "admits tcp/443 from 192.0.2.0/24", "admits tcp/443 from 2001:db8::/32", "admits icmpv6/2 from 2001:db8::/32",
		"nodes admits all from shared", "!/0")
	s.settle(webService(nlb))
	s.want("ipv4 in six-a,six-b", "!::")
	s.settle(edited(service, from()))
	s.want("dualstack", "admits tcp/443 from ::/0")
}

func TestBadInputIsRefusedBeforeAnyWrite(t *testing.T) {
	s := newScene(t)
	for phrase, bad := range map[string][]edit{
		"spec.sessionAffinity":                        {func(s *v1.Service) { s.Spec.SessionAffinity = v1.ServiceAffinityClientIP }},
		"spec.loadBalancerIP":                         {func(s *v1.Service) { s.Spec.LoadBalancerIP = "192.0.2.1" }},
		"no port with a node port":                    {onPort(443, 0)},
		"port 9 is SCTP":                              {nlb, withPort(v1.ProtocolSCTP, 9, 30009)},
		"item 2 of " + "service.beta":                 {annotate(v1.AnnotationLoadBalancerSourceRangesKey, "10.0.0.0/8,office")},
		"path that starts with /":                     {local, annotate("healthcheck-path", "healthz")},
		"less than the interval of 10":                {annotate("healthcheck-timeout", "10")},
		"idle-timeout is \"1h\"":                      {annotate("connection-idle-timeout", "1h")},
		"for a private balancer":                      {annotate("internl", "true")},
		"aws-load-balancer-scheme":                    {nlb, annotate("scheme", "internal")},
		`did you mean "nlb"`:                          {annotate("type", "NLB")},
		`"subnet-*", which is no subnet`:              {annotate("subnets", "subnet-*")},
		"has two subnets in":                          {annotate("subnets", s.Subnets[0]+","+s.AddSubnet(s.Zones[0], nil))},
		`"sg-0123" is not in the cluster's VPC`:       {annotate("security-groups", "sg-0123")},
		"has 1 items for 2 subnets":                   {nlb, annotate("eip-allocations", "eipalloc-1")},
		"which UDP ports do not allow":                {nlb, withPort(v1.ProtocolUDP, 53, 30053), annotate("target-group-attributes", "preserve_client_ip.enabled=false")},
		"cannot end TLS on it: leave it out of servi": {nlb, withPort(v1.ProtocolUDP, 443, 31443), annotate("ssl-cert", s.AddCertificate())},
	} {
		s.wantRefusal(webService(bad...), phrase)
	}
}

func TestAServiceForAnotherControllerIsLeftAlone(t *testing.T) {
	s := newScene(t)
	for _, kind := range []string{"external", "nlb-ip"} {
		service := webService(annotate("type", kind, "nlb-target-type", "ip", "healthcheck-interval", "nonsense"))
		s.wantNoWrites(func() {
			for _, err := range []error{
				s.try(service), s.UpdateLoadBalancer(t.Context(), clusterName, service, s.nodes), s.EnsureLoadBalancerDeleted(t.Context(), clusterName, service),
			} {
				if !errors.Is(err, upstream.ImplementedElsewhere) {
					t.Errorf("%s gave %v", kind, err)
				}
			}
		})
		s.wantNoNotice()
	}
}

func TestSourceRangesThatATemplateLeftEmptyMakeNoOpenBalancer(t *testing.T) {
	empty := annotate(v1.AnnotationLoadBalancerSourceRangesKey, " ")
	r := newRequest(owner{}, config.Balancers{}, webService(empty))
	if err := admit(r, nil); err == nil || !saysAll(err.Error(), []string{v1.AnnotationLoadBalancerSourceRangesKey, "remove"}) {
		t.Errorf("a new balancer gets %v", err)
	}
	if err := admit(r, &balancer{kind: annotation.Classic}); err != nil {
		t.Errorf("one that exists gets %v", err)
	}
	if err := admit(newRequest(owner{}, config.Balancers{}, webService(empty, from("192.0.2.0/24"))), nil); err != nil {
		t.Errorf("one with ranges in its spec gets %v", err)
	}
}
