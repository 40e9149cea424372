package ebs

import (
	"maps"
	"sync"
	"time"
)

// forgetAfter is far longer than the loops leave unfinished work alone.
const forgetAfter = time.Hour

// notes is a map that drops what has not been used for forgetAfter. The zero value is ready.
type notes[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]*note[V]
	swept   time.Time
}

type note[V any] struct {
	value V
	used  time.Time
}

// use calls change, under a lock, with a key's value. That is zero at first.
func (n *notes[K, V]) use(key K, now time.Time, change func(*V)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.entries == nil {
		n.entries = map[K]*note[V]{}
	}
	if now.Sub(n.swept) > time.Minute {
		n.swept = now
		maps.DeleteFunc(n.entries, func(_ K, e *note[V]) bool { return now.Sub(e.used) > forgetAfter })
	}
	if n.entries[key] == nil {
		n.entries[key] = &note[V]{}
	}
	n.entries[key].used = now
	change(&n.entries[key].value)
}

func (n *notes[K, V]) drop(key K) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.entries, key)
}

// watch names something that has been true of a disk since some time.
type watch struct {
	what event
	disk string
	// detail is an instance, or a size.
	detail string
}

type event int

const (
	missing event = iota
	deleted
	offered
	attaching
	detaching
	modified
)

// stopwatches go by this machine's clock alone, which need not agree with EC2's.
type stopwatches struct{ started notes[watch, time.Time] }

// elapsed starts the watch, unless it is running.
func (s *stopwatches) elapsed(w watch, now time.Time) (elapsed time.Duration) {
	s.started.use(w, now, func(started *time.Time) {
		if started.IsZero() {
			*started = now
		}
		elapsed = now.Sub(*started)
	})
	return elapsed
}

func (s *stopwatches) restart(w watch, now time.Time) {
	s.started.use(w, now, func(started *time.Time) { *started = now })
}

// running reports whether the watch was started less than so long ago.
func (s *stopwatches) running(w watch, now time.Time, within time.Duration) (running bool) {
	s.started.use(w, now, func(started *time.Time) { running = !started.IsZero() && now.Sub(*started) < within })
	return running
}

func (s *stopwatches) stop(w watch) { s.started.drop(w) }
