package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/loopstatus"
)

// Rehearse lets the loops settle, gives each periodic task one turn, and lets them settle again.
// What still fails then gets a last turn, since its object may have gone meanwhile.
func (i *invocation) Rehearse(ctx context.Context, asked extension.Rehearsal) (outcome extension.Outcome, err error) {
	asProcess := *i.options
	asProcess.useAccounts = false
	r, err := newRunner(ctx, &asProcess, asked.Config)
	if err != nil {
		return outcome, err
	}
	if err := errors.Join(r.takeOver(ctx), ctx.Err()); err != nil {
		return outcome, err
	}
	// The provider may need its informers to answer.
	r.informers.StartWithContext(ctx)
	if err := asked.Ready(ctx); err != nil {
		return outcome, err
	}
	stage := &rehearsal{Rehearsal: asked, unsettled: map[rehearsedKey]*rehearsedSetback{}}
	for _, s := range r.slots {
		if s.migrated, s.rehearsal = false, stage; slices.Contains(asked.Omit, s.controller.Name) {
			s.state = loopstatus.Skipped
		}
	}
	active, err := r.setUp(ctx, ctx, false)
	if err != nil {
		return outcome, err
	}
	outcome.Skipped = map[string]string{}
	for _, s := range r.slots {
		if status := s.status(); status.State == loopstatus.Skipped {
			outcome.Skipped[status.Name] = status.Reason
		}
	}
	for _, s := range active {
		stage.loops = append(stage.loops, s.loop)
	}
	if err := stage.run(ctx); err != nil {
		return outcome, err
	}
	outcome.Unsettled, outcome.Warnings = stage.remarks()
	return outcome, nil
}

func (r *rehearsal) run(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := r.await(ctx, r.loaded); err != nil {
		return err
	}
	for _, loop := range r.loops {
		if err := loop.load(ctx); err != nil {
			return fmt.Errorf("%s: %w", loop.controller.Name, err)
		}
	}
	r.loadedAt = map[schema.GroupResource]string{}
	for _, loop := range r.loops {
		for resource := range loop.caches {
			r.loadedAt[resource] = r.Version(resource)
		}
	}
	for _, loop := range r.loops {
		for _, w := range loop.workers {
			running.Go(func() { w.run(ctx) })
		}
	}
	for rounds := []func() []func(){r.ticks, r.lastTurns}; ; {
		if err := r.await(ctx, r.idle); err != nil {
			return err
		}
		next := r.takeDeferred()
		if len(next) == 0 && len(rounds) == 0 {
			return nil
		} else if len(next) == 0 {
			next, rounds = rounds[0](), rounds[1:]
		}
		for _, resume := range next {
			resume()
		}
	}
}

func (r *rehearsal) await(ctx context.Context, done func() bool) error {
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) { return done(), r.Failure() })
}

func (r *rehearsal) ticks() (ticks []func()) {
	for _, loop := range r.loops {
		for _, t := range loop.tickers {
			ticks = append(ticks, t.tick)
		}
	}
	return ticks
}

func (r *rehearsal) loaded() bool {
	for _, loop := range r.loops {
		for _, informer := range loop.caches {
			if !informer.HasSynced() {
				return false
			}
		}
	}
	return true
}

// idle counts twice, since a handler may queue a key while the caches are being looked at.
func (r *rehearsal) idle() bool {
	done, pending := r.count()
	if r.Progress(done, pending); pending > 0 {
		return false
	}
	for _, loop := range r.loops {
		for resource, informer := range loop.caches {
			version := r.Version(resource)
			if version != r.loadedAt[resource] && (informer.GetStore().LastStoreSyncResourceVersion() != version || !r.delivered(informer, version)) {
				return false
			}
		}
	}
	again, pending := r.count()
	return again == done && pending == 0
}

func (r *rehearsal) count() (done, pending int) {
	for _, loop := range r.loops {
		for _, w := range loop.workers {
			status := w.status()
			done, pending = done+status.Finished, pending+status.Pending
		}
	}
	return done, pending
}
