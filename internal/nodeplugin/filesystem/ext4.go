package filesystem

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
)

// e2fsck's exit status is a set of bits.
const (
	e2fsckCorrected   = 1 | 2
	e2fsckUncorrected = 4
)

// prepareExt4 repairs a filesystem that has recorded errors, and grows one that could not grow once mounted.
func (v Volume) prepareExt4(ctx context.Context) error {
	superblock, fills, err := v.measureExt4()
	if err != nil {
		return err
	}
	// The journal protects growth while mounted, so that is the better way where the kernel allows it.
	grow := !fills && !mayGrowMountedExt4()
	if superblock.clean() && !grow {
		return nil
	}
	klog.FromContext(ctx).Info("Checking the filesystem", "device", v.Device.Name())
	if err := v.checkExt4("-p"); err != nil || !grow {
		return err
	}

	klog.FromContext(ctx).Info("Growing the filesystem before it is mounted", "device", v.Device.Name())
	if err := v.noteGrowth(); err != nil {
		return fmt.Errorf("recording that the filesystem is to grow: %w", err)
	}
	err = v.run(tools.Resize2fs, v.Device.Name())
	if exit, ok := errors.AsType[*tools.ExitError](err); ok && exit.Code > 0 {
		// A filesystem that will not grow is still of use.
		klog.FromContext(ctx).Error(err, "The filesystem keeps its size", "device", v.Device.Name())
		return v.mendCutGrowth(ctx)
	} else if err != nil {
		return err
	}
	return os.Remove(v.growthNote())
}

func (v Volume) growMountedExt4() error {
	if _, fills, err := v.measureExt4(); err != nil || fills {
		return err
	}
	if !mayGrowMountedExt4() {
		return refuse("ext4 cannot grow while mounted, as the plugin lacks CAP_SYS_RESOURCE: stop the volume's pods, and it grows when it is next mounted")
	}
	return v.run(tools.Resize2fs, v.Device.Name())
}

func (v Volume) measureExt4() (superblock ext4Superblock, fills bool, err error) {
	size, err := v.Device.Size()
	if err != nil {
		return nil, false, err
	}
	if superblock, err = v.readExt4Superblock(); err != nil {
		return nil, false, err
	}
	return superblock, superblock.fills(size), nil
}

func mayGrowMountedExt4() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_RESOURCE) != 0
}

// checkExt4 runs a full check. The mode is -p for the repairs that are always safe, or -y for all.
func (v Volume) checkExt4(mode string) error {
	err := v.run(tools.E2fsck, "-f", mode, v.Device.Name())
	exit, _ := errors.AsType[*tools.ExitError](err)
	switch {
	case exit == nil || exit.Code < 0:
		return err
	case exit.Code&^e2fsckCorrected == 0:
		return nil
	case exit.Code&e2fsckUncorrected != 0:
		return refuse("%s has damage that is not safe to repair unattended: back it up, and run e2fsck on it: %v", v.Device.Name(), err)
	}
	return err
}

// growthNote is a file that exists while resize2fs works on the unmounted filesystem, which no journal protects.
func (v Volume) growthNote() string {
	return filepath.Join(v.StateDir, fmt.Sprintf("growing-%x", uuidFor(v.ID)))
}

func (v Volume) noteGrowth() error {
	superblock, err := v.readExt4Superblock()
	if err != nil {
		return err
	}
	note, err := os.OpenFile(v.growthNote(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = note.WriteString(superblock.lastMount())
	return errors.Join(err, note.Close())
}

// mendCutGrowth repairs what a killed resize2fs left. Every repair is allowed, since the note proves that the filesystem
// was sound just before, and that it has not been mounted since.
func (v Volume) mendCutGrowth(ctx context.Context) error {
	note, err := os.ReadFile(v.growthNote())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	superblock, err := v.readExt4Superblock()
	if err != nil {
		return err
	}
	if string(note) == superblock.lastMount() {
		klog.FromContext(ctx).Info("Repairing a filesystem whose growth was cut short", "device", v.Device.Name())
		if err := v.checkExt4("-y"); err != nil {
			return err
		}
	}
	return os.Remove(v.growthNote())
}
