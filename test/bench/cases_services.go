package main

import (
	"context"
	"fmt"
	"time"
)

// backends is the Nodes of a case that is about Services.
func backends(p plan) population {
	return population{nodes: p.count(100), initialized: p.count(100)}
}

// balancersCase times a contender from its start until every Service has its address.
func balancersCase(p plan) benchCase {
	services := p.count(200)
	t := trial{prepare: seeded(backends(p), services), measure: func(ctx context.Context, r *rig) error {
		_, seconds, err := r.race(ctx, r.who, servicesReady(), services)
		if err != nil {
			return err
		}
		r.record("time", seconds)
		return r.verify(ctx)
	}}
	return benchCase{
		name: "balancers", title: fmt.Sprintf("%d balancers ready", services), basis: runsBesideStock(p),
		trials:  append(t.interleaved(p.runs, ours, tuned), t.waiting(stock)),
		metrics: []metric{{"time", "%s s"}},
		targets: func(s *samples) []target { return []target{{"%sx tuned", s.ratio("time", tuned), 1.1}} },
	}
}

// restartCase compares a Service that is made while a new manager goes over the
// existing ones with a Service that is made once it is at rest.
func restartCase(p plan) benchCase {
	services := p.count(200)
	prepare := func(ctx context.Context, r *rig) error {
		if err := seeded(backends(p), services)(ctx, r); err != nil {
			return err
		}
		predecessor := r.who
		if predecessor == stock {
			predecessor = tuned // It leaves the same state, minutes sooner.
		}
		child, _, err := r.race(ctx, predecessor, servicesReady(), services)
		if err != nil {
			return err
		}
		return r.retire(ctx, child)
	}
	restarts := func(runs int) trial {
		return trial{who: ours, prepare: prepare, measure: func(ctx context.Context, r *rig) error {
			for run := range runs {
				if err := r.timeRestart(ctx, run); err != nil {
					return err
				}
			}
			return r.verify(ctx)
		}}
	}
	return benchCase{
		name: "restart", title: fmt.Sprintf("a new Service just after a restart, beside %d others", services), basis: runsBesideStock(p),
		trials:  []trial{restarts(p.runs), restarts(1).waiting(stock)},
		metrics: []metric{{"restart", "%s s"}, {"lone", "a lone one %s s"}},
		targets: func(s *samples) []target {
			return []target{{"%sx a lone one", s.median(ours, "restart") / s.median(ours, "lone"), 2}}
		},
	}
}

func (r *rig) timeRestart(ctx context.Context, run int) error {
	// From the first call on, the new Service has all the others ahead of it.
	child, err := r.startWorking(ctx, "Balancer", 0)
	if err != nil {
		return err
	}
	if err := r.timeService(ctx, "restart", run); err != nil {
		return err
	}
	// No call lasts a whole window, so an empty one shows that the manager is at rest.
	for calls := 1; calls > 0; {
		if calls, err = r.callsDuring(ctx, "Balancer", ensureLatency+2*callLatency); err != nil {
			return err
		}
	}
	if err := r.timeService(ctx, "lone", run); err != nil {
		return err
	}
	return r.retire(ctx, child)
}

func (r *rig) timeService(ctx context.Context, kind string, run int) error {
	name := fmt.Sprintf("%s-%d", kind, run)
	var began time.Time
	seen, err := r.observe(ctx, servicesReady(), name, 1, func() error {
		began = time.Now()
		return r.addService(ctx, name)
	})
	if err == nil {
		r.record(kind, seen[name].Sub(began).Seconds())
	}
	return err
}
