package manager

import (
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
)

// Wait is what a sync returns when nothing is wrong and it needs another turn
// after a delay. The reason shows in /debug/loops.
func Wait(delay time.Duration, reason string) error {
	return &waitError{delay: delay, reason: reason}
}

// WaitUntil waits for a time by the clock. Timers do not follow a clock that is set, so the
// sync gets a turn at least once an hour. The time is added to the reason.
func WaitUntil(at time.Time, reason string) error {
	return Wait(min(time.Until(at), time.Hour), reason+" "+at.UTC().Format(time.RFC3339))
}

// Stuck marks an error that only a user can mend. The item is retried when it is
// added again, and otherwise only at the worker's longest backoff.
func Stuck(err error) error {
	if err == nil {
		return nil
	}
	return &stuckError{err}
}

// Warn has the worker also report err as a Warning event on the object, unless
// it is a mere write conflict. Warn(object, reason, nil) is nil.
func Warn(object runtime.Object, reason string, err error) error {
	if err == nil {
		return nil
	}
	return &warning{error: err, object: object, reason: reason}
}

type waitError struct {
	delay  time.Duration
	reason string
}

func (e *waitError) Error() string { return e.reason }

type stuckError struct{ error }

func (e *stuckError) Unwrap() error { return e.error }

type warning struct {
	error
	object runtime.Object
	reason string
}

func (e *warning) Unwrap() error { return e.error }

// outcome is what a sync's error asks of the worker. Joined errors can ask for
// several things at once.
type outcome struct {
	failed, stuck, conflict bool
	waits                   []time.Duration
	warnings                []*warning
}

func (o *outcome) add(err error) {
	switch e := err.(type) { //nolint:errorlint // This is the walk of the error tree.
	case nil:
	case *waitError:
		o.waits = append(o.waits, e.delay)
	case *stuckError:
		var inner outcome
		inner.add(e.error)
		o.stuck = true
		o.warnings = append(o.warnings, inner.warnings...)
	case *warning:
		o.add(e.error)
		var inner outcome
		if inner.add(e.error); inner.failed || inner.stuck || !inner.conflict {
			o.warnings = append(o.warnings, e)
		}
	case interface{ Unwrap() []error }:
		o.failed = o.failed || errors.Join(e.Unwrap()...) == nil
		for _, part := range e.Unwrap() {
			o.add(part)
		}
	default:
		if wrapper, ok := err.(interface{ Unwrap() error }); ok && wrapper.Unwrap() != nil {
			o.add(wrapper.Unwrap())
		} else if apierrors.IsConflict(err) {
			o.conflict = true
		} else {
			o.failed = true
		}
	}
}

// String is the result label in metrics.
func (o *outcome) String() string {
	switch {
	case o.failed:
		return "error"
	case o.stuck:
		return "stuck"
	case o.conflict:
		return "conflict"
	case len(o.waits) > 0:
		return "wait"
	}
	return "done"
}
