package volume

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

const (
	reasonDeleteFailed = "VolumeFailedDelete"
	reasonRetainFailed = "VolumeFailedRetain"
	deletionFinalizer  = volumehelpers.PVDeletionProtectionFinalizer
)

// fate is what a volume's state asks for its disk.
type fate int

const (
	// leave is for a volume that this driver did not provision, or that needs nothing.
	leave fate = iota
	// protect makes sure that the volume cannot go before its disk.
	protect
	// retain marks the disk as kept, and lets the volume go when it will.
	retain
	// dispose deletes the disk, if the API server confirms that the claim is done with it.
	dispose
)

func fateOf(volume *v1.PersistentVolume, driver string) fate {
	deleting, protected := volume.DeletionTimestamp != nil, hasFinalizer(volume, deletionFinalizer)
	claimed := volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID != ""
	switch {
	case volume.Annotations[volumehelpers.AnnDynamicallyProvisioned] != driver:
		return leave
	// Clearing the claim reference is how an admin saves a volume for another claim.
	case volume.Spec.PersistentVolumeReclaimPolicy != v1.PersistentVolumeReclaimDelete, deleting && !claimed:
		if protected {
			return retain
		}
	case deleting && !protected:
	case claimed && (volume.Status.Phase == v1.VolumeReleased || volume.Status.Phase == v1.VolumeFailed || deleting && volume.Status.Phase != v1.VolumeBound):
		return dispose
	case !protected:
		return protect
	}
	return leave
}

func (c *controller) syncVolume(ctx context.Context, name string) error {
	volume, _ := c.volumes.Get(name) // The only error is "not found".
	if c.handle(volume) == "" {
		return nil
	}
	var err error
	switch fateOf(volume, c.disks.Driver) {
	case protect:
		return c.editVolume(ctx, volume, func(v *v1.PersistentVolume) { addFinalizer(v, deletionFinalizer) })
	case retain:
		if err = c.retain(ctx, volume); err != nil {
			return err
		}
		return c.releaseVolume(ctx, volume, deletionFinalizer)
	case dispose:
		if err = c.dispose(ctx, volume); cloud.Delayed(err) {
			return err
		}
		return manager.Warn(volume, reasonDeleteFailed, err)
	}
	return c.releaseVolume(ctx, volume)
}

func (c *controller) retain(ctx context.Context, volume *v1.PersistentVolume) error {
	err := c.disks.Retain(ctx, c.handle(volume))
	if err == nil || cloud.Delayed(err) {
		return err
	}
	return manager.Warn(volume, reasonRetainFailed, fmt.Errorf("marking disk %s as retained: %w", c.handle(volume), err))
}

// releaseVolume removes these finalizers, and the attacher's once it holds up a
// deletion for nothing.
func (c *controller) releaseVolume(ctx context.Context, volume *v1.PersistentVolume, finalizers ...string) error {
	if volume.DeletionTimestamp != nil && len(c.attachmentsByVolume.Get(volume.Name)) == 0 {
		finalizers = append(finalizers, c.attacher)
	}
	return c.editVolume(ctx, volume, func(v *v1.PersistentVolume) {
		v.Finalizers = slices.DeleteFunc(v.Finalizers, func(f string) bool { return slices.Contains(finalizers, f) })
	})
}

func (c *controller) dispose(ctx context.Context, cached *v1.PersistentVolume) error {
	// The last attachment's going wakes this volume.
	if len(c.attachmentsByVolume.Get(cached.Name)) > 0 {
		return nil
	}
	// An admin may have just changed the policy to save the data.
	core := c.loop.Client.CoreV1()
	volume, err := live.Get(ctx, core.PersistentVolumes().Get, cached.Name)
	if err != nil {
		return fmt.Errorf("reading the volume: %w", err)
	} else if volume == nil || volume.UID != cached.UID || fateOf(volume, c.disks.Driver) != dispose {
		return nil
	}
	ref, handle := volume.Spec.ClaimRef, c.handle(volume)
	claim, err := live.Get(ctx, core.PersistentVolumeClaims(ref.Namespace).Get, ref.Name)
	if err != nil {
		return fmt.Errorf("checking that claim %s/%s is gone: %w", ref.Namespace, ref.Name, err)
	} else if claim != nil && claim.UID == ref.UID && !passedOver(volume, claim) {
		// The claim's deletion wakes this volume.
		return manager.Stuck(fmt.Errorf("the disk is kept, since claim %s/%s still exists: delete the claim, or set the reclaim policy to Retain", ref.Namespace, ref.Name))
	}
	for _, other := range c.volumesOn(handle) {
		if other.Name != volume.Name {
			return manager.Stuck(fmt.Errorf("disk %s is kept, since volume %s refers to it too: set this one's reclaim policy to Retain", handle, other.Name))
		}
	}

	if err := c.disks.Delete(ctx, handle); err != nil {
		return fmt.Errorf("deleting disk %s: %w", handle, err)
	}
	klog.FromContext(ctx).Info("Deleted a disk", "disk", handle)
	return c.removeVolume(ctx, volume)
}

// passedOver is true of a volume that was made for a claim which then took another. A claim
// never changes its volume, so the disk was never used.
func passedOver(volume *v1.PersistentVolume, claim *v1.PersistentVolumeClaim) bool {
	return volume.Name == volumeName(claim) && claim.Spec.VolumeName != "" && claim.Spec.VolumeName != volume.Name
}

// removeVolume deletes first, so that after a kill the finalizer brings the loop back.
func (c *controller) removeVolume(ctx context.Context, volume *v1.PersistentVolume) error {
	volumes := c.loop.Client.CoreV1().PersistentVolumes()
	var err error
	if volume.DeletionTimestamp == nil {
		err = volumes.Delete(ctx, volume.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(volume.UID))})
	}
	if err == nil {
		released := volume.DeepCopy()
		removeFinalizer(released, deletionFinalizer)
		removeFinalizer(released, c.attacher)
		if released, err = patch.Merged(ctx, volumes, volume, released); err == nil {
			c.loop.Wrote(ctx, released)
		}
	}
	if err != nil && !live.Gone(err) {
		return fmt.Errorf("removing the volume of a deleted disk: %w", err)
	}
	return nil
}

func (c *controller) editVolume(ctx context.Context, volume *v1.PersistentVolume, change func(*v1.PersistentVolume)) error {
	_, err := edit(ctx, c.loop, c.loop.Client.CoreV1().PersistentVolumes(), volume, change)
	if err != nil && !live.Gone(err) {
		return fmt.Errorf("changing volume %s: %w", volume.Name, err)
	}
	return nil
}
