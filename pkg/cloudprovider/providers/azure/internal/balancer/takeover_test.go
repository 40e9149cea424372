package balancer

import (
	"crypto/md5"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/setting"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/test/armsim"
)

func hashOf(text string) string { return fmt.Sprintf("%x", md5.Sum([]byte(text))) }

// adopt checks that neither a plan, a sync nor an update finds anything to write.
func (s *scene) adopt(all ...*v1.Service) (notices string) {
	s.t.Helper()
	s.ResetCalls()
	for _, one := range all {
		same(s.t, "the plan of "+one.Name, s.planOf(one))
		status := fmt.Sprint(one.Status)
		notices += s.ensure(one)
		s.update(one)
		same(s.t, "the status of "+one.Name, []string{fmt.Sprint(one.Status)}, status)
	}
	s.WantNoWrites()
	return notices
}

func TestTheOfficialLayoutIsAdoptedWithNoWrite(t *testing.T) {
	for name, poolsByIP := range map[string]bool{"by NIC": false, "by address": true} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, func(c *config.Settings) { c.Balancers.PoolsByIP = poolsByIP })
			s.SetPageSize(1)
			s.Tune(func(b *armsim.Behaviour) { b.EmptyPages = true })
			all := s.AddUniformSet("set", 2, azuretest.Spec{IPv6: true}).Machines
			all = append(all, s.AddVM("plain", azuretest.Spec{IPv6: true}))
			s.nodes = azuretest.Nodes(all...)
			o := s.Official("kube")
			o.Outbound()

			web := service("web", ports("TCP/80", "TCP/443"), with("azure-dns-label-name", "web"), with("azure-load-balancer-mode", "__auto__"))
			webIP := o.PublicIP(web, "", `"dnsSettings":{"domainNameLabel":"web"}`)
			o.Frontend(web, prefix(web), webIP)
			o.Rule(prefix(web)+"-TCP-80", prefix(web), "Tcp", 80, o.Probe(prefix(web)+"-TCP-80", "Tcp", 30080, ""))
			o.Rule(prefix(web)+"-TCP-443", prefix(web), "Tcp", 443, o.Probe(prefix(web)+"-TCP-443", "Tcp", 30443, ""))

			// It shares the first one's address, which has the tags of an old release.
			dns := service("dns", ports("UDP/53"), at(address(web)), localPolicy)
			dns.Status = web.Status
			s.Change(webIP, func(ip armsim.Object) {
				ip["tags"] = armsim.Object{"service": "default/web,default/dns", "kubernetes-cluster-name": "kube", "kubernetes-dns-label-service": "default/web"}
			})
			o.Rule(prefix(dns)+"-UDP-53", prefix(web), "Udp", 53, o.Probe(prefix(dns)+"-TCP-32000", "Http", 32000, "/healthz"))

			both := service("both", ports("TCP/443", "TCP/80"), families(v1.IPv6Protocol, v1.IPv4Protocol))
			for _, suffix := range []string{"", "-IPv6"} {
				o.Frontend(both, prefix(both)+suffix, o.PublicIP(both, suffix, ""))
				for _, port := range []int{443, 80} {
					name := fmt.Sprint(prefix(both), "-TCP-", port, suffix)
					o.Rule(name, prefix(both)+suffix, "Tcp", port, o.Probe(name, "Tcp", 30000+port, ""))
				}
			}
			o.Members(poolsByIP, all...)

			o.Internal = true
			db := service("db", private, with("azure-load-balancer-internal-subnet", "nodes"), from("10.0.1.0/24", "10.0.0.0/24", "10.9.0.0/16"), denyRest)
			o.Frontend(db, prefix(db)+"-nodes", "")
			o.Rule(prefix(db)+"-nodes-TCP-80", prefix(db)+"-nodes", "Tcp", 80, o.Probe(prefix(db)+"-nodes-TCP-80", "Tcp", 30080, ""))
			o.Members(poolsByIP, all...)

			const anotherClusters = "192.0.2.200"
			o.Allow(500, "IPv4_556f7044ec033071ec0dfcf7cd85bc93", "Tcp", "Internet", "443,80", address(web), address(both), anotherClusters)
			o.Allow(501, "IPv4_"+hashOf("Udp_Internet_53"), "Udp", "Internet", "53", address(web))
			o.Allow(502, "IPv6_556f7044ec033071ec0dfcf7cd85bc93", "Tcp", "Internet", "443,80", both.Status.LoadBalancer.Ingress[1].IP)
			o.Allow(503, "IPv4_"+hashOf("Tcp_10.0.0.0/23,10.9.0.0/16_80"), "Tcp", "10.0.0.0/23,10.9.0.0/16", "80", address(db))
			o.SecurityRule("k8s-azure-lb_deny-all_IPv4", 4095, "Deny", "*", "*", "*", address(db))
			o.SecurityRule(prefix(web)+"-TCP-80-Internet", 504, "Allow", "Tcp", "Internet", "80", address(web))

			if notices := s.adopt(web, dns, both, db); notices != "" {
				t.Errorf("notices: %s", notices)
			}
			same(t, "owned", s.owned())

			s.remove(web, dns, both, db)
			same(t, "openings", s.openings(), anotherClusters+" Allow Tcp/443 from Internet", anotherClusters+" Allow Tcp/80 from Internet")
			same(t, "balancers and public IPs", append(s.Names(s.Group.Network("loadBalancers")), s.Names(s.Group.Network("publicIPAddresses"))...), "kube", "outbound")
			same(t, "frontends", s.parts(s.public, web, "frontendIPConfigurations"), "outbound")
			same(t, "outbound rules", s.parts(s.public, web, "outboundRules"), "aksOutboundRule")
		})
	}
}

