package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// benchCase is one row of the table.
type benchCase struct {
	name, title string
	// basis says what the figures are the median of.
	basis   string
	trials  []trial
	metrics []metric
	targets func(*samples) []target
}

// trial is one contender's turn on a fresh cluster and cloud.
type trial struct {
	who contender
	// core is set if the contender is a kube-controller-manager.
	core bool
	// patience replaces the usual bound on a step.
	patience time.Duration
	// waits is set if the trial needs little CPU, and so can share the machine.
	waits bool
	// routes turns the route loop on, and audit the API server's audit log.
	routes, audit bool
	// prepare is not timed, and meets no latency in the cloud.
	prepare, measure func(context.Context, *rig) error
}

func allCases(p plan) []benchCase {
	return []benchCase{
		initCase(p), idleCase(p), notReadyCase(p), balancersCase(p), restartCase(p),
		routesCase(p), memoryCase(p), handoverCase(p), nodeScalingCase(p), serviceScalingCase(p),
		deploymentsCase(p), teardownCase(p), podMemoryCase(p), readinessCase(p), podScalingCase(p),
	}
}

// each gives the same trial to several contenders.
func (t trial) each(contenders ...contender) []trial {
	var trials []trial
	for _, t.who = range contenders {
		trials = append(trials, t)
	}
	return trials
}

// interleaved repeats a trial in rounds, each of which another contender opens.
func (t trial) interleaved(runs int, contenders ...contender) []trial {
	var trials []trial
	for run := range runs {
		first := run % len(contenders)
		trials = append(trials, t.each(slices.Concat(contenders[first:], contenders[:first])...)...)
	}
	return trials
}

// waiting gives a trial to a contender that spends it behind a rate limit.
func (t trial) waiting(who contender) trial {
	t.who, t.waits = who, true
	return t
}

// bench is one run of the benchmark.
type bench struct {
	plan
	dir      string
	programs programPaths
	began    time.Time
	progress io.Writer
	broken   atomic.Int32
}

// job is a trial with the row that it counts towards.
type job struct {
	trial
	row *row
}

func (b *bench) say(format string, args ...any) {
	fmt.Fprintf(b.progress, "%4.0fs %s\n", time.Since(b.began).Seconds(), fmt.Sprintf(format, args...))
}

// run does the trials that wait all at once, the core ones apart, and then the others one at a time.
func (b *bench) run(ctx context.Context) []*row {
	var rows []*row
	var waiting, waitingCore, busy []job
	for _, c := range allCases(b.plan) {
		if !slices.Contains(b.cases, c.name) {
			continue
		}
		r := &row{benchCase: c}
		rows = append(rows, r)
		for _, t := range c.trials {
			if !slices.Contains(b.contenders, string(t.who)) {
				continue
			}
			r.pending.Add(1)
			switch {
			case !t.waits:
				busy = append(busy, job{t, r})
			case t.core:
				waitingCore = append(waitingCore, job{t, r})
			default:
				waiting = append(waiting, job{t, r})
			}
		}
	}
	for _, jobs := range [][]job{waiting, waitingCore} {
		if len(jobs) > 0 && ctx.Err() == nil {
			b.say("preparing %d clusters for the trials that only wait", len(jobs))
			b.together(ctx, jobs...)
		}
	}
	for _, j := range busy {
		if ctx.Err() == nil {
			b.together(ctx, j)
		}
	}
	return rows
}

// together measures nothing until every job is prepared.
func (b *bench) together(ctx context.Context, jobs ...job) {
	rigs, failures := make([]*rig, len(jobs)), make([]error, len(jobs))
	var preparing errgroup.Group
	preparing.SetLimit(runtime.NumCPU())
	for i, j := range jobs {
		rigs[i] = &rig{trial: j.trial, programs: b.programs}
		preparing.Go(func() error {
			failures[i] = rigs[i].open(ctx, b.dir, j.row.name)
			return nil
		})
	}
	_ = preparing.Wait() // Each job keeps its own error.
	// Etcd and the cloud live in this process, and should not pay for the preparation.
	runtime.GC()
	if len(jobs) > 1 && ctx.Err() == nil {
		b.say("measuring")
	}
	var measuring sync.WaitGroup
	for i, j := range jobs {
		measuring.Go(func() {
			err := failures[i]
			if err == nil {
				err = rigs[i].run(ctx)
			}
			if err = errors.Join(err, rigs[i].close()); ctx.Err() == nil {
				b.finish(j, rigs[i], err)
			}
		})
	}
	measuring.Wait()
}

// finish counts a trial's figures only if its end state was right.
func (b *bench) finish(j job, r *rig, err error) {
	if err == nil {
		err = os.RemoveAll(r.dir)
	}
	if err != nil {
		b.broken.Add(1)
		j.row.broken.Store(true)
		b.say("%s, %s: BROKEN: %v (logs: %s)", j.row.name, j.who, err, r.dir)
	} else {
		j.row.samples.merge(&r.samples)
		b.say("%s, %s: %s", j.row.name, j.who, r.samples.describe(j.who, j.row.metrics))
		for _, note := range r.notes {
			b.say("%s, %s: %s", j.row.name, j.who, note)
		}
	}
	if j.row.pending.Add(-1) == 0 {
		b.say("%s", strings.TrimSpace(j.row.markdown()))
	}
}
