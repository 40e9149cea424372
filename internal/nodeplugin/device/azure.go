package device

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	azureLUNKey = "LUN"
	azureMaxLUN = 63
	// azureDataController is the VMBus ID of the SCSI controller for data disks. The system and temporary disks are on
	// others, where they have LUNs 0 and 1 too.
	azureDataController = "f8b3781b-1e82-4818-a1c3-63d806ec15bb"
	// azureNVMeModel is the controller of remote disks. Temporary disks have another model.
	azureNVMeModel = "MSFT NVMe Accelerator v1.0"
	// azureFirstNamespace is that of LUN 0. Namespace 1 is the system disk.
	azureFirstNamespace = 2
	// azureVolumes is a guess: the limit depends on the VM's size, which only the metadata service knows.
	azureVolumes = 16
)

// azure disks show no ID to the guest. They are known by their controller and LUN.
type azure struct{}

func (azure) candidates(h Host, disk Disk) ([]string, error) {
	given := disk.Attachment[azureLUNKey]
	wanted, err := strconv.Atoi(given)
	if err != nil || wanted < 0 || wanted > azureMaxLUN {
		return nil, fmt.Errorf("%s %.20q in the VolumeAttachment's metadata is %w: it must be 0 to %d", azureLUNKey, given, ErrInvalid, azureMaxLUN)
	}
	return h.disks(func(name string) bool {
		lun, ok := azureLUN(h, name)
		return ok && lun == wanted
	})
}

func (azure) couldBe(h Host, name, _ string) (bool, error) {
	_, ok := azureLUN(h, name)
	return ok, nil
}

// azureLUN returns false for a device that is not a working data disk.
func azureLUN(h Host, name string) (int, bool) {
	switch {
	case nvmeName.MatchString(name) && h.attribute(name, "device/model") == azureNVMeModel:
		namespace, err := strconv.Atoi(h.attribute(name, "nsid"))
		return namespace - azureFirstNamespace, err == nil && namespace >= azureFirstNamespace
	case scsiName.MatchString(name) && h.attribute(name, "device/state") == "running":
		// The path ends in HOST:CHANNEL:TARGET:LUN.
		path, ok := onDataController(filepath.Join(h.Sys, "block", name, "device"))
		lun, err := strconv.Atoi(path[strings.LastIndex(path, ":")+1:])
		return lun, ok && err == nil
	}
	return 0, false
}

func onDataController(link string) (string, bool) {
	path, err := filepath.EvalSymlinks(link)
	return path, err == nil && strings.Contains(path, "/"+azureDataController+"/")
}

func (azure) discover(h Host) error {
	adapters, err := filepath.Glob(filepath.Join(h.Sys, "class/scsi_host/host*"))
	for _, adapter := range adapters {
		if _, ok := onDataController(adapter); ok {
			err = errors.Join(err, trigger(filepath.Join(adapter, "scan"), "- - -"))
		}
	}
	return err
}

func (azure) MaxVolumes(Host) int64 { return azureVolumes }
