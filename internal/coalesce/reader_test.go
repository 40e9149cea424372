package coalesce

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// startTimes is a read that takes 100 ms and returns when it began.
func startTimes(reads *int, err error) *Reader[time.Time] {
	return NewReader(func(context.Context) (time.Time, error) {
		*reads++
		began := time.Now()
		<-time.After(100 * time.Millisecond)
		return began, err
	})
}

func TestAStreamOfCallersSharesFewReadsAndNoneGetsAnOldOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reads := 0
		reader := startTimes(&reads, nil)
		var callers sync.WaitGroup
		for range 1000 {
			<-time.After(10 * time.Millisecond)
			callers.Go(func() {
				asked := time.Now()
				if began, err := reader.Since(t.Context(), asked); err != nil || began.Before(asked) {
					t.Errorf("asked at %s, got a read from %s, %v", asked, began, err)
				}
			})
		}
		callers.Wait()
		if reads > burst+11 {
			t.Errorf("ten seconds of callers made %d reads", reads)
		}
	})
}

func TestAFailureIsSharedAndNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reads, outage := 0, errors.New("outage")
		reader := startTimes(&reads, outage)
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() {
				if _, err := reader.Since(t.Context(), time.Time{}); !errors.Is(err, outage) {
					t.Errorf("got %v", err)
				}
			})
		}
		callers.Wait()
		if _, cached := reader.Cached(time.Time{}); reads != 1 || cached {
			t.Errorf("%d reads; cached is %v", reads, cached)
		}
	})
}

func TestACallerThatGivesUpFailsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := NewReader(func(ctx context.Context) (string, error) {
			select {
			case <-ctx.Done():
				return "", ctx.Err()
			case <-time.After(time.Second):
				return "read", nil
			}
		})
		hasty, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		var callers sync.WaitGroup
		callers.Go(func() {
			if _, err := reader.Since(hasty, time.Time{}); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the hasty caller got %v", err)
			}
		})
		synctest.Wait()
		if got, err := reader.Since(t.Context(), time.Time{}); got != "read" || err != nil {
			t.Errorf("the patient caller got %q, %v", got, err)
		}
		callers.Wait()
	})
}
