package balancer

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

func refuse(action, code string) func(awstest.Call) *awstest.Fault {
	return func(call awstest.Call) *awstest.Fault {
		if call.Action == action {
			return &awstest.Fault{Code: code}
		}
		return nil
	}
}

func TestTheProbeFollowsTheTrafficPolicyAndTheAddressStays(t *testing.T) {
	for name, c := range map[string]struct {
		kind  edit
		fault func(awstest.Call) *awstest.Fault
	}{
		"classic":                    {classic, nil},
		"network":                    {nlb, nil},
		"network with a fixed probe": {nlb, refuse("elbv2:ModifyTargetGroup", "InvalidConfigurationRequest")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.Inject(c.fault)
			address, before := s.settle(webService(c.kind)), s.picture()
			writes := s.writes(func() {
				if got := s.settle(webService(c.kind, local)); got != address {
					t.Errorf("the address went from %s to %s", address, got)
				}
			})
			if replaced := slices.Contains(writes, "elbv2:CreateTargetGroup"); replaced != (c.fault != nil) {
				t.Errorf("writes: %v", writes)
			}
			s.want("probe HTTP:32000/healthz every 10 ", "!probe TCP", "target node-0")
			s.settle(webService(c.kind))
			s.wantExactly(before...)
		})
	}
}

func TestTheSharedProbeYieldsToAnnotationsOnlyOnAClassicBalancer(t *testing.T) {
	s := newScene(t, "ClusterServiceLoadBalancerHealthProbeMode = Shared")
	s.settle(webService(annotate("healthcheck-path", "/up")))
	s.want("probe HTTP:10256/up every 10 ")
	s.delete(webService())
	s.settle(webService(nlb, annotate("healthcheck-path", "/up")))
	s.wantNotice(false, "are ignored", "Shared")
	s.want("probe HTTP:10256/healthz every 30 ")
}

func TestAnEditThatNeedsANewBalancerIsRefusedAndBackendsStayCurrent(t *testing.T) {
	for _, kinds := range [][2]edit{{classic, nlb}, {nlb, annotate("type", "")}} {
		s := newScene(t)
		service := webService(kinds[0])
		s.ensure(service)
		s.wantRefusal(edited(service, annotate("internal", "true"), withPort(v1.ProtocolTCP, 22, 30022)), "to be internal, but it is public", "second Service")
		retyped := edited(service, kinds[1])
		s.wantRefusal(retyped, "cannot be changed into that", "second Service")

		s.addNode(inGroups(s.AddGroup("new-nodes", s.ClusterTags())))
		s.update(edited(retyped, annotate("healthcheck-interval", "often")))
		s.want("target node-1", "new-nodes admits (all|tcp/31443) from")
		s.delete(retyped)
		s.wantExactly("group new-nodes")
	}
}

func TestWhatOnlyBlocksANewBalancerWarnsOnOneThatExists(t *testing.T) {
	s := newScene(t)
	s.ensure(webService())
	s.ensure(webService(annotate("internl", "true", "type", "NLB", "ssl-crt", "x"), withPort(v1.ProtocolTCP, 80, 30080)))
	s.wantNotice(false, "aws-load-balancer-internl", "for a private balancer")
	s.wantNotice(false, "aws-load-balancer-ssl-crt", "did you mean service.beta.kubernetes.io/aws-load-balancer-ssl-cert?")
	s.wantNotice(false, `"NLB"`)
	s.want("listener TCP/80")
}

func TestAListenerThatAWSRefusesLeavesTheOldOneRunning(t *testing.T) {
	s := newScene(t)
	s.AllowOnly(iam.Official())
	service := webService(annotate("ssl-cert", s.AddCertificate(), "ssl-negotiation-policy", "Strict"))
	s.ensure(service)
	before, bad := s.picture(), s.AddCertificate()
	s.Inject(func(call awstest.Call) *awstest.Fault {
		if call.Params.Get("Listeners.member.1.SSLCertificateId") == bad {
			return &awstest.Fault{Code: "CertificateNotFound"}
		}
		return nil
	})
	s.TakeCalls()
	err := s.try(edited(service, annotate("ssl-cert", bad)))
	if writes := awstest.Writes(s.Calls()); !account.Is(err, "CertificateNotFound") || slices.Contains(writes, "elb:DeleteLoadBalancerListeners") {
		t.Errorf("got %v, after %v", err, writes)
	}
	s.Inject(func(call awstest.Call) *awstest.Fault {
		if call.Params.Get("Listeners.member.1.Protocol") == "HTTPS" {
			return &awstest.Fault{Code: "InvalidConfigurationRequest"}
		}
		return nil
	})
	if err := s.try(edited(service, annotate("backend-protocol", "http"))); err == nil {
		t.Error("the refusal was not reported")
	}
	s.wantExactly(before...)
}

