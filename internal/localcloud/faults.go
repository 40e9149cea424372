package localcloud

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/suggest"
)

// faults counts the providers' calls and decides what goes wrong with each.
type faults struct {
	mu      sync.Mutex
	calls   cloudapi.Calls
	active  []cloudapi.Fault
	cleared chan struct{}
}

// fate is the sum of the faults that meet one call.
type fate struct {
	delay time.Duration
	// hangUntil, if set, is closed when the call may go on.
	hangUntil <-chan struct{}
	// lag is how old a resource must be for a read to see it.
	lag time.Duration
	// refusal takes the place of the work, and lostReply that of its result.
	refusal, lostReply error
}

func newFaults() *faults {
	return &faults{calls: cloudapi.Calls{}, cleared: make(chan struct{})}
}

func (f *faults) add(fault cloudapi.Fault, operations []string) error {
	kinds := []string{
		string(cloudapi.Latency), string(cloudapi.Throttle), string(cloudapi.Fail), string(cloudapi.LoseReply),
		string(cloudapi.Lag), string(cloudapi.Hang), string(cloudapi.Empty),
	}
	if kind := string(fault.Kind); !slices.Contains(kinds, kind) {
		return cloudapi.Errorf(cloudapi.Invalid, "unknown fault %q; %s", kind, suggest.Hint(kind, kinds))
	}
	for _, operation := range fault.Operations {
		if !slices.Contains(operations, string(operation)) {
			return cloudapi.Errorf(cloudapi.Invalid, "unknown operation %q; %s", operation, suggest.Hint(string(operation), operations))
		}
	}
	if fault.Calls < 0 || fault.Delay < 0 {
		return cloudapi.Errorf(cloudapi.Invalid, "a fault's calls and delay cannot be negative")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.active = append(f.active, fault)
	return nil
}

func (f *faults) clear() {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.cleared)
	f.active, f.cleared = nil, make(chan struct{})
}

func (f *faults) counts() cloudapi.Calls {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.calls)
}

// meet counts a call, and uses up one turn of each fault that applies to it.
func (f *faults) meet(operation cloudapi.Operation) fate {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls[operation]++
	var result fate
	remaining := f.active[:0]
	for _, fault := range f.active {
		if applies(fault, operation) {
			result.add(fault, operation, f.cleared)
			if fault.Calls == 1 {
				continue
			}
			fault.Calls = max(fault.Calls-1, 0)
		}
		remaining = append(remaining, fault)
	}
	f.active = remaining
	return result
}

func applies(fault cloudapi.Fault, operation cloudapi.Operation) bool {
	if (fault.Kind == cloudapi.Lag || fault.Kind == cloudapi.Empty) && !operation.IsRead() {
		return false
	}
	return len(fault.Operations) == 0 || slices.Contains(fault.Operations, operation)
}

func (f *fate) add(fault cloudapi.Fault, operation cloudapi.Operation, cleared <-chan struct{}) {
	refuse := func(code cloudapi.Code) error {
		err := cloudapi.Errorf(code, "the cloud answered %s with %s (injected fault)", operation, code)
		err.RetryAfter = fault.Delay
		return err
	}
	switch fault.Kind {
	case cloudapi.Latency:
		f.delay += fault.Delay
	case cloudapi.Throttle:
		f.refusal = refuse(cloudapi.Throttled)
	case cloudapi.Fail:
		f.refusal = refuse(cmp.Or(fault.Code, cloudapi.Internal))
	case cloudapi.LoseReply:
		f.lostReply = refuse(cmp.Or(fault.Code, cloudapi.Internal))
	case cloudapi.Lag:
		f.lag = max(f.lag, fault.Delay)
	case cloudapi.Empty:
		f.lag = math.MaxInt64
	case cloudapi.Hang:
		f.hangUntil = cleared
	}
}

// admit holds a call for as long as its faults say, and returns any refusal.
func (f *fate) admit(ctx context.Context) error {
	if f.hangUntil != nil {
		select {
		case <-f.hangUntil:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if f.delay > 0 {
		select {
		case <-time.After(f.delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return f.refusal
}

// hideYoung removes from a read's result what was created less than lag ago.
func hideYoung(result any, lag time.Duration) (any, error) {
	switch page := result.(type) {
	case cloudapi.Page[cloudapi.Instance]:
		return withoutYoung(page, lag), nil
	case cloudapi.Page[cloudapi.Balancer]:
		return withoutYoung(page, lag), nil
	case cloudapi.Page[cloudapi.Route]:
		return withoutYoung(page, lag), nil
	case cloudapi.Page[cloudapi.Disk]:
		return withoutYoung(page, lag), nil
	}
	if isYoung(result, lag) {
		return nil, cloudapi.Errorf(cloudapi.NotFound, "the cloud has no such resource (injected fault)")
	}
	return result, nil
}

func withoutYoung[T any](page cloudapi.Page[T], lag time.Duration) cloudapi.Page[T] {
	page.Items = slices.DeleteFunc(page.Items, func(item T) bool { return isYoung(item, lag) })
	return page
}

func isYoung(resource any, lag time.Duration) bool {
	var created time.Time
	switch resource := resource.(type) {
	case cloudapi.Instance:
		created = resource.Created
	case cloudapi.Balancer:
		created = resource.Created
	case cloudapi.Route:
		created = resource.Created
	case cloudapi.Disk:
		created = resource.Created
	default:
		return false
	}
	return time.Since(created) < lag
}
