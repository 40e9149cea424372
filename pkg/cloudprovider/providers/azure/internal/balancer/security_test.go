package balancer

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestAnEmptySourceRangeLetsNobodyIn(t *testing.T) {
	s := newScene(t)
	web := service("web")
	says(t, s.ensure(web, with("azure-allowed-ip-ranges", "")), `refused: the source range "" is not valid`, "or remove")
	denied := address(web) + " Deny */* from *"
	same(t, "with no range", s.openings(), denied)
	s.ensure(web, from("10.0.0.0/8"))
	same(t, "beside the spec's", s.openings(), denied, address(web)+" Allow Tcp/80 from 10.0.0.0/8")
	s.ensure(web, from(), with("azure-allowed-ip-ranges", "10.0.0.0/8,"))
	same(t, "with a comma at the end", s.openings(), denied, address(web)+" Allow Tcp/80 from 10.0.0.0/8")
	s.refuses(edit(web, with("azure-allowed-ip-ranges", "-"), with("azure-allowed-service-tags", " ")), "azure-allowed-service-tags", "or remove")
}

func TestADenialOfTheNodesGoesWithTheBadRangeThatCausedIt(t *testing.T) {
	s := newScene(t)
	node, bad := s.nodes[0].Status.Addresses[1].Address, with("azure-allowed-ip-ranges", "10.0.0.1/8")
	web := service("web", noFloatingIP)
	s.ensure(web, bad)
	same(t, "with the range", s.openings(), node+" Deny */* from *")
	s.ensure(web, with("azure-allowed-ip-ranges", "-"))
	same(t, "without it", s.openings(), node+" Allow Tcp/30080 from Internet")

	other := s.create("other", noFloatingIP, ports("TCP/81"))
	s.ensure(web, bad)
	same(t, "the other's plan", s.planOf(other))
	s.remove(web)
	same(t, "once it is deleted", s.openings(), node+" Allow Tcp/30081 from Internet")
}

func TestNoServiceOpensAnothersPort(t *testing.T) {
	s := newScene(t)
	s.AddGroup("addresses")
	elsewhere := with("azure-load-balancer-resource-group", "addresses")
	closed := s.create("closed", from("192.0.2.0/24"), elsewhere)
	ip, restricted := address(closed), s.openings()

	additional := service("additional", with("azure-additional-public-ips", ip))
	says(t, s.ensure(additional), "refused: ", "is another Service's")
	same(t, "beside an additional address", s.openings(), append(restricted, address(additional)+" Allow Tcp/80 from Internet")...)
	s.remove(additional)
	same(t, "after it", s.openings(), restricted...)

	s.create("sharer", at(ip), elsewhere, ports("TCP/80", "TCP/443"), with("port_80_no_lb_rule", "true"))
	same(t, "beside a port with no rule", s.openings(), append(restricted, ip+" Allow Tcp/443 from Internet")...)
}

func TestAdditionalAddressesAreClosedThoughTheServiceHasForgottenThem(t *testing.T) {
	s := newScene(t)
	before := s.Snapshot()
	web := s.create("web", with("azure-additional-public-ips", "192.0.2.8, 192.0.2.9"))
	if status, _, err := s.GetLoadBalancer(t.Context(), s.name, web); err != nil || len(status.Ingress) != 3 {
		t.Errorf("a read shows %v and %v, so a plan would take addresses away", status, err)
	}
	s.ensure(web, with("azure-additional-public-ips", "192.0.2.9"))
	// Another Service may have the address that was given up.
	other := s.create("other", with("azure-additional-public-ips", "192.0.2.8"))
	s.restart()
	web.Annotations, web.Status = nil, v1.ServiceStatus{}
	s.remove(web)
	same(t, "openings", s.openings(), address(other)+" Allow Tcp/80 from Internet", "192.0.2.8 Allow Tcp/80 from Internet")
	s.remove(other)
	s.WantUnchanged(before)
}
