package main

import (
	"context"
	"fmt"
	"time"
)

func routedNodes(count int) population {
	return population{nodes: count, initialized: count, routed: count}
}

// idleCase watches a manager that has nothing to do. The window is as long as the
// period of the slowest work, our sweep and the stock refresh of addresses.
func idleCase(p plan) benchCase {
	nodes, window := p.count(1000), p.window(5*time.Minute, 30*time.Second)
	t := trial{waits: true, routes: true, audit: true, prepare: seeded(routedNodes(nodes), 0)}
	t.measure = func(ctx context.Context, r *rig) error {
		if _, err := r.startWorking(ctx, "", p.warmUp()); err != nil {
			return err
		}
		from := time.Now()
		calls, err := r.callsDuring(ctx, "", window)
		if err != nil {
			return err
		}
		writes, err := r.writesSince(from)
		if err != nil {
			return err
		}
		r.record("calls", float64(calls)/window.Minutes())
		r.recordWrites(writes)
		return r.verifyAwake(ctx)
	}
	return benchCase{
		name: "idle", title: fmt.Sprintf("idle, %d nodes with routes", nodes), basis: fmt.Sprintf("one window of %.0f s", window.Seconds()),
		trials:  t.each(ours, stock),
		metrics: []metric{{"calls", "%s calls a minute"}, {"writes", "%s writes"}},
		targets: func(s *samples) []target {
			return []target{
				{"%s calls a minute", s.median(ours, "calls"), 10},
				{"%s writes but the lease", s.median(ours, "writes"), 0},
			}
		},
	}
}

// memoryCase reads memory after Go's collection every two minutes has had its turn.
func memoryCase(p plan) benchCase {
	nodes, settle := p.count(5000), p.window(3*time.Minute, 20*time.Second)
	t := trial{waits: true, routes: true, prepare: seeded(routedNodes(nodes), 0), measure: func(ctx context.Context, r *rig) error {
		child, err := r.startWorking(ctx, "", settle)
		if err != nil {
			return err
		}
		mib, err := child.anonymousMiB(ctx)
		if err != nil {
			return err
		}
		r.record("memory", mib)
		return r.verifyAwake(ctx)
	}}
	return benchCase{
		name: "memory", title: fmt.Sprintf("anonymous memory at %d nodes", nodes), basis: fmt.Sprintf("runs: 1, read after %.0f s", settle.Seconds()),
		trials:  t.each(ours, stock),
		metrics: []metric{{"memory", "%s MiB"}},
		targets: func(s *samples) []target { return []target{{"%sx stock", s.ratio("memory", stock), 0.5}} },
	}
}

// handoverCase times from SIGTERM until the standby has done work: it initialises a
// Node that registers once the leader has exited.
func handoverCase(p plan) benchCase {
	t := trial{waits: true, prepare: seeded(backends(p), 0), measure: func(ctx context.Context, r *rig) error {
		leader, err := r.start(ctx, r.who)
		if err != nil {
			return err
		}
		if _, err := r.join(ctx); err != nil {
			return err
		}
		if err := pause(ctx, p.warmUp()); err != nil {
			return err
		}
		for run := range p.runs {
			standby, err := r.start(ctx, r.who)
			if err != nil {
				return err
			}
			// The signals fall at different points of the standby's tries for the lease.
			const retryPeriod = 2 * time.Second
			if err := pause(ctx, 5*time.Second+retryPeriod*time.Duration(run)/time.Duration(p.runs)); err != nil {
				return err
			}
			signalled := time.Now()
			if err := leader.Stop(); err != nil {
				return err
			}
			working, err := r.join(ctx)
			if err != nil {
				return err
			}
			r.record("time", working.Sub(signalled).Seconds())
			leader = standby
		}
		return r.verify(ctx)
	}}
	return benchCase{
		name: "handover", title: "leader handover on SIGTERM", basis: fmt.Sprintf("runs: %d", p.runs),
		trials:  t.each(ours, stock),
		metrics: []metric{{"time", "%s s"}},
		targets: func(s *samples) []target { return []target{{"%sx stock", s.ratio("time", stock), 0.2}} },
	}
}
