package routes_test

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/cloud-provider/api"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestATakeoverWritesNothingAndLaterWritesKeepWhatIsNotOurs(t *testing.T) {
	c := newCluster(t)
	dual := azuretest.Spec{IPv6: true}
	n1, n10, old, older, fresh := c.AddVM("n1", dual), c.AddVM("n10", dual), c.AddVM("old"), c.AddVM("older"), c.AddVM("fresh")
	c.register(n1.Node(), clt.WithPodCIDRs("10.244.5.0/24", "fd00:10:244:1::/64"))
	// ARM alone tells that this Node's IPv6 route is right.
	c.register(n10.Node(), clt.WithPodCIDRs("10.244.6.0/24", "fd00:10:244:2::/64"), func(n *v1.Node) { n.Status.Addresses = n.Status.Addresses[:2] })
	c.register(old.Node(), clt.WithPodCIDRs("10.244.7.0/24"))
	c.register(older.Node(), clt.WithPodCIDRs("10.244.8.0/24"))
	c.kube.Register("edge", clt.WithPodCIDRs("10.244.9.0/24"), clt.WithLabel("kubernetes.azure.com/managed", "false"))
	kept := []string{
		firewall, "tagged AzureMonitor Internet", "lab 10.244.200.0/24 10.224.255.5", "n1____backup 10.244.201.0/24 10.224.255.5",
		"other____10200024 10.20.0.0/24 10.224.255.6", "edge____102449024 10.244.9.0/24 10.224.255.7",
		"n10____102446024 10.244.6.0/24 " + n10.IPv4, "n10____fd0010244264 fd00:10:244:2::/64 " + n10.IPv6,
	}
	ofN1 := []string{"n1____102445024 10.244.5.0/24 " + n1.IPv4, "n1____fd0010244164 fd00:10:244:1::/64 " + n1.IPv6}
	seedTable(c.Cloud, slices.Concat(kept, ofN1, []string{"old 10.244.7.0/24 " + old.IPv4, "older 10.244.8.0/24 " + older.IPv4})...)
	c.Change(c.RouteTable, func(table armsim.Object) {
		table["tags"] = armsim.Object{"Team": "Blue", "theirs": "kept"}
		armsim.Set(table, "properties.disableBgpRoutePropagation", true)
		armsim.Set(table, "properties.fromTheFuture", "table")
		armsim.Set(armsim.Objects(table, "properties.routes")[0], "properties.fromTheFuture", "route")
	})
	c.Settings.Tags.Wanted = map[string]string{"team": "blue"}
	p := c.run(often)
	c.kube.Eventually("they are routed", func() error { return clt.Same(routed(c.kube.Node("n10")) && routed(c.kube.Node("old")), true) })
	p.WaitForSyncs(10)
	c.WantNoWrites()

	c.kube.DeleteNode("older")
	kept = append(kept, "old____102447024 10.244.7.0/24 "+old.IPv4)
	c.waitForTable(slices.Concat(kept, ofN1)...)
	check(t, clt.Same(len(c.Calls().Writes()), 1))

	c.kube.DeleteNode("n1")
	c.register(fresh.Node(), clt.WithPodCIDRs("10.244.5.0/24"))
	c.waitForTable(append(kept, "fresh____102445024 10.244.5.0/24 "+fresh.IPv4)...)
	table := c.Read(c.RouteTable)
	check(t, clt.Same([]any{
		table["tags"], armsim.At(table, "properties.disableBgpRoutePropagation"),
		armsim.At(table, "properties.fromTheFuture"), armsim.At(table, "properties.routes.0.properties.fromTheFuture"),
	}, []any{armsim.Object{"Team": "Blue", "theirs": "kept"}, true, "table", "route"}))
}

func TestRoutesAreMadeMendedInPlaceAndRemoved(t *testing.T) {
	c := newCluster(t)
	long := c.AddVM(strings.Repeat("n", 64), azuretest.Spec{IPv6: true})
	c.register(long.Node(), clt.WithPodCIDRs("10.244.1.0/24", "fd00:10:244:ab::/64"))
	p := c.run(often)
	c.kube.Eventually("it is routed", func() error { return clt.Same(routed(c.kube.Node(long.Name)), true) })
	names := c.Names(c.RouteTable.Child("routes"))
	short := names[slices.IndexFunc(names, func(name string) bool { return strings.HasSuffix(name, "____fd0010244ab64") })]
	want := []string{long.Name + "____102441024 10.244.1.0/24 " + long.IPv4, short + " fd00:10:244:ab::/64 " + long.IPv6}
	check(t, holds(c.Cloud, want...))

	c.ResetCalls()
	p.AssertAtRest(5)
	check(t, clt.Same(len(c.Calls()), len(c.Calls().To(http.MethodGet, "routeTables"))))

	for _, drifted := range []string{"10.224.9.9", "None"} {
		c.ResetCalls()
		seedTable(c.Cloud, long.Name+"____102441024 10.244.1.0/24 "+drifted, want[1])
		c.waitForTable(want...)
		check(t, clt.Same(len(c.Calls().Writes()), 1))
	}
	c.kube.DeleteNode(long.Name)
	c.waitForTable()
}

func TestThreeHundredRoutesCostAtMostFiveWrites(t *testing.T) {
	t.Run("of Nodes that wait for the manager", func(t *testing.T) { routeThreeHundred(t, false) })
	t.Run("of Nodes that join while it runs", func(t *testing.T) { routeThreeHundred(t, true) })
}

