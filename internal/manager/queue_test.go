package manager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

// heldWorker is a worker, in a synctest bubble, whose syncs last until the test ends them.
type heldWorker struct {
	*Worker[int]
	stop func()

	mu sync.Mutex
	// results has a channel for each sync in flight.
	results map[int]chan error
	// unseen has the keys that were added since their last sync began.
	unseen map[int]bool
}

func startHeldWorker(concurrency int) *heldWorker {
	h := &heldWorker{results: map[int]chan error{}, unseen: map[int]bool{}}
	h.Worker = NewWorker(&Loop{controller: &Controller{}}, WorkerSpec[int]{Concurrency: concurrency, Timeout: 24 * time.Hour, Sync: h.sync})
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), logr.Discard()))
	var running sync.WaitGroup
	running.Go(func() { h.run(ctx) })
	h.stop = func() {
		cancel()
		running.Wait()
	}
	return h
}

func (h *heldWorker) sync(ctx context.Context, key int) error {
	result := make(chan error)
	h.mu.Lock()
	h.results[key] = result
	delete(h.unseen, key)
	h.mu.Unlock()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (h *heldWorker) change(key int, add func(int)) {
	synctest.Wait()
	h.mu.Lock()
	h.unseen[key] = true
	h.mu.Unlock()
	add(key)
}

// syncing returns the keys in flight, once all that can begin have begun.
func (h *heldWorker) syncing() []int {
	synctest.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Sorted(maps.Keys(h.results))
}

// finish does nothing to a key that is not in flight.
func (h *heldWorker) finish(key int, err error) {
	synctest.Wait()
	h.mu.Lock()
	result := h.results[key]
	delete(h.results, key)
	h.mu.Unlock()
	if result != nil {
		result <- err
	}
}

// drain lets every sync succeed, and every delay pass.
func (h *heldWorker) drain() {
	for {
		time.Sleep(time.Minute)
		keys := h.syncing()
		if len(keys) == 0 {
			return
		}
		for _, key := range keys {
			h.finish(key, nil)
		}
	}
}

func TestAHeldBackKeyThatBecomesUrgentStartsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := startHeldWorker(2)
		defer h.stop()
		h.change(1, h.AddBackground)
		h.change(2, h.AddBackground)
		before := h.syncing()
		h.change(2, h.Add)
		if got := fmt.Sprint(before, h.syncing()); got != "[1] [1 2]" {
			t.Errorf("the keys in flight before and after are %s", got)
		}
	})
}

func TestABackgroundChangeWaitsForARetryAndIsNotLostToOne(t *testing.T) {
	for _, duringRetry := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			h := startHeldWorker(1)
			defer h.stop()
			h.change(1, h.Add)
			h.finish(1, Wait(time.Minute, "later"))
			h.change(1, h.AddBackground)
			if len(h.syncing()) > 0 {
				t.Error("the wait was cut short")
			}
			time.Sleep(time.Minute)
			if duringRetry {
				h.change(1, h.AddBackground)
			}
			h.finish(1, nil)
			if again := len(h.syncing()) > 0; again != duringRetry {
				t.Errorf("a change during the retry: %v; a sync after it: %v", duringRetry, again)
			}
		})
	}
}

func TestNoWorkerSleepsBesideWorkAndNoChangeIsLost(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			concurrency := rapid.IntRange(1, 4).Draw(t, "concurrency")
			h := startHeldWorker(concurrency)
			defer h.stop()
			actions := map[string]func(int){
				"add":        func(key int) { h.change(key, h.Add) },
				"background": func(key int) { h.change(key, h.AddBackground) },
				"later":      func(key int) { h.change(key, func(key int) { h.AddAfter(key, time.Second) }) },
				"succeed":    func(key int) { h.finish(key, nil) },
				"fail":       func(key int) { h.finish(key, errors.New("failure")) },
				"wait":       func(key int) { h.finish(key, Wait(time.Second, "later")) },
				"tick":       func(int) { time.Sleep(time.Second) },
			}
			for range 60 {
				actions[rapid.SampledFrom(slices.Sorted(maps.Keys(actions))).Draw(t, "action")](rapid.IntRange(0, 4).Draw(t, "key"))
				if busy := h.syncing(); len(busy) < concurrency && h.lanes.Len() > 0 {
					t.Fatalf("only %v are in flight, and %d keys could be", busy, h.lanes.Len())
				}
			}
			if h.drain(); len(h.unseen) > 0 {
				t.Fatalf("no sync saw the changes of %v", h.unseen)
			}
		})
	})
}

func TestAWorkerThatCouldOnlySpinFailsSetup(t *testing.T) {
	succeed := func(context.Context, int) error { return nil }
	for _, spec := range []WorkerSpec[int]{{}, {Sync: succeed, MinBackoff: -1}, {Sync: succeed, Timeout: -1}} {
		loop := &Loop{}
		NewWorker(loop, spec).queue.ShutDown()
		if !strings.Contains(fmt.Sprint(loop.setupErr), "needs a Sync, and no negative") {
			t.Errorf("%+v gives %v", spec, loop.setupErr)
		}
	}
}
