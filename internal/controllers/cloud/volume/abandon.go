package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// abandon removes the disk of a claim that was deleted, or bound to another volume,
// before a volume recorded the disk. No pod can have used it.
func (c *controller) abandon(ctx context.Context, claim *v1.PersistentVolumeClaim) error {
	name := volumeName(claim)
	if volume, err := live.Get(ctx, c.loop.Client.CoreV1().PersistentVolumes().Get, name); err != nil {
		return fmt.Errorf("looking for volume %s: %w", name, err)
	} else if volume != nil {
		return c.releaseClaim(ctx, claim)
	}
	id, err := c.abandonedDisk(ctx, claim)
	if err != nil {
		return fmt.Errorf("looking for a disk that the claim no longer needs: %w", err)
	}
	if id != "" && len(c.volumesOn(id)) == 0 {
		if err := c.disks.Delete(ctx, id); err != nil {
			return fmt.Errorf("deleting disk %s, which the claim no longer needs: %w", id, err)
		}
		klog.FromContext(ctx).Info("Deleted a disk that its claim never used", "disk", id)
	}
	return c.releaseClaim(ctx, claim)
}

// abandonedDisk returns the ID of a claim's disk, or none. A lookup could lag and show nothing.
// Asking for the disk again cannot, and at worst makes one that is deleted at once. The answer
// is kept, so that a slow deletion is not followed by another creation.
func (c *controller) abandonedDisk(ctx context.Context, claim *v1.PersistentVolumeClaim) (string, error) {
	if id, known := c.abandoned.Load(claim.UID); known {
		return id.(string), nil
	}
	class, _ := c.classes.Get(volumehelpers.GetPersistentVolumeClaimClass(claim))
	class = cmp.Or(class, &storagev1.StorageClass{})
	request, _ := requestFor(claim, class) // A disk that exists is returned whatever the request.
	request.Zones, _ = c.zonesOfCluster(claim, class)
	disk, err := c.disks.Create(ctx, request)
	if errors.Is(err, cloudprovider.ErrInvalidRequest) || errors.Is(err, cloudprovider.ErrExhausted) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	c.abandoned.Store(claim.UID, disk.ID)
	return disk.ID, nil
}
