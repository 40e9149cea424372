package localcloud

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/loopdevice"
)

const maxDiskBytes = 1 << 40

func (c *Cloud) createDisk(spec cloudapi.DiskSpec) (cloudapi.Disk, error) {
	if err := cmp.Or(checkName("disk name", spec.Name), checkLabel("zone", spec.Zone), checkDiskSize(spec.Bytes)); err != nil {
		return cloudapi.Disk{}, err
	}
	if id, taken := c.diskByName[spec.Name]; taken {
		return cloudapi.Disk{}, cloudapi.Errorf(cloudapi.AlreadyExists, "disk %s already has the name %s", id, spec.Name)
	}
	// The file comes before the record and is named after the disk, so a create
	// that is repeated after a kill takes over what the first one left.
	disk := cloudapi.Disk{
		ID:       newID("disk"),
		DiskSpec: spec,
		Region:   c.Region,
		File:     filepath.Join(disksFolder, spec.Name+".img"),
		Created:  time.Now().UTC(),
	}
	if err := createSparseFile(filepath.Join(c.dir, disk.File), spec.Bytes); err != nil {
		return cloudapi.Disk{}, cloudapi.Errorf(cloudapi.Exhausted, "creating disk %s: %v", spec.Name, err)
	}
	c.disks.put(disk.ID, disk)
	c.diskByName[spec.Name] = disk.ID
	return disk, nil
}

func checkDiskSize(bytes int64) error {
	if bytes <= 0 || bytes > maxDiskBytes {
		return cloudapi.Errorf(cloudapi.Invalid, "a disk cannot have %d bytes; ask for more than 0 and at most 1 TiB", bytes)
	}
	return nil
}

func createSparseFile(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := cmp.Or(file.Truncate(size), file.Close()); err != nil {
		return cmp.Or(os.Remove(path), err)
	}
	return nil
}

func (c *Cloud) getDisk(ref cloudapi.Ref) (cloudapi.Disk, error) {
	return lookUp(c.disks, c.diskByName, ref)
}

func (c *Cloud) attachDisk(request cloudapi.Attachment) error {
	disk, err := c.disks.get(request.DiskID)
	if err != nil {
		return err
	}
	instance, err := c.liveInstance(request.InstanceID)
	switch {
	case err != nil:
		return err
	case disk.Zone != instance.Zone:
		return cloudapi.Errorf(cloudapi.Invalid, "disk %s is in zone %s and instance %s is in %s; use an instance in the disk's zone", disk.ID, disk.Zone, instance.Name, instance.Zone)
	case disk.AttachedTo == instance.ID && disk.ReadOnly == request.ReadOnly:
		return c.devices.plug(disk)
	case disk.AttachedTo != "":
		return c.errAttached(disk)
	}
	if _, err := os.Stat(filepath.Join(c.dir, disk.File)); err != nil {
		return cloudapi.Errorf(cloudapi.Internal, "the data of disk %s is lost: %v", disk.ID, err)
	}
	disk.AttachedTo, disk.ReadOnly = instance.ID, request.ReadOnly
	if err := c.devices.plug(disk); err != nil {
		return err
	}
	c.disks.put(disk.ID, disk)
	return nil
}

func (c *Cloud) errAttached(disk cloudapi.Disk) error {
	return cloudapi.Errorf(cloudapi.Conflict, "disk %s is attached to instance %s; detach it first", disk.ID, c.instances.rows[disk.AttachedTo].Name)
}

func (c *Cloud) detachDisk(request cloudapi.Attachment) error {
	disk, err := c.disks.get(request.DiskID)
	if err != nil || disk.AttachedTo == "" || disk.AttachedTo != request.InstanceID {
		return err
	}
	instance := c.instances.rows[disk.AttachedTo]
	err = c.release(disk, instance.State != cloudapi.Running)
	if errors.Is(err, loopdevice.ErrInUse) {
		return cloudapi.Errorf(cloudapi.Conflict, "disk %s is in use on instance %s; unmount it, or stop the instance", disk.ID, instance.Name)
	}
	return err
}

func (c *Cloud) eachDiskOf(instanceID string, do func(cloudapi.Disk) error) error {
	for _, disk := range c.disks.rows {
		if disk.AttachedTo != instanceID {
			continue
		}
		if err := do(disk); err != nil {
			return err
		}
	}
	return nil
}

// release detaches a disk. Unless its instance is off, it must not be in use.
func (c *Cloud) release(disk cloudapi.Disk, off bool) error {
	if err := c.devices.unplug(disk, off); err != nil {
		return err
	}
	disk.AttachedTo, disk.ReadOnly = "", false
	c.disks.put(disk.ID, disk)
	return nil
}

func (c *Cloud) growDisk(request cloudapi.GrowRequest) (cloudapi.Disk, error) {
	disk, err := c.disks.get(request.ID)
	if err = cmp.Or(err, checkDiskSize(request.Bytes)); err != nil || request.Bytes <= disk.Bytes {
		return disk, err
	}
	path := filepath.Join(c.dir, disk.File)
	file, err := os.Stat(path)
	if err != nil {
		return cloudapi.Disk{}, cloudapi.Errorf(cloudapi.Internal, "the data of disk %s is lost: %v", disk.ID, err)
	}
	// The file grows before the record does, so after a kill it may be the bigger. It is never cut.
	disk.Bytes = max(request.Bytes, file.Size())
	if err := os.Truncate(path, disk.Bytes); err != nil {
		return cloudapi.Disk{}, cloudapi.Errorf(cloudapi.Exhausted, "growing disk %s: %v", disk.ID, err)
	}
	if err := c.devices.resize(disk); err != nil {
		return cloudapi.Disk{}, err
	}
	c.disks.put(disk.ID, disk)
	return disk, nil
}

func (c *Cloud) tagDisk(request cloudapi.TagRequest) error {
	disk, err := c.getDisk(request.Ref)
	if err != nil {
		return err
	}
	if err := checkOwner(diskKind, disk.ID, disk.Tags, request.IfTags); err != nil {
		return err
	}
	// Answers that are being sent share the old map.
	tags := cloudapi.Tags{}
	maps.Copy(tags, disk.Tags)
	maps.Copy(tags, request.Tags)
	disk.Tags = tags
	c.disks.put(disk.ID, disk)
	return nil
}

func (c *Cloud) deleteDisk(ref cloudapi.Ref) error {
	disk, err := c.getDisk(ref)
	if err != nil {
		return err
	}
	if err := checkOwner(diskKind, disk.ID, disk.Tags, ref.IfTags); err != nil {
		return err
	}
	if disk.AttachedTo != "" {
		return c.errAttached(disk)
	}
	// The record goes last, so a kill leaves a disk to delete again, not a stray file.
	if err := os.Remove(filepath.Join(c.dir, disk.File)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return cloudapi.Errorf(cloudapi.Internal, "deleting disk %s: %v", disk.ID, err)
	}
	c.disks.delete(disk.ID)
	delete(c.diskByName, disk.Name)
	return nil
}
