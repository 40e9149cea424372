package annotation

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/internal/setting"
)

// annotated takes keys and values in turn. A key with no slash gets the prefix.
func annotated(pairs ...string) *v1.Service {
	service := &v1.Service{Spec: v1.ServiceSpec{IPFamilies: []v1.IPFamily{v1.IPv4Protocol}, Ports: []v1.ServicePort{{Name: "web", Port: 80, NodePort: 30080}}}}
	service.Annotations = map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		if !strings.Contains(pair[0], "/") {
			pair[0] = Prefix + pair[0]
		}
		service.Annotations[pair[0]] = pair[1]
	}
	return service
}

func findings(r Reading) (all []string) {
	for level, texts := range map[string][]string{"error": r.Errors, "doubt": r.Doubts, "warning": r.Warnings, "refusal": r.Refusals} {
		for _, text := range texts {
			all = append(all, level+": "+text)
		}
	}
	return all
}

func TestEachFindingNamesTheKeyAndTheFix(t *testing.T) {
	for _, c := range [][4]string{
		{"azure-load-balancer-tcp-idle-timeout", "101", "error", "from 4 to 100"},
		{"azure-load-balancer-ipv4", "fd00::1", "error", "one IPv4 address"},
		{"azure-additional-public-ips", "192.0.2.1; 192.0.2.2", "error", "with commas"},
		{"azure-allowed-service-tags", "Azure Cloud", "error", "service tags"},
		{"azure-allowed-service-tags", "*", "error", "service tags"},
		{"azure-pip-prefix-id", "block", "error", "/publicIPPrefixes/NAME"},
		{"azure-load-balancer-resource-group", "..", "error", "give a name"},
		{"azure-dns-label-name", "a.example.com", "error", "letters, digits and hyphens"},
		{"azure-pip-tags", strings.Repeat("a=b,", setting.LongestValue), "error", "limit of 32768"},
		{"port_80_health-probe_port", "admin", "error", "one of the Service's ports"},
		{AllowAddressChange, "please", "error", "true or false"},
		{"azure-load-balancer-internal", "1", "doubt", "counts as false"},
		{"azure-load-balancer-internal-subnet", "private", "doubt", "only for internal"},
		{"azure-load-balancer-private", "true", "doubt", "for a private balancer"},
		{"azure-load-balancer-scheme", "internal", "doubt", "for a private balancer"},
		{"service.kubernetes.io/azure-load-balancer-internal", "true", "doubt", "for a private balancer"},
		{"Azure-Load-Balancer-Internal", "true", "doubt", "for a private balancer"},
		{"azure-allowed-ip-range", "10.0.0.0/8", "doubt", "did you mean " + Prefix + "azure-allowed-ip-ranges?"},
		{"loadbalancer-source-ranges", "10.0.0.0/8", "doubt", "did you mean " + Prefix + "load-balancer-source-ranges?"},
		{"azure-load-balancer-internal", " TRUE\n", "warning", `write exactly "true"`},
		{"tropopause.io/Allow-Address-Change", "true", "warning", "did you mean " + AllowAddressChange + "?"},
		{"azure-dns-label", "web", "warning", "did you mean " + Prefix + "azure-dns-label-name?"},
		{"azure-load-balancer-health-probe-protocol", "grpc", "warning", "counts as tcp"},
		{"azure-pip-tags", "a=b,c", "warning", "is skipped"},
		{"azure-pip-tags", "app.kubernetes.io/name=web", "warning", "a key that Azure forbids"},
		{"azure-pip-tags", "a=" + strings.Repeat("v", 257), "warning", "over 256"},
		{"azure-pip-tags", "team=a,Team=b", "warning", "twice"},
		{"azure-pip-tags", "K8s-Azure-Service=other/web", "warning", "the manager's own"},
		{"azure-load-balancer-enable-high-availability-ports", "true", "warning", "only for internal"},
		{"azure-deny-all-except-load-balancer-source-ranges", "true", "warning", "without source ranges"},
		{"port_81_no_lb_rule", "true", "warning", "has no port 81"},
		{"port_web_no_lb_rule", "true", "warning", "the number of a Service port"},
		{"port_80_health-probe_path", "/up", "warning", "did you mean " + Prefix + "port_80_health-probe_"},
		{"azure-pls-create", "true", "refusal", "private link services"},
		{"azure-load-balancer-configurations", "lb-2", "refusal", "several standard balancers"},
	} {
		got := findings(Read(annotated(c[0], c[1])))
		if len(got) != 1 || !strings.HasPrefix(got[0], c[2]) || !strings.Contains(got[0], c[0]) || !strings.Contains(got[0], c[3]) {
			t.Errorf("%s=%.40q gives %q", c[0], c[1], got)
		}
	}
}

func TestObsoleteKeysAndThoseOfOtherCloudsPassInSilence(t *testing.T) {
	r := Read(annotated("azure-load-balancer-mode", "__auto__", "azure-shared-securityrule", "true", "aws-load-balancer-internal", "true",
		"aws-load-balancer-source-ranges", "x", "external-dns.alpha.kubernetes.io/hostname", "a", "azure.workload.identity/client-id", "b"))
	if got := findings(r); len(got) > 0 {
		t.Errorf("got %q", got)
	}
}

func TestWhichPinWins(t *testing.T) {
	service := annotated("azure-load-balancer-ipv4", "192.0.2.1")
	service.Spec.LoadBalancerIP = "192.0.2.2"
	if pin := Read(service).IPv4; pin.Address.String() != "192.0.2.1" || pin.Source != Prefix+"azure-load-balancer-ipv4" {
		t.Errorf("got %+v", pin)
	}
	service = annotated("azure-pip-name", "own")
	for want, families := range map[string][]v1.IPFamily{"own": {v1.IPv6Protocol}, "": {v1.IPv6Protocol, v1.IPv4Protocol}} {
		if service.Spec.IPFamilies = families; Read(service).IPv6.Name != want {
			t.Errorf("%v gives %+v", families, Read(service).IPv6)
		}
	}
}

func TestAnyTextIsReadTheSameEachTimeIntoShortLines(t *testing.T) {
	var keys []string
	for _, d := range declarations(&Reading{}) {
		keys = append(keys, d.name)
	}
	for _, d := range portDeclarations(&Port{}, nil) {
		keys = append(keys, "port_80_"+d.name)
	}
	texts := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"true", "10", "10.0.0.1", "10.0.0.0/8,x", "a=b", "web", strings.Repeat("\n", 900) + "x"}))
	proptest.Check(t, func(t *rapid.T) {
		service := annotated()
		for key, text := range rapid.MapOf(rapid.SampledFrom(keys), texts).Draw(t, "annotations") {
			service.Annotations[Prefix+key] = text
		}
		r := Read(service)
		if again := Read(service); !reflect.DeepEqual(r, again) {
			t.Fatalf("%+v, and then %+v", r, again)
		}
		for _, finding := range findings(r) {
			if strings.Contains(finding, "\n") || len(finding) > 2500 {
				t.Fatalf("%q", finding)
			}
		}
	})
}
