package balancer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
)

// stepCalls has, for each kind of step, the calls that carry it out and whether they take
// something away. With a question mark, only the values tell.
var stepCalls = []struct{ summary, calls, takesAway string }{
	{"^create security group", "CreateSecurityGroup", "no"},
	{"^delete security group .*k8s-balancers-", "(RevokeSecurityGroupIngress )*DeleteSecurityGroup", "yes"},
	{"^delete security group", "DeleteSecurityGroup", "yes"},
	{"^allow", "AuthorizeSecurityGroupIngress", "no"},
	{"^revoke", "RevokeSecurityGroupIngress", "yes"},
	{"^create .* balancer", "CreateLoadBalancer", "no"},
	{"^give the balancer the security groups", "(ApplySecurityGroupsToLoadBalancer|SetSecurityGroups)", "?"},
	{"^attach", "AttachLoadBalancerToSubnets", "no"},
	{"^detach", "DetachLoadBalancerFromSubnets", "yes"},
	{"^put the balancer in", "SetSubnets", "?"},
	{"^add the listener", "(CreateLoadBalancerListeners|CreateListener)", "no"},
	{"^remove the listener", "(DeleteListener|DeleteLoadBalancerListeners( DeleteLoadBalancerListeners)*)", "yes"},
	{"^change the listener", "(ModifyListener|((Create|Delete)LoadBalancerListeners )+CreateLoadBalancerListeners)", "yes"},
	{"^update the listener", "ModifyListener", "?"},
	{"^set the health check", "(ConfigureHealthCheck|ModifyTargetGroup)", "no"},
	{"^create target group", "CreateTargetGroup", "no"},
	{"^delete target group", "DeleteTargetGroup", "yes"},
	{"^register", "Register\\w+", "no"},
	{"^deregister", "Deregister\\w+", "yes"},
	{"^set the balancer's", "ModifyLoadBalancerAttributes", "no"},
	{"^set the tags", "(AddTags|CreateTags)", "no"},
}

// settleAsPlanned checks a plan against the calls that a sync then makes, and against what
// those add to the account and take from it.
func (s *scene) settleAsPlanned(service *v1.Service) (plan []step) {
	s.t.Helper()
	before := s.picture()
	s.wantNoWrites(func() { plan = s.plan(service) })
	writes := regexp.MustCompile(`\w+:`).ReplaceAllString(strings.Join(s.writes(func() { s.settle(service) }), " "), "")
	after := s.picture()

	var calls []string
	var olds, news string
	for _, planned := range plan {
		i := slices.IndexFunc(stepCalls, func(kind struct{ summary, calls, takesAway string }) bool {
			return regexp.MustCompile(kind.summary).MatchString(planned.Summary)
		})
		if i < 0 {
			s.t.Fatalf("the test does not know the step %q", planned.Summary)
		}
		calls = append(calls, stepCalls[i].calls)
		takesAway := stepCalls[i].takesAway == "yes" ||
			stepCalls[i].takesAway == "?" && len(without(idsIn(planned.Old), idsIn(planned.New))) > 0
		if planned.Destructive != takesAway || planned.Old != "" && planned.Old == planned.New {
			s.t.Errorf("the step is %+v", planned)
		}
		if olds, news = olds+" "+planned.Old, news+" "+planned.Summary+" "+planned.New; planned.Destructive {
			olds += " " + planned.Summary
		}
	}
	if !regexp.MustCompile("^" + strings.Join(calls, " ") + "$").MatchString(writes) {
		s.t.Errorf("the plan was %+v\nand the sync called %s", plan, writes)
	}
	for _, side := range []struct {
		told     string
		from, to []string
	}{{olds, before, after}, {news, after, before}} {
		for _, value := range without(valuesIn(side.from), valuesIn(side.to)) {
			if !strings.Contains(side.told, value) {
				s.t.Errorf("%q comes or goes, and the plan does not show it: %+v", value, plan)
			}
		}
	}
	return plan
}

func idsIn(text string) []string {
	return regexp.MustCompile(`(sg|subnet|k8s)-[\w-]+`).FindAllString(text, -1)
}

