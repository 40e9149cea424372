package local

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

const defaultRetryDelay = time.Second

// translate turns the SDK's error into one that the loops understand, and says
// what was being done. It goes by the error's code, never by its text.
func translate(doing string, err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*cloudapi.Error](err); ok {
		switch refusal.Code {
		case cloudapi.Throttled:
			err = &tropopause.ThrottledError{RetryAfter: refusal.RetryAfter, Err: err}
		case cloudapi.InProgress:
			err = api.NewRetryError(refusal.Message, cmp.Or(refusal.RetryAfter, defaultRetryDelay))
		case cloudapi.AlreadyExists:
			// We create only what we could not see, so reads are behind writes.
			err = api.NewRetryError(refusal.Message+", but is not visible yet", defaultRetryDelay)
		case cloudapi.Invalid, cloudapi.NotOwned:
			err = fmt.Errorf("%w: %w", tropopause.ErrInvalidRequest, err)
		case cloudapi.Exhausted:
			err = fmt.Errorf("%w: %w", tropopause.ErrExhausted, err)
		}
	}
	return fmt.Errorf("%s: %w", doing, err)
}

// invalid reports a mistake that only a user can mend.
func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", tropopause.ErrInvalidRequest, fmt.Sprintf(format, args...))
}

// found turns the result of a read into a resource, or nil if the cloud itself
// said that there is none. Every other failure stays an error.
func found[T any](resource T, err error) (*T, error) {
	switch {
	case cloudapi.CodeOf(err) == cloudapi.NotFound:
		return nil, nil
	case err != nil:
		return nil, err
	}
	return &resource, nil
}

// unlessGone drops the error that says that there was nothing left to remove.
func unlessGone(err error) error {
	if cloudapi.CodeOf(err) == cloudapi.NotFound {
		return nil
	}
	return err
}
