package disks

import (
	"context"
	"errors"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
)

// DetachVolume never forces, and changes only the machine that is named.
func (d *Disks) DetachVolume(ctx context.Context, unwanted cloudprovider.VolumeAttachment) error {
	id, named := machines.ParseProviderID(unwanted.ProviderID)
	if !named || !isCompute(unwanted.VolumeID, "disks") {
		// AttachVolume refuses these, so there is nothing to undo.
		return nil
	}
	v, err := d.read(ctx, unwanted.VolumeID)
	if err != nil {
		return err
	}
	if v.heldBy(id) {
		if err := d.cluster("").checkNotForeign(v); err != nil {
			return err
		}
	}
	e, giveBack := d.editors.borrow(d.client, id)
	defer giveBack()
	return d.detach(ctx, e, arm.ID(unwanted.VolumeID))
}

// detach returns nil once neither side names the other. The disk may not show an attach that
// is under way, and goes on naming a machine for a while after that has gone.
func (d *Disks) detach(ctx context.Context, e *editor, disk arm.ID) error {
	r, err := e.edit(ctx, disk, func(m *machine) (bool, error) { return m.release(disk) })
	switch {
	case errors.Is(err, errNoMachine), errors.Is(err, errNotListed):
	case err != nil:
		return err
	case r.Value.entryOf(disk) != nil:
		return later("disk %s is being detached from %s", disk.Name(), machineName(e.id))
	}
	v, err := d.read(ctx, string(disk))
	if v.heldBy(e.id) {
		return later("disk %s still names %s as its machine", disk.Name(), machineName(e.id))
	}
	return err
}
