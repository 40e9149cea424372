package machines_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
	"github.com/tropopause/tropopause/test/armsim"
)

// ofEachKind adds count plain VMs, and a uniform and a flexible set of that size.
func ofEachKind(c *azuretest.Cloud, prefix string, count int, spec azuretest.Spec) (all []azuretest.Machine) {
	for i := range count {
		all = append(all, c.AddVM(fmt.Sprint(prefix, "VM", i), spec))
	}
	return slices.Concat(all, c.AddUniformSet(prefix+"Uniform", count, spec).Machines, c.AddFlexibleSet(prefix+"Flex", count, spec).Machines)
}

func listed(t *testing.T, n *machines.Nodes) map[string]cloudprovider.Instance {
	t.Helper()
	entries := map[string]cloudprovider.Instance{}
	for _, entry := range looptest.Must(n.ListInstances(t.Context()))(t) {
		entries[entry.ProviderID] = entry
	}
	return entries
}

func TestEveryKindOfMachineIsDescribedAsTheOfficialManagerDoes(t *testing.T) {
	for _, otherWay := range []bool{false, true} {
		c := start(t)
		c.Tune(func(b *armsim.Behaviour) {
			b.PageSize, b.EmptyPages, b.InstancesInGroupLists, b.FullStatusLists = 2, otherWay, otherWay, otherWay
		})
		all := slices.Concat(
			ofEachKind(c, "zoned", 2, azuretest.Spec{Zones: []string{"2", "3"}, IPv6: true, PublicIP: true}),
			ofEachKind(c, "bare", 3, azuretest.Spec{FaultDomain: 2, Size: "Standard_B2s"}),
			ofEachKind(c, "far", 1, azuretest.Spec{Group: c.AddGroup("Far-RG")}))
		for _, byName := range []bool{false, true} {
			var nodes []*v1.Node
			for _, m := range all {
				node := m.NewNode()
				if !byName {
					node.Spec.ProviderID = strings.ToUpper(m.ProviderID())
				} else if strings.HasPrefix(m.Name, "far") {
					node.Labels = map[string]string{"kubernetes.azure.com/resource-group": "far-rg"}
				}
				nodes = append(nodes, node)
			}
			entries, single := listed(t, nodesOn(t, c, nodes...)), nodesOn(t, c)
			for i, m := range all {
				official := m.Node()
				want := cloudprovider.Instance{State: cloudprovider.InstanceRunning, InstanceMetadata: upstream.InstanceMetadata{
					ProviderID: nodes[i].Spec.ProviderID, NodeAddresses: official.Status.Addresses, Region: "eastus2",
					InstanceType: official.Labels[v1.LabelInstanceTypeStable], Zone: official.Labels[v1.LabelTopologyZone],
				}}
				if byName {
					want.ProviderID, want.NodeNames = m.ProviderID(), []string{m.Name}
				}
				same(t, "the entry of "+m.Name, entries[want.ProviderID], want)
				same(t, "the metadata of "+m.Name, looptest.Must(single.InstanceMetadata(t.Context(), nodes[i]))(t), &want.InstanceMetadata)
			}
		}
	}
}

func TestOnlyAMachineThatHasFinishedStoppingIsOff(t *testing.T) {
	c := start(t)
	cases := []struct {
		provisioning, power string
		want                cloudprovider.InstanceState
	}{
		{"Succeeded", "running", "running"}, {"Succeeded", "stopping", "running"}, {"Succeeded", "", "running"},
		{"Succeeded", "stopped", "stopped"}, {"Succeeded", "deallocating", "stopped"}, {"Succeeded", "deallocated", "stopped"},
		{"Updating", "deallocated", "running"}, {"Failed", "stopped", "running"}, {"Deleting", "running", "terminated"},
	}
	all := ofEachKind(c, "", len(cases), azuretest.Spec{})
	var nodes []*v1.Node
	for i, m := range all {
		c.Power(m, cases[i%len(cases)].power)
		if err := c.SetState(string(m.ID), cases[i%len(cases)].provisioning); err != nil {
			t.Fatal(err)
		}
		nodes = append(nodes, with(m.Node(), notReady))
	}
	n := nodesOn(t, c, nodes...)
	check := func(entries map[string]cloudprovider.Instance) {
		for i, m := range all {
			want := cases[i%len(cases)].want
			same(t, m.Name, looptest.Must(n.InstanceState(t.Context(), nodes[i]))(t), want)
			same(t, "the entry of "+m.Name, entries[m.ProviderID()].State, want)
		}
	}
	entries := listed(t, n)
	same(t, "reads: VMs, instances, the NICs of both, and two lists of statuses", len(c.Calls()), 6)
	check(entries)

	c.ResetCalls()
	wide := func(call armsim.Call) bool { return call.Query.Has("statusOnly") }
	c.Hook(func(call armsim.Call) armsim.Fault {
		if wide(call) {
			return armsim.Fault{When: armsim.Before, Status: http.StatusForbidden, Code: "AuthorizationFailed"}
		}
		return armsim.Fault{}
	})
	check(listed(t, n))
	check(listed(t, n))
	same(t, "tries of a list that the role refuses", len(c.Calls().Where(wide)), 1)
}

