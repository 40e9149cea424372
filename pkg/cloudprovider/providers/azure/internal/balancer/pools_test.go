package balancer

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/test/armsim"
)

func addressesOf(all ...azuretest.Machine) (addresses []string) {
	for _, m := range all {
		addresses = append(addresses, m.IPv4)
	}
	return addresses
}

func (s *scene) node(m azuretest.Machine) *v1.Node {
	return s.nodes[slices.IndexFunc(s.nodes, func(node *v1.Node) bool { return node.Name == m.Name })]
}

func (s *scene) update(service *v1.Service) {
	s.t.Helper()
	s.check(s.UpdateLoadBalancer(s.t.Context(), s.name, service, s.offered()))
	same(s.t, "the plan after an update", s.planOf(service))
}

func TestMembersFollowTheNodes(t *testing.T) {
	for name, configure := range map[string]func(*config.Settings){"by NIC": func(*config.Settings) {}, "by address": byIP} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, configure)
			s.SetPageSize(2)
			all := slices.Concat([]azuretest.Machine{s.AddVM("a"), s.AddVM("b")}, s.AddUniformSet("set", 3).Machines, s.AddFlexibleSet("flex", 1).Machines)
			master, unmanaged, late := s.AddVM("master"), s.AddVM("unmanaged"), s.AddVM("late")
			s.nodes = azuretest.Nodes(append([]azuretest.Machine{master, unmanaged}, all...)...)
			s.node(master).Labels["node-role.kubernetes.io/control-plane"] = ""
			s.node(unmanaged).Labels["kubernetes.azure.com/managed"] = "false"
			before := s.Snapshot()
			web := s.create("web", noFloatingIP)
			same(t, "the pool", s.pool(s.public), addressesOf(all...)...)

			s.join(late)
			s.node(all[0]).Labels[v1.LabelNodeExcludeBalancers] = "true"
			s.node(all[2]).Labels[v1.LabelNodeExcludeBalancers] = "true"
			s.nodes = slices.DeleteFunc(s.nodes, func(node *v1.Node) bool { return node.Name == all[1].Name || node.Name == all[3].Name })
			s.update(web)
			same(t, "the pool", s.pool(s.public), addressesOf(all[4], all[5], late)...)
			same(t, "openings", s.openings(), all[4].IPv4+" Allow Tcp/30080 from Internet", all[5].IPv4+" Allow Tcp/30080 from Internet", late.IPv4+" Allow Tcp/30080 from Internet")

			// A list of Nodes may be older than the cluster.
			s.ResetCalls()
			s.check(s.UpdateLoadBalancer(t.Context(), s.name, web, []*v1.Node{s.node(late)}))
			s.WantNoWrites()

			for _, node := range s.nodes {
				node.Labels[v1.LabelNodeExcludeBalancers] = "true"
			}
			says(t, s.ensure(web), "no Node can be a backend")
			s.WantNoWrites()
			s.remove(web)
			s.WantUnchanged(before)
		})
	}
}

func TestANewInstanceIsABackendBeforeItsNodeExists(t *testing.T) {
	s := newScene(t)
	set := s.AddUniformSet("set", 1)
	s.nodes = set.Nodes()
	web := s.create("web")
	starting := s.AddInstance(set.ID, 7)
	s.ResetCalls()
	s.update(web)
	s.WantNoWrites()
	same(t, "the pool", s.pool(s.public), addressesOf(set.Machines[0], starting)...)
}

func TestAMachineThatCannotJoinHoldsUpNoService(t *testing.T) {
	s := newScene(t)
	set := s.AddUniformSet("set", 2)
	taken, failed, refused, gone := s.AddVM("taken"), s.AddVM("failed"), s.AddVM("refused"), s.AddVM("gone")
	s.nodes = azuretest.Nodes(append(set.Machines, taken, failed, refused, gone)...)
	s.Power(set.Machines[1], "deallocated")
	s.DeleteMachine(gone)
	s.check(s.SetState(string(failed.NIC), "Failed"))
	other := s.Seed(s.Group.Network("loadBalancers", "other"), `{"sku":{"name":"Standard"},"properties":{"backendAddressPools":[{"name":"theirs"}],
		"frontendIPConfigurations":[{"name":"theirs","properties":{"subnet":{"id":"`+string(s.Subnet)+`"}}}]}}`)
	s.Change(taken.NIC, func(o armsim.Object) {
		armsim.Set(armsim.Objects(o, "properties.ipConfigurations")[0], "properties.loadBalancerBackendAddressPools", []armsim.Object{{"id": other.Child("backendAddressPools", "theirs")}})
	})
	mend := s.Hook(func(call armsim.Call) (fault armsim.Fault) {
		if call.Writes() && refused.NIC.Is(arm.ID(call.Path)) {
			fault = armsim.Fault{When: armsim.Before, Status: http.StatusConflict, Code: "ScopeLocked"}
		}
		return fault
	})
	web := service("web")
	notices, err := s.try(t.Context(), web)
	s.check(err)
	says(t, notices, "another balancer's pool", "(taken)", "state Failed", "(failed)", "refused-nic", "ScopeLocked")
	same(t, "the pool", s.pool(s.public), set.Machines[0].IPv4)

	mend()
	s.Power(set.Machines[1], "running")
	same(t, "the plan", s.planOf(web), "add Nodes to the pool kube (refused, set000001)")
}

