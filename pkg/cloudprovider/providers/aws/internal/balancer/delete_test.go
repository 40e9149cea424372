package balancer

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

func (s *scene) wantRetry(err error, phrases ...string) {
	s.t.Helper()
	if _, retry := errors.AsType[*api.RetryError](err); !retry || !saysAll(err.Error(), phrases) {
		s.t.Errorf("got %v, want a retry that says %q", err, phrases)
	}
}

// Without a restart the call is refused. With one it takes effect first, as when the manager
// is killed before the answer comes.
func TestAFailureOfAnyCallLeavesNothingBehind(t *testing.T) {
	forEachKind(t, func(t *testing.T, s *scene, kind edit) {
		if len(s.lines) == 0 {
			s.AllowOnly(iam.Official())
		}
		service := webService(kind)
		story := []func() error{
			func() error { return s.try(service) },
			func() error { return s.try(edited(service, onPort(443, 31444), local)) },
			func() error { return s.tryDelete(service) },
		}
		for _, restart := range []bool{false, true} {
			for nth, reached := 1, true; reached; nth++ {
				s.restart(s.lines...)
				calls, failed := 0, ""
				s.Inject(func(call awstest.Call) *awstest.Fault {
					if calls++; calls != nth {
						return nil
					}
					failed = call.Action
					return &awstest.Fault{Code: "Injected", After: restart}
				})
				interrupted := slices.ContainsFunc(story, func(step func() error) bool { return step() != nil })
				if reached = failed != ""; reached != interrupted {
					t.Fatalf("call %d, %q, failed, and that the story did is %v", nth, failed, interrupted)
				}
				s.Inject(nil)
				if restart {
					s.restart(s.lines...)
				}
				s.delete(service)
				if s.wantNothingLeft(); t.Failed() {
					t.Fatalf("that was after call %d, %s, with restart=%v", nth, failed, restart)
				}
			}
		}
	})
}

func TestAKillAfterAnyWriteDoublesNothing(t *testing.T) {
	forEachKind(t, func(t *testing.T, s *scene, kind edit) {
		for _, service := range []*v1.Service{webService(kind), webService(kind, onPort(8443, 31444), local)} {
			s.ensure(service)
			want := s.picture()
			s.delete(service)
			if service.Spec.HealthCheckNodePort != 0 {
				s.ensure(webService(kind))
			}
			s.Inject(func(call awstest.Call) *awstest.Fault {
				if call.Mutates() {
					return &awstest.Fault{After: true}
				}
				return nil
			})
			for kills := 0; s.try(service) != nil; kills++ {
				if s.restart(s.lines...); kills > 20 {
					t.Fatal("the syncs make no progress")
				}
			}
			s.Inject(nil)
			s.wantExactly(want...)
			s.delete(service)
		}
	})
}

func TestLaggingReadsDoubleAndLeakNothing(t *testing.T) {
	forEachKind(t, func(_ *testing.T, s *scene, kind edit) {
		service := webService(kind)
		s.Lag(true)
		s.ensure(service)
		made := s.picture()
		if err := s.try(service); err != nil {
			s.wantRetry(err)
		}
		s.wantExactly(made...)
		s.wantRetry(s.tryDelete(service), "may not show it yet")
		s.restart(s.lines...)
		s.TakeOver()
		s.wantRetry(s.tryDelete(service), "last leader")

		s.Lag(false)
		s.restart(s.lines...)
		s.delete(service)
		s.wantNothingLeft()
	})
}

