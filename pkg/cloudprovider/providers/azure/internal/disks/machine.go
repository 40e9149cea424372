package disks

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// machine is what disks concern of a VM and of a scale set's instance, whose models agree on it.
type machine struct {
	ID         arm.ID         `json:"id"`
	Location   string         `json:"location"`
	Zones      []*string      `json:"zones,omitempty"`
	SKU        armcompute.SKU `json:"sku"`
	Properties struct {
		Hardware armcompute.HardwareProfile `json:"hardwareProfile"`
		Storage  *storage                   `json:"storageProfile"`
	} `json:"properties"`
}

type storage struct {
	DataDisks []*armcompute.DataDisk `json:"dataDisks"`
}

const (
	luns = 64
	// uncachedGiB is the size from which a disk can have no host cache.
	uncachedGiB = 4096
)

var (
	errNoMachine = errors.New("the machine does not exist")
	errNotListed = errors.New("the machine does not list the disk")
	errLeaving   = errors.New("an earlier detach of the disk has not finished")
)

// machineName is the VM's name, or SET_ID.
func machineName(id arm.ID) string {
	if set := id.NameOf("virtualMachineScaleSets"); set != "" {
		return set + "_" + id.Name()
	}
	return id.Name()
}

func (m *machine) size() string {
	return cmp.Or(string(arm.Value(m.Properties.Hardware.VMSize)), arm.Value(m.SKU.Name))
}

// checkWhole refuses a reply that, written back, would detach every disk.
func (m *machine) checkWhole() error {
	switch {
	case m.ID == "":
		return errNoMachine
	case m.dataDisks() == nil || slices.Contains(m.dataDisks(), nil):
		return fmt.Errorf("the reply about machine %s lacks its disks", machineName(m.ID))
	}
	return nil
}

func (m *machine) dataDisks() []*armcompute.DataDisk {
	return arm.Value(m.Properties.Storage).DataDisks
}

// entryOf returns nil if the machine does not list the disk.
func (m *machine) entryOf(disk arm.ID) *armcompute.DataDisk {
	for _, entry := range m.dataDisks() {
		if entry != nil && arm.Of(arm.Value(entry.ManagedDisk).ID).Is(disk) {
			return entry
		}
	}
	return nil
}

// staying counts the disks that are not being detached.
func (m *machine) staying() (n int) {
	for _, entry := range m.dataDisks() {
		if !arm.Value(entry.ToBeDetached) {
			n++
		}
	}
	return n
}

// freeLUN returns the lowest that is neither in the machine nor on record. That of a disk which
// is being detached is still taken, so that the guest sees one go before another comes.
func (m *machine) freeLUN(recorded []int32) (int32, bool) {
	for lun := range int32(luns) {
		if !slices.Contains(recorded, lun) && !slices.ContainsFunc(m.dataDisks(), func(entry *armcompute.DataDisk) bool { return arm.Value(entry.Lun) == lun }) {
			return lun, true
		}
	}
	return 0, false
}

// add lists a disk, unless it is listed. The machine takes at most that many.
func (m *machine) add(v *disk, most int, recorded []int32) (changed bool, err error) {
	if err := m.checkWhole(); err != nil {
		return false, err
	}
	if entry := m.entryOf(v.id); entry != nil {
		if arm.Value(entry.ToBeDetached) {
			return false, errLeaving
		}
		return false, nil
	}
	if err := m.checkNear(v); err != nil {
		return false, err
	}
	lun, free := m.freeLUN(recorded)
	if !free || m.staying() >= most {
		return false, exhausted("machine %s, of size %s, takes no more than %d data disks: move a pod to another Node, and lower the node plugin's --max-volumes",
			machineName(m.ID), m.size(), most)
	}
	m.Properties.Storage.DataDisks = append(m.dataDisks(), &armcompute.DataDisk{
		Name: new(v.name()), Lun: &lun, CreateOption: new(armcompute.DiskCreateOptionTypesAttach),
		ManagedDisk: &armcompute.ManagedDiskParameters{ID: v.resource.ID.Field()},
		Caching:     new(armcompute.CachingTypes(cachingOf(v))),

		WriteAcceleratorEnabled: ifSet(strings.EqualFold(arm.Tag(v.tags, acceleratorTag), "true")),
	})
	return true, nil
}

// checkNear spares the other disks of a write a refusal that is certain.
func (m *machine) checkNear(v *disk) error {
	region, zone := regionOf(m.Location), firstZone(m.Zones)
	if region != v.region || zone != "" && v.zone != "" && zone != v.zone {
		return invalid("disk %s is in %s, and machine %s is in %s: give the volume a node affinity for the disk's zone",
			v.name(), strings.TrimSuffix(v.region+"-"+v.zone, "-"), machineName(m.ID), strings.TrimSuffix(region+"-"+zone, "-"))
	}
	return nil
}

func cachingOf(v *disk) string {
	if v.sku.tunable || v.shares > 1 || v.gib >= uncachedGiB {
		return noCache
	}
	for _, mode := range []string{noCache, writeCache} {
		if strings.EqualFold(arm.Tag(v.tags, cachingTag), mode) {
			return mode
		}
	}
	return readCache
}

// release asks for a detach, never by force. It asks again for one that did not finish.
func (m *machine) release(disk arm.ID) (changed bool, err error) {
	if err := m.checkWhole(); err != nil {
		return false, err
	}
	entry := m.entryOf(disk)
	if entry == nil {
		return false, errNotListed
	}
	entry.ToBeDetached = new(true)
	return true, nil
}

// keepDetaching carries on the detaches that stored has begun, which ARM lets nobody call off.
func (m *machine) keepDetaching(stored *machine) {
	for _, begun := range stored.dataDisks() {
		if begun == nil || !arm.Value(begun.ToBeDetached) || begun.ManagedDisk == nil {
			continue
		}
		if entry := m.entryOf(arm.Of(begun.ManagedDisk.ID)); entry != nil {
			entry.ToBeDetached = new(true)
		}
	}
}
