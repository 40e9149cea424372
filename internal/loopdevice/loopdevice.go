// Package loopdevice shows files as Linux block devices.
//
// Loop devices belong to the whole machine, and a number that is freed may be
// another program's a moment later. So a device is only ever changed through a
// descriptor on which its backing file has been checked.
package loopdevice

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// ErrInUse means that something has the device mounted or open.
var ErrInUse = errors.New("the device is in use")

const (
	// maxSerial is the room in the kernel's lo_file_name.
	maxSerial = 63
	// bindTries bounds the races for a free device that Attach may lose.
	bindTries = 64

	// Programs such as udev and losetup open every device for a moment, which
	// must not count as use.
	glance       = 100 * time.Millisecond
	pollInterval = 10 * time.Millisecond
)

// Device is a loop device that this process holds. The kernel frees it once its
// last user has gone, so a killed process leaves none. It is not safe for
// concurrent use.
type Device struct {
	// Path is the device node, such as /dev/loop3.
	Path string

	held *os.File
	status
}

// status is what the kernel knows of a bound device.
type status struct {
	backing fileID
	// lower is the device that this one is stacked on, or zero.
	lower    uint64
	serial   string
	readOnly bool
}

type fileID struct{ device, inode uint64 }

// Attach shows file as a device that reports serial, which the kernel keeps as
// lo_file_name. Two devices on one file would each cache it and corrupt it, so a
// device that the file already has is taken over. If that one has another serial
// or mode, the error is ErrInUse.
func Attach(file, serial string, readOnly bool) (*Device, error) {
	device, err := attach(file, serial, readOnly)
	if err != nil {
		return nil, fmt.Errorf("attaching %s to a loop device: %w", file, err)
	}
	return device, nil
}

func attach(file, serial string, readOnly bool) (*Device, error) {
	if len(serial) > maxSerial {
		return nil, fmt.Errorf("the serial number is longer than %d bytes", maxSerial)
	}
	mode := os.O_RDWR
	if readOnly {
		mode = os.O_RDONLY
	}
	backing, err := os.OpenFile(file, mode, 0)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	info, err := backing.Stat()
	if err != nil {
		return nil, err
	}

	existing, err := find(func(s status) bool { return s.backing == idOf(info) })
	switch {
	case err != nil:
		return nil, err
	case len(existing) == 1 && existing[0].serial == serial && existing[0].readOnly == readOnly:
		return existing[0], nil
	case len(existing) > 0:
		return nil, errors.Join(fmt.Errorf("%s has the file: %w", existing[0].Path, ErrInUse), closeAll(existing))
	}
	for range bindTries {
		var device *Device
		if device, err = bindFree(backing, serial, readOnly); !errors.Is(err, syscall.EBUSY) && !isUnbound(err) {
			return device, err
		}
		time.Sleep(pollInterval)
	}
	return nil, err
}

// hold opens a bound device. It asks only to read, since some kernels refuse to
// mount a device that is open for writing.
func hold(path string) (*Device, error) {
	held, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	s, err := readStatus(held)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), held.Close())
	}
	return &Device{Path: path, held: held, status: s}, nil
}

func isUnbound(err error) bool { return errors.Is(err, syscall.ENXIO) }

// Serial returns what the device at the path was given by Attach. For a device
// that losetup made, that is the start of its file's name.
func Serial(devicePath string) (string, error) {
	device, err := hold(devicePath)
	if err != nil {
		return "", fmt.Errorf("reading a loop device's serial number: %w", err)
	}
	return device.serial, device.Close()
}

// Refresh makes the device as big as its file now is.
func (d *Device) Refresh() error {
	if err := setCapacity(d.held); err != nil {
		return fmt.Errorf("resizing %s: %w", d.Path, err)
	}
	return nil
}

// Close lets go of the device, which lasts for as long as anything else uses it.
// It can be repeated.
func (d *Device) Close() error {
	if err := d.held.Close(); !errors.Is(err, fs.ErrClosed) {
		return err
	}
	return nil
}

// Detach frees the device. If anything has it mounted or open, the error is
// ErrInUse and the device is held as before.
func (d *Device) Detach() error { return d.detachWithin(glance) }

// detachWithin lets go and looks whether the device is still there, since the
// kernel has no way to ask who else has it open.
func (d *Device) detachWithin(patience time.Duration) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(pollInterval) {
		if err := d.Close(); err != nil {
			return err
		}
		again, err := hold(d.Path)
		switch {
		case isUnbound(err), errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case again.status != d.status:
			return again.Close()
		}
		d.held = again.held
		if time.Now().After(deadline) {
			return fmt.Errorf("%s: %w", d.Path, ErrInUse)
		}
	}
}
