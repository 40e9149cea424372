package account

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

const (
	// longPause is how long a grant can go unnoticed.
	longPause = 5 * time.Minute
	// shortPause follows an answer that may be passing trouble. It doubles while that lasts.
	shortPause = 20 * time.Second
)

// Optional makes a call for an extra, which the caller can do without. The call is not
// retried. If its action is denied, or the endpoint lacks it, Optional returns an error for
// which Off is true, and does so for some minutes without calling. Other errors pass through.
func (a *Account) Optional(ctx context.Context, action string, call func(context.Context) error) error {
	if err := a.extras.paused(action); err != nil {
		return err
	}
	err := call(context.WithValue(ctx, optionalKey{}, true))
	if err == nil {
		if a.extras.resume(action) {
			klog.FromContext(ctx).Info("An optional AWS action works again", "action", action)
		}
		return nil
	}
	off := asOff(err, action)
	if off == nil {
		return err
	}
	if a.extras.pause(action, off) {
		klog.FromContext(ctx).Info("Doing without an optional AWS action, and trying it again every few minutes", "action", action, "reason", off.text)
	}
	return off
}

// Off reports whether Optional found its action denied or missing.
func Off(err error) bool {
	_, off := errors.AsType[*offError](err)
	return off
}

type optionalKey struct{}

func isOptional(ctx context.Context) bool { return ctx.Value(optionalKey{}) != nil }

type offError struct {
	text  string
	cause error
	// doubtful is true if the action may have failed only in passing.
	doubtful bool
}

func (e *offError) Error() string { return e.text }
func (e *offError) Unwrap() error { return e.cause }

func asOff(err error, action string) *offError {
	kind := kindOf(err)
	// From a write, this code is about the one resource. From a read, it is about the region.
	if Is(err, "UnsupportedOperation") && strings.Contains(action, ":Describe") {
		kind = unimplemented
	}
	switch kind {
	case denied:
		if f, ok := errors.AsType[*failure](err); ok {
			action = f.action
		}
		return &offError{text: fmt.Sprintf("the IAM action %s is not allowed", action), cause: err}
	case unimplemented, crashed:
		return &offError{text: fmt.Sprintf("the IAM action %s is not available", action), cause: err, doubtful: kind == crashed}
	default:
		return nil
	}
}

// extras remembers which optional actions are off. Its zero value has all on.
type extras struct {
	mu  sync.Mutex
	off map[string]pause
}

type pause struct {
	reason *offError
	length time.Duration
	until  time.Time
}

func (e *extras) paused(action string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if p := e.off[action]; time.Now().Before(p.until) {
		return p.reason
	}
	return nil
}

// pause reports whether the reason is news.
func (e *extras) pause(action string, reason *offError) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	last, wasOff := e.off[action]
	now := time.Now()
	if now.Before(last.until) {
		// Calls that were in flight together count as one.
		return false
	}
	length := longPause
	if reason.doubtful {
		length = min(max(2*last.length, shortPause), longPause)
	}
	if e.off == nil {
		e.off = map[string]pause{}
	}
	e.off[action] = pause{reason, length, now.Add(length)}
	return !wasOff || last.reason.text != reason.text
}

// resume reports whether the action was off.
func (e *extras) resume(action string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	_, wasOff := e.off[action]
	delete(e.off, action)
	return wasOff
}
