package balancer

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/annotation"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestNoEditChangesAPublicAddressSilently(t *testing.T) {
	s := newScene(t)
	block := s.Seed(s.Group.Network("publicIPPrefixes", "block"), `{"sku":{"name":"Standard"},"properties":{"prefixLength":30}}`)
	s.AddGroup("other")
	web := s.create("web")
	first := address(web)
	for key, value := range map[string]string{"azure-pip-prefix-id": string(block), "azure-load-balancer-resource-group": "other", "azure-pip-ip-tags": "RoutingPreference=Internet"} {
		s.ResetCalls()
		says(t, s.ensure(web, with(key, value)), "refused: ")
		same(t, "the address after "+key, []string{address(web)}, first)
		s.WantNoWrites()
		edit(web, with(key, "-"))
	}

	own := s.usersIP(s.Group, "own")
	says(t, s.ensure(web, with("azure-pip-name", "own")), "has lost the address "+first+", and is now at "+own)
	same(t, "public IPs", s.Names(s.Group.Network("publicIPAddresses")), "own")
	says(t, s.ensure(web, with("azure-pip-name", "-")), "refused: the Service keeps its address "+own, annotation.AllowAddressChange)
	says(t, s.ensure(web, with(annotation.AllowAddressChange, "true")), "has lost the address "+own)
	same(t, "openings", s.openings(), address(web)+" Allow Tcp/80 from Internet")
}

func TestAnAddressThatWasKeptSurvivesTheLossOfItsFrontend(t *testing.T) {
	s := newScene(t, byIP)
	s.AddGroup("other")
	web := s.create("web")
	first := address(web)
	s.Drop(s.public)
	says(t, s.ensure(web, with("azure-load-balancer-resource-group", "other")), "refused: the Service keeps its address")
	same(t, "the address", []string{address(web)}, first)
}

func TestIPTagsChangeInPlaceIfTheConfigSaysSo(t *testing.T) {
	s := newScene(t, func(c *config.Settings) { c.Balancers.MutableIPTags = true })
	s.Tune(func(b *armsim.Behaviour) { b.MutableIPTags = true })
	web := s.create("web")
	first := address(web)
	s.ensure(web, with("azure-pip-ip-tags", "FirstPartyUsage=/x"))
	same(t, "the public IP", []string{line(s.Read(s.publicIPID("kube-"+prefix(web))), "properties.ipAddress", "properties.ipTags.0.tag")}, first+" /x")
}

func TestAnIPv6ServiceKeepsItsAddressWhenItBecomesDualStack(t *testing.T) {
	s := newScene(t)
	before := s.Snapshot()
	for _, web := range []*v1.Service{s.create("web", families(v1.IPv6Protocol)), s.create("db", private, families(v1.IPv6Protocol))} {
		first := address(web)
		if notices := s.ensure(web, families(v1.IPv6Protocol, v1.IPv4Protocol)); notices != "" || address(web) != first || len(web.Status.LoadBalancer.Ingress) != 2 {
			t.Errorf("%s became %v: %s", first, web.Status.LoadBalancer.Ingress, notices)
		}
		s.remove(web)
	}
	s.WantUnchanged(before)
}

func TestAMoveBetweenTheBalancersLeavesNothingBehind(t *testing.T) {
	s := newScene(t)
	web := s.create("web", from("10.0.0.0/8"))
	says(t, s.ensure(web, private), "has lost the address")
	same(t, "balancers and public IPs", append(s.Names(s.Group.Network("loadBalancers")), s.Names(s.Group.Network("publicIPAddresses"))...), "kube-internal")
	same(t, "openings", s.openings(), address(web)+" Allow Tcp/80 from 10.0.0.0/8")

	s.refuses(edit(web, with("azure-load-balancer-internal", "ture")), "counts as false")
}

