package local

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/internal/proptest"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

func webService() *v1.Service {
	return &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web", UID: "1234"},
		Spec: v1.ServiceSpec{
			Type:       v1.ServiceTypeLoadBalancer,
			IPFamilies: []v1.IPFamily{v1.IPv4Protocol},
			Ports:      []v1.ServicePort{{Protocol: v1.ProtocolUDP, Port: 18053, NodePort: 30001}, {Protocol: v1.ProtocolTCP, Port: 18053, NodePort: 30002}},
		},
	}
}

func TestABalancerFollowsItsServiceAndKeepsItsAddress(t *testing.T) {
	c, p := start(t)
	ctx, service, instance := t.Context(), webService(), c.AddInstance(t, "node", "a")
	nodes := []*v1.Node{nodeWith("new", ""), nodeWith("foreign", "aws:///a/i-1"), nodeWith("lost", "local://a/unknown"), nodeOf(instance)}
	status := must(p.EnsureLoadBalancer(ctx, "", service, nodes))(t)
	actual := func() cloudapi.Balancer { return must(c.Admin.GetBalancer(ctx, "svc-1234"))(t) }

	equal(t, "status", []v1.LoadBalancerIngress{{IP: actual().Address.String(), IPMode: new(v1.LoadBalancerIPModeProxy)}}, status.Ingress)
	want := cloudapi.BalancerSpec{
		Name: "svc-1234",
		Tags: cloudapi.Tags{"tropopause.dev/cluster": "test", "tropopause.dev/service-uid": "1234", "tropopause.dev/service": "default/web"},
		BalancerConfig: cloudapi.BalancerConfig{
			Listeners:   []cloudapi.Listener{{Protocol: cloudapi.TCP, Port: 18053, BackendPort: 30002}, {Protocol: cloudapi.UDP, Port: 18053, BackendPort: 30001}},
			HealthCheck: cloudapi.HealthCheck{Port: 10256, Path: "/healthz"},
		},
		Backends: []string{instance.ID, "unknown"},
	}
	equal(t, "the new balancer", want, actual().BalancerSpec)

	service.Spec.ExternalTrafficPolicy, service.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, 30003
	service.Spec.SessionAffinity, service.Spec.LoadBalancerIP = v1.ServiceAffinityClientIP, status.Ingress[0].IP
	service.Annotations = map[string]string{v1.AnnotationLoadBalancerSourceRangesKey: "fd00::/8, 127.0.0.1/24"}
	service.Spec.IPFamilies = append(service.Spec.IPFamilies, v1.IPv6Protocol)
	service.Spec.IPFamilyPolicy = new(v1.IPFamilyPolicyPreferDualStack)
	want.HealthCheck.Port, want.AffinitySeconds = 30003, 10800
	want.SourceRanges = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/24"), netip.MustParsePrefix("fd00::/8")}
	equal(t, "status after an edit", status, must(p.EnsureLoadBalancer(ctx, "", service, nodes))(t))
	equal(t, "the edited balancer", want, actual().BalancerSpec)

	c.Restart(t)
	p.cloud.Close()
	writesNothing(t, c, func() {
		equal(t, "status at rest", status, must(p.EnsureLoadBalancer(ctx, "", service, nodes))(t))
		is(t, p.UpdateLoadBalancer(ctx, "", service, nodes), nil)
	})

	service.Spec = v1.ServiceSpec{Ports: []v1.ServicePort{{Protocol: v1.ProtocolSCTP}}}
	is(t, p.UpdateLoadBalancer(ctx, "", service, nil), nil)
	want.Backends = nil
	equal(t, "the balancer with no nodes", want, actual().BalancerSpec)
	for _, wantExists := range []bool{true, false} {
		_, exists, err := p.GetLoadBalancer(ctx, "", service)
		is(t, err, nil)
		equal(t, "exists", wantExists, exists)
		is(t, p.EnsureLoadBalancerDeleted(ctx, "", service), nil)
	}
	if p.UpdateLoadBalancer(ctx, "", service, nodes) == nil {
		t.Error("updated a balancer that is gone")
	}
}