// valuesIn picks the ports and the probes' targets and periods from a picture.
func valuesIn(picture []string) (values []string) {
	for _, line := range picture {
		if strings.HasPrefix(line, "listener") || strings.HasPrefix(line, "probe") {
			values = append(values, regexp.MustCompile(`[A-Z]+/\d+|[A-Z]+:\S+|every \d+`).FindAllString(line, -1)...)
		}
	}
	return values
}

func TestAPlanShowsWhatItsSummariesDoNot(t *testing.T) {
	for name, c := range map[string]struct {
		kind       edit
		attributes step
	}{
		"classic": {annotate("connection-idle-timeout", "90"), step{Summary: "set the balancer's cross-zone balancing", Old: "cross-zone balancing=off", New: "cross-zone balancing=on"}},
		"network": {nlb, step{Summary: "set the balancer's load_balancing.cross_zone.enabled", Old: "load_balancing.cross_zone.enabled=false", New: "load_balancing.cross_zone.enabled=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.addNode()
			s.settleAsPlanned(webService(c.kind, annotate("additional-resource-tags", "team=a")))
			s.nodes = s.nodes[:1]
			plan := s.settleAsPlanned(webService(c.kind, annotate("additional-resource-tags", "team=b", "cross-zone-load-balancing-enabled", "true")))
			for _, want := range []step{c.attributes, {Summary: "set the tags team on the balancer", Old: "team=a", New: "team=b"}} {
				if !slices.Contains(plan, want) {
					t.Errorf("%+v lacks %+v", plan, want)
				}
			}
			s.want("!target node-1")
		})
	}
}

func TestAPlanListsTheTidyingOfSharedRules(t *testing.T) {
	s := newScene(t)
	s.settleAsPlanned(webService())
	s.settleAsPlanned(webService(annotate("security-groups", s.AddGroup("old", nil))))
	s.settleAsPlanned(webService(annotate("security-groups", s.AddGroup("new", nil))))
	s.want("nodes admits all from new", "!from old", "!shared")
}

func TestAPlanDoesNotRevokeWhatAnotherServiceHasClaimed(t *testing.T) {
	s := newScene(t)
	s.settle(webService(nlb, from("10.1.0.0/16")))
	s.plan(webService(nlb, numbered(1), from("10.1.0.0/16")))
	plan := s.settleAsPlanned(webService(nlb, from("10.2.0.0/16")))
	s.want("nodes admits icmp/3 from 10.1.0.0/16")
	if text := fmt.Sprint(plan); strings.Contains(text, "icmp/3 from 10.1.0.0/16") || !strings.Contains(text, "revoke tcp/31443 from 10.1.0.0/16") {
		t.Errorf("the plan is %s", text)
	}
}

func TestAnAdoptedBalancerIsDescribedFromABareService(t *testing.T) {
	for kind, want := range map[string][]string{
		"classic": {
			"classic balancer " + webBalancer + ": public, HOST, 1 instance", "listener TCP/443: to TCP/31443",
			"security group SG: " + webClassicSG + ", 2 rules", "rules in security group SG: all traffic from SG",
		},
		"network": {
			"network balancer " + webBalancer + ": public, HOST, active", "listener TCP/443: to " + webTargetGroup,
			"target group " + webTargetGroup + ": TCP/31443, 1 target", "rules in security group SG: tcp/31443 from 0.0.0.0/0",
		},
	} {
		s := newScene(t)
		official := awstest.Official{
			Cloud: s.Cloud, Service: "ingress-nginx/web-front", Name: webBalancer, TargetGroup: webTargetGroup,
			Port: 443, NodePort: 31443, Instances: []string{lastPart(&s.nodes[0].Spec.ProviderID)},
		}
		hostname := map[string]func() string{"classic": official.MakeClassic, "network": official.MakeNetwork}[kind]()
		s.settle(webService(numbered(1), nlb))
		bare := &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "ingress-nginx", Name: "web-front", UID: webUID}}
		var got []string
		s.wantNoWrites(func() {
			for _, piece := range must(s.DescribeLoadBalancer(t.Context(), clusterName, bare))(s) {
				line := strings.Replace(fmt.Sprintf("%s %s: %s", piece.Kind, piece.ID, piece.Detail), hostname, "HOST", 1)
				got = append(got, regexp.MustCompile(`sg-\w+`).ReplaceAllString(line, "SG"))
			}
		})
		if diff := gocmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", kind, diff)
		}
	}
}