func TestAnEmptyReplyDestroysNothing(t *testing.T) {
	forEachKind(t, func(t *testing.T, s *scene, kind edit) {
		service, leaving := webService(kind, local), webService(kind, numbered(1), local)
		s.ensure(service)
		before := s.picture()
		s.TakeCalls()
		s.ensure(service)
		for _, action := range append(awstest.Actions(s.TakeCalls()), "elb:DescribeLoadBalancers", "elbv2:DescribeLoadBalancers", "elbv2:DescribeTargetGroups") {
			s.ensure(leaving)
			s.restart(s.lines...)
			s.Inject(func(call awstest.Call) *awstest.Fault {
				if call.Action == action {
					return &awstest.Fault{Empty: true}
				}
				return nil
			})
			// Either may fail. What counts is what they did.
			_ = s.tryDelete(leaving)
			_ = s.try(service)
			s.Inject(nil)
			s.delete(leaving)
			if s.wantExactly(before...); t.Failed() {
				t.Fatalf("that was with an empty reply to %s", action)
			}
		}
	})
}

// Once the balancer is gone, nothing but the list of target groups tells of those that are left.
func TestAnEmptyListOfTargetGroupsEndsNoDeletion(t *testing.T) {
	s := newScene(t)
	service := webService(nlb)
	s.ensure(service)
	for _, step := range []struct {
		action string
		fault  awstest.Fault
	}{{"elbv2:DeleteTargetGroup", awstest.Fault{}}, {"elbv2:DescribeTargetGroups", awstest.Fault{Empty: true}}} {
		s.Inject(func(call awstest.Call) *awstest.Fault {
			if call.Action == step.action {
				return &step.fault
			}
			return nil
		})
		s.restart(s.lines...)
		if s.tryDelete(service) == nil {
			t.Fatalf("the deletion ended, and left %q", s.picture())
		}
	}
	s.Inject(nil)
	s.delete(service)
	s.wantNothingLeft()
}

func TestAGroupInUseHoldsTheDeletionAndIsListedUntilItIsGone(t *testing.T) {
	s := newScene(t)
	service := webService()
	s.ensure(service)
	own := s.groupNamed(webClassicSG).GroupId
	release := s.HoldGroup(*own)
	for range 2 {
		s.wantRetry(s.tryDelete(service), *own, "a network interface still has it")
	}
	owned := must(s.ListOwnedBalancers(t.Context()))(s)
	if len(owned) != 1 || owned[0].ID != webBalancer || owned[0].OwnerUID != webUID || owned[0].Owner.String() != "ingress-nginx/web-front" {
		t.Errorf("owned: %+v", owned)
	}
	release()

	database := s.AddGroup("database", nil)
	usersRule := []ec2types.IpPermission{{IpProtocol: new("tcp"), FromPort: new(int32(5432)), ToPort: new(int32(5432)), UserIdGroupPairs: []ec2types.UserIdGroupPair{{GroupId: own}}}}
	must(s.EC2.AuthorizeSecurityGroupIngress(t.Context(), &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &database, IpPermissions: usersRule}))(s)
	s.wantRetry(s.tryDelete(service), "rules in "+database)
	must(s.EC2.RevokeSecurityGroupIngress(t.Context(), &ec2.RevokeSecurityGroupIngressInput{GroupId: &database, IpPermissions: usersRule}))(s)
	s.delete(service)
	s.wantExactly("group database")
}

func TestAProtectedBalancerKeepsItsTraffic(t *testing.T) {
	s := newScene(t)
	s.ensure(webService(nlb))
	before := s.picture()
	s.Inject(refuse("elbv2:DeleteLoadBalancer", "OperationNotPermitted"))
	if err := s.tryDelete(webService()); err == nil || !strings.Contains(err.Error(), "deletion protection") {
		t.Errorf("got %v", err)
	}
	s.wantExactly(before...)
}

func TestAUsersGroupsAreNeverEditedTaggedOrDeleted(t *testing.T) {
	s := newScene(t)
	given, extra := s.AddGroup("given", s.ClusterTags()), s.AddGroup("extra", nil)
	s.restart("ElbSecurityGroup = " + given)
	first, second := webService(annotate("extra-security-groups", extra)), webService(numbered(1), annotate("security-groups", given))
	s.settle(first)
	s.settle(second)
	s.want(webBalancer+" .* with extra,given$", "nodes admits all from given", "!given admits", "!shared")
	s.restart()
	s.delete(first)
	s.want("nodes admits all from given")
	s.delete(second)
	s.wantExactly("group extra", "group given")
	if len(s.groupNamed("extra").Tags) != 0 || len(s.groupNamed("given").Tags) != 1 {
		t.Error("a user's group was tagged")
	}
}

