package device

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const pollInterval = 100 * time.Millisecond

// ErrLocked means that another process is working on the device.
var ErrLocked = errors.New("locked by another process, such as a format or check that an earlier plugin started")

// Number is a device's major and minor number.
type Number uint64

func (n Number) String() string {
	return fmt.Sprintf("%d:%d", unix.Major(uint64(n)), unix.Minor(uint64(n)))
}

// NumberAt returns the number of the block device that a path is, or false if it is something else.
func NumberAt(path string) (Number, bool, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return 0, false, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return Number(stat.Rdev), stat.Mode&unix.S_IFMT == unix.S_IFBLK, nil
}

// Device is a block device, open for reading. Its Name is its path.
type Device struct {
	*os.File
	Number   Number
	ReadOnly bool
}

// Await opens a disk's device, and waits for it while ctx lasts: the cloud may report an attachment before the kernel does.
func (h Host) Await(ctx context.Context, driver Driver, disk Disk) (*Device, error) {
	for first := true; ; first = false {
		device, err := h.openDisk(driver, disk)
		if !errors.Is(err, ErrAbsent) {
			return device, err
		}
		if first {
			if err := driver.discover(h); err != nil {
				return nil, fmt.Errorf("scanning for new disks: %w", err)
			}
		}
		if !pause(ctx) {
			return nil, err
		}
	}
}

func (h Host) openDisk(driver Driver, disk Disk) (*Device, error) {
	name, err := h.Find(driver, disk)
	if err != nil {
		return nil, err
	}
	device, err := h.Open(name)
	if err != nil {
		return nil, err
	}
	// The name may have passed to another disk before it was opened.
	if again, err := h.Find(driver, disk); err != nil || again != name {
		device.Close()
		return nil, errors.Join(fmt.Errorf("%w: %s changed while it was opened", ErrAbsent, name), err)
	}
	return device, nil
}

// Open opens a device by its kernel name, and checks that the node in /dev is that device.
func (h Host) Open(name string) (*Device, error) {
	path := filepath.Join(h.Dev, name)
	number, isBlock, err := NumberAt(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: the kernel has %s but %s is missing: give the plugin the host's /dev", ErrAbsent, name, path)
	} else if err != nil {
		return nil, err
	}
	if wanted := h.attribute(name, "dev"); !isBlock || number.String() != wanted {
		return nil, fmt.Errorf("%s is not block device %s: give the plugin the host's /dev", path, wanted)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return &Device{File: file, Number: number, ReadOnly: h.attribute(name, "ro") == "1"}, nil
}

// Lock waits, while ctx lasts, to be the only one at work on the device. The lock lasts until the device is closed, here
// and in the programs that inherit it. udev honours it too.
func (d *Device) Lock(ctx context.Context) error {
	for {
		err := unix.Flock(int(d.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return os.NewSyscallError("flock", err)
		}
		if !pause(ctx) {
			return fmt.Errorf("%s is %w", d.Name(), ErrLocked)
		}
	}
}

// Size returns the device's present size in bytes.
func (d *Device) Size() (int64, error) {
	return d.Seek(0, io.SeekEnd)
}

// AwaitSize returns the device's size once that is at least wanted, or when ctx ends.
func (d *Device) AwaitSize(ctx context.Context, wanted int64) (int64, error) {
	for {
		if size, err := d.Size(); err != nil || size >= wanted || !pause(ctx) {
			return size, err
		}
	}
}

// Claimed says whether the device is mounted in any mount namespace, or is part of another device.
func (d *Device) Claimed() (bool, error) {
	// A process that another call forks meanwhile would hold the claim until its exec, and make a mount fail.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	file, err := os.OpenFile(d.Name(), os.O_RDONLY|unix.O_EXCL, 0)
	if errors.Is(err, unix.EBUSY) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	return false, file.Close()
}

// DropCache makes the next reads come from the disk.
func (d *Device) DropCache() error {
	if err := unix.IoctlSetInt(int(d.Fd()), unix.BLKFLSBUF, 0); err != nil {
		return fmt.Errorf("flushing %s: %w", d.Name(), err)
	}
	return nil
}

func pause(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pollInterval):
		return true
	}
}
