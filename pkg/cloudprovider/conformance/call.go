package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// call is one call of a provider's method, which can be made again after a restart.
type call struct {
	name   string
	effect effect
	// do returns what the loops would make of the answer.
	do func(context.Context) (any, error)
	// arguments are those that the provider could change in place.
	arguments []any
	// onlyOnce is true if the loops read before they repeat the call, so that a repeat may fail.
	onlyOnce bool
}

// effect is what a call does to the cloud.
type effect int

const (
	reads effect = iota
	creates
	changes
	// undoes takes back what an earlier call did.
	undoes
)

type outcome struct {
	answer any
	err    error
	// crash describes a panic, or a call that outlived its context.
	crash string
}

// attempt makes a call once. Any goroutine may use it.
func (s *scene) attempt(ctx context.Context, c call) outcome {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	done := make(chan outcome, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				done <- outcome{crash: fmt.Sprintf("%s panicked: %v\n%s", c.name, cause, debug.Stack())}
			}
		}()
		answer, err := c.do(ctx)
		done <- outcome{answer: answer, err: err}
	}()
	select {
	case o := <-done:
		return o
	case <-ctx.Done():
	}
	select {
	case o := <-done:
		return o
	case <-time.After(s.Timeout / 10):
		return outcome{crash: fmt.Sprintf("%s had not returned %s after its context ended", c.name, s.Timeout/10)}
	}
}

// pursue repeats a call for as long as the provider asks, and calls between before each repeat.
func (s *scene) pursue(ctx context.Context, c call, between func()) outcome {
	deadline := time.Now().Add(s.Timeout)
	for {
		o := s.attempt(ctx, c)
		delay, again := delayOf(o.err)
		if !again {
			return o
		}
		if time.Now().Add(delay).After(deadline) {
			return outcome{crash: fmt.Sprintf("%s still asks to be repeated, in %s, which is past the timeout of %s: %v", c.name, delay, s.Timeout, o.err)}
		}
		time.Sleep(delay)
		between()
	}
}

func delayOf(err error) (delay time.Duration, again bool) {
	const least = 100 * time.Millisecond
	if retry, ok := errors.AsType[*api.RetryError](err); ok {
		return max(retry.RetryAfter(), least), true
	}
	if throttled, ok := errors.AsType[*cloudprovider.ThrottledError](err); ok {
		return max(throttled.RetryAfter, least), true
	}
	return 0, false
}

func (o outcome) returned() (any, error) {
	if o.crash != "" {
		failf("%s", o.crash)
	}
	return o.answer, o.err
}

func (o outcome) succeeded(c call) any {
	answer, err := o.returned()
	if err != nil {
		failf("%s failed: %v", c.name, err)
	}
	return answer
}

// once makes a call, and does not repeat it even if asked to.
func (s *scene) once(c call) (any, error) { return s.attempt(s.ctx, c).returned() }

// try makes a call that may fail.
func (s *scene) try(c call) (any, error) { return s.pursue(s.ctx, c, func() {}).returned() }

// must makes a call that has to succeed.
func (s *scene) must(c call) any { return s.pursue(s.ctx, c, func() {}).succeeded(c) }

// ask is must for an answer of a known type.
func ask[T any](s *scene, c call) T { return s.must(c).(T) }

// mustDoubt fails if an error, which only a fault has caused, tells the loops something certain.
func mustDoubt(c call, circumstance string, err error) {
	for _, certain := range []error{
		cloudprovider.ErrInvalidRequest, cloudprovider.ErrExhausted,
		upstream.InstanceNotFound, upstream.DiskNotFound, upstream.NotImplemented, upstream.ImplementedElsewhere,
	} {
		if errors.Is(err, certain) {
			failf("%s, %s returned an error that wraps %q, which the loops take as certain: %v", circumstance, c.name, certain, err)
		}
	}
}

// text is how answers and arguments are compared and shown.
func text(value any) string {
	encoded, err := json.Marshal(value)
	if err != nil {
		return fmt.Sprint(value)
	}
	return string(encoded)
}