func TestANamesakeInAnotherClusterIsUntouched(t *testing.T) {
	for _, policy := range [][]string{nil, iam.Official()} {
		s := newScene(t, managed)
		s.AllowOnly(policy)
		s.ensure(webService(nlb))
		theirs := s.picture()

		s.restart(managed)
		s.account.Cluster.UID = "another"
		namesake := webService(nlb, func(s *v1.Service) { s.UID = "00000000-0000-4000-8000-000000000000" })
		s.addNode()
		s.nodes = s.nodes[1:]
		s.settle(namesake)
		if owned := must(s.ListOwnedBalancers(t.Context()))(s); len(owned) != 1 || owned[0].OwnerUID != namesake.UID {
			t.Errorf("owned: %+v", owned)
		}
		s.delete(namesake)
		s.wantExactly(theirs...)
	}
}

func TestAHandedOffBalancerRunsOnAndIsNoOrphan(t *testing.T) {
	forEachKind(t, func(t *testing.T, s *scene, kind edit) {
		listed := func() int { return len(must(s.ListOwnedBalancers(t.Context()))(s)) }
		s.ensure(webService(kind))
		before, handedOff := s.picture(), webService(annotate("type", "external"))
		s.wantNoWrites(func() {
			if plan := s.plan(handedOff); len(plan) == 0 || !strings.Contains(plan[0].Summary, handedOffTag) {
				t.Errorf("the plan is %+v", plan)
			}
		})
		if err := s.EnsureLoadBalancerDeleted(t.Context(), clusterName, handedOff); !errors.Is(err, upstream.ImplementedElsewhere) || listed() != 0 {
			t.Errorf("got %v, with %d listed", err, listed())
		}
		s.wantNoWrites(func() { _ = s.try(handedOff) })
		if plan := s.plan(handedOff); len(plan) > 0 {
			t.Errorf("a second plan has %+v", plan)
		}
		s.wantExactly(before...)
		if s.settle(webService(kind)); listed() != 1 {
			t.Error("the balancer was taken back, and is not listed")
		}
	})
}

func TestMoreServicesThanAGroupHasRulesShareOneRule(t *testing.T) {
	const count = 64
	s := newScene(t, managed)
	service := func(n int) *v1.Service { return webService(numbered(n), []edit{classic, classic, classic, nlb}[n%4]) }
	forAll := func(from int, act func(*v1.Service) error) {
		var all errgroup.Group
		all.SetLimit(16)
		for n := from; n < count; n++ {
			all.Go(func() error { return act(service(n)) })
		}
		s.check(all.Wait())
	}
	nodeRules := func() (rules []string) {
		return slices.DeleteFunc(s.picture(), func(line string) bool { return !strings.HasPrefix(line, "nodes admits") })
	}
	forAll(0, s.try)
	s.restart(managed)
	s.delete(service(0))
	if rules := nodeRules(); !slices.Equal(rules, []string{"nodes admits all from shared"}) {
		t.Errorf("the Nodes' rules are %q", rules)
	}
	forAll(1, s.tryDelete)
	s.wantNothingLeft()
}

func TestARuleThatServicesShareGoesWithTheLastOfThem(t *testing.T) {
	s := newScene(t, "ClusterServiceLoadBalancerHealthProbeMode = Shared")
	first, second := webService(nlb), webService(nlb, numbered(1))
	s.ensure(first)
	s.ensure(second)
	s.restart(s.lines...)
	s.delete(first)
	s.want("nodes admits tcp/10256 from 10.0.0.0/22", "nodes admits icmp/3", "!31443")
	s.restart(s.lines...)
	s.delete(second)
	s.wantNothingLeft()
}

