package workload

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
)

// StatusClient is the part of a typed client that writes a status.
type StatusClient[O Object] interface {
	UpdateStatus(ctx context.Context, object O, options metav1.UpdateOptions) (O, error)
}

// WriteStatus stores the status of changed, a deep copy of a cached object, and ends in a
// conflict if that was out of date. An object that is gone is not written, which is no error.
func WriteStatus[O Object](ctx context.Context, loop *manager.Loop, client StatusClient[O], changed O) (written bool, err error) {
	stored, err := client.UpdateStatus(ctx, changed, metav1.UpdateOptions{})
	if live.Gone(err) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("updating the status: %w", err)
	}
	loop.Wrote(ctx, stored)
	return true, nil
}
