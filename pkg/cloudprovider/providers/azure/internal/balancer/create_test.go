package balancer

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/test/armsim"
)

var ruleProperties = []string{
	"protocol", "frontendPort", "backendPort", "enableFloatingIP", "enableTcpReset", "idleTimeoutInMinutes", "loadDistribution",
	"frontendIPConfiguration.id", "backendAddressPool.id", "probe.id",
}

func TestOneAddressServesTCPAndUDPUnderTheOfficialNames(t *testing.T) {
	s := newScene(t, func(c *config.Settings) { c.Tags.Wanted = map[string]string{"team": "a"} })
	dns := s.create("dns", ports("TCP/53", "UDP/53", "TCP/443"), with("azure-dns-label-name", "names"), with("azure-pip-tags", "Team=b"))

	same(t, "rules", s.parts(s.public, dns, "loadBalancingRules", ruleProperties...),
		"P-TCP-53 Tcp 53 53 true true 4 Default P kube P-TCP-53", "P-UDP-53 Udp 53 53 true false 4 Default P kube",
		"P-TCP-443 Tcp 443 443 true true 4 Default P kube P-TCP-443")
	same(t, "probes", s.probes(s.public, dns), "P-TCP-53 Tcp 30053 5 2", "P-TCP-443 Tcp 30443 5 2")
	ip := address(dns)
	same(t, "openings", s.openings(), ip+" Allow Tcp/53 from Internet", ip+" Allow Udp/53 from Internet", ip+" Allow Tcp/443 from Internet")
	same(t, "the pool", s.pool(s.public), s.nodes[0].Status.Addresses[1].Address)
	same(t, "the public IP, the balancer and the group", []string{
		line(s.Read(s.publicIPID("kube-"+prefix(dns))), "properties.ipAddress", "sku.name", "zones", "properties.publicIPAllocationMethod", "properties.dnsSettings.domainNameLabel",
			"tags.k8s-azure-service", "tags.k8s-azure-cluster-name", "tags.k8s-azure-dns-label-service", "tags.Team"),
		line(s.Read(s.public), "sku.name", "tags"), line(s.Read(s.SecurityGroup), "tags"),
	}, ip+" Standard [1 2 3] Static names default/dns kube default/dns b", "Standard map[team:a]", "map[team:a]")
}

func TestWhatAnnotationsAndFieldsMake(t *testing.T) {
	for name, c := range map[string]struct {
		options       []option
		rules, probes []string
	}{
		"HTTP alone is no reason to probe a path": {options: []option{speaksHTTP}, probes: []string{"P-TCP-80 Tcp 30080 5 2"}},
		"a path is": {options: []option{speaksHTTP, with("azure-load-balancer-health-probe-request-path", "/up")}, probes: []string{"P-TCP-80 Http 30080 /up 5 2"}},
		"a port's own probe": {
			options: []option{
				ports("TCP/80", "TCP/81"), with("azure-load-balancer-health-probe-interval", "10"), with("port_81_health-probe_protocol", "HTTPS"),
				with("port_81_health-probe_num-of-probe", "3"), with("port_81_health-probe_port", "80"),
			},
			probes: []string{"P-TCP-80 Tcp 30080 10 2", "P-TCP-81 Https 30080 / 10 3"},
		},
		"the Local policy": {
			options: []option{ports("TCP/80", "UDP/81"), localPolicy},
			rules:   []string{"P-TCP-80 Tcp 80 80 true true 4 Default P kube P-TCP-32000", "P-UDP-81 Udp 81 81 true false 4 Default P kube P-TCP-32000"},
			probes:  []string{"P-TCP-32000 Http 32000 /healthz 5 2"},
		},
		"no rule, no probe": {
			options: []option{ports("TCP/80", "TCP/81"), with("port_80_no_lb_rule", "true"), with("port_81_no_probe_rule", "TRUE")},
			rules:   []string{"P-TCP-81 Tcp 81 81 true true 4 Default P kube"},
		},
		"tuned": {
			options: []option{noFloatingIP, with("azure-load-balancer-tcp-idle-timeout", "30"), with("azure-load-balancer-disable-tcp-reset", "true"), func(s *v1.Service) {
				s.Spec.SessionAffinity = v1.ServiceAffinityClientIP
			}},
			rules:  []string{"P-TCP-80 Tcp 80 30080 false false 30 SourceIP P kube P-TCP-80"},
			probes: []string{"P-TCP-80 Tcp 30080 5 2"},
		},
		"HA ports": {
			options: []option{private, ports("UDP/53", "TCP/80"), with("azure-load-balancer-enable-high-availability-ports", "true")},
			rules:   []string{"P-UDP-53 All 0 0 true true 4 Default P kube P-UDP-53"},
			probes:  []string{"P-UDP-53 Tcp 30080 5 2"},
		},
		"internal and dual-stack, in a named subnet": {
			options: []option{private, dualStack, with("azure-load-balancer-internal-subnet", "nodes")},
			rules: []string{
				"P-nodes-TCP-80 Tcp 80 80 true true 4 Default P-nodes kube P-nodes-TCP-80",
				"P-nodes-TCP-80-IPv6 Tcp 80 30080 false true 4 Default P-nodes-IPv6 kube-IPv6 P-nodes-TCP-80-IPv6",
			},
			probes: []string{"P-nodes-TCP-80 Tcp 30080 5 2", "P-nodes-TCP-80-IPv6 Tcp 30080 5 2"},
		},
		"IPv6 alone": {
			options: []option{families(v1.IPv6Protocol)},
			rules:   []string{"P-TCP-80 Tcp 80 80 true true 4 Default P kube-IPv6 P-TCP-80"}, probes: []string{"P-TCP-80 Tcp 30080 5 2"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			before := s.Snapshot()
			web, id := s.create("web", c.options...), s.public
			if s.Read(id) == nil {
				id = s.internal
			}
			if same(t, "probes", s.probes(id, web), c.probes...); c.rules != nil {
				same(t, "rules", s.parts(id, web, "loadBalancingRules", ruleProperties...), c.rules...)
			}
			s.remove(web)
			s.WantUnchanged(before)
		})
	}
}