func TestADeletionSparesWhatAServiceBeingMadeHasSeen(t *testing.T) {
	s := newScene(t, "ClusterServiceLoadBalancerHealthProbeMode = Shared")
	given := s.AddGroup("given", nil)
	for _, kind := range []edit{classic, nlb, annotate("security-groups", given)} {
		leaving, coming := webService(kind), webService(kind, numbered(1))
		s.ensure(leaving)
		d := must(s.prepare(t.Context(), s.newRequest(clusterName, coming), s.nodes, fallbacks{}))(s)
		s.delete(leaving)
		s.check(s.newRun(d.owner).apply(t.Context(), &d.plan))
		if left := s.plan(coming); len(left) > 0 {
			t.Errorf("the deletion took what the new Service needs: %v", left)
		}
		s.delete(coming)
		s.wantExactly("group given")
	}
}

// Orphans are found by tags, and a rule has none.
func TestNoRuleIsWrittenBeforeSomethingTagged(t *testing.T) {
	forEachKind(t, func(t *testing.T, s *scene, kind edit) {
		service := webService(kind, annotate("security-groups", s.AddGroup("given", nil)))
		if writes := s.writes(func() { s.ensure(service) }); !strings.Contains(writes[0], "CreateLoadBalancer") {
			t.Errorf("the writes are %v", writes)
		}
	})
}

func TestAFullGroupIsReportedAndAccessIsNotWidened(t *testing.T) {
	ranges := func(second, count int) (cidrs []string) {
		for i := range count {
			cidrs = append(cidrs, fmt.Sprintf("10.%d.%d.0/24", second, i))
		}
		return cidrs
	}
	s := newScene(t)
	if err := s.try(webService(nlb, from(ranges(1, 40)...))); !errors.Is(err, cloudprovider.ErrExhausted) || !strings.Contains(err.Error(), "fewer source ranges") {
		t.Errorf("got %v", err)
	}
	s.want("!^listener", "!0.0.0.0/0")
	s.settle(webService(nlb, from(ranges(1, 25)...)))
	s.settle(webService(nlb, from(ranges(2, 25)...)))
	s.want("from 10.2.24.0/24", `!from 10\.1\.`, "!0.0.0.0/0")
}

func TestADeletionTakesNoRuleFromAnotherClusterOrAnotherUserOfItsGroup(t *testing.T) {
	s := newScene(t, "[Tropopause]", "SharedNodeRule = false")
	s.ensure(webService())
	borrower := webService(numbered(1), annotate("security-groups", *s.groupNamed(webClassicSG).GroupId))
	s.ensure(borrower)
	must(s.EC2.AuthorizeSecurityGroupIngress(t.Context(), &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &s.NodeGroup, IpPermissions: []ec2types.IpPermission{{
		IpProtocol: new("-1"), UserIdGroupPairs: []ec2types.UserIdGroupPair{{GroupId: new(s.AddGroup("theirs", nil)), Description: new("tropopause.dev/rule/balancers=other")}},
	}}}))(s)
	s.restart(s.lines...)
	s.wantRetry(s.tryDelete(webService()), "balancer a00000001", "has it too")
	s.want("nodes admits all from " + webClassicSG)
	s.delete(borrower)
	s.delete(webService())
	s.wantExactly("group theirs", "nodes admits all from theirs")
}

func TestABalancerWithAGroupHoldsNoRuleOfOneWithout(t *testing.T) {
	s := newScene(t)
	s.ensure(webService(nlb))
	s.restart(managed)
	s.ensure(webService(nlb, numbered(1)))
	s.delete(webService())
	s.want("!nodes admits icmp")
}

func TestAnInventorySaysSoIfItMayNotReadTags(t *testing.T) {
	s := newScene(t)
	s.ensure(webService(nlb))
	s.AllowOnly(iam.Official())
	must(s.ListOwnedBalancers(s.listen()))(s)
	s.wantNotice(false, "allow elasticloadbalancing:DescribeTags")
}
