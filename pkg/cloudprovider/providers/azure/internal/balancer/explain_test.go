package balancer

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
)

func (s *scene) changesOf(service *v1.Service) []change {
	s.t.Helper()
	s.ResetCalls()
	changes, err := s.PlanLoadBalancer(s.t.Context(), s.name, service, s.offered())
	s.check(err)
	s.WantNoWrites()
	return changes
}

// facts are what the cloud has, by the words that a plan uses for each kind.
func (s *scene) facts(service *v1.Service) map[string][]string {
	facts := map[string][]string{"public IP": s.Names(s.Group.Network("publicIPAddresses")), "the balancer": s.Names(s.Group.Network("loadBalancers"))}
	for _, id := range []arm.ID{s.public, s.internal} {
		for kind, parts := range map[string][]string{
			"frontend": s.parts(id, service, "frontendIPConfigurations", "publicIPAddress.id", "privateIPAddress"),
			"rule for": s.parts(id, service, "loadBalancingRules", "frontendIPConfiguration.id", "backendPort", "enableFloatingIP"),
			"probe":    s.probes(id, service),
			"Nodes":    s.pool(id),
		} {
			for _, part := range parts {
				facts[kind] = append(facts[kind], id.Name()+" "+part)
			}
		}
	}
	for _, opening := range s.openings() {
		kind := map[bool]string{false: "security rules", true: "other clients"}[strings.Contains(opening, " Deny ")]
		facts[kind] = append(facts[kind], opening)
	}
	return facts
}

// ensureAsPlanned checks a plan against what a sync then adds to the cloud and takes from it.
func (s *scene) ensureAsPlanned(service *v1.Service, options ...option) (plan []change) {
	s.t.Helper()
	plan, before := s.changesOf(edit(service, options...)), s.facts(service)
	s.ensure(service)
	after, wrote := s.facts(service), len(s.Calls().Writes()) > 0
	if wrote != (len(plan) > 0) {
		s.t.Errorf("the plan was %+v, and the calls were:%s", plan, s.Calls())
	}
	for _, kind := range []string{"public IP", "the balancer", "frontend", "rule for", "probe", "Nodes", "security rules", "other clients"} {
		steps := slices.DeleteFunc(slices.Clone(plan), func(c change) bool {
			return !strings.Contains(c.Summary, kind) && (kind != "Nodes" || !strings.HasPrefix(c.Summary, "delete the balancer")) || strings.Contains(c.Summary, " tag")
		})
		gained, lost := without(after[kind], before[kind]), without(before[kind], after[kind])
		destructive := slices.ContainsFunc(steps, func(c change) bool { return c.Destructive })
		switch {
		case len(gained)+len(lost) > 0 && len(steps) == 0:
			s.t.Errorf("the cloud gained %q and lost %q, and the plan was %+v", gained, lost, plan)
		case len(gained)+len(lost) == 0 && len(steps) > 0 && kind != "rule for":
			s.t.Errorf("the plan claimed %+v, and nothing of that changed", steps)
		case kind != "other clients" && destructive != (len(lost) > 0):
			s.t.Errorf("the cloud lost %q, and the plan was %+v", lost, steps)
		}
		if kind == "security rules" {
			s.wantShown(steps, gained, func(c change) string { return c.New })
			s.wantShown(steps, lost, func(c change) string { return c.Old })
		}
	}
	return plan
}

func (s *scene) wantShown(steps []change, openings []string, side func(change) string) {
	s.t.Helper()
	for _, opening := range openings {
		_, value, _ := strings.Cut(opening, " Allow ")
		if !slices.ContainsFunc(steps, func(c change) bool { return strings.Contains(strings.ToLower(side(c)), strings.ToLower(value)) }) {
			s.t.Errorf("%q is not shown in %+v", opening, steps)
		}
	}
}

// tearDown removes what the cluster owns, knowing nothing of its Services or Nodes.
func (s *scene) tearDown() {
	s.t.Helper()
	s.nodes = nil
	s.restart()
	owned, err := s.ListOwnedBalancers(s.t.Context(), s.name)
	s.check(err)
	for _, o := range owned {
		s.remove(&v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: o.Owner.Namespace, Name: o.Owner.Name, UID: o.OwnerUID}})
	}
}

func texts(service *v1.Service, all ...any) (lines []string) {
	for _, item := range all {
		lines = append(lines, strings.ReplaceAll(fmt.Sprint(item), prefix(service), "P"))
	}
	return lines
}

func anys[T any](items []T) (all []any) {
	for _, item := range items {
		all = append(all, item)
	}
	return all
}

func TestThePlanOfANewServiceHasAllThatASyncThenDoes(t *testing.T) {
	s := newScene(t)
	s.join(s.AddUniformSet("set", 4).Machines...)
	web := service("web", from("198.51.100.0/24"), denyRest, with("azure-dns-label-name", "web"))
	same(t, "the plan", texts(web, anys(s.ensureAsPlanned(web))...), texts(web,
		change{Summary: "create the public IP kube-P", New: "IPv4 in the group sim-rg, DNS label web"},
		change{Summary: "create the balancer kube"},
		change{Summary: "add the frontend P", New: "public IP kube-P"},
		change{Summary: "add the rule for TCP/80", New: "frontend P, pool kube, backend port 80, floating IP on"},
		change{Summary: "add the probe of port 30080", New: "TCP:30080 every 5s, down after 2"},
		change{Summary: "add the pool kube"},
		change{Summary: "set the security rules of the new IPv4 address", Old: "none", New: "TCP/80 from 198.51.100.0/24"},
		change{Summary: "deny other clients of the new IPv4 address"},
		change{Summary: "add Nodes to the pool kube (set000000, set000001, set000002 and 2 more)", New: "set000000, set000001, set000002, set000003, vm"},
		change{Summary: "add scale sets to the pool kube (set)"},
	)...)
}

