package volumebinder

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

func (b *binder) syncVolume(ctx context.Context, name string) error {
	volume, err := orNil(b.volumes.Get(name))
	if volume == nil {
		return err
	}
	if migrated := migratedVolume(volume); migrated != volume {
		// The write brings the volume back here.
		_, err := b.updateVolume(ctx, migrated)
		return err
	}
	plan, err := b.confirmedPlan(ctx, volume)
	if err != nil {
		return err
	}
	logger := klog.FromContext(ctx)
	if plan.unbind {
		claim := claimName(volume)
		if volume, err = b.updateVolume(ctx, unbound(volume)); err != nil {
			return err
		}
		logger.Info("Unbound a volume whose claim took another", "claim", claim)
	}
	if plan.phase == volume.Status.Phase {
		return nil
	}
	if volume, err = b.setVolumePhase(ctx, volume, plan.phase, plan.message); err != nil {
		return err
	}
	if plan.reason != "" {
		b.loop.Events.Event(volume, v1.EventTypeWarning, plan.reason, plan.message)
	}
	if released(plan.phase) {
		logger.Info("Released a volume", "claim", claimName(volume), "phase", plan.phase, "policy", volume.Spec.PersistentVolumeReclaimPolicy)
	}
	return nil
}

// confirmedPlan reads the claim live before it parts a volume from it, or takes
// a release back. A provisioner deletes the data as soon as it sees Released.
func (b *binder) confirmedPlan(ctx context.Context, volume *v1.PersistentVolume) (volumePlan, error) {
	if volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID == "" {
		return planVolume(volume, nil), nil
	}
	name := claimName(volume)
	claim, err := orNil(b.claims.PersistentVolumeClaims(name.Namespace).Get(name.Name))
	if err != nil {
		return volumePlan{}, err
	}
	if plan := planVolume(volume, claim); !plan.unbind && released(plan.phase) == released(volume.Status.Phase) {
		return plan, nil
	}
	if claim, err = b.liveClaim(ctx, name); err != nil {
		return volumePlan{}, err
	}
	return planVolume(volume, claim), nil
}