func TestAFailedMoveKeepsTheOldAddressOpen(t *testing.T) {
	s := newScene(t)
	web := s.create("web")
	s.Hook(func(call armsim.Call) (fault armsim.Fault) {
		if call.Is(http.MethodPut, "loadBalancers") {
			fault = armsim.Fault{When: armsim.Before, Status: http.StatusBadRequest, Code: "Anything"}
		}
		return fault
	})
	_, err := s.try(t.Context(), edit(web, at(s.usersIP(s.Group, "own"))))
	says(t, fmt.Sprint(err), "Anything")
	same(t, "openings", s.openings(), address(web)+" Allow Tcp/80 from Internet")
}

func TestServicesShareAnAddressUntilTheLastLeaves(t *testing.T) {
	for name, kind := range map[string]option{"public": ports("TCP/80"), "internal": private} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			before := s.Snapshot()
			first := s.create("first", kind, from("10.0.0.0/8"))
			ip := address(first)
			second := s.create("second", kind, at(ip), ports("TCP/443", "UDP/80"), from("10.0.0.0/8"), denyRest)
			clash := service("clash", kind, at(ip))
			s.refuses(clash, "TCP/80 of the address that the Service asks for is taken by the rule "+prefix(first))
			s.remove(clash)
			s.WantNoWrites()

			s.ensure(first, ports("TCP/81"))
			same(t, "the other's plan", s.planOf(second))
			s.remove(first)
			same(t, "the other's plan", s.planOf(second))
			same(t, "openings", s.openings(), ip+" Allow Tcp/443 from 10.0.0.0/8", ip+" Allow Udp/80 from 10.0.0.0/8", ip+" Deny */* from *")
			s.remove(second)
			s.WantUnchanged(before)
		})
	}
}

func TestADNSLabelHasOneOwner(t *testing.T) {
	s := newScene(t)
	label := func() []string {
		return []string{line(s.List(string(s.Group.Network("publicIPAddresses")))[0], "properties.dnsSettings.domainNameLabel", "tags.k8s-azure-dns-label-service")}
	}
	first := s.create("first", with("azure-dns-label-name", "one"))
	second := service("second", at(address(first)), ports("TCP/81"), with("azure-dns-label-name", "two"))
	says(t, s.ensure(second), "refused: ", "has the label one")
	s.ensure(first, with("azure-dns-label-name", "-"))
	same(t, "with no annotation", label(), "one default/first")
	s.remove(first)
	s.ensure(second)
	same(t, "once the owner has gone", label(), "two default/second")
	s.ensure(second, with("azure-dns-label-name", ""))
	same(t, "with an empty annotation", label(), "")
}

func TestDriftIsPlannedAndRepaired(t *testing.T) {
	s := newScene(t, byIP)
	web, db := s.create("web"), s.create("db", private)
	whole, dbAddress := s.openings(), address(db)
	for phrase, drift := range map[string]func(){
		"add the rule for TCP/80": func() {
			s.Change(s.public, func(o armsim.Object) { armsim.Set(o, "properties.loadBalancingRules", nil) })
		},
		"change the probe": func() {
			s.Change(s.public, func(o armsim.Object) { armsim.Set(armsim.Objects(o, "properties.probes")[0], "properties.port", 1) })
		},
		"set the security rules of " + address(web): func() { s.Seed(s.SecurityGroup, `{}`) },
		"set the security rules": func() {
			s.Change(s.SecurityGroup, func(o armsim.Object) {
				armsim.Set(armsim.Objects(o, "properties.securityRules")[0], "properties.access", "Deny")
			})
		},
		"add the frontend":             func() { s.Drop(s.public) },
		"add Nodes to the pool kube":   func() { s.Seed(s.public.Child("backendAddressPools", "kube"), `{}`) },
		"provision the balancer again": func() { s.check(s.SetState(string(s.public), "Failed")) },
		"provision the public IP":      func() { s.check(s.SetState(string(s.publicIPID("kube-"+prefix(web))), "Failed")) },
	} {
		drift()
		s.ResetCalls()
		says(t, strings.Join(s.planOf(web), "; "), phrase)
		s.WantNoWrites()
		s.ensure(web)
		same(t, "openings", s.openings(), whole...)
	}

	s.Drop(s.internal)
	s.ensure(db)
	same(t, "the internal address", s.parts(s.internal, db, "frontendIPConfigurations", "privateIPAddress", "privateIPAllocationMethod"), "P "+dbAddress+" Static")
}

