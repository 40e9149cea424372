package ebs

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/instances"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

const (
	// devicePathKey tells the node the name under which a disk was attached.
	devicePathKey = "devicePath"
	// stuckAfter is how long an attach or a detach may take before it counts as hung.
	stuckAfter = 90 * time.Second
	// namesPerCall bounds the device names that one call tries.
	namesPerCall = 4
)

// AttachVolume ignores ReadOnly, which EBS lacks: the node mounts the disk that way.
func (d *Disks) AttachVolume(ctx context.Context, wanted cloudprovider.VolumeAttachment) (map[string]string, error) {
	instance, ok := providerid.Instance(wanted.ProviderID)
	if !ok {
		return nil, account.Invalid("provider ID %q names no EC2 instance: run the pod on a Node that is one", wanted.ProviderID)
	}
	v, err := d.readUsable(ctx, wanted.VolumeID)
	if err != nil {
		return nil, err
	}
	if v.on(instance) == nil {
		if err := d.attach(ctx, v, instance); err != nil {
			return nil, err
		}
		if v, err = d.readUsable(ctx, v.id); err != nil {
			return nil, err
		}
	}

	switch a := v.on(instance); {
	case a == nil || a.state == ec2types.VolumeAttachmentStateAttaching:
		return nil, d.awaitAttach(ctx, v.id, instance, a)
	case a.state != ec2types.VolumeAttachmentStateAttached:
		return nil, d.awaitDetach(v.id, a)
	case d.watches.running(watch{detaching, v.id, instance}, d.now(), d.lag):
		return nil, later(poll, "disk %s was just detached from instance %s, and EC2 may not show that yet", v.id, instance)
	default:
		d.watches.stop(watch{attaching, v.id, instance})
		d.watches.stop(watch{detaching, v.id, instance})
		return map[string]string{devicePathKey: a.device}, nil
	}
}

func checkAttachable(v *disk, id string, instance *instances.Instance) error {
	switch {
	case instance == nil:
		return fmt.Errorf("EC2 does not show instance %s", id)
	case instance.State == string(ec2types.InstanceStateNameTerminated) || instance.State == string(ec2types.InstanceStateNameShuttingDown):
		return fmt.Errorf("instance %s is %s", id, instance.State)
	case v.zone != "" && instance.Zone != "" && v.zone != instance.Zone:
		return account.Invalid("disk %s is in zone %s and instance %s is in %s: give the PersistentVolume a nodeAffinity for its zone", v.id, v.zone, id, instance.Zone)
	case v.state == ec2types.VolumeStateError:
		return fmt.Errorf("EC2 reports that disk %s has failed: restore it from a snapshot", v.id)
	case v.state == ec2types.VolumeStateCreating:
		return later(poll, "disk %s is still being created", v.id)
	}
	return nil
}

// attach returns nil once EC2 has accepted the request.
func (d *Disks) attach(ctx context.Context, v *disk, id string) error {
	if len(v.attachments) > 0 {
		other := &v.attachments[0]
		if other.state == ec2types.VolumeAttachmentStateDetaching {
			return d.awaitDetach(v.id, other)
		}
		return fmt.Errorf("disk %s is attached to instance %s, and is never taken from it: stop what uses it there, and detach it", v.id, other.instance)
	}
	found, err := d.instances.Get(ctx, 0, id)
	if err != nil {
		return err
	}
	instance := found[id]
	if err := checkAttachable(v, id, instance); err != nil {
		return err
	}
	d.watches.stop(watch{detaching, v.id, id})
	d.watches.restart(watch{offered, v.id, id}, d.now())
	for range namesPerCall {
		device := d.devices.take(id, v.id, instance.Devices, d.now())
		if device == "" {
			return exhausted(fmt.Errorf("instance %s has no free device name: run the pod on another Node", id))
		}
		_, err = d.account.EC2.AttachVolume(ctx, &ec2.AttachVolumeInput{VolumeId: &v.id, InstanceId: &id, Device: &device})
		if !deviceTaken(err) {
			break
		}
		d.devices.shun(id, device, d.now())
	}
	switch {
	case err == nil:
		d.watches.restart(watch{attaching, v.id, id}, d.now())
		return nil
	case account.Is(err, "VolumeInUse"):
		return later(poll, "disk %s has an attachment that EC2 does not show yet", v.id)
	case account.Is(err, "AttachmentLimitExceeded"):
		d.devices.release(id, v.id, d.now())
		return exhausted(fmt.Errorf("instance %s, of type %s, takes no more disks: run the pod on another Node: %w", id, instance.Type, err))
	}
	return fmt.Errorf("EC2 did not attach disk %s: %w", v.id, err)
}

// awaitAttach withdraws an attach that hangs, so that the next can use another name. No
// pod has been told of the disk. The attachment is nil if reads do not show it yet.
func (d *Disks) awaitAttach(ctx context.Context, id, instance string, a *attachment) error {
	waited := d.watches.elapsed(watch{attaching, id, instance}, d.now())
	if a == nil || waited < stuckAfter {
		return later(poll+waited/10, "disk %s is being attached to instance %s", id, instance)
	}
	d.devices.shun(instance, a.device, d.now())
	if err := d.detach(ctx, id, instance); err != nil {
		return fmt.Errorf("withdrawing an attach of disk %s that hangs: %w", id, err)
	}
	return fmt.Errorf("disk %s was still attaching to instance %s after %s, so it is detached for another try: if that recurs, restart the instance", id, instance, stuckAfter)
}