// Failing over detaches disks, which is an operation on the machine.
func TestAMachineThatIsOutOfServiceStaysOffThroughAnOperation(t *testing.T) {
	c := start(t)
	for _, m := range ofEachKind(c, "", 1, azuretest.Spec{}) {
		node := with(m.Node(), notReady)
		node.Spec.Taints = []v1.Taint{{Key: v1.TaintNodeOutOfService, Effect: v1.TaintEffectNoExecute}}
		for states, want := range map[[2]string]cloudprovider.InstanceState{
			{"Updating", "deallocated"}: "stopped", {"Failed", "stopped"}: "stopped", {"Updating", "starting"}: "running",
		} {
			if c.Power(m, states[1]); c.SetState(string(m.ID), states[0]) != nil {
				t.Fatal("no such machine")
			}
			n := nodesOn(t, c, node)
			same(t, fmt.Sprint(m.Name, states), looptest.Must(n.InstanceState(t.Context(), node))(t), want)
			same(t, fmt.Sprint("the entry of ", m.Name, states), listed(t, n)[m.ProviderID()].State, want)
		}
	}
}

func TestOnlyARMsOwnWordMakesAMachineUnknown(t *testing.T) {
	c := start(t)
	all := ofEachKind(c, "", 1, azuretest.Spec{})
	n := nodesOn(t, c)
	for _, fault := range []armsim.Fault{
		{Status: 500}, {Status: 403, Code: "AuthorizationFailed"}, {Status: 400, Code: "InvalidParameter"},
		{Status: 404, Code: "ResourceGroupNotFound"}, {Status: 404, Code: "SubscriptionNotFound"}, {Status: 404, Code: "NoRouteAtTheProxy"},
	} {
		fault.When = armsim.Before
		remove := c.Hook(func(armsim.Call) armsim.Fault { return fault })
		for _, m := range all {
			if state, err := n.InstanceState(t.Context(), m.Node()); err == nil || errors.Is(err, upstream.InstanceNotFound) {
				t.Errorf("%+v gives %q, %v", fault, state, err)
			}
		}
		remove()
	}

	far := c.AddGroup("far")
	gone := append(azuretest.Nodes(all...), c.AddVM("far", azuretest.Spec{Group: far}).Node())
	for _, m := range all {
		c.DeleteMachine(m)
	}
	c.Drop(far)
	c.Settings.Nodes.NotFoundGrace = time.Hour
	n = nodesOn(t, c)
	for _, is404 := range []bool{false, true} {
		c.Tune(func(b *armsim.Behaviour) { b.GoneInstanceIs404 = is404 })
		for _, node := range gone {
			for age, want := range map[time.Duration]cloudprovider.InstanceState{time.Minute: "running", 2 * time.Hour: "unknown"} {
				node.CreationTimestamp = metav1.NewTime(time.Now().Add(-age))
				same(t, fmt.Sprint(node.Name, " at the age of ", age), looptest.Must(n.InstanceState(t.Context(), node))(t), want)
			}
		}
	}
}

