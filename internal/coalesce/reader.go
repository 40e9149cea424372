// Package coalesce lets many workers share one expensive read.
package coalesce

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// A burst of reads is served at once. After it, each waits its turn and so
// serves more callers. Turns are ten reads' time apart, up to maxSpacing, which
// also applies after a failure.
const (
	burst          = 5
	spacingPerRead = 10
	maxSpacing     = time.Second
)

var errAbandoned = errors.New("the shared read was abandoned")

// Reader shares the results of one function. Callers must not change them.
type Reader[T any] struct {
	fetch func(context.Context) (T, error)
	pace  *rate.Limiter

	mu      sync.Mutex
	latest  *flight[T]
	current *flight[T]
}

type flight[T any] struct {
	started time.Time
	done    chan struct{}
	value   T
	err     error
	// deserted is true if the read failed only because its caller ran out of time.
	deserted bool
}

// NewReader returns a Reader that never runs fetch twice at once.
func NewReader[T any](fetch func(context.Context) (T, error)) *Reader[T] {
	return &Reader[T]{fetch: fetch, pace: rate.NewLimiter(rate.Every(maxSpacing), burst)}
}

// Cached returns the latest result, if its read began no earlier than since.
func (r *Reader[T]) Cached(since time.Time) (value T, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.latest == nil || r.latest.started.Before(since) {
		return value, false
	}
	return r.latest.value, true
}

// Since returns the result of a read that began no earlier than since, which must
// not lie in the future. A failure goes to all who waited for that read, but if the
// caller that began it gives up, another begins again.
func (r *Reader[T]) Since(ctx context.Context, since time.Time) (T, error) {
	for {
		f, mine := r.join(since)
		if mine {
			r.run(ctx, f)
		}
		select {
		case <-ctx.Done():
			var none T
			return none, ctx.Err()
		case <-f.done:
		}
		if f.deserted && !mine {
			continue
		}
		if f.err != nil || !f.started.Before(since) {
			return f.value, f.err
		}
	}
}

func (r *Reader[T]) join(since time.Time) (f *flight[T], mine bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.latest != nil && !r.latest.started.Before(since):
		return r.latest, false
	case r.current != nil:
		return r.current, false
	}
	r.current = &flight[T]{done: make(chan struct{}), err: errAbandoned}
	return r.current, true
}

func (r *Reader[T]) run(ctx context.Context, f *flight[T]) {
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		spacing := maxSpacing
		if f.err == nil {
			r.latest = f
			spacing = min(spacingPerRead*time.Since(f.started)+time.Millisecond, maxSpacing)
		}
		r.pace.SetLimit(rate.Every(spacing))
		r.current = nil
		close(f.done)
	}()
	if f.deserted = r.pace.Wait(ctx) != nil; f.deserted {
		return
	}
	f.started = time.Now()
	f.value, f.err = r.fetch(ctx)
	f.deserted = f.err != nil && ctx.Err() != nil
}
