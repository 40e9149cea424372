package ebs

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

// DeleteVolume deletes a detached disk that this driver made for this cluster.
func (d *Disks) DeleteVolume(ctx context.Context, _, volumeID string) error {
	v, err := d.readUnlessGone(ctx, volumeID)
	if v == nil {
		return err
	}
	if err := d.remove(ctx, v); err != nil {
		return err
	}
	// The reply to a deletion has nothing in it that would tell it from an empty one.
	if v, err = d.readUnlessGone(ctx, volumeID); v == nil {
		return err
	}
	return later(poll, "disk %s is being deleted", volumeID)
}

func checkRemovable(cluster account.Cluster, v *disk) error {
	if err := checkMade(cluster, v); err != nil {
		return fmt.Errorf("%w; to let its volume go, set the reclaim policy to Retain", err)
	}
	switch {
	case v.tags[account.ClusterUIDTag] != "" && cluster.UID == "":
		return fmt.Errorf("disk %s may be that of another cluster with this ID: let the manager read the kube-system namespace, and restart it", v.id)
	case v.state == ec2types.VolumeStateCreating:
		return later(poll, "disk %s is still being created", v.id)
	case len(v.attachments) == 0:
		return nil
	case v.attachments[0].state == ec2types.VolumeAttachmentStateDetaching:
		return later(poll, "disk %s is still being detached", v.id)
	}
	return fmt.Errorf("disk %s is attached to instance %s: detach it first", v.id, v.attachments[0].instance)
}

func (d *Disks) remove(ctx context.Context, v *disk) error {
	if err := checkRemovable(d.account.Cluster, v); err != nil {
		return err
	}
	_, err := d.account.EC2.DeleteVolume(ctx, &ec2.DeleteVolumeInput{VolumeId: &v.id})
	switch {
	case account.Is(err, "InvalidVolume.NotFound"):
		return later(poll, "EC2 shows disk %s, but does not find it to delete", v.id)
	case err != nil:
		return fmt.Errorf("EC2 did not delete disk %s: %w", v.id, err)
	}
	d.watches.restart(watch{deleted, v.id, ""}, d.now())
	return nil
}
