// Package filesystem formats, checks and grows the filesystem on a device. It formats only a device that is proved blank.
//
// The formatter in k8s.io/mount-utils is not used: it takes a device that cannot be read for a blank one, and cannot
// finish an XFS format that was cut short.
package filesystem

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"

	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/nodeplugin/device"
	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
)

// The supported filesystems.
const (
	Ext4 = "ext4"
	XFS  = "xfs"
)

// Refusal is an error that lasts until someone changes the disk, the volume or its use.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func refuse(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

// Volume is a volume on a device that the caller has locked.
type Volume struct {
	ID     string
	Device *device.Device
	// StateDir is a folder that outlives the process.
	StateDir string
}

// Prepare makes an unmounted volume ready to mount, and returns its filesystem. If wanted is empty, either will do, and
// a blank device gets ext4. Nothing is written to a read-only volume, nor to one that something else has claimed.
func (v Volume) Prepare(ctx context.Context, wanted string, readOnly bool) (string, error) {
	claimed, err := v.Device.Claimed()
	if err != nil {
		return "", err
	}
	writable := !readOnly && !claimed
	if writable {
		if err := v.mendCutGrowth(ctx); err != nil {
			return "", err
		}
	}
	found, err := v.probe()
	switch {
	case err != nil:
		return "", err
	case found.filesystem == "" && readOnly:
		return "", refuse("%s has no filesystem, and a read-only volume is never formatted: mount it for writing once", v.Device.Name())
	case found.filesystem == "" && claimed:
		return "", refuse("%s has no filesystem but is in use, so it is not formatted: find what holds it on the node", v.Device.Name())
	case found.filesystem == "":
		wanted = cmp.Or(wanted, Ext4)
		return wanted, v.format(ctx, wanted, found.cutFormat)
	case wanted != "" && found.filesystem != wanted:
		return "", refuse("%s holds %s, not %s, and is never formatted again: use a PersistentVolume whose fsType is %[2]s", v.Device.Name(), found.filesystem, wanted)
	case found.filesystem == Ext4 && writable:
		return Ext4, v.prepareExt4(ctx)
	}
	return found.filesystem, nil
}

// Grow makes a mounted filesystem fill its device. The mount must be writable.
func (v Volume) Grow(filesystem, mountPoint string) error {
	switch filesystem {
	case Ext4:
		return v.growMountedExt4()
	case XFS:
		return v.run(tools.XFSGrowfs, "-d", mountPoint)
	}
	return refuse("%s holds %s, which cannot be grown: only ext4 and xfs can", v.Device.Name(), filesystem)
}

func (v Volume) format(ctx context.Context, filesystem string, overwrite bool) error {
	klog.FromContext(ctx).Info("Formatting", "device", v.Device.Name(), "filesystem", filesystem, "repeated", overwrite)
	id := uuidFor(v.ID)
	uuid := fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	if filesystem == XFS {
		return v.formatXFS(uuid, overwrite)
	}
	// mkfs.ext4 writes the superblock last, so a kill leaves no signature. No blocks are reserved for root, and
	// they are 4 KiB even on a small disk, which may grow.
	return v.run(tools.MkfsExt4, "-q", "-m", "0", "-b", "4096", "-O", ext4Features, "-U", uuid, v.Device.Name())
}

// uuidFor is the UUID of a volume's filesystem, by which any node knows a format of ours that was cut short.
// Disks store it, so it must never change.
func uuidFor(volumeID string) [16]byte {
	sum := sha256.Sum256([]byte("tropopause.dev/filesystem/" + volumeID))
	uuid := [16]byte(sum[:16])
	uuid[6] = uuid[6]&0x0f | 0x80 // Version 8.
	uuid[8] = uuid[8]&0x3f | 0x80 // The standard variant.
	return uuid
}

func (v Volume) run(program string, args ...string) error {
	_, err := tools.Run(v.Device.File, program, args...)
	return err
}
