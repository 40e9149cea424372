package cloud

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

var errPanic = errors.New("the provider panicked")

// read makes a call that changes nothing.
func read[T any](ctx context.Context, c *Cloud, operation string, call func(context.Context) (T, error)) (T, error) {
	var value T
	err := c.call(ctx, operation, c.readTimeout, func(ctx context.Context) (err error) {
		value, err = call(ctx)
		return err
	})
	return value, err
}

// write makes a call that may change the cloud.
func (c *Cloud) write(ctx context.Context, operation string, call func(context.Context) error) error {
	if c.journal != nil {
		return fmt.Errorf("%s cannot be rehearsed", operation)
	}
	return c.call(ctx, operation, c.writeTimeout, call)
}

// BePatient is for a command, which has no worker to repeat a call that is throttled.
func (c *Cloud) BePatient() { c.patient = true }

func (c *Cloud) call(ctx context.Context, operation string, timeout time.Duration, call func(context.Context) error) error {
	const patience = 3 * time.Minute
	if c.journal != nil {
		ctx = cloudprovider.WithForesight(ctx, c.journal.foresee)
	}
	for began := time.Now(); ; {
		err := c.callOnce(ctx, operation, timeout, call)
		throttled, ok := errors.AsType[*cloudprovider.ThrottledError](err)
		if !ok || !c.patient || time.Since(began)+throttled.RetryAfter > patience {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(throttled.RetryAfter):
		}
	}
}

func (c *Cloud) callOnce(ctx context.Context, operation string, timeout time.Duration, call func(context.Context) error) error {
	pass, err := c.brake.enter(ctx)
	if err != nil {
		return withOutcome(err)
	}
	started := time.Now()
	err = manager.Step(ctx, operation, timeout, func(callCtx context.Context) (err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("%w in %s: %v", errPanic, operation, cause)
				klog.FromContext(ctx).Error(err, "Provider panicked", "stack", string(debug.Stack()))
			}
		}()
		if err = call(callCtx); err != nil && ctx.Err() == nil && callCtx.Err() != nil {
			return &timeoutError{operation: operation, after: timeout, err: err}
		}
		return err
	})
	throttled := asThrottled(err)
	if pause := c.brake.leave(pass, throttled); throttled != nil {
		err = &cloudprovider.ThrottledError{RetryAfter: pause, Err: throttled.Err}
	}
	callsTotal.WithLabelValues(operation, resultOf(err)).Inc()
	callSeconds.WithLabelValues(operation).Observe(time.Since(started).Seconds())
	return withOutcome(err)
}

type timeoutError struct {
	operation string
	after     time.Duration
	err       error
}

func (e *timeoutError) Error() string {
	return fmt.Sprintf("the cloud did not finish %s within %s: %v", e.operation, e.after, e.err)
}

func (e *timeoutError) Unwrap() error { return e.err }

// callError is a provider's error to errors.Is and errors.As, and a wait or a
// stuck item to the worker.
type callError struct {
	error
	outcome error
}

func (e *callError) Unwrap() error        { return e.outcome }
func (e *callError) Is(target error) bool { return errors.Is(e.error, target) }
func (e *callError) As(target any) bool   { return errors.As(e.error, target) }

func withOutcome(err error) error {
	if throttled, ok := errors.AsType[*cloudprovider.ThrottledError](err); ok {
		return &callError{err, manager.Wait(throttled.RetryAfter, err.Error())}
	}
	if retry, ok := errors.AsType[*api.RetryError](err); ok {
		const least = 100 * time.Millisecond
		return &callError{err, manager.Wait(max(retry.RetryAfter(), least), err.Error())}
	}
	if errors.Is(err, cloudprovider.ErrInvalidRequest) {
		return manager.Stuck(err)
	}
	return err
}

// Delayed reports whether a call has not failed but must be repeated later,
// because the cloud is still working on it or is throttling.
func Delayed(err error) bool {
	_, inProgress := errors.AsType[*api.RetryError](err)
	return inProgress || Throttled(err)
}

// Throttled reports whether a call was refused, or held back, for coming too often.
func Throttled(err error) bool {
	_, throttled := errors.AsType[*cloudprovider.ThrottledError](err)
	return throttled
}

func resultOf(err error) string {
	_, timedOut := errors.AsType[*timeoutError](err)
	switch {
	case err == nil, errors.Is(err, upstream.ImplementedElsewhere):
		return "success"
	case Throttled(err):
		return "throttled"
	case Delayed(err):
		return "in_progress"
	case timedOut:
		return "timeout"
	case errors.Is(err, errPanic):
		return "panic"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.Is(err, upstream.NotImplemented):
		return "not_implemented"
	case errors.Is(err, upstream.InstanceNotFound), errors.Is(err, upstream.DiskNotFound):
		return "not_found"
	}
	return "error"
}
