package cloud

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	// When the cloud names no delay, the pause doubles between these bounds.
	shortestPause, longestPause = time.Second, time.Minute
	// longestRetryAfter guards against a delay that is nonsense.
	longestRetryAfter = time.Hour
	// After a pause the window widens by one with each answer, and with each
	// widenEvery, so that a slow call cannot hold it shut. At fullWindow it goes.
	widenEvery = time.Second
	fullWindow = 64
)

var errPaused = errors.New("calls are paused until the delay that it asked for has passed")

// brake stops all calls when the cloud throttles one, and then lets them resume
// gradually. Its zero value is released.
type brake struct {
	mu       sync.Mutex
	until    time.Time     // the end of the last pause; zero once released
	pause    time.Duration // the last pause that the cloud did not choose
	episode  int           // counts pauses
	answers  int           // calls answered since the pause
	inFlight int           // calls of this episode
	freed    chan struct{} // closed when a call leaves
}

// enter returns a pass for leave. During a pause it fails at once, so that the
// item shows why it waits and holds no worker.
func (b *brake) enter(ctx context.Context) (pass int, err error) {
	for {
		b.mu.Lock()
		if left := time.Until(b.until); left > 0 {
			b.mu.Unlock()
			return 0, &cloudprovider.ThrottledError{RetryAfter: left, Err: errPaused}
		}
		if !b.until.IsZero() && b.window() >= fullWindow {
			b.until, b.pause = time.Time{}, 0
			klog.FromContext(ctx).V(2).Info("The cloud has stopped throttling")
		}
		if b.until.IsZero() || b.inFlight < b.window() {
			defer b.mu.Unlock()
			b.inFlight++
			return b.episode, nil
		}
		if b.freed == nil {
			b.freed = make(chan struct{})
		}
		freed := b.freed
		b.mu.Unlock()
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-freed:
		case <-time.After(widenEvery):
		}
	}
}

func (b *brake) window() int { return 1 + b.answers + int(time.Since(b.until)/widenEvery) }

// leave returns how long calls are now paused.
func (b *brake) leave(pass int, throttled *cloudprovider.ThrottledError) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
	current := pass == b.episode
	if current {
		b.inFlight--
		b.answers++
	}
	if throttled == nil {
		return 0
	}
	// Calls that were throttled together make one pause, not a doubling each.
	if current {
		b.episode++
		b.answers, b.inFlight = 0, 0
		b.pause = min(max(2*b.pause, shortestPause), longestPause)
	}
	pause := b.pause
	if throttled.RetryAfter > 0 {
		pause = min(throttled.RetryAfter, longestRetryAfter)
	}
	now := time.Now()
	if until := now.Add(pause); until.After(b.until) {
		throttledSeconds.Add(min(until.Sub(b.until), pause).Seconds())
		b.until = until
	}
	return b.until.Sub(now)
}

// asThrottled also recognises the errors of common SDKs by their methods, so that
// a provider which knows nothing of this project is slowed too.
func asThrottled(err error) *cloudprovider.ThrottledError {
	if throttled, ok := errors.AsType[*cloudprovider.ThrottledError](err); ok {
		return throttled
	}
	var (
		httpStatus interface{ HTTPStatusCode() int }
		status     interface{ StatusCode() int }
		code       interface{ ErrorCode() string }
	)
	if errors.As(err, &httpStatus) && httpStatus.HTTPStatusCode() == http.StatusTooManyRequests ||
		errors.As(err, &status) && status.StatusCode() == http.StatusTooManyRequests ||
		errors.As(err, &code) && slices.Contains([]string{"Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequests"}, code.ErrorCode()) {
		return &cloudprovider.ThrottledError{Err: err}
	}
	return nil
}