func TestWhatTheCloudCannotDoIsRefusedByName(t *testing.T) {
	c, p := start(t)
	for want, edit := range map[string]func(*v1.ServiceSpec){
		"spec.ports[1]: port 18053 is SCTP": func(s *v1.ServiceSpec) { s.Ports[1].Protocol = v1.ProtocolSCTP },
		"allocateLoadBalancerNodePorts":     func(s *v1.ServiceSpec) { s.Ports[0].NodePort = 0 },
		"spec.ipFamilies":                   func(s *v1.ServiceSpec) { s.IPFamilies[0] = v1.IPv6Protocol },
		"spec.loadBalancerIP":               func(s *v1.ServiceSpec) { s.LoadBalancerIP = "127.0.0.9" },
		"LoadBalancerSourceRanges":          func(s *v1.ServiceSpec) { s.LoadBalancerSourceRanges = []string{"everyone"} },
		"spec.ipFamilyPolicy": func(s *v1.ServiceSpec) {
			s.IPFamilies, s.IPFamilyPolicy = append(s.IPFamilies, v1.IPv6Protocol), new(v1.IPFamilyPolicyRequireDualStack)
		},
	} {
		service := webService()
		edit(&service.Spec)
		writesNothing(t, c, func() {
			is(t, errOf(p.EnsureLoadBalancer(t.Context(), "", service, nil)), tropopause.ErrInvalidRequest, want)
		})
	}
}

func TestAForeignBalancerWithOurNameIsLeftAlone(t *testing.T) {
	for _, tags := range []cloudapi.Tags{nil, {clusterTag: "test"}, {clusterTag: "neighbour", serviceUIDTag: "1234"}} {
		c, p := start(t)
		ctx, service, nodes := t.Context(), webService(), []*v1.Node{nodeWith("node", "local://a/i-1")}
		foreign := must(c.Admin.CreateBalancer(ctx, cloudapi.BalancerSpec{
			Name: "svc-1234", Tags: tags,
			BalancerConfig: cloudapi.BalancerConfig{Listeners: listenersOf(service), HealthCheck: healthCheckOf(service)},
		}))(t)

		is(t, errOf(p.EnsureLoadBalancer(ctx, "", service, nodes)), tropopause.ErrInvalidRequest, "lacks the tags")
		if _, exists, err := p.GetLoadBalancer(ctx, "", service); exists || err != nil || p.UpdateLoadBalancer(ctx, "", service, nodes) == nil {
			t.Errorf("a balancer tagged %v passes for ours: %v", tags, err)
		}
		is(t, p.EnsureLoadBalancerDeleted(ctx, "", service), nil)
		equal(t, "the balancer", foreign, must(c.Admin.GetBalancer(ctx, foreign.Name))(t))
	}
}

func drawService(t *rapid.T) (*v1.Service, []*v1.Node) {
	service := webService()
	service.Spec.Ports = nil
	for _, n := range rapid.SliceOfNDistinct(rapid.Int32Range(0, 5), 1, 4, rapid.ID).Draw(t, "ports") {
		service.Spec.Ports = append(service.Spec.Ports, v1.ServicePort{
			Protocol: []v1.Protocol{v1.ProtocolTCP, v1.ProtocolUDP}[n%2], Port: 18000 + n/2, NodePort: rapid.Int32Range(30000, 30001).Draw(t, "node port"),
		})
	}
	// Other settings must also get to change alone.
	if rapid.Bool().Draw(t, "usual ports") {
		service.Spec.Ports = webService().Spec.Ports
	}
	service.Spec.LoadBalancerSourceRanges = rapid.SliceOfN(rapid.SampledFrom([]string{"10.0.0.0/8", " 10.1.2.3/16", "fd00::/8", "0.0.0.0/0"}), 0, 3).Draw(t, "sources")
	if seconds := rapid.Int32Range(0, 2).Draw(t, "affinity"); seconds > 0 {
		service.Spec.SessionAffinity = v1.ServiceAffinityClientIP
		service.Spec.SessionAffinityConfig = &v1.SessionAffinityConfig{ClientIP: &v1.ClientIPConfig{TimeoutSeconds: &seconds}}
	}
	if rapid.Bool().Draw(t, "local") {
		service.Spec.ExternalTrafficPolicy, service.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, 31000
	}
	var nodes []*v1.Node
	for i, id := range rapid.SliceOfN(rapid.SampledFrom([]string{"", "aws:///a/i-1", "local://a/i-1", "local://a/i-2", "local://b/i-3"}), 0, 4).Draw(t, "nodes") {
		nodes = append(nodes, nodeWith(fmt.Sprint("node-", i), id))
	}
	return service, nodes
}