func TestDriftIsPlannedAndRepaired(t *testing.T) {
	forEachKind(t, func(t *testing.T, s *scene, kind edit) {
		ctx, service := t.Context(), webService(kind)
		isClassic := len(service.Annotations) == 0
		s.ensure(service)
		before := s.picture()
		for _, drift := range []struct {
			phrase string
			act    func() error
		}{
			{"listener", func() error {
				if isClassic {
					return errOf(s.Classic.DeleteLoadBalancerListeners(ctx, &elb.DeleteLoadBalancerListenersInput{LoadBalancerName: new(webBalancer), LoadBalancerPorts: []int32{443}}))
				}
				return errOf(s.Network.DeleteListener(ctx, &elbv2.DeleteListenerInput{ListenerArn: &s.listenerARNs()[0]}))
			}},
			{"allow", func() error {
				return errOf(s.EC2.RevokeSecurityGroupIngress(ctx, &ec2.RevokeSecurityGroupIngressInput{GroupId: &s.NodeGroup, IpPermissions: s.groupNamed("nodes").IpPermissions}))
			}},
			{"balancer " + webBalancer, func() error {
				if isClassic {
					return errOf(s.Classic.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerName: new(webBalancer)}))
				}
				return errOf(s.Network.DeleteLoadBalancer(ctx, &elbv2.DeleteLoadBalancerInput{LoadBalancerArn: new(s.networkARN())}))
			}},
		} {
			s.check(drift.act())
			s.wantNoWrites(func() {
				if plan := fmt.Sprint(s.plan(service)); !strings.Contains(plan, drift.phrase) {
					t.Errorf("the plan %s lacks %q", plan, drift.phrase)
				}
			})
			s.ensure(service)
			s.wantExactly(before...)
		}
	})
}

func TestABalancerGrowsIntoANewZoneUnlessItsSubnetsArePinned(t *testing.T) {
	for _, kind := range []edit{classic, nlb} {
		s := newScene(t)
		free, pinned := webService(kind), webService(kind, numbered(1), annotate("subnets", s.Subnets[0]+","+s.Subnets[1]))
		s.ensure(free)
		s.ensure(pinned)
		third := s.addSubnet("subnet-c", 2, s.ClusterTags())
		s.addNode(inSubnet(third))
		s.update(free)
		s.wantNoNotice()
		s.update(pinned)
		s.wantNotice(false, "Nodes in "+s.Zones[2]+" get no traffic", "aws-load-balancer-subnets")
		s.want(webBalancer+" .* in subnet-a,subnet-b,subnet-c with", "a00000001.* in subnet-a,subnet-b with")

		other := s.addSubnet("other-a", 0, nil)
		s.settle(edited(pinned, annotate("subnets", other+","+third)))
		s.want("a00000001.* in other-a,subnet-c with")
	}
}

func TestDiscoveryPrefersTheRoleThenTheClusterAndKeepsPrivateSubnetsPrivate(t *testing.T) {
	s := newScene(t)
	s.addSubnet("for-elb", 0, map[string]string{"kubernetes.io/role/elb": ""})
	s.addSubnet("for-internal", 0, map[string]string{"kubernetes.io/role/internal-elb": "1"}, awstest.Private())
	s.addSubnet("untagged", 1, nil)
	s.addSubnet("of-another-cluster", 2, map[string]string{"kubernetes.io/cluster/other": "owned", "kubernetes.io/role/elb": "1"})
	s.addSubnet("private-c", 2, map[string]string{"kubernetes.io/role/elb": "1"}, awstest.Private())
	s.settle(webService())
	s.settle(webService(numbered(1), annotate("internal", "true")))
	s.want("internet-facing in for-elb,subnet-b with", "internal in for-internal,private-c,subnet-b with")
}

func TestTagEditsReachEveryPieceAndSpareOtherPeoplesTags(t *testing.T) {
	forEachKind(t, func(t *testing.T, s *scene, kind edit) {
		s.ensure(webService(kind, annotate("additional-resource-tags", "team=a,token=x==,kubernetes.io/cluster/demo=shared")))
		work := s.newRun(owner{})
		work.Account = &account.Account{EC2: s.EC2, Classic: s.Classic, Network: s.Network}
		found := must(s.findEither(t.Context(), "classic", webBalancer))(s)
		s.check(work.tag(t.Context(), taggable{kind: found.kind, id: found.id}, account.Tags{"billing": "7"}))
		wantTags := func(team, token string) {
			t.Helper()
			pieces := s.tagsByPiece()
			for piece, tags := range pieces {
				if tags["team"] != team || tags["token"] != token || tags["kubernetes.io/cluster/demo"] != "owned" || pieces["balancer"]["billing"] != "7" {
					t.Errorf("the %s has %v", piece, tags)
				}
			}
		}
		wantTags("a", "x==")

		s.AllowOnly(append(iam.Official(), "elasticloadbalancing:DescribeTags"))
		service := webService(kind, annotate("additional-resource-tags", "team=b"))
		s.ensure(service)
		s.wantNotice(false, "remove the tags token", "elasticloadbalancing:RemoveTags")
		wantTags("b", "x==")

		s.AllowOnly(nil)
		s.restart(s.lines...)
		s.settle(service)
		wantTags("b", "")
		s.settle(webService(kind))
		wantTags("", "")
	})
}

