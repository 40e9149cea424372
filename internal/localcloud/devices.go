package localcloud

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/loopdevice"
)

// The node plugin knows a disk by these, each followed by the disk's ID.
const (
	serialPrefix = "tropopause:"
	linkPrefix   = "local-"
)

// releasePatience outlasts the kernel's unmounting of a killed node's volumes.
const releasePatience = 30 * time.Second

// GuestDir is the folder that a real cloud keeps for an instance until that is
// terminated, to serve as its /dev/disk/by-id. It has a link, local-DISKID, to the
// device of each attached disk.
func (c *Cloud) GuestDir(instanceID string) string { return guestDir(c.dir, instanceID) }

func guestDir(cloudDir, instanceID string) string {
	return filepath.Join(cloudDir, guestsFolder, instanceID)
}

// ReleaseDevices frees the loop devices of the cloud in dir, and those that its
// nodes stacked on them. It is for when the cloud and its nodes have stopped or
// were killed, and works outside the sandbox. A missing folder has no devices.
func ReleaseDevices(dir string) error {
	lock, err := lockFolder(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer lock.Close()
	// The files are the proof, so this works when the state is damaged too.
	entries, err := os.ReadDir(filepath.Join(dir, disksFolder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("listing the local cloud's disks: %w", err)
	}
	var files []string
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			files = append(files, filepath.Join(dir, disksFolder, entry.Name()))
		}
	}
	if err := loopdevice.Release(releasePatience, files...); err != nil {
		return fmt.Errorf("freeing the loop devices of the local cloud in %s: %w", dir, err)
	}
	return nil
}

// loopDevices are the devices of a real cloud.
type loopDevices struct {
	cloudDir string
	byDisk   map[string]*loopdevice.Device
}

func newLoopDevices(cloudDir string) *loopDevices {
	return &loopDevices{cloudDir: cloudDir, byDisk: map[string]*loopdevice.Device{}}
}

func (l *loopDevices) addGuest(instanceID string) error {
	return os.MkdirAll(guestDir(l.cloudDir, instanceID), 0o755)
}

func (l *loopDevices) removeGuest(instanceID string) error {
	return os.RemoveAll(guestDir(l.cloudDir, instanceID))
}

func (l *loopDevices) link(disk cloudapi.Disk) string {
	return filepath.Join(guestDir(l.cloudDir, disk.AttachedTo), linkPrefix+disk.ID)
}

func (l *loopDevices) plug(disk cloudapi.Disk) error {
	if l.byDisk[disk.ID] != nil {
		return nil
	}
	device, err := loopdevice.Attach(filepath.Join(l.cloudDir, disk.File), serialPrefix+disk.ID, disk.ReadOnly)
	if errors.Is(err, loopdevice.ErrInUse) {
		return cloudapi.Errorf(cloudapi.Conflict, "disk %s is not free yet: %v", disk.ID, err)
	}
	if err != nil {
		return err
	}
	// A device that was taken over may date from before the disk last grew.
	if err = device.Refresh(); err == nil {
		err = os.Symlink(device.Path, l.link(disk))
	}
	if err != nil {
		return errors.Join(err, device.Close())
	}
	l.byDisk[disk.ID] = device
	return nil
}

func (l *loopDevices) unplug(disk cloudapi.Disk, off bool) error {
	if device := l.byDisk[disk.ID]; device != nil {
		// The processes of an instance that has just stopped may still be dying, and
		// may have stacked a device since. The disk's goes with the last of them.
		free := device.Detach
		if off {
			free = func() error { return letGo(device) }
		}
		if err := free(); err != nil {
			return err
		}
		delete(l.byDisk, disk.ID)
	}
	if err := os.Remove(l.link(disk)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// letGo makes a device go with its last user.
func letGo(device *loopdevice.Device) error {
	if err := device.Unstack(); err != nil {
		return err
	}
	return device.Close()
}

func (l *loopDevices) resize(disk cloudapi.Disk) error {
	if device := l.byDisk[disk.ID]; device != nil {
		return device.Refresh()
	}
	return nil
}

func (l *loopDevices) reset(disk cloudapi.Disk) error {
	if device := l.byDisk[disk.ID]; device != nil {
		return device.Unstack()
	}
	return nil
}

// restore drops every link, as the number that it names may be another disk's by
// now. It keeps the folders of live instances, which may be mounted somewhere.
func (l *loopDevices) restore(instanceIDs []string) error {
	guests, err := os.ReadDir(filepath.Join(l.cloudDir, guestsFolder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var problems []error
	for _, guest := range guests {
		if !slices.Contains(instanceIDs, guest.Name()) {
			problems = append(problems, l.removeGuest(guest.Name()))
			continue
		}
		folder := guestDir(l.cloudDir, guest.Name())
		links, err := os.ReadDir(folder)
		problems = append(problems, err)
		for _, link := range links {
			problems = append(problems, os.Remove(filepath.Join(folder, link.Name())))
		}
	}
	for _, id := range instanceIDs {
		problems = append(problems, l.addGuest(id))
	}
	return errors.Join(problems...)
}

// Close lets each device go with its last user.
func (l *loopDevices) Close() error {
	var problems []error
	for _, device := range l.byDisk {
		problems = append(problems, device.Unstack(), device.Close())
	}
	return errors.Join(problems...)
}
