package manager

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

const (
	// maxQuietConflicts is how many conflicts in a row pass as ordinary races.
	maxQuietConflicts = 8
	// maxWaitStretch is how far a failure's backoff may lengthen a wait that is joined to it.
	maxWaitStretch = time.Second
)

// setback is the history of a key whose last sync did not finish the job.
type setback struct {
	message             string
	failures, conflicts int
	// addedSince says that AddBackground has passed over the key since its last sync began.
	addedSince bool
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
		// No retry is coming, and this sync may have begun before the change.
		if last.addedSince {
			w.queue.Add(key)
		}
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
		pause := backoff(w.spec.MinBackoff, w.spec.MaxBackoff, last.failures)
		// A short wait must not have the failing request repeated a hundred times a second.
		for i := range delays {
			delays[i] = max(delays[i], min(pause, maxWaitStretch))
		}
		delays = append(delays, pause)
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
