package machines_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/cloud"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestAThousandNodesCostReadsByThePage(t *testing.T) {
	const sets, size, pageSize = 2, 500, 100
	c := newCluster(t)
	c.SetPageSize(pageSize)
	var all []azuretest.Machine
	for i := range sets {
		all = append(all, c.AddUniformSet(fmt.Sprint("pool", i), size, azuretest.Spec{Zones: []string{"1", "2", "3"}}).Machines...)
	}
	workqueue.ParallelizeUntil(t.Context(), 8, len(all), func(i int) {
		c.register(all[i].NewNode(), clt.Uninitialized, clt.WithProviderID([]string{"", all[i].ProviderID()}[i%2]))
	})
	c.runOnly("cloud-node", "--kube-api-qps=5000", "--kube-api-burst=5000").Settle()
	nodes := c.allNodes(t)
	for i, m := range all {
		if node := &nodes[i]; cloud.Uninitialized(node) || node.Spec.ProviderID != m.ProviderID() || !slices.Equal(node.Status.Addresses, m.Node().Status.Addresses) {
			t.Fatalf("%+v has the Node %v", m, node)
		}
	}
	// One list has the pages of instances and of NICs, and the group's sets and VMs.
	const oneList = 2*sets*size/pageSize + 2
	reads := len(c.Calls())
	t.Logf("%d reads", reads)
	if reads > 3*oneList {
		t.Errorf("%d reads, want at most three lists of %d", reads, oneList)
	}
}

func TestTakingOverWritesNoNodeAndAChangedAddressFollows(t *testing.T) {
	c := newCluster(t)
	dual := azuretest.Spec{IPv6: true, PublicIP: true, FaultDomain: 1}
	all := ofEachKind(c.Cloud, "", 1, dual)
	for _, m := range all {
		c.register(m.Node(), clt.WithLabel("topology.kubernetes.azure.com/sub-fault-domain", "3"), clt.WithLabel(v1.LabelTopologyZone, "0"))
	}
	balanced, fromARM := c.AddVM("balanced", azuretest.Spec{IPv6: true}), c.AddVM("from-arm", azuretest.Spec{PublicIP: true})
	balanced.PublicIPv4 = "198.51.100.7"
	c.register(balanced.Node())
	c.register(fromARM.Node(), func(n *v1.Node) { slices.Reverse(n.Status.Addresses[:2]) })
	p := c.run("--node-status-update-frequency=50ms")
	p.WaitForSyncs(20)
	same(t, "writes", len(p.Writes()), 0)

	plain := all[0]
	plain.PublicIPv4, balanced.IPv4 = "", "10.224.7.7"
	const first = "properties.ipConfigurations"
	c.Change(plain.NIC, func(nic armsim.Object) { armsim.Set(armsim.Objects(nic, first)[0], "properties.publicIPAddress", nil) })
	c.Change(balanced.NIC, func(nic armsim.Object) {
		armsim.Set(armsim.Objects(nic, first)[0], "properties.privateIPAddress", balanced.IPv4)
	})
	for _, m := range []azuretest.Machine{plain, balanced} {
		c.kube.Eventually(m.Name+" follows", func() error { return clt.Same(c.kube.Node(m.Name).Status.Addresses, m.Node().Status.Addresses) })
	}
	p.WaitForSyncs(10)
	same(t, "writes", len(p.Writes()), 2)
}

func TestUnmanagedNodesAreNeverAskedAbout(t *testing.T) {
	c := newCluster(t)
	ailing, gone := c.AddVM("ailing"), c.AddVM("labelled")
	c.DeleteMachine(gone)
	unmanaged := clt.WithLabel("kubernetes.azure.com/managed", "false")
	c.register(ailing.Node(), notReady)
	c.register(gone.Node(), notReady, unmanaged)
	c.kube.Register("new", clt.Uninitialized, notReady, unmanaged)
	c.kube.Register("on-premises", notReady, clt.WithProviderID("azure://on-premises"))
	p := c.run(eager()...)
	p.WaitForSyncs(10)
	same(t, "writes", len(p.Writes()), 0)
	same(t, "events", len(c.kube.Events("new"))+len(c.kube.Events("labelled")), 0)
	same(t, "calls", c.Calls().Where(func(call armsim.Call) bool { return strings.Contains(call.Path, "labelled") }), nil)
}

