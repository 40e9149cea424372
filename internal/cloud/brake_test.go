package cloud

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// strictCloud throttles until a time, which every early call puts off further.
type strictCloud struct {
	mu           sync.Mutex
	closedUntil  time.Time
	early        int
	startsBySlot map[time.Time]int
}

func (s *strictCloud) call(context.Context) error {
	s.mu.Lock()
	throttled := time.Now().Before(s.closedUntil)
	if throttled {
		s.early++
		s.closedUntil = time.Now().Add(2 * time.Minute)
	} else {
		s.startsBySlot[time.Now()]++
	}
	s.mu.Unlock()
	if throttled {
		return &cloudprovider.ThrottledError{RetryAfter: 2 * time.Minute}
	}
	<-time.After(100 * time.Millisecond)
	return nil
}

func TestCallsWaitOutTheDelayAndResumeGradually(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Cloud{writeTimeout: time.Minute}
		strict := &strictCloud{closedUntil: time.Now().Add(time.Second), startsBySlot: map[time.Time]int{}}
		if err := c.write(t.Context(), "First", strict.call); !Throttled(err) {
			t.Fatalf("got %v", err)
		}
		reopens := strict.closedUntil
		var callers sync.WaitGroup
		for range 200 {
			callers.Go(func() {
				for {
					throttled, ok := errors.AsType[*cloudprovider.ThrottledError](c.write(t.Context(), "Other", strict.call))
					if !ok {
						return
					}
					<-time.After(throttled.RetryAfter)
				}
			})
		}
		callers.Wait()
		var waves []int
		for i := range 4 {
			waves = append(waves, strict.startsBySlot[reopens.Add(time.Duration(i)*100*time.Millisecond)])
		}
		if strict.early != 1 || fmt.Sprint(waves) != "[1 2 4 8]" || time.Since(reopens) > time.Second {
			t.Errorf("%d calls came early; the waves were %v; the last ended after %s", strict.early, waves, time.Since(reopens))
		}
	})
}

type (
	statusError int
	codeError   string
)

func (e statusError) Error() string       { return "status" }
func (e statusError) HTTPStatusCode() int { return int(e) }
func (e codeError) Error() string         { return "code" }
func (e codeError) ErrorCode() string     { return string(e) }

func TestAnSDKsOwnThrottlingErrorPausesForLongerEachTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Cloud{writeTimeout: time.Minute}
		var pauses []time.Duration
		for _, cause := range []error{statusError(500), codeError("NotFound"), statusError(429), codeError("RequestLimitExceeded"), statusError(429)} {
			err := c.write(t.Context(), "Any", func(context.Context) error { return fmt.Errorf("wrapped: %w", cause) })
			if !errors.Is(err, cause) {
				t.Errorf("%v has lost its cause", err)
			}
			if throttled, ok := errors.AsType[*cloudprovider.ThrottledError](err); ok {
				pauses = append(pauses, throttled.RetryAfter)
				<-time.After(throttled.RetryAfter)
			}
		}
		if fmt.Sprint(pauses) != "[1s 2s 4s]" {
			t.Errorf("the pauses were %v", pauses)
		}
	})
}

func TestAHungFirstCallDoesNotKeepTheBrakeOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Cloud{writeTimeout: time.Hour}
		_ = c.write(t.Context(), "First", func(context.Context) error { return &cloudprovider.ThrottledError{} })
		<-time.After(shortestPause)
		go func() {
			_ = c.write(t.Context(), "Hangs", func(ctx context.Context) error { <-ctx.Done(); return nil })
		}()
		synctest.Wait()
		began := time.Now()
		if err := c.write(t.Context(), "Other", func(context.Context) error { return nil }); err != nil || time.Since(began) != widenEvery {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}
