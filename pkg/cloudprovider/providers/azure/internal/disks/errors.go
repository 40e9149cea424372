package disks

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// lookAgain keeps a wait within the 12 reads a minute that ARM allows of one machine.
const lookAgain = 6 * time.Second

// later says that work is under way.
func later(format string, args ...any) error {
	return api.NewRetryError(fmt.Sprintf(format, args...), lookAgain)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", cloudprovider.ErrInvalidRequest, fmt.Errorf(format, args...))
}

func exhausted(format string, args ...any) error {
	return fmt.Errorf("%w: %w", cloudprovider.ErrExhausted, fmt.Errorf(format, args...))
}

// mishap is a failure on Azure's side that has left nothing behind. Like a lack of room, it
// is final, and the same request may succeed later or elsewhere.
type mishap struct{ error }

func (m mishap) Unwrap() []error { return []error{m.error, cloudprovider.ErrExhausted} }

// turnedDown reports whether ARM answered a write with a refusal that repeating would not change.
func turnedDown(err error) bool { return arm.Refused(err) || arm.Denied(err) }

// conclude makes a final error of ARM's, once it is known that the write left nothing.
func conclude(err error) error {
	switch {
	case lacksRoom(err):
		return exhausted("%w", err)
	case arm.FailedLate(err) && !arm.Is(err, "InvalidParameter", "BadRequest", "KeyVaultAccessForbidden"):
		return mishap{err}
	}
	return invalid("%w", err)
}

func lacksRoom(err error) bool {
	e, ok := errors.AsType[*arm.Error](err)
	return ok && (arm.Is(err, "QuotaExceeded", "ResourceQuotaExceeded", "SkuNotAvailable", "AllocationFailed", "ZonalAllocationFailed") ||
		arm.Is(err, "OperationNotAllowed") && strings.Contains(strings.ToLower(e.Message), "quota"))
}
