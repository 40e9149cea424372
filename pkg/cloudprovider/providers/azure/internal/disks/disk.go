package disks

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
)

const gib = 1 << 30

// disk is what one read showed.
type disk struct {
	resource *arm.Resource[armcompute.Disk]
	// id is in the form of a handle.
	id   arm.ID
	tags arm.Tags
	// zone is a number, or empty.
	region, zone string
	sku          sku
	gib          int64
	shares       int
	state        armcompute.DiskState
	// holders are the machines that have the disk.
	holders []arm.ID
	// used is true if a machine has ever had it.
	used bool
	// copied is true of one that was made from another, and may have that one's tags.
	copied bool
}

func diskOf(r *arm.Resource[armcompute.Disk]) *disk {
	properties := arm.Value(r.Value.Properties)
	v := &disk{
		resource: r, id: handleOf(r.ID), tags: r.Value.Tags,
		region: regionOf(arm.Value(r.Value.Location)), zone: firstZone(r.Value.Zones),
		sku: skuNamed(string(arm.Value(arm.Value(r.Value.SKU).Name))),
		gib: int64(arm.Value(properties.DiskSizeGB)), shares: max(int(arm.Value(properties.MaxShares)), 1),
		state: arm.Value(properties.DiskState),
	}
	for _, field := range append([]*string{r.Value.ManagedBy}, r.Value.ManagedByExtended...) {
		holder, known := machines.ParseProviderID(providerScheme + arm.Value(field))
		if !known {
			holder = arm.Of(field)
		}
		if holder != "" && !v.heldBy(holder) {
			v.holders = append(v.holders, holder)
		}
	}
	if origin := arm.Value(properties.CreationData).CreateOption; origin != nil {
		v.copied = !strings.EqualFold(string(*origin), string(armcompute.DiskCreateOptionEmpty))
	}
	v.used = len(v.holders) > 0 || properties.LastOwnershipUpdateTime != nil
	return v
}

const providerScheme = "azure://"

func (v *disk) name() string { return v.resource.ID.Name() }

func (v *disk) heldBy(machine arm.ID) bool {
	return v != nil && slices.ContainsFunc(v.holders, machine.Is)
}

// idle is false for a disk that a machine has, or that is being exported or uploaded.
func (v *disk) idle() bool {
	return len(v.holders) == 0 && (v.state == "" || v.state == armcompute.DiskStateUnattached)
}

func (v *disk) errInUse() error {
	return fmt.Errorf("disk %s is in the state %s: end its export or upload", v.name(), v.state)
}

// checkSettled has the caller come back when another's operation on the disk has ended.
func (v *disk) checkSettled() error {
	if v.resource.Busy() {
		return later("disk %s is %s", v.name(), strings.ToLower(v.resource.State))
	}
	return nil
}

// handleOf is the same whatever letter case ARM has chosen, since the loops compare handles.
func handleOf(id arm.ID) arm.ID {
	return groupOf(id).Compute("disks", strings.ToLower(id.Name()))
}

func groupOf(id arm.ID) arm.ID {
	return groupID(id.NameOf("subscriptions"), id.NameOf("resourceGroups"))
}

func groupID(subscription, name string) arm.ID {
	return arm.Group(strings.ToLower(subscription), strings.ToLower(name))
}

var computeID = regexp.MustCompile(`(?i)^/subscriptions/[0-9a-z-]{1,64}/resourceGroups/[\pL\pN_().-]{0,89}[\pL\pN_()-]/providers/Microsoft\.Compute/(\w+)/\w[\w.-]{0,79}$`)

// isCompute reports whether text is the ID of a resource of that kind.
func isCompute(text, kind string) bool {
	match := computeID.FindStringSubmatch(text)
	return match != nil && strings.EqualFold(match[1], kind)
}

func computeForm(kind string) string {
	return string(arm.Group("SUBSCRIPTION", "GROUP").Compute(kind, "NAME"))
}

// read returns nil if ARM says that there is no such disk. A handle names its own group, so a
// missing group is no sign of a wrong setting here.
func (d *Disks) read(ctx context.Context, handle string) (*disk, error) {
	if !isCompute(handle, "disks") {
		return nil, invalid("volume handle %.300q names no managed disk: write it as %s", handle, computeForm("disks"))
	}
	r, err := arm.Find[armcompute.Disk](ctx, d.client, arm.ID(handle))
	switch {
	case r != nil:
		v := diskOf(r)
		d.noteIfStray(v)
		return v, nil
	case arm.GroupNotFound(err):
		return nil, nil
	}
	return nil, err
}

// readUsable returns a disk that exists, is at rest and is not another cluster's.
func (d *Disks) readUsable(ctx context.Context, handle string) (*disk, error) {
	v, err := d.read(ctx, handle)
	if err != nil {
		return nil, err
	}
	if v == nil {
		return nil, invalid("disk %s does not exist: restore it, or delete its volume", handle)
	}
	if err := d.cluster("").checkNotForeign(v); err != nil {
		return nil, err
	}
	return v, v.checkSettled()
}
