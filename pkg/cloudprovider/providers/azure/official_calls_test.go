//go:build official

package azure

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

// cost is what one step asked of ARM.
type cost struct {
	step  string
	calls armsim.Calls
}

// The table in docs/azure/official.md is this test's log.
func TestOfficialAndOursCallsForTheSameSteps(t *testing.T) {
	var theirs, ours []cost
	t.Run("official", func(t *testing.T) {
		p := newPair(t, nil, "--leader-elect=false")
		theirs = p.countCalls(func() func() { return p.startOfficial().stop })
	})
	t.Run("ours", func(t *testing.T) {
		p := newPair(t, nil, "--leader-elect=false")
		// Reads that go by the clock belong to no step. The official manager's come from its caches.
		ours = p.countCalls(func() func() {
			stop := p.startOurs("--cloud-sweep-period=1h", "--route-reconciliation-period=1h", "--node-monitor-period=5s")
			return func() { stop() }
		})
	})
	if t.Failed() || len(theirs) != len(ours) {
		return
	}
	table := "| Step | Official reads | Our reads | Official writes | Our writes |\n|---|--:|--:|--:|--:|\n"
	for i, our := range ours {
		their := theirs[i].calls
		table += fmt.Sprintf("| %s | %d | %d | %d | %d |\n", our.step, len(their.Reads()), len(our.calls.Reads()), len(their.Writes()), len(our.calls.Writes()))
		together := strings.HasSuffix(our.step, "at once")
		// How many writes the first routes take depends on how closely the Nodes follow each other.
		if spared := len(their.Writes()) - len(our.calls.Writes()); i > 0 && spared < 0 || together && spared == 0 {
			t.Errorf("%s: ours wrote%s\nand the official manager%s", our.step, our.calls.Writes(), their.Writes())
		}
		if strings.HasSuffix(our.step, "with 11 Services") && len(our.calls.Reads()) >= len(their.Reads()) {
			t.Errorf("%s: ours read%s\nand the official manager%s", our.step, our.calls.Reads(), their.Reads())
		}
	}
	t.Log("\n" + table)
}

func (p *pair) countCalls(start func() (stop func())) (costs []cost) {
	counted := 0
	step := func(name string, act func()) {
		p.T.Helper()
		act()
		calls := p.callsOnceQuiet(counted)
		costs, counted = append(costs, cost{name, calls[counted:]}), len(calls)
	}
	set := p.cloud.AddUniformSet("pool", 3, azuretest.Spec{Zones: []string{"1", "2", "3"}})
	machines, services, port := set.Machines, []string{"web"}, 80
	converged := func() {
		p.T.Helper()
		var hops, members, admitted []string
		for _, m := range machines {
			hops, members = append(hops, m.IPv4), append(members, "prod "+m.IPv4)
		}
		p.Eventually("all have an address", func() error { return cloudlooptest.Same(len(p.addresses()), len(services)) })
		for _, address := range p.addresses() {
			admitted = append(admitted, fmt.Sprintf("Allow Tcp from Internet to %q port %d", address, port))
		}
		p.WaitFor("the Nodes are routed", p.hops, hops...)
		p.WaitFor("the balancer serves", p.balancers, append(members, fmt.Sprintf("prod with %d rules", len(services)))...)
		p.WaitFor("the ports are open", p.admitted, admitted...)
	}
	addNode := func() {
		machines = append(machines, p.cloud.AddInstance(set.ID, len(costs)+len(machines)))
		p.join(machines[len(machines)-1])
		converged()
	}
	removeNode := func() {
		p.cloud.DeleteMachine(machines[0])
		p.Nodes.Delete(machines[0].Name)
		machines = machines[1:]
		converged()
	}

	var stop func()
	step("Start, and route 3 new Nodes", func() {
		stop = start()
		p.join(machines...)
	})
	step("Create the first Service", func() { p.add("web", nil); converged() })
	step("Change its port", func() {
		port = 81
		p.Services.Edit("web", func(service *v1.Service) { service.Spec.Ports[0].Port = 81 })
		converged()
	})
	step("Add a Node", addNode)
	step("Remove a Node", removeNode)
	step("Create 10 more Services at once", func() {
		for i := range 10 {
			services = append(services, p.add(fmt.Sprint("more", i), onPort(81)))
		}
		converged()
	})
	step("Add a Node, with 11 Services", addNode)
	step("Remove a Node, with 11 Services", removeNode)
	step("Restart, with 11 Services", func() {
		stop()
		start()
		p.Eventually("the security group has been read", func() error {
			return cloudlooptest.Same(len(p.cloud.Calls()[counted:].To("GET", "networkSecurityGroups")) > 0, true)
		})
	})
	step("Delete 10 Services at once", func() {
		p.remove(services[1:]...)
		services = services[:1]
		converged()
	})
	step("Delete the last Service", func() {
		p.remove("web")
		p.WaitFor("nothing is left", p.leftovers)
	})
	return costs
}

// callsOnceQuiet returns the log when it has stopped growing. A manager goes on reading after
// its work shows, and gives no sign of having finished.
func (p *pair) callsOnceQuiet(seen int) (calls armsim.Calls) {
	const quiet = 4 * time.Second
	last := time.Now()
	p.Eventually("the calls have stopped", func() error {
		if calls = p.cloud.Calls(); len(calls) > seen {
			seen, last = len(calls), time.Now()
		}
		return cloudlooptest.Same(time.Since(last) > quiet, true)
	})
	return calls
}
