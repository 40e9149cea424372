package cloudprovider

import (
	"errors"
	"time"
)

// These errors are final: the call is over and created nothing. After any other
// error the loops assume that the cloud may still be acting on the request.
// Wrap them with %w, in a message that tells the user what to change.
var (
	// ErrInvalidRequest means that the request cannot succeed until a user
	// changes the object or its class.
	ErrInvalidRequest = errors.New("invalid request")

	// ErrExhausted means that a quota or a zone has no room. The same request
	// may succeed later or elsewhere.
	ErrExhausted = errors.New("out of capacity")
)

// ErrCredentials means that the cloud does not accept the provider's credentials, or that
// there are none. It is for Describer, and the loops treat it like any other error.
var ErrCredentials = errors.New("the credentials are not accepted")

// ThrottledError says that the cloud refused a call for coming too often. Every
// loop then stops calling the provider for a time, and resumes gradually.
type ThrottledError struct {
	// RetryAfter is the delay that the cloud asked for, or zero if it named none.
	RetryAfter time.Duration
	// Err is the cloud's own error.
	Err error
}

func (e *ThrottledError) Error() string {
	if e.Err == nil {
		return "throttled by the cloud"
	}
	return "throttled by the cloud: " + e.Err.Error()
}

func (e *ThrottledError) Unwrap() error { return e.Err }