func TestAMachineThatKeepsFailingIsNotWrittenForEveryService(t *testing.T) {
	s := newScene(t)
	stuck := s.AddVM("stuck")
	s.join(stuck)
	toStuck := func(call armsim.Call) bool { return call.Writes() && stuck.NIC.Is(arm.ID(call.Path)) }
	s.Hook(func(call armsim.Call) (fault armsim.Fault) {
		if toStuck(call) {
			fault = armsim.Fault{When: armsim.Before, Status: http.StatusConflict, Code: "ScopeLocked"}
		}
		return fault
	})
	for i := range 5 {
		notices, err := s.try(t.Context(), service(fmt.Sprint("web", i)))
		s.check(err)
		says(t, notices, "stuck-nic", "ScopeLocked")
	}
	if writes := s.Calls().Where(toStuck); len(writes) != 2 {
		t.Errorf("its writes are:%s", writes)
	}
}

func TestAPoolIsNotEmptiedForAnotherTypeThatHasNoNode(t *testing.T) {
	s := newScene(t)
	web := s.create("web")
	s.nodes = nil
	s.restart(byIP)
	s.ResetCalls()
	says(t, s.ensure(web), "no Node can be a backend")
	s.WantNoWrites()
}

func TestAPoolChangesItsType(t *testing.T) {
	for _, migrate := range []bool{false, true} {
		t.Run(fmt.Sprint("migrate=", migrate), func(t *testing.T) {
			s := newScene(t, func(c *config.Settings) { c.Balancers.MigratePools = migrate })
			s.join(s.AddUniformSet("set", 1).Machines...)
			before, web := s.Snapshot(), s.create("web")
			for _, wantIP := range []bool{true, false} {
				s.restart(func(c *config.Settings) { c.Balancers.PoolsByIP = wantIP })
				s.ensure(web)
				members := s.PoolMembers(s.public.Child("backendAddressPools", "kube"))
				if len(members) != 2 || (members[0].NIC == "") != wantIP {
					t.Errorf("the members are %+v", members)
				}
			}
			if posts := s.Calls().Where(func(c armsim.Call) bool { return c.Method == http.MethodPost }); (len(posts) == 1) != migrate {
				t.Errorf("the posts are:%s", posts)
			}
			s.remove(web)
			s.WantUnchanged(before)
		})
	}
}

func TestAnotherToolsPoolsAndBalancerStay(t *testing.T) {
	s := newScene(t, func(c *config.Settings) { c.Balancers.PresetInternalPools = true })
	s.Seed(s.internal, `{"sku":{"name":"Standard"},"properties":{"backendAddressPools":[{"name":"kube"}],
		"frontendIPConfigurations":[{"name":"theirs","properties":{"subnet":{"id":"`+string(s.Subnet)+`"}}}]}}`)
	before := s.Snapshot()
	db := s.create("db", private, at(s.parts(s.internal, service("none"), "frontendIPConfigurations", "privateIPAddress")[0][len("theirs "):]))
	same(t, "the pool", s.pool(s.internal))
	s.remove(db)
	s.WantUnchanged(before)
}

func TestTheLastFrontendOfABalancerThatMustStaySaysWhatToDo(t *testing.T) {
	s := newScene(t)
	web := s.create("web")
	theirs := s.Seed(s.public.Child("backendAddressPools", "theirs"), `{}`)
	says(t, fmt.Sprint(s.EnsureLoadBalancerDeleted(t.Context(), s.name, web)), "its last frontend", "the pool theirs", "add a frontend")
	s.Drop(theirs)
	s.remove(web)
	same(t, "balancers", s.Names(s.Group.Network("loadBalancers")))
}