func routeThreeHundred(t *testing.T, running bool) {
	const count = 300
	c := newCluster(t)
	set := c.AddUniformSet("pool", count)
	run := sync.OnceFunc(func() { c.run("--kube-api-qps=5000", "--kube-api-burst=5000") })
	if running {
		run()
	}
	workqueue.ParallelizeUntil(t.Context(), 8, count, func(i int) { c.register(set.Machines[i].Node(), clt.WithPodCIDRs(podRange(i))) })
	run()
	c.kube.Eventually("all are routed", func() error {
		nodes := looptest.Must(c.kube.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}))(t).Items
		return clt.Same(len(slices.DeleteFunc(nodes, func(node v1.Node) bool { return routed(&node) })), 0)
	})
	var want []string
	for i, m := range set.Machines {
		want = append(want, fmt.Sprintf("%s____10%d%d024 %s %s", m.Name, 244+i/256, i%256, podRange(i), m.IPv4))
	}
	check(t, holds(c.Cloud, want...))
	writes, reads := c.Calls().Writes(), c.Calls().Reads()
	t.Logf("%d writes and %d reads", len(writes), len(reads))
	if len(writes) > 5 || len(reads) > 50 {
		t.Errorf("too many calls:%s", c.Calls())
	}
}

func TestABadRouteFailsNoOther(t *testing.T) {
	c := newCluster(t)
	want := []string{"lab 10.244.0.0/24 10.224.255.5"}
	seedTable(c.Cloud, want...)
	for i, name := range []string{"blocked", "refused", "late", "gone", "good1", "good2", "good3", "good4"} {
		vm := c.AddVM(name)
		c.register(vm.Node(), clt.WithPodCIDRs(podRange(i)))
		if name == "gone" {
			c.DeleteMachine(vm)
		} else if strings.HasPrefix(name, "good") {
			want = append(want, fmt.Sprintf("%s____10244%d024 %s %s", name, i, podRange(i), vm.IPv4))
		}
	}
	c.register(c.AddVM("ipv4-only").Node(), clt.WithPodCIDRs("fd00:10:244:1::/64"))
	c.Hook(func(call armsim.Call) armsim.Fault {
		switch {
		case bytes.Contains(call.Body, []byte("refused____")):
			return armsim.Fault{When: armsim.Before, Status: http.StatusBadRequest, Code: "NotThisRoute"}
		case bytes.Contains(call.Body, []byte("late____")):
			return armsim.Fault{When: armsim.Late, Code: "NorThisOne"}
		}
		return armsim.Fault{}
	})
	c.run()
	for name, phrase := range map[string]string{
		"blocked": "its route lab already has", "refused": "NotThisRoute", "late": "NorThisOne", "gone": "not found", "ipv4-only": "no address in the family",
	} {
		c.kube.AssertEvent(name, "FailedToCreateRoute", phrase)
	}
	c.waitForTable(want...)
	for _, name := range []string{"good1", "good2", "good3", "good4"} {
		c.kube.Eventually(name+" is routed", func() error { return clt.Same(routed(c.kube.Node(name)), true) })
		check(t, clt.Same(c.kube.Events(name), nil))
	}
}

func TestNoLoopCallsBeforeAThrottlingDelayEnds(t *testing.T) {
	// throttle has ARM refuse one call of the node loop, and then gives all three loops work.
	throttle := func(t *testing.T, delay time.Duration) (cluster, *looptest.Process, []azuretest.Machine) {
		c := newCluster(t)
		all := c.AddUniformSet("pool", 6).Machines
		c.register(all[0].Node())
		p := c.run("--controllers=cloud-node,cloud-node-lifecycle", "--route-reconciliation-period=1h", "--node-monitor-period=50ms", "--node-deletion-min-age=0s")
		p.Settle()
		const metric = "tropopause_cloud_throttled_seconds_total"
		before := c.kube.Metric(p, metric)
		c.ResetCalls()
		c.Throttle(delay)
		c.register(all[1].Node(), clt.Uninitialized, clt.WithProviderID(all[1].ProviderID()))
		c.kube.Eventually("a metric shows the delay", func() error { return clt.Same(c.kube.Metric(p, metric)-before > 0.9*delay.Seconds(), true) })
		c.register(all[2].Node(), clt.WithPodCIDRs(podRange(2)))
		for _, m := range all[3:] {
			c.register(m.Node(), clt.Ready(v1.ConditionUnknown))
		}
		return c, p, all
	}
	t.Run("they wait", func(t *testing.T) {
		c, p, all := throttle(t, 120*time.Second)
		for _, key := range []string{all[1].Name, podRange(2), all[3].Name, all[5].Name} {
			p.WaitUntilHeldBack(key, "throttled")
		}
		check(t, clt.Same(len(c.Calls()), 1), clt.Same(len(c.kube.NodeNames()), len(all)), clt.Same(len(p.Writes()), 0))
	})
	t.Run("they finish", func(t *testing.T) {
		c, _, all := throttle(t, 2*time.Second)
		c.kube.Eventually("the Node is initialised", c.kube.HasTaint(all[1].Name, api.TaintExternalCloudProvider, false))
		c.waitForTable(all[2].Name + "____102442024 10.244.2.0/24 " + all[2].IPv4)
		check(t, clt.Same(c.EarlyCalls(), 0), clt.Same(len(c.kube.NodeNames()), len(all)))
	})
}