// Each case starts from the balancer that the one before it left in the cloud.
func TestApplyingAPlanLeavesAnEmptyPlan(t *testing.T) {
	c, p := start(t)
	ctx := t.Context()
	proptest.Check(t, func(t *rapid.T) {
		check := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		service, nodes := drawService(t)
		if rapid.IntRange(0, 4).Draw(t, "delete first") == 0 {
			check(p.EnsureLoadBalancerDeleted(ctx, "", service))
		}
		plan := func() (*cloudapi.Balancer, *cloudapi.Balancer, []change) {
			observed, err := found(c.Admin.GetBalancer(ctx, balancerName(service)))
			check(err)
			untouched := service.DeepCopy()
			wanted, changes, err := decideBalancer(p.clusterID, p.clusterUID, service, nodes, observed)
			check(err)
			if d := diff(untouched, service); d != "" {
				t.Fatalf("the Service was changed: %s", d)
			}
			return wanted, observed, changes
		}
		wanted, before, changes := plan()
		told, err := p.PlanLoadBalancer(ctx, "", service, nodes)
		check(err)
		check(p.apply(ctx, changes))

		slices.Reverse(nodes)
		slices.Reverse(service.Spec.Ports)
		_, observed, left := plan()
		if d := diff(wanted.BalancerSpec, observed.BalancerSpec); d != "" || len(left) > 0 || wanted.Address != observed.Address {
			t.Fatalf("after %v, still to do: %v\n%s", changes, left, d)
		}
		var olds, news string
		for _, change := range told {
			if change.Old == change.New || change.Destructive != cutsAPath(change, before, observed) {
				t.Fatalf("from %+v to %+v, a step was %+v", before, observed, change)
			}
			olds, news = olds+change.Old, news+change.New
		}
		for _, side := range []struct {
			text     string
			from, to *cloudapi.Balancer
		}{{olds, before, observed}, {news, observed, before}} {
			for _, value := range valuesOf(side.from) {
				if !slices.Contains(valuesOf(side.to), value) && !strings.Contains(side.text, value) {
					t.Fatalf("%q changes, and is not in %+v", value, told)
				}
			}
		}
	})
}

func valuesOf(b *cloudapi.Balancer) []string {
	if b == nil {
		return nil
	}
	values := slices.Concat(b.Backends, phrase.Each(b.Listeners), phrase.Each(b.SourceRanges), []string{fmt.Sprint(b.HealthCheck.Port)})
	if b.AffinitySeconds > 0 {
		values = append(values, fmt.Sprint(b.AffinitySeconds, "s"))
	}
	return values
}

// cutsAPath reports whether a listener, a backend or a client that was served is so no longer.
func cutsAPath(step tropopause.Change, before, after *cloudapi.Balancer) bool {
	if before == nil {
		return false
	} else if strings.Contains(step.Summary, "backends") {
		return slices.ContainsFunc(before.Backends, func(id string) bool { return !slices.Contains(after.Backends, id) })
	}
	admits := func(b *cloudapi.Balancer, client string) bool {
		return len(b.SourceRanges) == 0 || slices.ContainsFunc(b.SourceRanges, func(p netip.Prefix) bool { return p.Contains(netip.MustParseAddr(client)) })
	}
	return slices.ContainsFunc(before.Listeners, func(l cloudapi.Listener) bool { return !slices.Contains(after.Listeners, l) }) ||
		slices.ContainsFunc([]string{"10.1.0.1", "10.2.0.1", "192.0.2.1"}, func(client string) bool { return admits(before, client) && !admits(after, client) })
}