func TestANameThatMatchesNoMachineOrSeveralIsAnErrorAndNoProof(t *testing.T) {
	c := start(t)
	twin, instance := c.AddVM("twin000000"), c.AddUniformSet("pool", 1).Machines[0]
	c.AddUniformSet("twin", 1)
	_, err := nodesOn(t, c).InstanceState(t.Context(), twin.NewNode())
	wantError(t, err, "several", "--provider-id")
	_, err = nodesOn(t, c).InstanceState(t.Context(), with(twin.Node(), clt.WithProviderID(instance.ProviderID()+"x")))
	wantError(t, err, "invalid request", "--provider-id")

	c.Settings.Nodes.VMType = config.PlainVMs
	if _, err = nodesOn(t, c).InstanceState(t.Context(), instance.NewNode()); errors.Is(err, upstream.InstanceNotFound) {
		t.Error("a name was taken as proof")
	}
	wantError(t, err, instance.Name, "vmType")
}

func TestAListThatFailsHoldsBackNoOther(t *testing.T) {
	c := start(t)
	good, broken, hidden := c.AddVM("good"), c.AddUniformSet("broken", 1).Machines[0], c.AddUniformSet("hidden", 1).Machines[0]
	c.Power(hidden, "stopped")
	c.Hook(func(call armsim.Call) armsim.Fault {
		if strings.Contains(call.Path, "/broken/") || strings.Contains(call.Path, "/hidden/networkInterfaces") {
			return armsim.Fault{When: armsim.Before, Status: http.StatusForbidden, Code: "AuthorizationFailed"}
		}
		return armsim.Fault{}
	})
	n := nodesOn(t, c, azuretest.Nodes(good, broken, hidden)...)
	entries := listed(t, n)
	same(t, "entries", len(entries), 2)
	same(t, "addresses", entries[good.ProviderID()].NodeAddresses, good.Node().Status.Addresses)
	if entry := entries[hidden.ProviderID()]; !entry.Incomplete || entry.NodeAddresses != nil || entry.State != cloudprovider.InstanceStopped {
		t.Errorf("with its NIC out of reach, a machine is %+v", entry)
	}
	_, err := n.InstanceMetadata(t.Context(), hidden.Node())
	wantError(t, err, "Microsoft.Compute/virtualMachineScaleSets/networkInterfaces/read")
	_, err = nodesOn(t, c, broken.Node()).ListInstances(t.Context())
	wantError(t, err, "AuthorizationFailed")
}

func TestAListThatHangsHoldsBackNoOther(t *testing.T) {
	c := start(t)
	good, hung := c.AddVM("good"), c.AddUniformSet("hung", 1).Machines[0]
	c.Hook(func(call armsim.Call) (fault armsim.Fault) {
		if strings.Contains(call.Path, "/hung/") {
			fault.When = armsim.Hang
		}
		return fault
	})
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
	defer cancel()
	entries := looptest.Must(nodesOn(t, c, azuretest.Nodes(good, hung)...).ListInstances(ctx))(t)
	if len(entries) != 1 || entries[0].ProviderID != good.ProviderID() {
		t.Errorf("got %+v", entries)
	}
}

func TestFailingEachCallNeverMakesAMachineLookGone(t *testing.T) {
	azuretest.FailEachCall(t, func(t *testing.T, c *azuretest.Trial) {
		m := c.AddUniformSet("pool", 1, azuretest.Spec{PublicIP: true}).Machines[0]
		var n *machines.Nodes
		c.Manager(func(client *arm.Client) { n = machines.NewNodes(machines.NewDirectory(client, c.Settings), c.Settings) })
		c.Do(func(ctx context.Context) error {
			metadata, err := n.InstanceMetadata(ctx, m.NewNode())
			if errors.Is(err, upstream.InstanceNotFound) || err == nil && !slices.Equal(metadata.NodeAddresses, m.Node().Status.Addresses) {
				t.Errorf("got %+v, %v", metadata, err)
			}
			return err
		})
		c.Do(func(ctx context.Context) error {
			state, err := n.InstanceState(ctx, m.Node())
			if err == nil && state != cloudprovider.InstanceRunning {
				t.Errorf("it is %s", state)
			}
			return err
		})
	})
}