func TestAnotherToolsEditBetweenReadAndWriteSurvives(t *testing.T) {
	s := newScene(t)
	s.create("first")
	others := map[arm.ID]func(armsim.Object){
		s.public: func(o armsim.Object) {
			armsim.Set(o, "properties.futureField", "kept")
			armsim.Set(o, "properties.backendAddressPools", append(armsim.Objects(o, "properties.backendAddressPools"), armsim.Object{"name": "theirs"}))
		},
		s.SecurityGroup: func(o armsim.Object) {
			armsim.Set(o, "properties.securityRules", append(armsim.Objects(o, "properties.securityRules"), armsim.Object{"name": "theirs", "properties": armsim.Object{
				"priority": 501, "direction": "Outbound", "access": "Deny", "protocol": "*", "futureField": "kept",
				"sourceAddressPrefix": "*", "sourcePortRange": "*", "destinationAddressPrefix": "192.0.2.1", "destinationPortRange": "25",
			}}))
		},
	}
	var mu sync.Mutex
	s.Hook(func(call armsim.Call) armsim.Fault {
		mu.Lock()
		defer mu.Unlock()
		for id, change := range others {
			if call.Writes() && id.Is(arm.ID(call.Path)) {
				s.Change(id, change)
				delete(others, id)
			}
		}
		return armsim.Fault{}
	})
	web := s.create("web", ports("TCP/443"))
	if refused := s.Calls().Where(func(c armsim.Call) bool { return c.Status == http.StatusPreconditionFailed }); len(refused) != 2 {
		t.Errorf("the refused writes are:%s", refused)
	}
	same(t, "pools", s.parts(s.public, web, "backendAddressPools"), "kube", "theirs")
	same(t, "the unknown field", []string{armsim.Text(s.Read(s.public), "properties.futureField")}, "kept")
	same(t, "security rules", s.parts(s.SecurityGroup, web, "securityRules", "priority", "futureField"),
		"k8s-azure-lb_allow_IPv4_d39272f7f57ed937951650d93992ad77 500", "theirs 501 kept", "k8s-azure-lb_allow_IPv4_"+hashOf("Tcp_Internet_443")+" 502")
}

func TestNothingIsWrittenWhileAnotherOperationRuns(t *testing.T) {
	s := newScene(t)
	s.create("first")
	s.check(s.SetState(string(s.public), "Updating"))
	s.ResetCalls()
	reads := 0
	s.Hook(func(call armsim.Call) armsim.Fault {
		if s.public.Is(arm.ID(call.Path)) {
			if reads++; reads <= 4 && call.Writes() {
				t.Error("a busy balancer was written")
			} else if reads == 4 {
				s.check(s.SetState(string(s.public), "Succeeded"))
			}
		}
		return armsim.Fault{}
	})
	s.create("web")
}

func TestOneBadServiceDoesNotFailItsBatch(t *testing.T) {
	s := newScene(t)
	// Only Azure knows that a Node has this address.
	all := []*v1.Service{service("bad", private, at(s.nodes[0].Status.Addresses[1].Address))}
	for i := range 8 {
		all = append(all, service(fmt.Sprint("good", i), private))
	}
	var syncs sync.WaitGroup
	for _, one := range all {
		syncs.Go(func() {
			if _, err := s.try(t.Context(), one); (err != nil) != (one.Name == "bad") {
				t.Errorf("%s: %v", one.Name, err)
			}
		})
	}
	syncs.Wait()
	if frontends := s.parts(s.internal, all[0], "frontendIPConfigurations"); len(frontends) != 8 {
		t.Errorf("the frontends are %q", frontends)
	}
}
