package disks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/neighbours"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
)

// lunKey tells the node where the disk is. The official driver's attachments have it too.
const lunKey = "LUN"

// AttachVolume ignores ReadOnly, which Azure lacks: the node mounts the disk that way.
func (d *Disks) AttachVolume(ctx context.Context, wanted cloudprovider.VolumeAttachment) (map[string]string, error) {
	id, ok := machines.ParseProviderID(wanted.ProviderID)
	if !ok {
		return nil, invalid("provider ID %.300q names no Azure machine: run the pod on a Node that is one", wanted.ProviderID)
	}
	v, err := d.readUsable(ctx, wanted.VolumeID)
	if err != nil {
		return nil, err
	}
	if err := checkAvailable(v, id); err != nil {
		return nil, err
	}

	e, giveBack := d.editors.borrow(d.client, id)
	defer giveBack()
	recorded := recordedLUNs(ctx)
	r, err := e.edit(ctx, v.id, func(m *machine) (bool, error) { return m.add(v, e.most(m), recorded) })
	switch {
	case errors.Is(err, errNoMachine):
		return nil, fmt.Errorf("machine %s does not exist: delete its Node", machineName(id))
	case errors.Is(err, errLeaving):
		return nil, cmp.Or(d.detach(ctx, e, v.id), later("disk %s had to finish an earlier detach from %s", v.name(), machineName(id)))
	case errors.Is(err, cloudprovider.ErrExhausted), errors.Is(err, cloudprovider.ErrInvalidRequest):
		return nil, err
	case err != nil:
		if stays := d.withdraw(ctx, e, v.id); stays != nil {
			klog.FromContext(ctx).V(2).Info("Could not withdraw a failed attach", "disk", v.id, "reason", stays)
		}
		return nil, err
	}
	entry := r.Value.entryOf(v.id)
	if entry == nil || entry.Lun == nil || arm.Value(entry.ToBeDetached) || r.Failed() {
		return nil, later("machine %s does not show disk %s as attached yet", machineName(id), v.name())
	}
	return map[string]string{lunKey: strconv.Itoa(int(*entry.Lun))}, nil
}

// checkAvailable keeps a disk from being taken from another machine.
func checkAvailable(v *disk, machine arm.ID) error {
	switch {
	case v.heldBy(machine) || v.idle():
		return nil
	case len(v.holders) == 0:
		return v.errInUse()
	case v.shares == 1:
		return fmt.Errorf("disk %s is attached to %s, from which it is never taken: detach it there", v.name(), machineName(v.holders[0]))
	case len(v.holders) >= v.shares:
		return fmt.Errorf("disk %s is attached to %d machines, which is its maxShares: detach it from one", v.name(), len(v.holders))
	}
	return nil
}

func recordedLUNs(ctx context.Context) (recorded []int32) {
	for _, metadata := range neighbours.From(ctx) {
		if lun, err := strconv.ParseInt(metadata[lunKey], 10, 32); err == nil {
			recorded = append(recorded, int32(lun))
		}
	}
	return recorded
}

// withdraw removes the entry of a disk that failed to attach. The editor does that for its own
// writes, but a kill can leave one, which would then fail every write to the machine. A disk
// that says that the machine has it may be in use, and stays.
func (d *Disks) withdraw(ctx context.Context, e *editor, disk arm.ID) error {
	r, err := e.Read(ctx)
	if err != nil || !r.Failed() || r.Value.entryOf(disk) == nil {
		return err
	}
	if v, err := d.read(ctx, string(disk)); err != nil || v.heldBy(e.id) {
		return err
	}
	return d.detach(ctx, e, disk)
}
