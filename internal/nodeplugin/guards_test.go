//go:build realnodes

package nodeplugin

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
)

const briefly = 200 * time.Millisecond

func TestADeviceThatMayHoldDataIsNeverWrittenTo(t *testing.T) {
	const size, partition = 16 * mib, "\x00\x00\x00\x00\x83\x00\x00\x00\x00\x08\x00\x00\x00\x10\x00\x00"
	for name, c := range map[string]struct {
		prepare    func(*disk)
		capability *csi.VolumeCapability
		want       string
	}{
		"another filesystem": {func(d *disk) { d.run(tools.MkfsExt4) }, capability("xfs", readWriteOnce), "holds ext4, not xfs"},
		"swap":               {func(d *disk) { d.run("mkswap") }, nil, "holds swap"},
		"LUKS":               {func(d *disk) { d.patch(0, "LUKS\xba\xbe\x00\x01") }, nil, "holds crypto_LUKS"},
		"an MBR":             {func(d *disk) { d.patch(446, partition); d.patch(510, "\x55\xaa") }, nil, "dos partition table"},
		"a GPT's backup":     {func(d *disk) { d.patch(size-512, "EFI PART") }, nil, "damaged GPT"},
		"a damaged XFS":      {func(d *disk) { d.patch(0, "XFSB") }, nil, "damaged XFS"},
		"read-only use":      {func(*disk) {}, capability("", readOnlyMany), "never formatted"},
		"a read-only device": {func(d *disk) { d.attach(true) }, nil, "never formatted"},
		"too small for XFS":  {func(*disk) {}, capability("xfs", readWriteOnce), "at least 300Mi"},
		"too small for any":  {func(d *disk) { d.resize(mib) }, nil, "at least 8Mi"},
		"a claimed device": {func(d *disk) {
			claim, err := os.OpenFile(d.loop.Path, os.O_RDONLY|os.O_EXCL, 0)
			must(d.m.t, err)
			d.m.t.Cleanup(func() { claim.Close() })
		}, nil, "is in use"},
	} {
		t.Run(name, func(t *testing.T) {
			d := newMachine(t).newDisk(size)
			c.prepare(d)
			if c.capability == nil {
				c.capability = capability("ext4", readWriteOnce)
			}
			d.untouchedBy(func() { wantError(t, d.stage(c.capability), codes.FailedPrecondition, c.want) })
			wantMounts(t, d.staging, 0)
		})
	}
}

// Admins mend a lost superblock with a spare, and every spare has the flag of an unfinished format.
func TestAnXFSWithASpareSuperblockIsNotFormattedAgain(t *testing.T) {
	d, c := newMachine(t).newDisk(320*mib), capability("xfs", readWriteOnce)
	must(t, d.stage(c))
	writeData(t, d.staging)
	must(t, d.unstage())
	file, err := os.Open(d.file)
	must(t, err)
	defer file.Close()
	spare := make([]byte, 512)
	// The second of four allocation groups.
	_, err = file.ReadAt(spare, 80*mib)
	must(t, err)
	d.patch(0, string(spare))

	d.untouchedBy(func() { wantError(t, d.stage(c), codes.FailedPrecondition, "xfs_repair") })
	d.run("xfs_repair")
	must(t, d.stage(c))
	wantData(t, d.staging)
}

func TestAFailedProbeFormatsNothing(t *testing.T) {
	d, c := newMachine(t).newDisk(16*mib), capability("", readWriteOnce)
	for _, script := range []string{"exit 4", "echo cannot open >&2; exit 2", "kill -9 $$", "exit 0"} {
		replaceTool(t, tools.Blkid, script)
		d.untouchedBy(func() { wantError(t, d.stage(c), codes.Internal, "the probe failed") })
	}
}

func TestOneVolumeIsNeverTakenForAnother(t *testing.T) {
	m, c := newMachine(t, briefly), capability("", readWriteOnce)
	ours, theirs := m.newDisk(16*mib), m.newDisk(16*mib)
	wantError(t, ours.publish("a", c, false), codes.FailedPrecondition, "stage the volume first")
	must(t, errors.Join(theirs.stage(c), ours.stage(c)))
	wantError(t, ours.expand(theirs.staging, 16*mib), codes.NotFound, "another disk")
	wantError(t, ours.expand(ours.staging, 32*mib), codes.Unavailable, "not yet 33554432")
	wantError(t, ours.stage(capability("xfs", readWriteOnce)), codes.AlreadyExists, "as ext4")

	must(t, os.Mkdir(ours.target("a"), 0o750))
	must(t, unix.Mount(theirs.staging, ours.target("a"), "", unix.MS_BIND, ""))
	wantError(t, ours.publish("a", c, false), codes.AlreadyExists, "something else is mounted")
	ours.staging = theirs.staging
	wantError(t, ours.stage(c), codes.AlreadyExists, "another device")
	wantError(t, ours.publish("b", c, false), codes.FailedPrecondition, "stage the volume first")
	ours.staging += "2"
	wantError(t, ours.stage(c), codes.FailedPrecondition, "already mounted")

	stale, blank := m.newDisk(16*mib), m.newDisk(16*mib)
	must(t, errors.Join(os.Remove(stale.link()), os.Symlink(blank.loop.Path, stale.link())))
	blank.untouchedBy(func() { wantError(t, stale.stage(c), codes.NotFound, "is not this disk") })
}