func TestTheSharedProbeGoesWithItsLastRule(t *testing.T) {
	s := newScene(t, func(c *config.Settings) { c.Balancers.SharedProbe = true })
	a, b, local := s.create("a"), s.create("b", ports("UDP/53")), s.create("local", localPolicy)
	s.remove(a)
	same(t, "probes", s.probes(s.public, local), sharedProbeName+" Http 10256 /healthz 5 2", "P-TCP-32000 Http 32000 /healthz 5 2")
	s.remove(b)
	same(t, "probes", s.probes(s.public, local), "P-TCP-32000 Http 32000 /healthz 5 2")
}

func TestDualStackHasRulesForBothFamiliesOrAClearError(t *testing.T) {
	s := newScene(t)
	web := s.create("web", dualStack, from("192.0.2.0/25", "192.0.2.128/25", "2001:db8:1::/48"))
	v4, v6 := address(web), web.Status.LoadBalancer.Ingress[1].IP
	same(t, "openings", s.openings(), v4+" Allow Tcp/80 from 192.0.2.0/24", v6+" Allow Tcp/80 from 2001:db8:1::/48")
	same(t, "the IPv6 pool", s.PoolAddresses(s.public.Child("backendAddressPools", "kube-IPv6")), s.nodes[0].Status.Addresses[2].Address)
	same(t, "public IPs", s.Names(s.Group.Network("publicIPAddresses")), "kube-"+prefix(web), "kube-"+prefix(web)+"-IPv6")

	s.Seed(s.VNet.Child("subnets", "old"), `{"properties":{"addressPrefix":"10.225.0.0/24"}}`)
	s.nodes = azuretest.Nodes(s.AddVM("ipv4-only"))
	s.restart(func(c *config.Settings) { c.Network.Subnet = "old" })
	s.refuses(service("public", dualStack), "the subnet old has no IPv6 range", "spec.ipFamilies")
	s.refuses(service("private", dualStack, private), "the subnet old has no IPv6 range")
}

func TestWhoIsLetIn(t *testing.T) {
	for name, c := range map[string]struct {
		options []option
		want    []string
		notice  string
	}{
		"internal and open": {options: []option{private}},
		"tags and ranges": {
			options: []option{with("azure-allowed-service-tags", "AzureCloud, Storage"), with("azure-allowed-ip-ranges", "192.0.2.0/24"), with("load-balancer-source-ranges", " 198.51.100.0/24")},
			want:    []string{"IP Allow Tcp/80 from AzureCloud", "IP Allow Tcp/80 from Storage", "IP Allow Tcp/80 from 192.0.2.0/24", "IP Allow Tcp/80 from 198.51.100.0/24"},
		},
		"the rest denied":  {options: []option{private, from("10.1.0.0/16"), denyRest}, want: []string{"IP Allow Tcp/80 from 10.1.0.0/16", "IP Deny */* from *"}},
		"a bad range":      {options: []option{from("192.0.2.7/24")}, want: []string{"IP Deny */* from *"}, notice: "refused: the source range \"192.0.2.7/24\" is not valid, so only the valid ones are let in: write 192.0.2.0/24"},
		"the other family": {options: []option{from("2001:db8::/32")}},
		"no rules":         {options: []option{with("azure-disable-load-balancer-nsg-rule", "true")}},
		"no floating IP":   {options: []option{noFloatingIP}, want: []string{"NODE Allow Tcp/30080 from Internet"}},
		"more addresses":   {options: []option{with("azure-additional-public-ips", "192.0.2.9")}, want: []string{"IP Allow Tcp/80 from Internet", "192.0.2.9 Allow Tcp/80 from Internet"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			before, web := s.Snapshot(), service("web", c.options...)
			if notices := strings.TrimSpace(s.ensure(web)); notices != c.notice {
				t.Errorf("notices: %s", notices)
			}
			var got []string
			for _, opening := range s.openings() {
				got = append(got, strings.NewReplacer(address(web)+" ", "IP ", s.nodes[0].Status.Addresses[1].Address+" ", "NODE ").Replace(opening))
			}
			same(t, "openings", got, c.want...)
			// It became ClusterIP, and lost its annotations, while no manager ran.
			web.Annotations, web.Spec = nil, v1.ServiceSpec{Ports: []v1.ServicePort{{Port: 80}}}
			s.restart()
			s.remove(web)
			s.WantUnchanged(before)
		})
	}
}

