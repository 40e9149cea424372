package ccm

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tropopause/tropopause/internal/manager"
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
	// key. It returns nil, an error from [Wait], [Stuck] or [Warn], any other error, or
	// several joined. The worker logs errors, so Sync does not.
	Sync func(context.Context, K) error
}

// Worker syncs the keys that are added to it while its loop runs.
type Worker[K comparable] struct{ worker *manager.Worker[K] }

// NewWorker adds a worker to a loop, during Setup.
func NewWorker[K comparable](loop *Loop, spec WorkerSpec[K]) *Worker[K] {
	return &Worker[K]{manager.NewWorker(loop.loop, manager.WorkerSpec[K](spec))}
}

// Add queues a key ahead of background work and retries.
func (w *Worker[K]) Add(key K) { w.worker.Add(key) }

// AddAfter queues a key once the delay has passed.
func (w *Worker[K]) AddAfter(key K, delay time.Duration) { w.worker.AddAfter(key, delay) }

// AddBackground queues a key that probably needs nothing, such as one from a
// periodic check. Such keys and retries never occupy all of several workers. A key
// that is already waiting for a retry is left to wait.
func (w *Worker[K]) AddBackground(key K) { w.worker.AddBackground(key) }

// Wait is what a sync returns when nothing is wrong and it needs another turn
// after a delay. The reason shows in /debug/loops.
func Wait(delay time.Duration, reason string) error { return manager.Wait(delay, reason) }

// Stuck marks an error that only a user can mend. The key is retried when it is
// added again, and otherwise only at the worker's longest backoff. Stuck(nil) is nil.
func Stuck(err error) error { return manager.Stuck(err) }

// Warn has the worker also report err as a Warning event on the object, unless
// it is a mere write conflict. Warn(object, reason, nil) is nil.
func Warn(object runtime.Object, reason string, err error) error {
	return manager.Warn(object, reason, err)
}
