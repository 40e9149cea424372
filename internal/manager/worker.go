package manager

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/loopstatus"
)

const (
	// quickRetry is the first delay after a conflict, and the delay while a cache lags.
	quickRetry = 10 * time.Millisecond
	// maxCacheLag is how long a cache may lack a write before its watch counts as stalled.
	maxCacheLag = 2 * time.Minute
	// maxQuietConflicts is how many conflicts in a row pass as ordinary races.
	maxQuietConflicts = 8
)

// WorkerSpec describes a queue and what is done with its keys.
type WorkerSpec[K comparable] struct {
	// Name labels the queue in metrics. It is unique in the process.
	Name string
	// Concurrency is how many keys are synced at once. The default is 1.
	Concurrency int
	// Timeout is the deadline of one sync. The default is 2 minutes.
	Timeout time.Duration
	// MinBackoff and MaxBackoff bound the delay after a failure, which doubles each
	// time. The defaults are 100 ms and 1 minute.
	MinBackoff, MaxBackoff time.Duration
	// Sync brings one key to its wanted state. It never runs twice at once for a
	// key. It returns nil, an error from Wait, Stuck or Warn, any other error, or
	// several joined. The worker logs errors, so Sync does not.
	Sync func(context.Context, K) error
}

// Worker syncs the keys that are added to it while its loop runs.
type Worker[K comparable] struct {
	spec  WorkerSpec[K]
	loop  *Loop
	lanes *lanes[K]
	queue workqueue.TypedDelayingInterface[K]

	mu        sync.Mutex
	finished  int
	inFlight  map[K]*turn
	unsettled map[K]setback
	uncached  map[K]pastWrites

	lastLogged   string
	lastLoggedAt time.Time
}

type pastWrites struct {
	writes
	at time.Time
}

// setback is the history of a key whose last sync did not finish the job.
type setback struct {
	message             string
	failures, conflicts int
}

// NewWorker adds a worker to a loop, during Setup.
func NewWorker[K comparable](loop *Loop, spec WorkerSpec[K]) *Worker[K] {
	spec.Concurrency = max(spec.Concurrency, 1)
	spec.Timeout = cmp.Or(spec.Timeout, 2*time.Minute)
	spec.MinBackoff = cmp.Or(spec.MinBackoff, 100*time.Millisecond)
	spec.MaxBackoff = max(cmp.Or(spec.MaxBackoff, time.Minute), spec.MinBackoff)
	w := &Worker[K]{
		spec:      spec,
		loop:      loop,
		lanes:     newLanes[K](spec.Concurrency),
		inFlight:  map[K]*turn{},
		unsettled: map[K]setback{},
		uncached:  map[K]pastWrites{},
	}
	w.queue = workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[K]{
		Name:  spec.Name,
		Queue: workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[K]{Name: spec.Name, Queue: w.lanes}),
	})
	loop.workers = append(loop.workers, w)
	loop.Every(time.Minute, w.forgetCachedWrites)
	return w
}

// Add queues a key ahead of background work and retries.
func (w *Worker[K]) Add(key K) {
	w.lanes.markUrgent(key)
	w.queue.Add(key)
}

// AddAfter queues a key once the delay has passed.
func (w *Worker[K]) AddAfter(key K, delay time.Duration) {
	if r := w.loop.rehearsal; r != nil {
		r.postpone(func() { w.Add(key) })
		return
	}
	w.lanes.markUrgent(key)
	w.queue.AddAfter(key, delay)
}

// AddBackground queues a key that probably needs nothing, such as one from a
// periodic check. Such keys and retries never occupy all of several workers. A key
// that is already waiting for a retry is left to wait.
func (w *Worker[K]) AddBackground(key K) {
	w.mu.Lock()
	_, retrying := w.unsettled[key]
	w.mu.Unlock()
	if !retrying {
		w.queue.Add(key)
	}
}

// run returns once ctx has ended and no sync is in flight.
func (w *Worker[K]) run(ctx context.Context) {
	var syncers sync.WaitGroup
	for range w.spec.Concurrency {
		syncers.Go(func() {
			for w.next(ctx) {
			}
		})
	}
	<-ctx.Done()
	w.queue.ShutDown()
	syncers.Wait()
}

func (w *Worker[K]) next(ctx context.Context) bool {
	key, shutDown := w.queue.Get()
	if shutDown {
		return false
	}
	if ctx.Err() == nil {
		w.process(klog.NewContext(ctx, klog.FromContext(ctx).WithValues("key", key)), key)
	}
	w.lanes.done(key)
	w.queue.Done(key)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.finished++
	return true
}

