package volumebinder

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/reminder"
)

// staleRetry is a fallback: the change that the cache lacks brings the claim back sooner.
const staleRetry = time.Second

func (b *binder) syncClaim(ctx context.Context, name cache.ObjectName) error {
	claim, err := orNil(b.claims.PersistentVolumeClaims(name.Namespace).Get(name.Name))
	if claim == nil {
		return err
	}
	switch migrated := migratedClaim(claim); {
	case migrated != claim:
		// The write brings the claim back here.
		_, err := b.updateClaim(ctx, migrated)
		return err
	case bindCompleted(claim):
		return b.keepBound(ctx, claim)
	case claim.Spec.VolumeName != "":
		return b.bindNamed(ctx, claim)
	}
	return b.seek(ctx, claim)
}

// keepBound repairs a binding, or marks the claim Lost.
func (b *binder) keepBound(ctx context.Context, claim *v1.PersistentVolumeClaim) error {
	volume, err := orNil(b.volumes.Get(claim.Spec.VolumeName))
	if err != nil {
		return err
	}
	reason, message := loss(claim, volume)
	if reason != "" && claim.Status.Phase != v1.ClaimLost && claim.Spec.VolumeName != "" {
		if volume, err = b.liveVolume(ctx, claim.Spec.VolumeName); err != nil {
			return err
		}
		reason, message = loss(claim, volume)
	}
	if reason == "" {
		return b.bind(ctx, claim, volume)
	}
	if err := b.setClaimStatus(ctx, claim, unboundStatus(claim, v1.ClaimLost)); err != nil {
		return err
	}
	if claim.Status.Phase != v1.ClaimLost {
		b.loop.Events.Event(claim, v1.EventTypeWarning, reason, message)
		klog.FromContext(ctx).Info("A claim has lost its volume", "volume", claim.Spec.VolumeName, "reason", reason)
	}
	return nil
}

// bindNamed serves a claim whose user chose the volume.
func (b *binder) bindNamed(ctx context.Context, claim *v1.PersistentVolumeClaim) error {
	volume, err := orNil(b.volumes.Get(claim.Spec.VolumeName))
	switch {
	case err != nil:
		return err
	case volume == nil:
		return b.keepPending(ctx, claim, normal("FailedBinding", "Waiting for PersistentVolume %q, which spec.volumeName names, to be created", claim.Spec.VolumeName))
	case tooLate(claim, volume):
		return nil
	case volume.Spec.ClaimRef == nil:
		if why := mismatch(volume, claim); why != "" {
			return b.keepPending(ctx, claim, mismatchNotice(volume, why))
		}
	case !volumehelpers.IsVolumeBoundToClaim(volume, claim):
		return b.keepPending(ctx, claim, warning("FailedBinding", "PersistentVolume %q belongs to another claim. Clear its spec.claimRef, or use another volume", volume.Name))
	}
	return b.bind(ctx, claim, volume)
}

// bind makes whichever of a binding's four writes are still to do.
func (b *binder) bind(ctx context.Context, claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) error {
	volume, err := b.bindVolume(ctx, claim, volume)
	if err != nil {
		return err
	}
	if !bindCompleted(claim) {
		if claim, err = b.updateClaim(ctx, boundTo(claim, volume.Name)); err != nil {
			return err
		}
	}
	if err := b.setClaimStatus(ctx, claim, boundStatus(claim, volume)); err != nil {
		return err
	}
	if claim.Status.Phase != v1.ClaimBound {
		klog.FromContext(ctx).Info("Bound a claim", "volume", volume.Name)
	}
	return nil
}

// bindVolume does the volume's half. If the claim is not yet Bound, success means
// that the API server has just shown the volume to be the claim's.
func (b *binder) bindVolume(ctx context.Context, claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) (*v1.PersistentVolume, error) {
	taken := holds(volume, claim)
	if taken && volume.Status.Phase == v1.VolumeBound {
		if bindCompleted(claim) && claim.Status.Phase == v1.ClaimBound {
			return volume, nil
		}
		live, err := b.liveVolume(ctx, volume.Name)
		if err == nil && (live == nil || !holds(live, claim)) {
			err = manager.Wait(staleRetry, "the cached volume is out of date")
		}
		return live, err
	}
	if !taken || released(volume.Status.Phase) {
		// Taking a volume for a claim that is gone would get its data reclaimed.
		live, err := b.liveClaim(ctx, cache.MetaObjectToName(claim))
		if err != nil {
			return nil, err
		}
		if live == nil || live.ResourceVersion != claim.ResourceVersion {
			return nil, manager.Wait(staleRetry, "the cached claim is out of date")
		}
	}
	if !taken {
		wanted, _, err := volumehelpers.GetBindVolumeToClaim(volume, claim)
		if err != nil {
			return nil, err
		}
		if volume, err = b.updateVolume(ctx, wanted); err != nil || volume.Status.Phase == v1.VolumeBound {
			return volume, err
		}
	}
	return b.setVolumePhase(ctx, volume, v1.VolumeBound, "")
}

// keepPending tells the user what the claim waits for.
func (b *binder) keepPending(ctx context.Context, claim *v1.PersistentVolumeClaim, notice reminder.Notice) error {
	b.reminders.Record(claim, "", notice)
	return b.setClaimStatus(ctx, claim, unboundStatus(claim, v1.ClaimPending))
}

func normal(reason, format string, args ...any) reminder.Notice {
	return reminder.Notice{Type: v1.EventTypeNormal, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func warning(reason, format string, args ...any) reminder.Notice {
	return reminder.Notice{Type: v1.EventTypeWarning, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func mismatchNotice(volume *v1.PersistentVolume, why string) reminder.Notice {
	return warning("VolumeMismatch", "PersistentVolume %q cannot serve the claim: %s", volume.Name, why)
}
