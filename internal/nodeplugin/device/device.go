// Package device finds the block device of an attached disk by its identity. Names such as /dev/nvme1n1 change from
// one attachment to the next and udev's links can be stale, so the kernel's own account decides.
package device

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	// ErrAbsent means that the node has no such device, which may change.
	ErrAbsent = errors.New("no such device on this node")
	// ErrInvalid means that a volume handle or attachment cannot name a device of the driver.
	ErrInvalid = errors.New("not valid")
)

// Disk is what the kubelet says of an attached disk.
type Disk struct {
	// ID is the volume handle.
	ID string
	// Attachment is the VolumeAttachment's metadata.
	Attachment map[string]string
}

// Driver knows how one cloud's disks appear on a node. Devices go by their kernel names, such as nvme1n1.
type Driver interface {
	// candidates returns the devices that claim to be the disk.
	candidates(h Host, disk Disk) ([]string, error)
	// couldBe is for calls that come without an attachment. Where disks have no serial, it can only check the bus.
	couldBe(h Host, name, id string) (bool, error)
	// discover asks the kernel to look for new disks.
	discover(h Host) error
	// MaxVolumes is how many disks a node is assumed to take, or zero for any number.
	MaxVolumes(h Host) int64
}

// Drivers returns the drivers by their CSI names.
func Drivers() map[string]Driver {
	return map[string]Driver{"ebs.tropopause.dev": ebs{}, "disk.tropopause.dev": azure{}, "local.tropopause.dev": local{}}
}

// Host says where a node's sysfs and device nodes are.
type Host struct {
	Sys, Dev string
}

// Find returns the name of the one device that is the disk.
func (h Host) Find(driver Driver, disk Disk) (string, error) {
	names, err := driver.candidates(h, disk)
	switch {
	case err != nil:
		return "", err
	case len(names) == 0:
		return "", ErrAbsent
	case len(names) > 1:
		return "", fmt.Errorf("devices %s all claim to be this disk, so none is used", strings.Join(names, ", "))
	}
	// A device has no size while it comes or goes.
	if sectors := h.attribute(names[0], "size"); sectors == "" || sectors == "0" {
		return "", fmt.Errorf("%w: %s has no size", ErrAbsent, names[0])
	}
	return names[0], nil
}

// Identify returns the name of the device with that number, or ErrAbsent if it cannot be the volume's.
func (h Host) Identify(driver Driver, id string, number Number) (string, error) {
	link, err := os.Readlink(filepath.Join(h.Sys, "dev/block", number.String()))
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%w: %s is not a disk", ErrAbsent, number)
	} else if err != nil {
		return "", err
	}
	name := filepath.Base(link)
	if ok, err := driver.couldBe(h, name, id); err != nil {
		return "", err
	} else if !ok {
		return "", fmt.Errorf("%w: %s is another disk", ErrAbsent, name)
	}
	return name, nil
}

// Rescan has the kernel read a device's size again, on the buses where it may not notice a change.
func (h Host) Rescan(name string) error {
	return errors.Join(
		trigger(filepath.Join(h.Sys, "block", name, "device/rescan"), "1"),
		trigger(filepath.Join(h.Sys, "block", name, "device/rescan_controller"), "1"),
	)
}

// These match whole disks: not partitions, nor the hidden paths of a multipath NVMe namespace.
var (
	nvmeName = regexp.MustCompile(`^nvme\d+n\d+$`)
	scsiName = regexp.MustCompile(`^sd[a-z]+$`)
	xenName  = regexp.MustCompile(`^xvd[a-z]+\d*$`)
	loopName = regexp.MustCompile(`^loop\d+$`)
)

// disks returns the names of the node's disks that match.
func (h Host) disks(match func(name string) bool) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(h.Sys, "block"))
	if err != nil {
		return nil, fmt.Errorf("listing disks: %w", err)
	}
	var names []string
	for _, entry := range entries {
		if match(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// attribute is empty if it cannot be read, so that a device in trouble matches nothing and blocks no other.
func (h Host) attribute(name, path string) string {
	return readAttribute(filepath.Join(h.Sys, "block", name, path))
}

func readAttribute(path string) string {
	value, err := os.ReadFile(path)
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(value))
}

// trigger writes to a sysfs file, if the device has it.
func trigger(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
