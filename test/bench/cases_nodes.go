package main

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// recorderQueue is how many events a client-go recorder holds before it drops some.
const recorderQueue = 1000

// initCase times a contender from its start until every Node is initialised.
func initCase(p plan) benchCase {
	nodes := p.count(1000)
	t := trial{prepare: seeded(population{nodes: nodes}, 0), measure: func(ctx context.Context, r *rig) error {
		before, err := r.cloudCalls(ctx, "")
		if err != nil {
			return err
		}
		_, seconds, err := r.race(ctx, r.who, nodesInitialized(), nodes)
		if err != nil {
			return err
		}
		after, err := r.cloudCalls(ctx, "")
		if err != nil {
			return err
		}
		r.record("time", seconds)
		r.record("calls", float64(after-before))
		if err := r.verifyEvents(ctx, min(nodes, recorderQueue)); err != nil {
			return err
		}
		return r.verify(ctx)
	}}
	return benchCase{
		name: "init", title: fmt.Sprintf("initialise %d nodes", nodes), basis: runsBesideStock(p),
		trials:  append(t.interleaved(p.runs, ours, tuned, floor), t.waiting(stock)),
		metrics: []metric{{"time", "%s s"}, {"calls", "%s cloud calls"}},
		targets: func(s *samples) []target {
			return []target{
				{"%sx the floor", s.ratio("time", floor), 1.25},
				{"%sx tuned", s.ratio("time", tuned), 1},
				{"%s cloud calls", s.median(ours, "calls"), 50},
			}
		},
	}
}

func runsBesideStock(p plan) string { return fmt.Sprintf("runs: %d (stock: 1)", p.runs) }

// notReadyCase counts all cloud calls while Nodes are NotReady, and then terminates some.
func notReadyCase(p plan) benchCase {
	notReady := max(p.count(300), p.runs)
	nodes := max(p.count(1000), notReady+1)
	// At its start the stock manager asks about each Node in turn, which is not this case's cost.
	settle := p.warmUp() + time.Duration(nodes)*callLatency
	window := p.window(time.Minute, 20*time.Second)
	t := trial{waits: true, prepare: seeded(population{nodes: nodes, initialized: nodes, notReady: notReady}, 0)}
	t.measure = func(ctx context.Context, r *rig) error {
		if _, err := r.startWorking(ctx, "", settle); err != nil {
			return err
		}
		calls, err := r.callsDuring(ctx, "", window)
		if err != nil {
			return err
		}
		r.record("calls", float64(calls)/window.Minutes())
		if err := r.timeDeletions(ctx, p.runs, notReady); err != nil {
			return err
		}
		return r.verify(ctx)
	}
	return benchCase{
		name: "notready", title: fmt.Sprintf("%d of %d nodes NotReady", notReady, nodes),
		basis:   fmt.Sprintf("one window of %.0f s; terminations: %d", window.Seconds(), p.runs),
		trials:  t.each(ours, stock, tuned),
		metrics: []metric{{"calls", "%s calls a minute"}, {"deletion", "deleted in %s s"}},
		targets: func(s *samples) []target {
			return []target{
				{"%s calls a minute", s.median(ours, "calls"), 15},
				{"slowest deletion %s s", s.worst(ours, "deletion"), 10},
			}
		},
	}
}

// timeDeletions spreads terminations over the NotReady Nodes and over one period of the loops.
func (r *rig) timeDeletions(ctx context.Context, count, notReady int) error {
	const monitorPeriod = 5 * time.Second
	terminated := map[string]time.Time{}
	deleted, err := r.observe(ctx, deleted("nodes"), "", count, func() error {
		for i := range count {
			if err := pause(ctx, monitorPeriod/time.Duration(count)); err != nil {
				return err
			}
			name := nodeName(i * notReady / count)
			terminated[name] = time.Now()
			if err := r.admin.SetInstanceState(ctx, instanceID(r.instances[name]), cloudapi.Terminated); err != nil {
				return err
			}
			delete(r.instances, name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for name, at := range deleted {
		if terminated[name].IsZero() || at.Before(terminated[name]) {
			return fmt.Errorf("node %s was deleted while its instance ran", name)
		}
		r.record("deletion", at.Sub(terminated[name]).Seconds())
	}
	return nil
}

// routesCase gives pod ranges to further Nodes, one at a time. They are spread evenly
// over whole periods of the stock loop, so that its median owes nothing to luck.
func routesCase(p plan) benchCase {
	routed, window := p.count(1000), p.window(30*time.Second, 10*time.Second)
	const added = 40
	t := trial{waits: true, routes: true, prepare: seeded(population{nodes: routed + added, initialized: routed + added, routed: routed}, 0)}
	t.measure = func(ctx context.Context, r *rig) error {
		if _, err := r.startWorking(ctx, "", p.warmUp()); err != nil {
			return err
		}
		assigned, began := map[string]time.Time{}, time.Now()
		for i := range added {
			if err := pause(ctx, time.Until(began.Add(window*time.Duration(i)/added))); err != nil {
				return err
			}
			cidr := podRange(routed + i)
			body := fmt.Appendf(nil, `{"spec":{"podCIDR":%q,"podCIDRs":[%q]}}`, cidr, cidr)
			assigned[cidr] = time.Now()
			if _, err := r.client.CoreV1().Nodes().Patch(ctx, nodeName(routed+i), types.MergePatchType, body, metav1.PatchOptions{}); err != nil {
				return err
			}
		}
		// The cloud stamps each route, so nothing need look until the stock loop has had its turn.
		if err := pause(ctx, 11*time.Second); err != nil {
			return err
		}
		if err := r.verify(ctx); err != nil {
			return err
		}
		routes, err := r.routeTable(ctx)
		for cidr, at := range assigned {
			r.record("time", routes[cidr].Created.Sub(at).Seconds())
		}
		return err
	}
	return benchCase{
		name: "routes", title: fmt.Sprintf("pod CIDR to route, %d nodes", routed), basis: fmt.Sprintf("routes: %d", added),
		trials:  t.each(ours, stock),
		metrics: []metric{{"time", "%s s"}},
		targets: func(s *samples) []target { return []target{{"%sx stock", s.ratio("time", stock), 0.1}} },
	}
}
