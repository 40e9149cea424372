package manager

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/loopstatus"
)

const (
	// quickRetry is the first delay after a conflict, and the delay while a cache lags.
	quickRetry = 10 * time.Millisecond
	// maxCacheLag is how long a cache may lack a write before its watch counts as stalled.
	maxCacheLag = 2 * time.Minute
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

// NewWorker adds a worker to a loop, during Setup.
func NewWorker[K comparable](loop *Loop, spec WorkerSpec[K]) *Worker[K] {
	if spec.Sync == nil || min(spec.Timeout, spec.MinBackoff, spec.MaxBackoff) < 0 {
		loop.setupErr = fmt.Errorf("the worker %q needs a Sync, and no negative Timeout, MinBackoff or MaxBackoff", spec.Name)
	}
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
	last, retrying := w.unsettled[key]
	if retrying {
		last.addedSince = true
		w.unsettled[key] = last
	}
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
	w.lanes.close()
	syncers.Wait()
}

func (w *Worker[K]) next(ctx context.Context) bool {
	w.lanes.reserve()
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
	if last := w.unsettled[key]; last.addedSince {
		last.addedSince = false
		w.unsettled[key] = last
	}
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
