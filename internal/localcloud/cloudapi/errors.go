package cloudapi

import (
	"errors"
	"fmt"
	"time"
)

// ErrNoToken means that a call was not made, because the token file cannot be read.
var ErrNoToken = errors.New("reading the local cloud's token")

// Code says why the cloud refused a call.
type Code string

const (
	// Invalid means that the request can never succeed as it is.
	Invalid Code = "Invalid"
	// Unauthorized means that the token is wrong, or not enough for the call.
	Unauthorized Code = "Unauthorized"
	// NotFound means that the cloud has no such resource.
	NotFound Code = "NotFound"
	// AlreadyExists means that the name is taken.
	AlreadyExists Code = "AlreadyExists"
	// NotOwned means that the resource lacks the tags that the call required.
	NotOwned Code = "NotOwned"
	// Conflict means that the resource's state forbids the call for now.
	Conflict Code = "Conflict"
	// Exhausted means that an address, a port or disk space cannot be had now.
	Exhausted Code = "Exhausted"
	// Throttled means that the caller must wait for RetryAfter.
	Throttled Code = "Throttled"
	// InProgress means that earlier work has not finished.
	InProgress Code = "InProgress"
	// Internal means that the cloud failed. The call may have taken effect.
	Internal Code = "Internal"
)

// Error is a refusal by the cloud itself. A failure to reach the cloud or to
// read its answer is never an Error.
type Error struct {
	Code       Code          `json:"code"`
	Message    string        `json:"message"`
	RetryAfter time.Duration `json:"retryAfter,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an Error with a formatted message.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// CodeOf returns the code of the Error that err wraps, or "" if there is none.
func CodeOf(err error) Code {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return ""
}