func (w *Worker[K]) process(ctx context.Context, key K) {
	t := newTurn()
	if lag, behind := w.begin(key, t); behind {
		w.AddAfter(key, min(quickRetry+lag/10, time.Second))
		return
	}
	err := Step(context.WithValue(ctx, turnKey{}, t), "sync", w.spec.Timeout, func(ctx context.Context) (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("panic: %v", cause)
				klog.FromContext(ctx).Error(err, "Sync panicked", "stack", string(debug.Stack()))
			}
		}()
		return w.spec.Sync(ctx, key)
	})
	w.end(key, t)
	switch r := w.loop.rehearsal; {
	case ctx.Err() != nil:
		// A sync that the stop cut short has not failed.
	case r == nil:
		w.settle(klog.FromContext(ctx), key, err)
	case r.settle(w.loop, rehearsedKey{w.spec.Name, fmt.Sprint(key)}, err, func() { w.Add(key) }):
		w.AddAfter(key, 0)
	}
}

// begin refuses while a cache lacks what the key's last sync wrote.
func (w *Worker[K]) begin(key K, t *turn) (lag time.Duration, behind bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if written := w.uncached[key]; !written.cached() {
		return time.Since(written.at), true
	}
	delete(w.uncached, key)
	w.inFlight[key] = t
	return 0, false
}

func (w *Worker[K]) end(key K, t *turn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.inFlight, key)
	if !t.written.cached() {
		w.uncached[key] = pastWrites{t.written, time.Now()}
	}
}

func (w *Worker[K]) forgetCachedWrites() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for key, written := range w.uncached {
		if written.cached() {
			delete(w.uncached, key)
		}
	}
}

// settle turns a sync's result into a metric, events, a log line and a retry.
func (w *Worker[K]) settle(logger klog.Logger, key K, err error) {
	var result outcome
	result.add(err)
	syncsTotal.WithLabelValues(w.loop.controller.Name, w.spec.Name, result.String()).Inc()

	w.mu.Lock()
	last := w.unsettled[key]
	delete(w.unsettled, key)
	if err == nil {
		w.mu.Unlock()
		return
	}
	current, delay := w.plan(result, last)
	current.message = err.Error()
	w.unsettled[key] = current
	failed := result.failed || result.stuck || current.conflicts > maxQuietConflicts
	news := failed && (current.message != last.message || current.conflicts == maxQuietConflicts+1) && w.notJustLogged(current.message)
	w.mu.Unlock()

	for _, warning := range result.warnings {
		w.loop.Events.Event(warning.object, v1.EventTypeWarning, warning.reason, warning.Error())
	}
	if news {
		logger.Error(err, "Sync failed", "retryIn", delay)
	}
	if failed {
		w.queue.AddAfter(key, delay)
		return
	}
	logger.V(4).Info("Sync continues later", "reason", current.message, "delay", delay)
	w.AddAfter(key, delay)
}

// notJustLogged keeps one outage from being logged once for each key.
func (w *Worker[K]) notJustLogged(message string) bool {
	if message == w.lastLogged && time.Since(w.lastLoggedAt) < 10*time.Second {
		return false
	}
	w.lastLogged, w.lastLoggedAt = message, time.Now()
	return true
}

// plan picks the shortest delay that any part of the result asks for.
func (w *Worker[K]) plan(result outcome, last setback) (setback, time.Duration) {
	// A wait between two failures does not reset the backoff.
	current := setback{failures: last.failures}
	delays := slices.Clone(result.waits)
	if result.failed {
		current.failures++
		delays = append(delays, backoff(w.spec.MinBackoff, w.spec.MaxBackoff, last.failures))
	}
	if result.conflict {
		current.conflicts = last.conflicts + 1
		delays = append(delays, backoff(quickRetry, w.spec.MaxBackoff, last.conflicts))
	}
	if result.stuck {
		delays = append(delays, w.spec.MaxBackoff)
	}
	return current, max(slices.Min(delays), quickRetry)
}

// backoff is jittered, so that keys which failed together spread out.
func backoff(first, longest time.Duration, earlier int) time.Duration {
	delay := first
	for ; earlier > 0 && delay < longest; earlier-- {
		delay *= 2
	}
	return min(wait.Jitter(delay, 0.1), longest)
}

func (w *Worker[K]) status() loopstatus.Worker {
	w.mu.Lock()
	defer w.mu.Unlock()
	status := loopstatus.Worker{
		Name:      w.spec.Name,
		Finished:  w.finished,
		Pending:   w.lanes.pushed() - w.finished,
		InFlight:  map[string]string{},
		Unsettled: map[string]string{},
	}
	for key, t := range w.inFlight {
		description, hung := t.describe()
		status.InFlight[fmt.Sprint(key)] = description
		if hung {
			status.Hung = append(status.Hung, fmt.Sprint(key))
		}
	}
	for key, s := range w.unsettled {
		status.Unsettled[fmt.Sprint(key)] = s.message
	}
	for _, written := range w.uncached {
		if !written.cached() {
			status.AwaitingCache++
			status.CacheStalled = status.CacheStalled || time.Since(written.at) > min(w.spec.Timeout, maxCacheLag)
		}
	}
	return status
}
