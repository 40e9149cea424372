package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// deck deals every card once before it deals any again, so that a short run meets them all.
type deck struct {
	cards []func()
	order []int
}

func (d *deck) draw(random *rand.Rand) func() {
	if len(d.order) == 0 {
		d.order = random.Perm(len(d.cards))
	}
	card := d.cards[d.order[0]]
	d.order = d.order[1:]
	return card
}

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

// churn is what users and machines do. None of it waits for the managers.
func (w *world) churn() []func() {
	// Past this many of a kind, one goes before another comes.
	const crowd = 8
	addService := func() {
		if len(w.services) >= crowd {
			w.deleteService(pick(w, w.services))
		}
		w.addService()
	}
	addWorkload := func() {
		if len(w.workloads) >= crowd {
			w.deleteWorkload(pick(w, w.workloads))
		}
		w.addWorkload(pick(w, classes()))
	}
	return []func(){
		func() {
			if live := w.machinesIn(cloudapi.Running, cloudapi.Stopped); len(live) >= crowd {
				w.setState(pick(w, live), cloudapi.Terminated)
			}
			w.boot(w.newName("node"), pick(w, zones()))
		},
		func() { w.setSilent(w.someMachine(cloudapi.Running), true) },
		w.endSilence,
		func() { w.setState(w.someMachine(cloudapi.Running), cloudapi.Stopped) },
		func() { w.setState(w.someMachine(cloudapi.Stopped), cloudapi.Running) },
		func() { w.setState(w.someMachine(cloudapi.Running), cloudapi.Terminated) },
		func() { w.replace(w.someMachine(cloudapi.Terminated)) },

		addService, addService,
		func() { w.editService(w.someService()) },
		func() { w.changeType(w.someService()) },
		func() { w.deleteService(w.someService()) },

		addWorkload, addWorkload,
		func() { w.move(w.someWorkload()) },
		func() { w.move(w.someWorkload()) },
		func() { w.deleteWorkload(w.someWorkload()) },
		func() {
			early := w.addWorkload(pick(w, classes()))
			w.awaitCalls(1 + w.random.IntN(callsPerStep))
			w.deleteWorkload(early)
		},
		func() {
			w.note("delete the retained volumes that have no claim")
			w.deleteRetainedVolumes()
		},
	}
}

// disruptions each begin on a healthy cloud. A fault lasts until the round ends.
func (w *world) disruptions() []func() {
	inject := func(fault cloudapi.Fault) func() { return func() { w.inject(fault) } }
	return []func(){
		inject(cloudapi.Fault{Kind: cloudapi.Latency, Delay: 150 * time.Millisecond}),
		inject(cloudapi.Fault{Kind: cloudapi.Throttle, Delay: 200 * time.Millisecond, Calls: 5}),
		inject(cloudapi.Fault{Kind: cloudapi.Fail}),
		inject(cloudapi.Fault{Kind: cloudapi.LoseReply, Operations: writes()}),
		inject(cloudapi.Fault{Kind: cloudapi.Lag, Delay: longestLag}),
		inject(cloudapi.Fault{Kind: cloudapi.Hang, Operations: writes()}),
		w.blackOut,

		w.stopLeader,
		w.killLeader,
		func() {
			// The worst moment: the disk exists, and no volume records it.
			var doomed *workload
			w.ambush(cloudapi.OpCreateDisk, func() string { doomed = w.addWorkload(pick(w, classes())); return doomed.name },
				func() { w.deleteWorkload(doomed) })
		},
		func() {
			w.ambush(pick(w, []cloudapi.Operation{cloudapi.OpCreateDisk, cloudapi.OpAttachDisk}),
				func() string { w.addWorkload(pick(w, classes())); return "" }, func() {})
		},
		func() {
			w.endSilence()
			doomed := w.addWorkload(classes()[0])
			w.await("the new claim's pod has its disk", func(s snapshot) error { return w.running(s, doomed) })
			w.ambush(pick(w, []cloudapi.Operation{cloudapi.OpDetachDisk, cloudapi.OpDeleteDisk}),
				func() string { w.deleteWorkload(doomed); return "" }, func() {})
		},
		func() {
			var doomed *service
			w.ambush(cloudapi.OpCreateBalancer, func() string { doomed = w.addService(); return doomed.name },
				func() { w.deleteService(doomed) })
		},
		func() {
			w.ambush(cloudapi.OpCreateRoute, func() string { return w.boot(w.newName("node"), pick(w, zones())).Name }, func() {})
		},
	}
}

func writes() []cloudapi.Operation {
	return []cloudapi.Operation{
		cloudapi.OpCreateBalancer, cloudapi.OpConfigureBalancer, cloudapi.OpSetBackends, cloudapi.OpDeleteBalancer,
		cloudapi.OpCreateRoute, cloudapi.OpDeleteRoute,
		cloudapi.OpCreateDisk, cloudapi.OpAttachDisk, cloudapi.OpDetachDisk, cloudapi.OpTagDisk, cloudapi.OpDeleteDisk,
	}
}

func (w *world) inject(fault cloudapi.Fault) {
	w.note("FAULT %s", fault.Kind)
	w.Cloud.Inject(w.t, fault)
}

func (w *world) heal() {
	w.note("the cloud is healthy")
	w.Cloud.Heal(w.t)
}

// blackOut makes the cloud deny everything while a live Node, old enough to be
// deleted, is not Ready. It lasts for many passes of the lifecycle loop.
func (w *world) blackOut() {
	victim := pick(w, slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return !m.anchor }))
	w.setSilent(victim, true)
	w.await("the Node is old enough to delete", func(s snapshot) error {
		if node := s.nodes[victim.Name]; node == nil || readiness(node) == v1.ConditionTrue || time.Since(node.CreationTimestamp.Time) < nodeMinAge {
			return errors.New("it is Ready or young")
		}
		return nil
	})
	w.inject(cloudapi.Fault{Kind: cloudapi.Empty})
	w.awaitCalls(10, cloudapi.OpListInstances)
}

// awaitOrphanSweeps lasts until the orphan loop has had the time, and the lists,
// to delete anything that it takes for an orphan.
func (w *world) awaitOrphanSweeps() {
	w.awaitCalls(int(orphanGrace/sweepPeriod)+3, cloudapi.OpListDisks)
}

// awaitCalls waits for n more calls of these operations, or of any if none is named.
func (w *world) awaitCalls(n int, operations ...cloudapi.Operation) {
	w.t.Helper()
	goal := w.referee.calls(operations...) + n
	w.await("the manager goes on calling the cloud", func(snapshot) error {
		if missing := goal - w.referee.calls(operations...); missing > 0 {
			return fmt.Errorf("%d of %d calls %v are missing", missing, n, operations)
		}
		return nil
	})
}