func TestThePrimaryNICMayBeListedLastAndLieInAnotherGroup(t *testing.T) {
	c := start(t)
	vm := c.AddVM("vm")
	configuration := func(name, address string, primary bool) string {
		return fmt.Sprintf(`{"name":%q,"properties":{"primary":%t,"privateIPAllocationMethod":"Static","privateIPAddress":%q,"subnet":{"id":%q}}}`, name, primary, address, c.Subnet)
	}
	nic := c.Seed(c.AddGroup("network").Network("networkInterfaces", "main"),
		`{"properties":{"ipConfigurations":[`+configuration("a", "10.224.9.1", false)+","+configuration("b", "10.224.9.2", true)+`]}}`)
	c.Seed(vm.ID, fmt.Sprintf(`{"properties":{"networkProfile":{"networkInterfaces":[{"id":%q},{"id":%q,"properties":{"primary":true}}]}}}`, vm.NIC, nic))
	m := looptest.Must(machines.NewDirectory(c.Client, c.Settings).Of(t.Context(), vm.Node()))(t)
	if !m.PrimaryNIC.Is(nic) || m.IPv4.String() != "10.224.9.2" || m.IPv6.IsValid() {
		t.Errorf("got %+v", m)
	}
}

func TestTheDirectoryCachesNeitherAbsenceNorANamesake(t *testing.T) {
	c := start(t)
	set := c.AddUniformSet("pool", 3, azuretest.Spec{IPv6: true})
	d := machines.NewDirectory(c.Client, c.Settings)
	for _, want := range set.Machines {
		if m := looptest.Must(d.Of(t.Context(), want.Node()))(t); !m.Uniform || !m.Set.Is(set.ID) || !m.PrimaryNIC.Is(want.NIC) || m.IPv6.String() != want.IPv6 {
			t.Errorf("got %+v, want %+v", m, want)
		}
	}
	same(t, "reads", len(c.Calls()), 2)

	next := with(set.Machines[0].Node(), clt.WithProviderID("azure://"+string(set.ID)+"/virtualMachines/3"))
	if _, err := d.Of(t.Context(), next); !errors.Is(err, upstream.InstanceNotFound) {
		t.Errorf("got %v", err)
	}
	added := c.AddInstance(set.ID, 3)
	same(t, "the new instance", looptest.Must(d.Of(t.Context(), next))(t).IPv4.String(), added.IPv4)

	c.DeleteSet(set)
	c.AddVM("takes-the-address")
	namesake := c.AddUniformSet("pool", 1).Machines[0]
	node := with(namesake.Node(), func(n *v1.Node) { n.CreationTimestamp, n.Status.Addresses = metav1.Now(), nil })
	if m := looptest.Must(d.Of(t.Context(), node))(t); m.IPv4.String() != namesake.IPv4 || m.IPv6.IsValid() {
		t.Errorf("got %+v, want %+v", m, namesake)
	}
}

func TestMasksComeFromTheScaleSetsTags(t *testing.T) {
	c := start(t)
	tagged := func(key, value string) azuretest.Spec { return azuretest.Spec{Tags: map[string]string{key: value}} }
	uniform := c.AddUniformSet("uniform", 20, tagged("kubernetesNodeCIDRMaskIPV4", "25"))
	flexible := c.AddFlexibleSet("flex", 1, tagged("kubernetesnodecidrmaskipv6", " 80 "))
	n := nodesOn(t, c)
	want := func(m azuretest.Machine, masks ...int) {
		t.Helper()
		ipv4, ipv6, err := n.NodeCIDRMasks(t.Context(), m.Node())
		if err != nil || !slices.Equal([]int{ipv4, ipv6}, masks) {
			t.Errorf("%s has %d, %d, %v: want %v", m.Name, ipv4, ipv6, err, masks)
		}
	}
	for _, m := range uniform.Machines {
		want(m, 25, 0)
	}
	same(t, "reads", len(c.Calls()), 1)
	want(flexible.Machines[0], 0, 80)
	want(c.AddVM("plain", tagged("kubernetesNodeCIDRMaskIPV4", "25")), 0, 0)
	_, _, err := n.NodeCIDRMasks(t.Context(), c.AddUniformSet("later", 1, tagged("kubernetesNodeCIDRMaskIPV4", "33")).Machines[0].Node())
	wantError(t, err, "later", "kubernetesNodeCIDRMaskIPV4", `"33"`, "1 to 32")
}