func TestANodeStaysWhoseMachineIsBackSinceTheList(t *testing.T) {
	c := newCluster(t)
	set := c.AddUniformSet("pool", 4)
	last := set.Machines[3]
	c.register(set.Machines[0].Node())
	for _, m := range set.Machines[1:] {
		c.register(m.Node(), notReady)
	}
	// Every list misses the machine, and it is back by the time that it is asked about.
	c.DeleteMachine(last)
	c.Hook(func(call armsim.Call) armsim.Fault {
		switch exists := c.Read(last.ID) != nil; {
		case strings.HasSuffix(call.Path, "/virtualMachines") && exists:
			c.DeleteMachine(last)
		case strings.HasSuffix(call.Path, "/virtualMachines/3") && !exists:
			c.AddInstance(set.ID, 3)
		}
		return armsim.Fault{}
	})
	c.runOnly("cloud-node-lifecycle", "--node-monitor-period=200ms", "--node-deletion-min-age=0s")
	c.kube.Eventually("it has been missed and found five times", func() error {
		found := c.Calls().Where(func(call armsim.Call) bool {
			return strings.HasSuffix(call.Path, "/virtualMachines/3") && call.Status == 200
		})
		return clt.Same(min(len(found), 5), 5)
	})
	same(t, "Nodes", len(c.kube.NodeNames()), 4)
}

func TestTheNodesOfADeletedSetOrVMGoAndAreAskedAboutNoMore(t *testing.T) {
	c := newCluster(t)
	healthy, uniform, flexible, plain := c.AddUniformSet("healthy", 2), c.AddUniformSet("gone", 5), c.AddFlexibleSet("goneflex", 2), c.AddVM("gonevm")
	c.register(healthy.Machines[0].Node())
	for _, m := range slices.Concat(healthy.Machines[1:], uniform.Machines, flexible.Machines, []azuretest.Machine{plain}) {
		c.register(m.Node(), notReady)
	}
	c.DeleteSet(uniform)
	c.DeleteSet(flexible)
	c.DeleteMachine(plain)
	p := c.run(eager()...)
	c.waitForNodes("healthy000000", "healthy000001")
	p.WaitForSyncs(20)
	c.ResetCalls()
	p.WaitForSyncs(5)
	same(t, "other calls", c.Calls().Where(func(call armsim.Call) bool { return !strings.Contains(call.Path, "/healthy/") }), nil)
}

func TestTheOutOfServiceTaintIsSetAndLiftedAsAdminsExpect(t *testing.T) {
	c := newCluster(t)
	tainted := func(value string) clt.NodeOption {
		return func(n *v1.Node) {
			n.Spec.Taints = []v1.Taint{
				{Key: api.TaintNodeShutdown, Effect: v1.TaintEffectNoSchedule}, {Key: v1.TaintNodeOutOfService, Value: value, Effect: v1.TaintEffectNoExecute},
			}
		}
	}
	off := c.AddVM("off")
	c.Power(off, "deallocated")
	c.register(off.Node(), notReady)
	c.register(c.AddVM("inherited").Node(), notReady, tainted(""))
	c.register(c.AddVM("operators").Node(), tainted("nodeshutdown"))

	p := c.run(append(eager(), "--fail-over-stopped-nodes=false")...)
	c.kube.Eventually("it is shut down", c.kube.HasTaint("off", api.TaintNodeShutdown, true))
	p.WaitForSyncs(6)
	c.kube.Check(c.kube.HasTaint("off", v1.TaintNodeOutOfService, false)())
	c.kube.Check(c.kube.HasTaint("inherited", v1.TaintNodeOutOfService, true)())
	p.Stop()

	c.run(eager()...)
	c.kube.Eventually("it is out of service by default", c.kube.HasTaint("off", v1.TaintNodeOutOfService, true))
	c.Power(off, "starting")
	c.kube.EditNodeStatus("inherited", clt.Ready(v1.ConditionTrue))
	c.kube.Eventually("ours is lifted", c.kube.HasTaint("off", v1.TaintNodeOutOfService, false))
	c.kube.Eventually("the official one is lifted", c.kube.HasTaint("inherited", v1.TaintNodeOutOfService, false))
	c.kube.Check(c.kube.HasTaint("operators", v1.TaintNodeOutOfService, true)())
}