func TestAPlanShowsWhatItsSummariesDoNot(t *testing.T) {
	s := newScene(t, func(c *config.Settings) { c.Tags.Wanted = map[string]string{"team": "red"} })
	s.join(s.AddVM("leaver"))
	web := s.create("web", from("198.51.100.0/24"), with("azure-dns-label-name", "old"))
	s.restart(func(c *config.Settings) { c.Tags.Wanted = map[string]string{"team": "blue"} })
	metav1.SetMetaDataLabel(&s.nodes[1].ObjectMeta, v1.LabelNodeExcludeBalancers, "true")
	edit(web, denyRest, with("azure-dns-label-name", "new"), with("azure-load-balancer-tcp-idle-timeout", "30"),
		with("azure-load-balancer-health-probe-protocol", "http"), with("azure-load-balancer-health-probe-request-path", "/up"))
	same(t, "the plan", texts(web, anys(s.changesOf(web))...), texts(web,
		change{Summary: "set the tags of the public IP kube-P", Old: "team=red", New: "team=blue"},
		change{Summary: "set the DNS label of the public IP kube-P", Old: "old", New: "new", Destructive: true},
		change{Summary: "change the rule for TCP/80", Old: "idle timeout 4m", New: "idle timeout 30m"},
		change{Summary: "change the probe of port 30080", Old: "TCP:30080 every 5s, down after 2", New: "HTTP:30080/up every 5s, down after 2"},
		change{Summary: "set the balancer's tags", Old: "team=red", New: "team=blue"},
		change{Summary: "deny other clients of " + address(web), Destructive: true},
		change{Summary: "set the security group's tags", Old: "team=red", New: "team=blue"},
		change{Summary: "take machines out of the pool kube (leaver-nic)", Destructive: true},
	)...)
}

func TestAProbeThatTakesAnothersPlaceIsOneChange(t *testing.T) {
	const tcp, local = "TCP:30080 every 5s, down after 2", "HTTP:32000/healthz every 5s, down after 2"
	stored, web := &loadBalancer{}, service("web")
	step := func(what string, change option, want ...any) {
		t.Helper()
		r := newRequest(config.Settings{}, "kube", "", edit(web, change))
		l := open("/lb", stored)
		e, err := share{request: r, targets: []target{{family: v1.IPv4Protocol, publicIP: "/ip"}}, rules: r.rules(l)}.applyTo(l)
		if err != nil {
			t.Fatal(err)
		}
		got := slices.DeleteFunc(texts(web, anys(e.changes)...), func(text string) bool { return !strings.Contains(text, " the probe of ") })
		same(t, what, got, texts(web, want...)...)
	}
	step("a new Service", ports("TCP/80"), change{Summary: "add the probe of port 30080", New: tcp})
	step("another port", func(s *v1.Service) { s.Spec.Ports[0].Port = 81 },
		change{Summary: "rename the probe of port 30080", Old: "P-TCP-80", New: "P-TCP-81"})
	step("the Local policy", func(s *v1.Service) { localPolicy(s); s.Spec.HealthCheckNodePort = 32000 },
		change{Summary: "change the probe of port 32000", Old: tcp, New: local})
	step("no probe", func(s *v1.Service) {
		s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyCluster
		with("port_81_no_probe_rule", "true")(s)
	}, change{Summary: "remove the probe of port 32000", Old: local, Destructive: true})
}

func TestAnAdoptedBalancerIsDescribedFromABareService(t *testing.T) {
	s := newScene(t)
	web, o := service("web"), s.Official("kube")
	o.Outbound()
	o.Frontend(web, prefix(web), o.PublicIP(web, "", `"dnsSettings":{"domainNameLabel":"web"}`))
	o.Rule(prefix(web)+"-TCP-80", prefix(web), "Tcp", 80, o.Probe(prefix(web)+"-TCP-80", "Tcp", 30080, ""))
	o.Members(false, s.AddVM("member"))
	o.Allow(500, "IPv4_hash", "Tcp", "Internet", "80", address(web), "192.0.2.7")
	o.Allow(501, "IPv4_other", "Tcp", "Internet", "443", "192.0.2.7")
	s.ResetCalls()
	pieces, err := s.DescribeLoadBalancer(t.Context(), s.name, &v1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: web.Namespace, Name: web.Name, UID: web.UID}})
	s.check(err)
	s.WantNoWrites()
	same(t, "the pieces", texts(web, anys(pieces)...),
		"{load balancer kube public, shared by the cluster's Services}",
		"{frontend P public IP kube-P}",
		"{rule P-TCP-80 TCP/80, frontend P, pool kube, backend port 80, floating IP on}",
		"{probe P-TCP-80 TCP:30080 every 5s, down after 2}",
		"{backend pool kube 1 member}",
		"{public IP kube-P "+address(web)+", DNS label web}",
		"{security rule k8s-azure-lb_allow_IPv4_hash allows TCP/80 from Internet on "+address(web)+"}")
}

func TestATeardownClosesItsOwnNodesAndNoOtherClusters(t *testing.T) {
	s := newScene(t)
	s.join(s.AddUniformSet("set", 3).Machines...)
	other := emptyScene(t, s.Cloud)
	other.name, other.uid = "other", "cluster-2"
	theirs := s.AddVM("theirs")
	other.join(theirs)
	other.restart()
	other.create("web", noFloatingIP)
	s.create("web", noFloatingIP)
	s.tearDown()
	same(t, "openings", s.openings(), theirs.IPv4+" Allow Tcp/30080 from Internet")
}
