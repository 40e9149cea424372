package azuretest

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/test/armsim"
)

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestMachinesOfEachKindComeAndGo(t *testing.T) {
	c := Start(t)
	before, spec := c.Snapshot(), Spec{Zones: []string{"2", "3"}, IPv6: true, PublicIP: true}
	vm, flexible, uniform := c.AddVM("VM", spec), c.AddFlexibleSet("flex", 2, spec), c.AddUniformSet("pool", 11, spec)
	const compute = "azure:///subscriptions/22222222-2222-2222-2222-222222222222/resourceGroups/sim-rg/providers/Microsoft.Compute/"
	facts := func(m Machine) []string {
		return []string{m.Name, m.ProviderID(), m.Zone, m.IPv4, m.IPv6, m.PublicIPv4, m.PublicIPv6}
	}
	equal(t, "a VM", facts(vm), []string{"vm", compute + "virtualMachines/VM", "2", "10.224.0.4", "fd00:224::4", "198.18.0.1", "2001:db8:a::1"})
	equal(t, "a flexible VM", facts(flexible.Machines[1]), []string{"flex000001", compute + "virtualMachines/flex_1", "3", "10.224.0.6", "fd00:224::6", "198.18.0.3", "2001:db8:a::3"})
	equal(t, "an instance", facts(uniform.Machines[10]),
		[]string{"pool00000a", compute + "virtualMachineScaleSets/pool/virtualMachines/10", "2", "10.224.0.17", "fd00:224::11", "198.18.0.14", "2001:db8:a::e"})

	c.DeleteMachine(uniform.Machines[3])
	equal[any](t, "the capacity", fmt.Sprint(armsim.At(c.Read(uniform.ID), "sku.capacity")), "10")
	equal(t, "the name of an instance made again", c.AddInstance(uniform.ID, 3).Name, "pool000003")
	c.DeleteMachine(vm)
	c.DeleteSet(flexible)
	c.DeleteSet(uniform)
	c.WantUnchanged(before)
}

func TestAThousandInstancesAreListedByThePage(t *testing.T) {
	c := Start(t)
	set := c.AddUniformSet("pool", 1000, Spec{IPv6: true})
	for _, list := range []string{"virtualMachines", "networkInterfaces"} {
		all, err := arm.List[object](t.Context(), c.Client, set.ID.Child(list), "$expand", "instanceView")
		c.check(err)
		equal(t, list, len(all), 1000)
	}
	equal(t, "reads", len(c.Calls().Reads()), 20)
}

func TestEachCallFailsInEachWay(t *testing.T) {
	var mu sync.Mutex
	seen := map[string]int{}
	FailEachCall(t, func(_ *testing.T, c *Trial) {
		before, id := c.Snapshot(), c.Group.Network("publicIPAddresses", "a")
		var client *arm.Client
		boots := 0
		c.Manager(func(fresh *arm.Client) { client, boots = fresh, boots+1 })
		err := c.Try(func(ctx context.Context) error {
			_, err := arm.Put(ctx, client, id, nil, &object{"location": Location})
			return err
		})
		c.Settle()
		state := armsim.Text(c.Read(id), "properties.provisioningState")
		c.Do(func(ctx context.Context) error {
			address, err := arm.Settled[object](ctx, client, id)
			if address == nil {
				return err
			}
			return arm.Delete(ctx, client, address)
		})
		c.WantUnchanged(before)
		mu.Lock()
		defer mu.Unlock()
		seen[fmt.Sprintf("failed=%t state=%s boots=%d", err != nil, state, boots)]++
	})
	// Creating is a PUT, a poll and a GET. Deleting is a GET, a DELETE and a poll.
	equal(t, "outcomes", seen, map[string]int{
		"failed=true state= boots=1": 1, "failed=true state= boots=2": 1,
		"failed=true state=Failed boots=1": 2, "failed=true state=Failed boots=2": 2,
		"failed=true state=Succeeded boots=1": 3, "failed=true state=Succeeded boots=2": 3,
		"failed=false state=Succeeded boots=1": 7, "failed=false state=Succeeded boots=2": 6,
	})
}
