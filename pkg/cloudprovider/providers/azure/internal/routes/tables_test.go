package routes_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/routes"
	"github.com/tropopause/tropopause/test/armsim"
)

const firewall = "firewall 0.0.0.0/0 10.224.255.4"

func TestAnotherToolsWriteBetweenOurReadAndWriteSurvives(t *testing.T) {
	for _, exists := range []bool{true, false} {
		c := start(t)
		vm := c.AddVM("n1")
		if exists {
			seedTable(c)
		}
		var once sync.Once
		c.Hook(func(call armsim.Call) armsim.Fault {
			if call.Writes() {
				once.Do(func() { seedTable(c, firewall) })
			}
			return armsim.Fault{}
		})
		check(t, tablesOn(t, c, c.Client, vm).CreateRoute(t.Context(), "", "", routeTo(vm, podRange(0))))
		check(t, holds(c, firewall, "n1____102440024 10.244.0.0/24 "+vm.IPv4), clt.Same(c.Calls().Writes()[0].Status, http.StatusPreconditionFailed))
	}
}

func TestNothingIsWrittenWhileAnOperationRuns(t *testing.T) {
	c := start(t)
	a, b := c.AddVM("a"), c.AddVM("b")
	seedTable(c)
	other, ours := tablesOn(t, c, c.NewClient(), a, b), tablesOn(t, c, c.Client, a, b)
	release := make(chan struct{})
	c.Once(http.MethodPut, "routeTables", armsim.Fault{When: armsim.Hold, Until: release})
	polled := c.Once(http.MethodGet, "operations", armsim.Fault{})
	var writers sync.WaitGroup
	writers.Go(func() { check(t, other.CreateRoute(t.Context(), "", "", routeTo(a, podRange(0)))) })
	<-polled
	c.ResetCalls()
	finish := sync.OnceFunc(func() {
		c.WantNoWrites()
		close(release)
	})
	c.Hook(func(armsim.Call) armsim.Fault {
		if calls := c.Calls(); len(calls.To(http.MethodGet, "routeTables")) > 3 || len(calls.Writes()) > 0 {
			finish()
		}
		return armsim.Fault{}
	})
	check(t, ours.CreateRoute(t.Context(), "", "", routeTo(b, podRange(1))))
	writers.Wait()
	check(t, holds(c, "a____102440024 10.244.0.0/24 "+a.IPv4, "b____102441024 10.244.1.0/24 "+b.IPv4))
}

func TestConfiguredTagsGoOnlyOnATableInTheClustersGroup(t *testing.T) {
	c := start(t)
	vm := c.AddVM("n1")
	tags := func(id arm.ID) any { return c.Read(id)["tags"] }
	c.Settings.Tags.Wanted = map[string]string{"team": "blue"}
	tables := tablesOn(t, c, c.Client, vm)
	check(t, tables.CreateRoute(t.Context(), "", "", routeTo(vm, podRange(0))), clt.Same[any](tags(c.RouteTable), armsim.Object{"team": "blue"}))

	c.Change(c.RouteTable, func(table armsim.Object) { table["tags"] = armsim.Object{"theirs": "kept"} })
	c.ResetCalls()
	var foreseen []any
	planning := cloudprovider.WithForesight(t.Context(), func(r cloudprovider.Resource, change cloudprovider.Change) { foreseen = append(foreseen, r, change) })
	check(t, clt.Same(len(looptest.Must(tables.ListRoutes(planning, ""))(t)), 1), clt.Same(foreseen, []any{
		cloudprovider.Resource{Kind: "route table", ID: c.RouteTable.Name()}, cloudprovider.Change{Summary: "set the route table's tags", Old: "none", New: "team=blue"},
	}))
	c.WantNoWrites()

	c.Once(http.MethodPut, "routeTables", armsim.Fault{When: armsim.Before, Status: http.StatusForbidden, Code: "RequestDisallowedByPolicy"})
	check(t, clt.Same(len(looptest.Must(tables.ListRoutes(t.Context(), ""))(t)), 1))
	looptest.Must(tablesOn(t, c, c.Client, vm).ListRoutes(t.Context(), ""))(t)
	check(t, clt.Same[any](tags(c.RouteTable), armsim.Object{"team": "blue", "theirs": "kept"}))

	shared := c.AddGroup("network").Network("routeTables", c.RouteTable.Name())
	c.Settings.Network.RouteTable.Group = "network"
	tables = tablesOn(t, c, c.Client, vm)
	check(t, tables.CreateRoute(t.Context(), "", "", routeTo(vm, podRange(0))))
	check(t, clt.Same(len(looptest.Must(tables.ListRoutes(t.Context(), ""))(t)), 1), clt.Same(armsim.Text(c.Read(shared), "tags.team"), ""))
}