func TestAClassicBalancersTagsAreEditedEvenIfTheyMayNotBeRead(t *testing.T) {
	s := newScene(t)
	s.AllowOnly(iam.Official())
	s.ensure(webService())
	s.settle(webService(annotate("additional-resource-tags", "team=a")))
	s.wantNotice(false, "allow elasticloadbalancing:DescribeTags")
	if tags := s.tagsByPiece()["balancer"]; tags["team"] != "a" {
		t.Errorf("the tags are %v", tags)
	}
}

func TestBackendsAreRunningInstancesOfTheClusterAndNoAnswerRemovesOne(t *testing.T) {
	for _, kind := range []edit{classic, nlb} {
		s := newScene(t)
		untagged := s.addNode(func(input *ec2.RunInstancesInput) { input.TagSpecifications = nil })
		stopped := s.addNode()
		must(s.EC2.StopInstances(t.Context(), &ec2.StopInstancesInput{InstanceIds: []string{lastPart(&stopped.Spec.ProviderID)}}))(s)
		s.nodes = append(s.nodes, &v1.Node{}, &v1.Node{Spec: v1.NodeSpec{ProviderID: "aws:///us-west-2a/i-0000000000000dead"}})
		s.nodes[0].Labels = map[string]string{"pool": "edge", "fast": "yes"}
		s.settle(webService(kind))
		s.wantNotice(false, "kubernetes.io/cluster/demo", lastPart(&untagged.Spec.ProviderID))
		s.want("target node-0", "!target node-[12]")

		s.restart()
		s.Inject(func(call awstest.Call) *awstest.Fault {
			if call.Action == "ec2:DescribeInstances" {
				return &awstest.Fault{NoItems: true}
			}
			return nil
		})
		s.wantNoWrites(func() { s.ensure(webService(kind, annotate("target-node-labels", "pool=edge,fast"))) })
		s.Inject(nil)
		s.update(webService(kind, annotate("target-node-labels", "pool=core")))
		s.wantNotice(false, "no Node has the labels")
		s.want("target node-0")
		s.nodes[1].Labels = map[string]string{"pool": "core"}
		s.update(webService(kind, annotate("target-node-labels", "pool=core")))
		s.want("!target node")
	}
}

func TestABalancerThatIsOfferedNoInstanceKeepsItsBackends(t *testing.T) {
	for _, kind := range []edit{classic, nlb} {
		s, service := newScene(t), webService(kind)
		nodes := s.nodes
		s.nodes = nil
		s.ensure(service)
		s.wantNoNotice()
		s.nodes = nodes
		s.ensure(service)

		// A Node that has registered again has no provider ID at first.
		for _, s.nodes = range [][]*v1.Node{nil, {{}}} {
			s.wantNoWrites(func() {
				s.update(service)
				s.wantNotice(false, "the backends stay")
				s.settle(service)
				s.wantNotice(false, "the backends stay")
			})
		}
		s.addNode()
		s.update(service)
		s.wantNoNotice()
		s.want("target node-1", "!target node-0")
	}
}

func TestAnInstanceWithNoClearGroupIsReportedAndTheRestIsDone(t *testing.T) {
	s := newScene(t)
	unclear := s.addNode(inGroups(s.NodeGroup, s.AddGroup("second", s.ClusterTags())))
	s.addNode(inGroups(s.AddGroup("only", nil)))
	s.addNode(inGroups(s.AddGroup("plain", nil), s.AddGroup("tagged", s.ClusterTags())))
	s.settle(webService())
	s.wantNotice(true, lastPart(&unclear.Spec.ProviderID), "exactly one security group")
	s.want("nodes admits", "only admits", "tagged admits", "!second admits", "!plain admits")
}

func TestNodeGroupsCanBeLeftAlone(t *testing.T) {
	s := newScene(t, "DisableSecurityGroupIngress = true")
	for _, kind := range []edit{classic, nlb} {
		s.settle(webService(kind))
		s.update(webService(kind))
		s.want("!nodes admits", "!shared", "target node-0")
		s.delete(webService())
	}
	s.wantNothingLeft()
}

