//go:build official

package azure

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/role"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestOfficialAndOursSwapAndSwapBack(t *testing.T) {
	zones := []string{"1", "2", "3"}
	for name, c := range map[string]struct {
		config    map[string]any
		dualStack bool
		launch    func(*azuretest.Cloud) []azuretest.Machine
	}{
		"a uniform set and a VM with both families": {dualStack: true, launch: func(c *azuretest.Cloud) []azuretest.Machine {
			plain := c.AddVM("plain", azuretest.Spec{IPv6: true, FaultDomain: 2})
			return append([]azuretest.Machine{plain}, c.AddUniformSet("pool", 3, azuretest.Spec{Zones: zones, IPv6: true}).Machines...)
		}},
		"VMs in pools by address with a shared probe and tags": {
			config: map[string]any{
				"vmType": "standard", "loadBalancerBackendPoolConfigurationType": "nodeIP", "clusterServiceLoadBalancerHealthProbeMode": "shared",
				"tags": "env=prod,owner=platform", "disableOutboundSNAT": true,
			},
			launch: func(c *azuretest.Cloud) (all []azuretest.Machine) {
				for _, name := range []string{"a", "b", "c", "d"} {
					all = append(all, c.AddVM(name, azuretest.Spec{Zones: zones, PublicIP: name == "a"}))
				}
				return all
			},
		},
		"a flexible set": {config: map[string]any{"vmType": "vmssflex"}, launch: func(c *azuretest.Cloud) []azuretest.Machine {
			set := c.AddFlexibleSet("pool", 4, azuretest.Spec{Zones: zones})
			c.Seed(set.ID, `{"properties":{"virtualMachineProfile":{"networkProfile":{"networkInterfaceConfigurations":[{"name":"nic","properties":{"primary":true,
				"ipConfigurations":[{"name":"ipconfig1","properties":{"primary":true,"subnet":{"id":"`+string(c.Subnet)+`"}}}]}}]}}}}`)
			return set.Machines
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var flags []string
			if c.dualStack {
				flags = []string{"--cluster-cidr=10.244.0.0/16,fd00:244::/56"}
			}
			p := newPair(t, c.config, flags...)
			s := &swap{pair: p, dualStack: c.dualStack, machines: c.launch(p.cloud)}
			s.letTheOfficialBuild()
			s.handOverToOurs()
			s.letOursWork()
			s.handBack()
			s.letTheOfficialDelete()
		})
	}
}

type swap struct {
	*pair
	dualStack bool
	// Two of the machines join at first, one under our manager, and one after the way back.
	machines []azuretest.Machine
	services []string
	leader   *official
	stopOurs func() string
}

// nodes lists all that a manager sets on the first few.
func (s *swap) nodes(count int) (facts []string) {
	for _, m := range s.machines[:count] {
		node := s.Nodes.Get(m.Name)
		facts = append(facts, fmt.Sprint(node.Labels), fmt.Sprint(node.Annotations), node.Spec.String(), fmt.Sprint(node.Status.Addresses), fmt.Sprint(node.Status.Conditions))
	}
	return facts
}

func (s *swap) wantSame(what string, before, after []string) {
	s.T.Helper()
	if diff := cmp.Diff(before, after, cmpopts.EquateEmpty()); diff != "" {
		s.T.Errorf("%s have changed (-before +after):\n%s", what, diff)
	}
}

// waitForBackends also waits for the Services that name the Nodes in their security rules.
func (s *swap) waitForBackends(count int) {
	s.T.Helper()
	var want []string
	for _, m := range s.machines[:count] {
		want = append(want, m.IPv4)
	}
	s.WaitFor("the public pool is full", func() []string { return s.cloud.PoolAddresses(s.public.Child("backendAddressPools", clusterName)) }, want...)
	s.WaitFor("the internal pool is full", func() []string { return s.cloud.PoolAddresses(s.internal.Child("backendAddressPools", clusterName)) }, want...)
	for _, name := range s.services {
		for _, address := range want {
			if strings.HasPrefix(name, "direct") {
				fact := fmt.Sprintf("Allow Tcp from Internet to %q port %d", address, s.Services.Get(name).Spec.Ports[0].NodePort)
				s.Eventually(fact, func() error { return cloudlooptest.Same(slices.Contains(s.admitted(), fact), true) })
			}
		}
	}
}

func (s *swap) letTheOfficialBuild() {
	s.leader = s.startOfficial()
	s.join(s.machines[:2]...)
	s.services = s.addAssortment(1, s.dualStack)
	// Ours reads these two otherwise, and must keep them as they are.
	s.services = append(s.services, s.add("capital", nil, internalKey, "True"),
		s.add("app", func(spec *v1.ServiceSpec) { spec.Ports[0].AppProtocol = new("http") }))
	s.leader.waitUntilEnsured(s.services...)
	s.waitForBackends(2)

	for _, call := range s.cloud.Calls() {
		for _, action := range call.Actions {
			if !role.Official(action) && !strings.HasSuffix(action, "/joinloadbalancer/action") {
				s.T.Errorf("the official manager needs %s for %s, and the reference does not call that official", action, call)
			}
		}
	}
}

