package disks

import (
	"context"
	"fmt"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// DeleteVolume deletes an unattached disk that this driver made for this cluster.
func (d *Disks) DeleteVolume(ctx context.Context, clusterName, volumeID string) error {
	v, err := d.read(ctx, volumeID)
	if err != nil {
		return err
	}
	if v == nil {
		d.places.forget(arm.ID(volumeID))
		return nil
	}
	if err := checkRemovable(d.cluster(clusterName), v); err != nil {
		return err
	}
	return d.remove(ctx, v)
}

func checkRemovable(owner cluster, v *disk) error {
	if err := owner.checkMade(v); err != nil {
		return fmt.Errorf("%w; to let its volume go, set the reclaim policy to Retain", err)
	}
	switch {
	case owner.uid == "" && arm.Tag(v.tags, clusterUIDTag) != "":
		return fmt.Errorf("disk %s may be that of another cluster with this name: let the manager read the kube-system namespace, and restart it", v.name())
	case len(v.holders) > 0:
		return fmt.Errorf("disk %s is attached to %s: detach it first", v.name(), machineName(v.holders[0]))
	case !v.idle():
		return v.errInUse()
	}
	return v.checkSettled()
}

func (d *Disks) remove(ctx context.Context, v *disk) error {
	if err := arm.Delete(ctx, d.client, v.resource); err != nil {
		return err
	}
	// The reply to a deletion has nothing in it that would tell it from an empty one.
	switch left, err := d.read(ctx, string(v.id)); {
	case err != nil:
		return err
	case left != nil:
		return later("disk %s is being deleted", v.name())
	}
	d.places.forget(v.id)
	return nil
}
