package loopdevice

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Release frees every device that one of the files backs, and those stacked on
// them. It waits up to patience for their users to go, and then the error is
// ErrInUse. Such a device goes by itself with its last user.
func Release(patience time.Duration, files ...string) error {
	ours := map[fileID]bool{}
	for _, file := range files {
		info, err := os.Stat(file)
		if err == nil {
			ours[idOf(info)] = true
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if len(ours) == 0 {
		return nil
	}
	devices, err := find(func(s status) bool { return ours[s.backing] })
	problems := []error{err}
	deadline := time.Now().Add(patience)
	for _, device := range devices {
		problems = append(problems, device.Unstack(), device.dismiss(), device.detachWithin(time.Until(deadline)), device.Close())
	}
	return errors.Join(problems...)
}

// Unstack makes each loop device that is stacked on this one go with its last
// user. The kubelet stacks one on every raw block volume, and unlike a mount, that
// outlives the kubelet's namespaces.
func (d *Device) Unstack() error {
	info, err := d.held.Stat()
	if err != nil {
		return err
	}
	uppers, err := find(func(s status) bool { return s.lower == deviceNumberOf(info) })
	problems := []error{err}
	for _, upper := range uppers {
		problems = append(problems, upper.Unstack(), upper.dismiss(), upper.Close())
	}
	return errors.Join(problems...)
}

// dismiss makes the device go with its last user, whoever made it.
func (d *Device) dismiss() error {
	if err := clearBinding(d.held); err != nil && !isUnbound(err) {
		return fmt.Errorf("detaching %s: %w", d.Path, err)
	}
	return nil
}

// find holds each bound device that matches.
func find(matches func(status) bool) ([]*Device, error) {
	// Only a bound device has this folder.
	bound, err := filepath.Glob("/sys/block/loop*/loop")
	if err != nil {
		return nil, err
	}
	var found []*Device
	for _, folder := range bound {
		device, err := hold("/dev/" + filepath.Base(filepath.Dir(folder)))
		switch {
		case isUnbound(err), errors.Is(err, fs.ErrNotExist):
			// It has just gone, or was never within our reach.
		case err != nil:
			return nil, errors.Join(err, closeAll(found))
		case matches(device.status):
			found = append(found, device)
		default:
			device.Close()
		}
	}
	return found, nil
}

func closeAll(devices []*Device) error {
	var problems []error
	for _, device := range devices {
		problems = append(problems, device.Close())
	}
	return errors.Join(problems...)
}
