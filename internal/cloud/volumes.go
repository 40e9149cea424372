package cloud

import (
	"context"
	"errors"
	"fmt"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Volumes are the provider's disks.
type Volumes struct {
	// Driver is the CSI driver name.
	Driver string

	cloud   *Cloud
	volumes cloudprovider.Volumes
}

// Volumes reports false if the provider has none.
func (c *Cloud) Volumes() (*Volumes, bool) {
	volumes, ok := c.provider.(cloudprovider.Volumes)
	if !ok {
		return nil, false
	}
	return &Volumes{Driver: volumes.VolumeDriver(), cloud: c, volumes: volumes}, true
}

// Create returns the disk of the request's name, which it makes if need be.
func (v *Volumes) Create(ctx context.Context, request cloudprovider.VolumeRequest) (disk *cloudprovider.Volume, err error) {
	if j := v.cloud.journal; j != nil {
		return j.createVolume(request), nil
	}
	err = v.cloud.write(ctx, "CreateVolume", func(ctx context.Context) (err error) {
		if disk, err = v.volumes.CreateVolume(ctx, v.cloud.clusterName, request); err == nil && (disk == nil || disk.ID == "") {
			return errors.New("the provider returned neither a disk nor an error")
		}
		return err
	})
	return disk, err
}

// Delete removes a disk.
func (v *Volumes) Delete(ctx context.Context, id string) error {
	if j := v.cloud.journal; j != nil {
		j.deleteVolume(id)
		return nil
	}
	return v.cloud.write(ctx, "DeleteVolume", func(ctx context.Context) error {
		return v.volumes.DeleteVolume(ctx, v.cloud.clusterName, id)
	})
}

// Attach returns what the node plugin needs to find the device.
func (v *Volumes) Attach(ctx context.Context, attachment cloudprovider.VolumeAttachment) (device map[string]string, err error) {
	if j := v.cloud.journal; j != nil {
		return j.attachVolume(attachment), nil
	}
	err = v.cloud.write(ctx, "AttachVolume", func(ctx context.Context) (err error) {
		device, err = v.volumes.AttachVolume(ctx, attachment)
		return err
	})
	return device, err
}

// Detach takes a disk from an instance.
func (v *Volumes) Detach(ctx context.Context, attachment cloudprovider.VolumeAttachment) error {
	if j := v.cloud.journal; j != nil {
		j.detachVolume(attachment)
		return nil
	}
	return v.cloud.write(ctx, "DetachVolume", func(ctx context.Context) error { return v.volumes.DetachVolume(ctx, attachment) })
}

// CanExpand reports whether Expand may be called.
func (v *Volumes) CanExpand() bool {
	_, ok := v.volumes.(cloudprovider.VolumeExpander)
	return ok
}

// Expand returns a disk's size once it has at least so many bytes.
func (v *Volumes) Expand(ctx context.Context, id string, least int64) (bytes int64, err error) {
	if j := v.cloud.journal; j != nil {
		j.expandVolume(id, least)
		return least, nil
	}
	err = v.cloud.write(ctx, "ExpandVolume", func(ctx context.Context) (err error) {
		bytes, err = v.volumes.(cloudprovider.VolumeExpander).ExpandVolume(ctx, v.cloud.clusterName, cloudprovider.VolumeExpansion{VolumeID: id, Bytes: least})
		if err == nil && bytes < least {
			return fmt.Errorf("the provider reported success with %d bytes, of %d asked for", bytes, least)
		}
		return err
	})
	return bytes, err
}

// Retain keeps a disk from ever counting as an orphan.
func (v *Volumes) Retain(ctx context.Context, id string) error {
	inventory, ok := v.cloud.provider.(cloudprovider.Inventory)
	if !ok {
		return nil
	} else if j := v.cloud.journal; j != nil {
		j.retainVolume(id)
		return nil
	}
	return v.cloud.write(ctx, "RetainVolume", func(ctx context.Context) error {
		return inventory.RetainVolume(ctx, v.cloud.clusterName, id)
	})
}