func TestTeardownDeletesNoData(t *testing.T) {
	d, c := newMachine(t).newDisk(16*mib), capability("", readWriteOnce)
	must(t, errors.Join(os.Mkdir(d.target("a"), 0o750), os.Mkdir(d.staging, 0o750)))
	writeData(t, d.target("a"))
	writeData(t, d.staging)
	must(t, errors.Join(d.stage(c), d.publish("a", c, false), d.publish("b", c, false)))
	writeData(t, d.target("b"))

	open, err := os.Open(filepath.Join(d.target("b"), "data"))
	must(t, err)
	wantError(t, d.unpublish("b"), codes.Internal, "busy")
	wantData(t, d.target("b"))
	must(t, open.Close())

	// Mounts may be stacked, and the disk's link gone.
	must(t, errors.Join(unix.Mount(d.staging, d.target("b"), "", unix.MS_BIND, ""), os.Rename(d.link(), d.link()+".gone")))
	must(t, d.unpublish("b"))
	wantError(t, d.unpublish("a"), codes.FailedPrecondition, "left as it is")
	must(t, d.unstage())
	for _, beneath := range []string{d.target("a"), d.staging} {
		wantMounts(t, beneath, 0)
		wantData(t, beneath)
	}
	must(t, errors.Join(os.Rename(d.link()+".gone", d.link()), d.stage(c)))
	wantData(t, d.staging)
}

// The disk is detached once it is unstaged, so a mount that cannot be reached must not count as gone.
func TestAHiddenMountIsNotTakenForUnmounted(t *testing.T) {
	d, c := newMachine(t).newDisk(16*mib), capability("", readWriteOnce)
	parent := d.target("parent")
	d.staging = filepath.Join(parent, "staging")
	must(t, errors.Join(os.Mkdir(parent, 0o750), d.stage(c)))
	must(t, errors.Join(unix.Mount("tmpfs", parent, "tmpfs", 0, ""), os.Mkdir(d.staging, 0o750)))
	ctx, cancel := context.WithTimeout(t.Context(), d.m.patience)
	defer cancel()
	_, err := d.m.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: d.id, StagingTargetPath: d.staging})
	must(t, unix.Unmount(parent, unix.MNT_DETACH))
	wantError(t, err, codes.Internal, "another mount hides it")
	must(t, d.unstage())
	wantMounts(t, d.staging, 0)
}

// shutDown makes an XFS fail every request, as it does once its disk has.
func shutDown(t *testing.T, path string) {
	const goingDown = 0x8004587d // XFS_IOC_GOINGDOWN.
	root, err := os.Open(path)
	must(t, err)
	must(t, errors.Join(unix.IoctlSetPointerInt(int(root.Fd()), goingDown, 0), root.Close()))
	if _, err := os.Stat(path); !errors.Is(err, unix.EIO) {
		t.Fatalf("the filesystem still answers: %v", err)
	}
}

func TestAFilesystemThatHasShutDownIsStillUnmounted(t *testing.T) {
	d, c := newMachine(t).newDisk(320*mib), capability("xfs", readWriteOnce)
	must(t, errors.Join(d.stage(c), d.publish("a", c, false)))
	shutDown(t, d.staging)
	must(t, errors.Join(d.unpublish("a"), d.unstage()))
	wantMounts(t, d.staging, 0)
}

func TestADeviceThatCannotBeReadIsNotTakenForBlank(t *testing.T) {
	m := newMachine(t)
	store, lower, d := m.newDisk(320*mib), m.newDisk(16*mib), m.newDisk(16*mib)
	must(t, store.stage(capability("xfs", readWriteOnce)))
	// With a device in between, the disk still tells its serial when its reads fail.
	lower.file = filepath.Join(store.staging, "disk")
	must(t, os.WriteFile(lower.file, make([]byte, 16*mib), 0o600))
	lower.attach(false)
	d.file = lower.loop.Path
	d.attach(false)
	shutDown(t, store.staging)
	wantError(t, d.stage(capability("", readWriteOnce)), codes.Internal, "it cannot be read")
}

func TestAnOptionThatTheKernelRefusesStaysText(t *testing.T) {
	d := newMachine(t).newDisk(16 * mib)
	marker := filepath.Join(t.TempDir(), "hunter2")
	err := d.stage(capability("", readWriteOnce, "a=$(touch "+marker+")"))
	wantError(t, err, codes.Internal, "bad option")
	if _, ran := os.Stat(marker); ran == nil || strings.Contains(err.Error()+d.m.log.String(), "hunter2") {
		t.Errorf("the option was run or shown: %v", err)
	}
}
