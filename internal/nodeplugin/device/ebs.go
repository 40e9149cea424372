package device

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	ebsModel = "Amazon Elastic Block Store"
	// ebsDeviceKey holds the name under which EC2 attached the disk.
	ebsDeviceKey = "devicePath"

	// Nitro instances share about 28 slots among disks and network interfaces. Xen ones take 40 disks, with the root.
	nitroVolumes = 25
	xenVolumes   = 39
)

var (
	ebsID     = regexp.MustCompile(`^vol-[0-9a-f]{8,32}$`)
	ebsDevice = regexp.MustCompile(`^(?:/dev/)?(?:sd|xvd)([a-z]{1,2}\d{0,2})$`)
)

// ebs disks are NVMe devices whose serial is the volume's ID. On Xen they have no serial, but keep the name under
// which they were attached, with xvd for sd.
type ebs struct{}

func (ebs) candidates(h Host, disk Disk) ([]string, error) {
	if !ebsID.MatchString(disk.ID) {
		return nil, fmt.Errorf("the volume handle is %w: use an EBS volume's ID, such as vol-0123456789abcdef0", ErrInvalid)
	}
	names, err := h.disks(func(name string) bool { return hasEBSSerial(h, name, disk.ID) })
	if err != nil || len(names) > 0 {
		return names, err
	}
	attachedAs := ebsDevice.FindStringSubmatch(disk.Attachment[ebsDeviceKey])
	return h.disks(func(name string) bool { return attachedAs != nil && name == "xvd"+attachedAs[1] })
}

func (ebs) couldBe(h Host, name, id string) (bool, error) {
	return hasEBSSerial(h, name, id) || xenName.MatchString(name), nil
}

func hasEBSSerial(h Host, name, id string) bool {
	if !nvmeName.MatchString(name) || h.attribute(name, "device/model") != ebsModel {
		return false
	}
	serial := h.attribute(name, "device/serial")
	return serial == id || serial == strings.Replace(id, "-", "", 1)
}

func (ebs) discover(Host) error { return nil }

func (ebs) MaxVolumes(h Host) int64 {
	if readAttribute(filepath.Join(h.Sys, "hypervisor/type")) == "xen" {
		return xenVolumes
	}
	return nitroVolumes
}
