package volume

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	reasonResizing     = "Resizing"
	reasonResizeFailed = "VolumeResizeFailed"
	reasonResized      = "VolumeResizeSuccessful"
	reasonNodesTurn    = "FileSystemResizeRequired"
)

// boundVolume is nil unless the claim and a volume of this driver name each other.
func (c *controller) boundVolume(claim *v1.PersistentVolumeClaim) *v1.PersistentVolume {
	if claim == nil || claim.Status.Phase != v1.ClaimBound {
		return nil
	}
	volume, _ := c.volumes.Get(claim.Spec.VolumeName) // The only error is "not found".
	if c.handle(volume) == "" || volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID != claim.UID {
		return nil
	}
	return volume
}

func (c *controller) syncExpansion(ctx context.Context, key cache.ObjectName) error {
	claim, _ := c.claims.PersistentVolumeClaims(key.Namespace).Get(key.Name) // The only error is "not found".
	volume := c.boundVolume(claim)
	if volume == nil {
		return nil
	}
	goal := expansionGoal(claim)
	switch {
	case goal.IsZero() && filesystemHasGrown(claim, volume):
		return c.editVolume(ctx, volume, func(v *v1.PersistentVolume) { delete(v.Annotations, preResizeAnnotation) })
	case goal.IsZero():
		return nil
	case !c.disks.CanExpand():
		return manager.Warn(claim, reasonResizeFailed, manager.Stuck(fmt.Errorf(
			"the %s provider cannot expand disks: copy the data to a bigger claim, and unset allowVolumeExpansion in the StorageClass", c.cloud.Name())))
	}
	err := c.expand(ctx, claim, volume, goal)
	if cloud.Delayed(err) && !cloud.Throttled(err) {
		return err
	}
	return manager.Warn(claim, reasonResizeFailed, err)
}

// expand records the goal, grows the disk, records its size, and only then ends the
// loop's turn. After a kill, the claim's status brings it back to the same goal.
func (c *controller) expand(ctx context.Context, claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume, goal resource.Quantity) (err error) {
	// A size that was refused is tried again without a write.
	if resizeStatus(claim) == "" || !goal.Equal(*claim.Status.AllocatedResources.Storage()) {
		if claim, err = c.editClaimStatus(ctx, claim, func(s *v1.PersistentVolumeClaimStatus) { markResizing(s, goal) }); err != nil {
			return err
		}
		c.loop.Events.Eventf(claim, v1.EventTypeNormal, reasonResizing, "%s is expanding volume %s to %s", c.disks.Driver, volume.Name, &goal)
	}
	bytes, err := c.disks.Expand(ctx, c.handle(volume), bytesOf(goal))
	if err != nil {
		return c.reportExpansion(ctx, claim, goal, fmt.Errorf("expanding disk %s to %s: %w", c.handle(volume), &goal, err))
	}

	size := *resource.NewQuantity(bytes, resource.BinarySI)
	if err := c.editVolume(ctx, volume, func(v *v1.PersistentVolume) {
		v.Spec.Capacity[v1.ResourceStorage] = size
		if !isBlock(claim) {
			metav1.SetMetaDataAnnotation(&v.ObjectMeta, preResizeAnnotation, claim.Status.Capacity.Storage().String())
		}
	}); err != nil {
		return err
	}
	finish, reason, message := markNodesTurn, reasonNodesTurn, nodesTurnMessage
	if isBlock(claim) {
		finish = func(s *v1.PersistentVolumeClaimStatus) { markResized(s, size) }
		reason, message = reasonResized, fmt.Sprintf("Expanded volume %s to %s", volume.Name, &size)
	}
	if _, err := c.editClaimStatus(ctx, claim, finish); err != nil {
		return err
	}
	c.loop.Events.Event(claim, v1.EventTypeNormal, reason, message)
	klog.FromContext(ctx).Info("Expanded a disk", "disk", c.handle(volume), "size", size.String())
	return nil
}

// reportExpansion puts in the claim's status why its disk has not grown.
func (c *controller) reportExpansion(ctx context.Context, claim *v1.PersistentVolumeClaim, goal resource.Quantity, cause error) error {
	if cloud.Throttled(cause) || ctx.Err() != nil {
		return cause
	}
	_, err := c.editClaimStatus(ctx, claim, func(s *v1.PersistentVolumeClaimStatus) {
		switch {
		case cloud.Delayed(cause):
			markResizing(s, goal)
		case errors.Is(cause, cloudprovider.ErrInvalidRequest), errors.Is(cause, cloudprovider.ErrExhausted):
			markInfeasible(s, cause.Error())
		default:
			markInterrupted(s, cause.Error())
		}
	})
	if err != nil {
		return err
	}
	return cause
}

func (c *controller) editClaimStatus(ctx context.Context, claim *v1.PersistentVolumeClaim, change func(*v1.PersistentVolumeClaimStatus)) (*v1.PersistentVolumeClaim, error) {
	claims := c.loop.Client.CoreV1().PersistentVolumeClaims(claim.Namespace)
	claim, err := edit(ctx, c.loop, claims, claim, func(claim *v1.PersistentVolumeClaim) { change(&claim.Status) }, "status")
	if err != nil {
		return nil, fmt.Errorf("recording the expansion in the claim's status: %w", err)
	}
	return claim, nil
}
