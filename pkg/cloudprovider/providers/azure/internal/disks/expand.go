package disks

import (
	"context"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"

	"github.com/tropopause/tropopause/internal/storageclass"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// largeGiB is the size above which Standard and Premium disks are stored in another way.
const largeGiB = 4096

// ExpandVolume grows a disk while it is in use, if Azure can.
func (d *Disks) ExpandVolume(ctx context.Context, _ string, expansion cloudprovider.VolumeExpansion) (int64, error) {
	wanted := storageclass.InGiB(expansion.Bytes)
	var v *disk
	err := arm.Retry(ctx, func() (err error) {
		if v, err = d.readUsable(ctx, expansion.VolumeID); err != nil {
			return err
		}
		size, err := planGrowth(v, wanted)
		if size == 0 {
			return err
		}
		update := armcompute.DiskUpdate{Properties: &armcompute.DiskUpdateProperties{DiskSizeGB: new(int32(size))}}
		r, err := arm.Patch[armcompute.Disk](ctx, d.client, v.id, v.resource.ETag, update)
		if turnedDown(err) {
			return conclude(err)
		} else if err == nil {
			v = diskOf(r)
		}
		return err
	})
	switch {
	case err != nil:
		return 0, err
	case v.gib < wanted || v.resource.Busy() || v.resource.Failed():
		return 0, later("disk %s is growing", v.name())
	}
	return v.gib * gib, nil
}

// planGrowth returns the size to ask for, or zero. A disk whose last operation failed may show
// a size that it never reached, so that is asked for again.
func planGrowth(v *disk, wanted int64) (int64, error) {
	if v.gib >= wanted && !v.resource.Failed() {
		return 0, nil
	}
	if err := v.sku.checkSize(wanted); err != nil {
		return 0, invalid("%w", err)
	}
	const fix = "stop the pods that use it, and it will grow"
	// A reserved disk's machine is deallocated.
	if wanted > v.gib && len(v.holders) > 0 && v.state != armcompute.DiskStateReserved {
		if v.shares > 1 {
			return 0, invalid("disk %s is shared, and cannot grow while it is attached: %s", v.name(), fix)
		}
		if !v.sku.tunable && v.gib <= largeGiB && wanted > largeGiB {
			return 0, invalid("disk %s cannot grow past %d GiB while it is attached: %s", v.name(), largeGiB, fix)
		}
	}
	return max(wanted, v.gib), nil
}