// Whatever a balancer was, a sync leaves it as a new one would be, with nothing more to do.
func TestAnySequenceOfEditsConverges(t *testing.T) {
	forEachKind(t, func(t *testing.T, s *scene, kind edit) {
		certificate, userGroup := s.AddCertificate(), s.AddGroup("users", nil)
		choices := []edit{
			local, from("10.1.0.0/16", "10.2.0.0/16"), from("10.2.0.0/16"), onPort(8443, 31443), onPort(443, 31444), withPort(v1.ProtocolTCP, 80, 30080),
			annotate("ssl-cert", certificate), annotate("backend-protocol", "ssl"), annotate("healthcheck-port", "8080"), annotate("healthcheck-interval", "5"),
			annotate("subnets", s.Subnets[0]+","+s.addSubnet("subnet-c", 2, map[string]string{"kubernetes.io/cluster/other": "shared"})),
			annotate("security-groups", userGroup),
		}
		draw := rapid.SliceOfN(rapid.IntRange(0, len(choices)-1), 2, 5)
		pinned := webService(kind, annotate("subnets", s.Subnets[0]+","+s.Subnets[1]))
		s.settleAsPlanned(pinned)
		fresh := s.picture()
		for round := range 5 {
			service := pinned.DeepCopy()
			for _, i := range draw.Example(round + 10*len(t.Name())) {
				choices[i](service)
			}
			s.settleAsPlanned(service)
		}
		s.settleAsPlanned(pinned)
		unnamed := func(lines []string) []string {
			return slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "target group") })
		}
		if got := unnamed(s.picture()); !slices.Equal(got, unnamed(fresh)) {
			t.Errorf("the edits left a trace:\n%s", strings.Join(got, "\n"))
		}
	})
}

func TestTagChangesReachWhatIsWantedAndTouchNothingElse(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		tags := rapid.MapOf(rapid.StringMatching(`[a-d]{1,2}`), rapid.StringMatching(`[xy]?`))
		asked := func(label string) account.Tags {
			r := &request{owner: owner{cluster: account.Cluster{ID: "demo"}, uid: "uid"}}
			r.Tags = tags.Draw(t, label)
			return r.balancerTags()
		}
		seen, wanted := asked("before"), asked("after")
		seen["Foreign"] = "kept"
		set, remove := tagChanges(wanted, seen)
		for _, key := range remove {
			delete(seen, key)
		}
		for key, value := range set {
			seen[key] = value
		}
		if wanted["Foreign"] = "kept"; fmt.Sprint(seen) != fmt.Sprint(wanted) {
			t.Fatalf("got %v, want %v", seen, wanted)
		}
	})
}

func TestADeniedMoveKeepsTheRulesForProbesFromTheOldSubnets(t *testing.T) {
	s := newScene(t)
	s.AllowOnly(iam.Official())
	s.ensure(webService(nlb, local))
	s.ensure(webService(nlb, local, optIn, annotate("subnets", s.Subnets[0]+","+s.addSubnet("subnet-c", 2, nil))))
	s.wantNotice(false, "elasticloadbalancing:SetSubnets")
	s.want("in subnet-a,subnet-b", "nodes admits tcp/32000 from 10.0.4.0/22")
}

func TestUnreadableTagsOpenNoNodePort(t *testing.T) {
	s := newScene(t)
	s.AllowOnly(iam.Official())
	subnets := s.addSubnet("six-a", 0, nil, awstest.WithIPv6()) + "," + s.addSubnet("six-b", 1, nil, awstest.WithIPv6())
	s.settle(webService(nlb, dualStack(v1.IPFamilyPolicyRequireDualStack), annotate("subnets", subnets, "security-groups", s.AddGroup("given", nil))))
	s.want("nodes admits all from given", "!nodes admits tcp")
}

func TestABalancerDoesWithoutASharedGroupThatThePolicyForbids(t *testing.T) {
	s := newScene(t)
	s.Inject(func(call awstest.Call) *awstest.Fault {
		if strings.HasPrefix(call.Params.Get("GroupName"), "k8s-balancers-") {
			return &awstest.Fault{Code: "UnauthorizedOperation", Status: 403}
		}
		return nil
	})
	s.ensure(webService())
	s.wantNotice(false, "SharedNodeRule = false")
	s.want("nodes admits all from "+webClassicSG, "target node-0")
	s.Inject(nil)
	s.settle(webService())
	s.want("nodes admits all from shared", "!from "+webClassicSG)
}

func TestTheRuleForAGroupThatWasGivenUpGoesDespiteAKill(t *testing.T) {
	s := newScene(t)
	s.ensure(webService(annotate("security-groups", s.AddGroup("old", nil))))
	service := webService(annotate("security-groups", s.AddGroup("new", nil)))
	s.Inject(refuse("ec2:RevokeSecurityGroupIngress", "Injected"))
	if s.try(service) == nil {
		t.Fatal("nothing was revoked")
	}
	s.Inject(nil)
	s.restart()
	s.ensure(service)
	s.want("nodes admits all from new", "!from old")
}