func TestLimitsAndAMissingSettingAreExplained(t *testing.T) {
	c := start(t)
	a, b := c.AddVM("a"), c.AddVM("b")
	seedTable(c, firewall, "a____102440024 10.244.0.0/24 10.224.9.9")
	c.Settings.Network.RouteLimit = 2
	tables := tablesOn(t, c, c.Client, a, b)
	if err := tables.CreateRoute(t.Context(), "", "", routeTo(b, podRange(1))); !errors.Is(err, cloudprovider.ErrExhausted) || !strings.Contains(err.Error(), "routeTableLimit") {
		t.Errorf("a full table gives %v", err)
	}
	c.WantNoWrites()
	check(t, tables.CreateRoute(t.Context(), "", "", routeTo(a, podRange(0))), holds(c, firewall, "a____102440024 10.244.0.0/24 "+a.IPv4))

	c.Settings.Network.RouteTable.Name = ""
	if _, err := tablesOn(t, c, c.Client).ListRoutes(t.Context(), ""); err == nil || !strings.Contains(err.Error(), "routeTableName") {
		t.Errorf("no table gives %v", err)
	}
}

func TestATableThatIsPastTheDefaultLimitShowsThatAzureAllowsMore(t *testing.T) {
	c := start(t)
	c.Tune(func(b *armsim.Behaviour) { b.Limits.Routes = 1000 })
	var lines []string
	for i := range 401 {
		lines = append(lines, fmt.Sprintf("r%d %s 10.224.9.9", i, podRange(i+1)))
	}
	seedTable(c, lines...)
	vm := c.AddVM("a")
	check(t, tablesOn(t, c, c.Client, vm).CreateRoute(t.Context(), "", "", routeTo(vm, podRange(0))))
	check(t, holds(c, append(lines, "a____102440024 10.244.0.0/24 "+vm.IPv4)...))
}

func TestARouteNeedsNoPublicIP(t *testing.T) {
	c := start(t)
	vm := c.AddVM("a", azuretest.Spec{PublicIP: true})
	c.Hook(func(call armsim.Call) (fault armsim.Fault) {
		if call.Is("", "publicIPAddresses") {
			fault = armsim.Fault{When: armsim.Before, Status: http.StatusForbidden, Code: "AuthorizationFailed"}
		}
		return fault
	})
	check(t, tablesOn(t, c, c.Client, vm).CreateRoute(t.Context(), "", "", routeTo(vm, podRange(0))))
	check(t, holds(c, "a____102440024 10.244.0.0/24 "+vm.IPv4))
}

func TestFailingEachCallAndThenDeletingLeavesNothing(t *testing.T) {
	for name, exists := range map[string]bool{"a shared table": true, "no table": false} {
		t.Run(name, func(t *testing.T) {
			azuretest.FailEachCall(t, func(t *testing.T, c *azuretest.Trial) {
				vm := c.AddVM("n1")
				var others []string
				if exists {
					others = []string{firewall}
					seedTable(c.Cloud, others...)
				}
				var tables *routes.Tables
				c.Manager(func(client *arm.Client) { tables = tablesOn(t, c.Cloud, client, vm) })
				c.Do(func(ctx context.Context) error {
					listed, err := tables.ListRoutes(ctx, "")
					if err != nil || len(listed) > 0 {
						return err
					}
					return tables.CreateRoute(ctx, "", "", routeTo(vm, podRange(0)))
				})
				check(t, holds(c.Cloud, append(others, "n1____102440024 10.244.0.0/24 "+vm.IPv4)...))
				c.Do(func(ctx context.Context) error {
					listed, err := tables.ListRoutes(ctx, "")
					for _, route := range listed {
						err = errors.Join(err, tables.DeleteRoute(ctx, "", route))
					}
					return err
				})
				c.Settle()
				check(t, holds(c.Cloud, others...), clt.Same(armsim.Text(c.Read(c.RouteTable), "properties.provisioningState"), "Succeeded"))
			})
		})
	}
}

func TestAPlanReportsAFailedTableAndLeavesItSo(t *testing.T) {
	c := start(t)
	vm := c.AddVM("n1")
	seedTable(c, "n1____102440024 10.244.0.0/24 "+vm.IPv4)
	c.Once(http.MethodPut, "routeTables", armsim.Fault{When: armsim.Late})
	stored := looptest.Must(arm.Get[armsim.Object](t.Context(), c.Client, c.RouteTable))(t)
	if _, err := arm.Put(t.Context(), c.Client, c.RouteTable, stored, stored.Draft()); !arm.FailedLate(err) {
		t.Fatalf("the write gave %v", err)
	}
	c.ResetCalls()
	var foreseen []string
	planning := cloudprovider.WithForesight(t.Context(), func(_ cloudprovider.Resource, change cloudprovider.Change) {
		foreseen = append(foreseen, change.Summary)
	})
	tables := tablesOn(t, c, c.Client, vm)
	looptest.Must(tables.ListRoutes(planning, ""))(t)
	c.WantNoWrites()
	looptest.Must(tables.ListRoutes(t.Context(), ""))(t)
	looptest.Must(tables.ListRoutes(planning, ""))(t)
	check(t, clt.Same(foreseen, []string{"provision the route table again"}), clt.Same(len(c.Calls().Writes()), 1))
}
