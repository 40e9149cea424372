package volumebinder

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/reminder"
)

// orNil turns a lister's "not found" into no object and no error.
func orNil[T any](object *T, err error) (*T, error) {
	if live.Gone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return object, nil
}

func (b *binder) liveVolume(ctx context.Context, name string) (*v1.PersistentVolume, error) {
	volume, err := live.Get(ctx, b.loop.Client.CoreV1().PersistentVolumes().Get, name)
	if err != nil {
		return nil, fmt.Errorf("reading PersistentVolume %s: %w", name, err)
	}
	return volume, nil
}

func (b *binder) liveClaim(ctx context.Context, name cache.ObjectName) (*v1.PersistentVolumeClaim, error) {
	claim, err := live.Get(ctx, b.loop.Client.CoreV1().PersistentVolumeClaims(name.Namespace).Get, name.Name)
	if err != nil {
		return nil, fmt.Errorf("reading PersistentVolumeClaim %s: %w", name, err)
	}
	return claim, nil
}

func (b *binder) updateVolume(ctx context.Context, volume *v1.PersistentVolume) (*v1.PersistentVolume, error) {
	return write(ctx, b.loop, "PersistentVolume", volume, b.loop.Client.CoreV1().PersistentVolumes().Update)
}

func (b *binder) setVolumePhase(ctx context.Context, volume *v1.PersistentVolume, phase v1.PersistentVolumePhase, message string) (*v1.PersistentVolume, error) {
	volume = volume.DeepCopy()
	volume.Status.Phase, volume.Status.Message = phase, message
	return write(ctx, b.loop, "the status of PersistentVolume", volume, b.loop.Client.CoreV1().PersistentVolumes().UpdateStatus)
}

func (b *binder) updateClaim(ctx context.Context, claim *v1.PersistentVolumeClaim) (*v1.PersistentVolumeClaim, error) {
	return write(ctx, b.loop, "PersistentVolumeClaim", claim, b.loop.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update)
}

func (b *binder) setClaimStatus(ctx context.Context, claim *v1.PersistentVolumeClaim, status v1.PersistentVolumeClaimStatus) error {
	if equality.Semantic.DeepEqual(claim.Status, status) {
		return nil
	}
	claim = claim.DeepCopy()
	claim.Status = status
	_, err := write(ctx, b.loop, "the status of PersistentVolumeClaim", claim, b.loop.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus)
	return err
}

// write updates, since the built-in role allows no patch. The resource version is
// its precondition.
func write[T reminder.Object](ctx context.Context, loop *manager.Loop, what string, object T, update func(context.Context, T, metav1.UpdateOptions) (T, error)) (T, error) {
	written, err := update(ctx, object, metav1.UpdateOptions{})
	if live.Gone(err) {
		return written, manager.Wait(staleRetry, "a cached object is gone")
	} else if err != nil {
		return written, fmt.Errorf("updating %s %s: %w", what, cache.MetaObjectToName(object), err)
	}
	loop.Wrote(ctx, written)
	return written, nil
}
