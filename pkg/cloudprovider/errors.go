package cloudprovider

import "errors"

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