func TestWhatTheOfficialProviderReadDifferentlyWaitsForAnOptIn(t *testing.T) {
	s := newScene(t)
	machine := s.AddVM("plain")
	s.nodes = azuretest.Nodes(machine)
	web, db := service("web", speaksHTTP), service("db", with("azure-load-balancer-internal", "True"), with("azure-load-balancer-disable-tcp-reset", "yes"))
	o := s.Official("kube")
	for one, probe := range map[*v1.Service][2]string{web: {"Http", "/"}, db: {"Tcp", ""}} {
		o.Frontend(one, prefix(one), o.PublicIP(one, "", ""))
		o.Rule(prefix(one)+"-TCP-80", prefix(one), "Tcp", 80, o.Probe(prefix(one)+"-TCP-80", probe[0], 30080, probe[1]))
	}
	o.Members(false, machine)
	o.Allow(500, "IPv4_d39272f7f57ed937951650d93992ad77", "Tcp", "Internet", "80", address(web))

	says(t, s.adopt(web), "port 80 keeps its HTTP probe of /", setting.ApplyAll)
	says(t, s.adopt(db), "refused: the Service stays PUBLIC", "counts as false")

	s.ensure(db, with(setting.ApplyAll, "true"), with("azure-load-balancer-disable-tcp-reset", "-"))
	if !strings.HasPrefix(address(db), "10.224.") {
		t.Errorf("its address is %s", address(db))
	}
	s.ensure(web, with(setting.ApplyAll, "true"))
	same(t, "probes", s.probes(s.public, web), "P-TCP-80 Tcp 30080 5 2")
}

func TestUnderTheWrongClusterNameAServiceIsLeftAsItIs(t *testing.T) {
	s := newScene(t)
	all := []*v1.Service{s.create("web"), s.create("db", private, from("10.0.0.0/8"))}
	s.name = "kubernetes"
	for _, one := range all {
		s.refuses(one, "is on the balancer kube", "--cluster-name")
		says(t, fmt.Sprint(s.EnsureLoadBalancerDeleted(t.Context(), s.name, one)), "--cluster-name")
		s.WantNoWrites()
	}
	s.name = "kube"
	s.AddGroup("other")
	s.restart(func(c *config.Settings) { c.Balancers.Group = "other" })
	s.refuses(all[0], "is on the balancer kube", "loadBalancerResourceGroup")
}