func (s *swap) handOverToOurs() {
	s.stopOurs = s.startOurs("--cloud-sweep-period=2s")
	s.leader.stop()
	nodes, ingresses, before := s.nodes(2), s.ingresses(), s.cloud.Snapshot()
	s.cloud.ResetCalls()
	for _, name := range s.services {
		switch {
		case name == "capital":
			s.WaitForCondition(name, "Failed", "stays PUBLIC")
		case name == "app" && s.cloud.Read(s.public.Child("probes", "cluster-service-shared-health-probe")) == nil:
			s.WaitForCondition(name, "ReadyWithWarnings", "appProtocol")
		default:
			s.WaitForCondition(name, "Ready", "")
		}
	}
	s.waitForSweeps()
	s.cloud.WantNoWrites()
	s.cloud.WantUnchanged(before)
	s.wantSame("the Nodes", nodes, s.nodes(2))
	s.wantSame("the addresses", ingresses, s.ingresses())
}

// waitForSweeps returns when our manager has looked at everything again, more than once.
func (s *swap) waitForSweeps() {
	s.T.Helper()
	seen := len(s.cloud.Calls())
	s.Eventually("Nodes, routes and balancers have been swept", func() error {
		count := func(kind string) int { return len(s.cloud.Calls()[seen:].To("GET", kind)) }
		return cloudlooptest.Same(min(count("routeTables"), count("networkSecurityGroups")/2, count("networkInterfaces"), 3), 3)
	})
}

// footprint has what shows in the cloud of Services that share their addresses with no other.
func (s *swap) footprint(services ...string) (phrases []string) {
	for _, name := range services {
		service := s.Services.Get(name)
		phrases = append(phrases, azuretest.Prefix(service), string(service.UID), "default/"+name, fmt.Sprintf(`"%d"`, service.Spec.Ports[0].NodePort))
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			phrases = append(phrases, strconv.Quote(ingress.IP))
		}
	}
	return phrases
}

func (s *swap) letOursWork() {
	web, guarded := s.Services.Get("web1"), strconv.Quote(s.address("guarded1"))
	s.Services.Edit("web1", func(service *v1.Service) { service.Spec.Ports[0].Port = 81 })
	s.Services.Edit("guarded1", func(service *v1.Service) { service.Spec.LoadBalancerSourceRanges, service.Annotations = nil, nil })
	admittedTo := func(quoted string) func() []string {
		return func() []string {
			return slices.DeleteFunc(s.admitted(), func(fact string) bool { return !strings.Contains(fact, quoted) })
		}
	}
	shared := strconv.Quote(s.address("web1"))
	s.WaitFor("the port has moved", admittedTo(shared), "Allow Tcp from Internet to "+shared+" port 81", "Allow Tcp from Internet to "+shared+" port 8080")
	s.WaitFor("the old port has left nothing", func() []string { return s.traces(azuretest.Prefix(web) + "-TCP-80") })
	s.WaitFor("the ranges have gone", admittedTo(guarded), "Allow Tcp from Internet to "+guarded+" port 80")

	doomed := []string{"local1", "tagged1", "tuned1", "appliance1", "direct1", "capital", "app"}
	footprint := s.footprint(doomed...)
	s.remove(doomed...)
	s.wantSame("the traces of deleted Services", nil, s.traces(footprint...))

	s.services = append(slices.DeleteFunc(s.services, func(name string) bool { return slices.Contains(doomed, name) }), s.addAssortment(2, s.dualStack)...)
	s.join(s.machines[2])
	for _, name := range s.services {
		s.WaitForCondition(name, "Ready", "")
	}
	s.waitForBackends(3)
	s.waitForSweeps()
}

func (s *swap) handBack() {
	nodes, ingresses, before := s.nodes(3), s.ingresses(), s.cloud.Snapshot()
	s.cloud.ResetCalls()
	s.leader = s.startOfficial()
	s.stopOurs()
	s.leader.waitUntilEnsured(s.services...)
	// It writes the security group even when no rule changes.
	if writes := s.cloud.Calls().Writes().Where(func(c armsim.Call) bool { return !c.Is("PUT", "networkSecurityGroups") }); len(writes) > 0 {
		s.T.Errorf("the official manager has changed what ours made:%s", writes)
	}
	s.cloud.WantUnchanged(before)

	// A new Node's route shows that the other routes have been looked at.
	routes := s.cloud.Names(s.cloud.RouteTable.Child("routes"))
	s.join(s.machines[3])
	s.waitForBackends(4)
	s.wantSame("the routes", routes, s.cloud.Names(s.cloud.RouteTable.Child("routes"))[:len(routes)])
	s.wantSame("the Nodes", nodes, s.nodes(3))
	s.wantSame("the addresses", ingresses, s.ingresses())
}

func (s *swap) letTheOfficialDelete() {
	tagged, direct := s.Services.Get("tagged2"), s.Services.Get("direct2")
	// They go in turn, so that it sees which is the last on a shared address. Dual-stack ones end
	// each balancer: it leaves a plain VM in the IPv6 pool for an IPv4 Service, and then fails for ever.
	for _, last := range []bool{false, true} {
		for _, name := range s.services {
			if strings.HasPrefix(name, "dual") == last {
				s.remove(name)
			}
		}
	}
	kept := []string{"own1", "own2"}
	if s.machines[0].PublicIPv4 != "" {
		kept = append(kept, s.machines[0].Name+"-IPv4")
	}
	s.WaitFor("only the user's addresses are left", s.leftovers, kept...)
	var ours []string
	for _, line := range s.traces("tropopause.dev") {
		_, tag, _ := strings.Cut(line, ": tags.")
		ours = append(ours, strings.Fields(tag)[0])
	}
	slices.Sort(ours)
	want := []string{"tropopause.dev-addresses-" + string(tagged.UID), "tropopause.dev-nodes-" + string(direct.UID)}
	s.wantSame("our tags", want, ours)
}