func TestBadInputWritesNothingAndNamesTheFix(t *testing.T) {
	s := newScene(t)
	s.Seed(s.publicIPID("basic"), `{"sku":{"name":"Basic"}}`)
	s.AddVM("exposed", azuretest.Spec{PublicIP: true})
	for phrase, options := range map[string][]option{
		"port 9 is SCTP": {ports("TCP/80", "SCTP/9")},
		"tcp-idle-timeout is \"3\": give a whole": {with("azure-load-balancer-tcp-idle-timeout", "3")},
		"stay below 120":                            {with("azure-load-balancer-health-probe-interval", "30"), with("port_80_health-probe_num-of-probe", "4")},
		"has no node port to probe":                 {func(s *v1.Service) { s.Spec.Ports[0].NodePort = 0 }},
		"counts as false":                           {with("azure-load-balancer-internal", "yes")},
		"for a private balancer":                    {with("azure-load-balancer-internl", "true")},
		"keep one list":                             {from("10.0.0.0/8"), with("azure-allowed-ip-ranges", "10.0.0.0/8")},
		"azure-pip-name is absent, but the group":   {with("azure-pip-name", "absent")},
		"spec.loadBalancerIP is 192.0.2.1, but":     {at("192.0.2.1")},
		"which has the Basic SKU":                   {with("azure-pip-name", "basic")},
		"exposed-IPv4, which":                       {with("azure-pip-name", "exposed-IPv4")},
		"give a name, and not an id":                {with("azure-pip-name", "../../x?y")},
		"resource-group names the group nowhere":    {with("azure-load-balancer-resource-group", "nowhere")},
		"has no subnet elsewhere":                   {private, with("azure-load-balancer-internal-subnet", "elsewhere")},
		"which is not in the subnet nodes: choose ": {private, at("10.9.9.9")},
	} {
		bad := service("bad", options...)
		s.refuses(bad, phrase)
		s.remove(bad)
		s.WantNoWrites()
	}
	s.restart(func(c *config.Settings) { c.Network.SecurityGroup.Name = "absent" })
	s.refuses(service("web"), "the security group absent does not exist", "securityGroupName")
}

func TestInternalInAnotherCaseNeverMakesAPublicBalancer(t *testing.T) {
	s := newScene(t)
	says(t, s.ensure(service("db", with("azure-load-balancer-internal", "True"))), `write exactly "true"`)
	same(t, "balancers", s.Names(s.Group.Network("loadBalancers")), "kube-internal")
	same(t, "public IPs", s.Names(s.Group.Network("publicIPAddresses")))
}

func TestPrefixesIPTagsAndEdgeZonesReachTheNewAddress(t *testing.T) {
	s := newScene(t, func(c *config.Settings) { c.EdgeZone = "losangeles" })
	block := s.Seed(s.Group.Network("publicIPPrefixes", "block"), `{"sku":{"name":"Standard"},"properties":{"prefixLength":30}}`)
	web := s.create("web", with("azure-pip-prefix-id", string(block)), with("azure-pip-ip-tags", "RoutingPreference=Internet"))
	ip := s.Read(s.publicIPID("kube-" + prefix(web) + "-block"))
	same(t, "the public IP", []string{line(ip, "zones", "extendedLocation.name", "properties.publicIPPrefix.id", "properties.ipTags.0.tag"), armsim.Text(s.Read(s.public), "extendedLocation.name")},
		"losangeles block Internet", "losangeles")
}

func TestLongNamesAreCutAsTheOfficialProviderCutsThem(t *testing.T) {
	web := service("web", private, dualStack, with("azure-load-balancer-internal-subnet", strings.Repeat("s", 41)+"1234"))
	r, p := newRequest(config.Settings{}, strings.Repeat("c", 50), "", web), prefix(web)
	same(t, "names", []string{r.frontendStem(), r.nameFor(v1.IPv6Protocol, web.Spec.Ports[0]), r.publicIPName(v1.IPv6Protocol)},
		p+"-"+strings.Repeat("s", 41)+"_", p+"-"+strings.Repeat("s", 35)+"-TCP-80-IPv6", strings.Repeat("c", 50)+"-"+p[:24]+"-IPv6")
}
