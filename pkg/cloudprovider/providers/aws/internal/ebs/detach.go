package ebs

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

// DetachVolume never forces, and always names the instance.
func (d *Disks) DetachVolume(ctx context.Context, unwanted cloudprovider.VolumeAttachment) error {
	id := unwanted.VolumeID
	instance, named := providerid.Instance(unwanted.ProviderID)
	if wellFormed := named && checkID(id) == nil; !wellFormed {
		// AttachVolume refuses these, so there is nothing to undo.
		return nil
	}
	v, err := d.read(ctx, id)
	if err != nil {
		return err
	}
	if done, err := d.detached(v, instance); done || err != nil {
		return err
	}
	// A read that shows no attachment may be behind an attach, so even then EC2 is asked.
	shown := v != nil && v.on(instance) != nil
	err = d.detach(ctx, id, instance)
	switch absent := account.Is(err, "IncorrectState", "InvalidAttachment.NotFound", "InvalidVolume.NotFound", "InvalidInstanceID.NotFound",
		"InvalidVolumeID.Malformed", "InvalidInstanceID.Malformed"); {
	case absent && !shown:
		return nil
	case absent:
		return d.awaitDetach(id, v.on(instance))
	case err != nil:
		return fmt.Errorf("EC2 did not detach disk %s: %w", id, err)
	}
	if v, err = d.read(ctx, id); err != nil {
		return err
	}
	if done, err := d.detached(v, instance); done || err != nil {
		return err
	}
	return later(poll, "disk %s is being detached from instance %s", id, instance)
}

// detached returns false, and no error, if EC2 has yet to be asked. The disk may be nil.
func (d *Disks) detached(v *disk, instance string) (bool, error) {
	if v == nil {
		return false, nil
	}
	foreign := checkNotForeign(d.account.Cluster, v)
	switch a := v.on(instance); {
	case a == nil:
		asked := d.watches.running(watch{detaching, v.id, instance}, d.now(), forgetAfter)
		// Just after an attach, a read may still show the disk's last holder.
		elsewhere := len(v.attachments) > 0 && !d.watches.running(watch{offered, v.id, instance}, d.now(), d.lag)
		return asked || elsewhere || foreign != nil, nil
	case a.state == ec2types.VolumeAttachmentStateDetaching || a.state == ec2types.VolumeAttachmentStateBusy:
		return false, d.awaitDetach(v.id, a)
	}
	return false, foreign
}

func (d *Disks) detach(ctx context.Context, id, instance string) error {
	if _, err := d.account.EC2.DetachVolume(ctx, &ec2.DetachVolumeInput{VolumeId: &id, InstanceId: &instance}); err != nil {
		return err
	}
	d.watches.stop(watch{attaching, id, instance})
	d.watches.restart(watch{detaching, id, instance}, d.now())
	d.devices.release(instance, id, d.now())
	return nil
}

func (d *Disks) awaitDetach(id string, a *attachment) error {
	if waited := d.watches.elapsed(watch{detaching, id, a.instance}, d.now()); waited < stuckAfter {
		return later(poll+waited/10, "disk %s is being detached from instance %s", id, a.instance)
	}
	return fmt.Errorf("instance %s has not let go of disk %s, and a detach is never forced: unmount the disk there, or stop the instance", a.instance, id)
}
