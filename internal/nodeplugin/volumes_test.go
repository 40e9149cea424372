//go:build realnodes

package nodeplugin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
)

func eachFilesystem(t *testing.T, test func(t *testing.T, d *disk, kind string)) {
	for _, kind := range []string{"ext4", "xfs"} {
		t.Run(kind, func(t *testing.T) { test(t, newMachine(t).newDisk(320*mib), kind) })
	}
}

func TestAVolumesLife(t *testing.T) {
	eachFilesystem(t, func(t *testing.T, d *disk, kind string) {
		c := capability(kind, readWriteOnce, "noatime,nodev", "discard")
		var pods errgroup.Group
		for range 3 {
			pods.Go(func() error { return errors.Join(d.stage(c), d.publish("a", c, false)) })
		}
		must(t, pods.Wait())
		wantMounts(t, d.staging, 1)
		if m := wantMounts(t, d.target("a"), 1)[0]; m.FSType != kind || m.Options != "rw,nodev,noatime" || !strings.Contains(m.VFSOptions, "discard") {
			t.Errorf("mounted as %+v", m)
		}

		before := d.usage(d.target("a"))
		writeData(t, d.target("a"))
		after := d.usage(d.target("a"))
		if after[0].Used-before[0].Used < mib || before[0].Available-after[0].Available < mib || after[1].Used != before[1].Used+1 || after[1].Unit != csi.VolumeUsage_INODES {
			t.Errorf("a file of 1 MiB took usage from %v to %v", before, after)
		}

		d.m.stop()
		wantData(t, d.target("a"))
		d.m.plugin = startPlugin(t, d.m.config)
		for range 2 {
			must(t, errors.Join(d.unpublish("a"), d.unstage()))
		}
		if _, err := os.Lstat(d.target("a")); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the target is left: %v", err)
		}
		d.attach(false)
		must(t, d.stage(capability("", readWriteOnce)))
		wantData(t, d.staging)
	})
}

func TestReadOnly(t *testing.T) {
	eachFilesystem(t, func(t *testing.T, d *disk, kind string) {
		wantReadOnly := func(dir string) {
			t.Helper()
			wantData(t, dir)
			if err := os.WriteFile(filepath.Join(dir, "new"), nil, 0o600); !errors.Is(err, unix.EROFS) {
				t.Fatalf("a write to %s: %v", dir, err)
			}
		}
		c := capability(kind, readWriteOnce, "nosuid")
		must(t, errors.Join(d.stage(c), d.publish("reader", c, true), d.publish("reader", c, true), d.publish("writer", c, false)))
		writeData(t, d.target("writer"))
		wantReadOnly(d.target("reader"))
		if m := wantMounts(t, d.target("reader"), 1)[0]; !strings.Contains(m.Options, "nosuid") {
			t.Errorf("the reader's options are %s", m.Options)
		}
		wantError(t, d.publish("reader", c, false), codes.AlreadyExists, "read-only")
		wantError(t, d.stage(capability(kind, readOnlyMany)), codes.AlreadyExists, "read-only false")
		// This is what a kill leaves between a bind and its remount.
		must(t, d.publish("writer", c, true))
		wantReadOnly(d.target("writer"))
		must(t, errors.Join(d.unpublish("reader"), d.unpublish("writer"), d.unstage()))

		d.resize(400 * mib)
		for i, c := range []*csi.VolumeCapability{capability(kind, readOnlyMany, "rw"), capability(kind, readWriteOnce, "ro"), c} {
			if i == 2 {
				d.attach(true)
			}
			must(t, errors.Join(d.stage(c), d.stage(c), d.publish("a", c, false), d.publish("a", c, false)))
			wantReadOnly(d.staging)
			wantReadOnly(d.target("a"))
			wantError(t, d.expand(d.staging, 400*mib), codes.FailedPrecondition, "mounted read-only")
			must(t, errors.Join(d.unpublish("a"), d.unstage()))
		}
	})
}

// The kubelet is in another mount namespace than the plugin, and sees only what propagates.
func TestTheKubeletSeesAReadOnlyMountAsSuch(t *testing.T) {
	d, c := newMachine(t).newDisk(16*mib), capability("", readWriteOnce)
	kubelet := exec.CommandContext(t.Context(), "cat")
	kubelet.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS}
	stdin, err := kubelet.StdinPipe()
	must(t, err)
	must(t, kubelet.Start())
	defer func() { must(t, errors.Join(stdin.Close(), kubelet.Wait())) }()

	must(t, errors.Join(d.stage(c), d.publish("a", c, true)))
	if err := os.WriteFile(fmt.Sprintf("/proc/%d/root%s/new", kubelet.Process.Pid, d.target("a")), nil, 0o600); !errors.Is(err, unix.EROFS) {
		t.Errorf("a write: %v", err)
	}
	must(t, errors.Join(d.unpublish("a"), d.unstage(), unix.Mount("", d.m.kubeletDir, "", unix.MS_PRIVATE, "")))
	wantError(t, d.stage(c), codes.FailedPrecondition, "Bidirectional")
}

func TestRawBlock(t *testing.T) {
	d, c := newMachine(t).newDisk(16*mib), capability(rawBlock, readWriteOncePod)
	d.untouchedBy(func() {
		must(t, errors.Join(d.stage(c), d.publish("a", c, false), d.publish("a", c, false)))
		wantMounts(t, d.target("a"), 1)
		wantError(t, d.publish("b", c, false), codes.FailedPrecondition, "ReadWriteOncePod")
	})
	must(t, os.WriteFile(d.target("a"), []byte("precious"), 0))
	d.resize(32 * mib)
	must(t, d.expand(d.target("a"), 32*mib))
	if usage := d.usage(d.target("a")); len(usage) != 1 || usage[0].Total != 32*mib {
		t.Errorf("usage is %v", usage)
	}
	must(t, errors.Join(d.unpublish("a"), d.unstage()))
	d.attach(true)
	must(t, errors.Join(d.stage(c), d.publish("b", c, true)))
	if got, err := os.ReadFile(d.target("b")); err != nil || len(got) != 32*mib || string(got[:8]) != "precious" {
		t.Errorf("read %d bytes, %v", len(got), err)
	}
	if err := os.WriteFile(d.target("b"), []byte("x"), 0); err == nil {
		t.Error("a read-only attachment took a write")
	}
}

func TestGrowth(t *testing.T) {
	eachFilesystem(t, func(t *testing.T, d *disk, kind string) {
		c := capability(kind, readWriteOnce)
		must(t, errors.Join(d.stage(c), d.publish("reader", c, true)))
		writeData(t, d.staging)
		d.resize(640 * mib)
		if err := d.expand(d.target("reader"), 640*mib); kind == "ext4" && !hasSysResource(t) {
			wantError(t, err, codes.FailedPrecondition, "grows when it is next mounted")
		} else {
			must(t, errors.Join(err, d.expand(d.staging, 640*mib)))
			d.wantGrownTo(640 * mib)
		}
		must(t, errors.Join(d.unpublish("reader"), d.unstage()))

		// The last MiB is too little for a block group, and must not count as growth still to do.
		d.resize(1281 * mib)
		must(t, d.stage(c))
		d.wantGrownTo(1281 * mib)
		must(t, d.expand(d.staging, 1281*mib))
		wantData(t, d.staging)
	})
}

func hasSysResource(t *testing.T) bool {
	has, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
	must(t, err)
	return has == 1
}

func TestCallsWaitForTheKernel(t *testing.T) {
	d, c := newMachine(t).newDisk(16*mib), capability(rawBlock, readWriteOnce)
	other := d.m.newDisk(16 * mib)
	// While the link is stale, each look opens the other disk.
	must(t, errors.Join(os.Rename(d.link(), d.link()+".later"), os.Symlink(other.loop.Path, d.link())))
	var call errgroup.Group
	other.awaitOpen(func() { call.Go(func() error { return d.publish("a", c, false) }) })
	must(t, errors.Join(os.Rename(d.link()+".later", d.link()), call.Wait()))

	d.awaitOpen(func() { call.Go(func() error { return d.expand(d.target("a"), 32*mib) }) })
	d.resize(32 * mib)
	must(t, call.Wait())
}

// awaitOpen calls start, and returns once the plugin has opened the disk.
func (d *disk) awaitOpen(start func()) {
	events, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	must(d.m.t, err)
	defer unix.Close(events)
	_, err = unix.InotifyAddWatch(events, filepath.Join(d.m.host.Dev, filepath.Base(d.loop.Path)), unix.IN_OPEN)
	must(d.m.t, err)
	start()
	eventually(d.m.t, "the plugin opens the disk", func() bool {
		_, err := unix.Read(events, make([]byte, 256))
		return err == nil
	})
}

// The image's tools are those of the machine that built it, and newer ones turn on what nodes' kernels may lack.
func TestNewerToolsFormatForOlderKernels(t *testing.T) {
	mkfs, err := tools.Find(tools.MkfsXFS)
	must(t, err)
	replaceTool(t, tools.MkfsXFS, `case "$*" in *nrext64*) ;; *) set -- -i nrext64=1 "$@";; esac; exec `+mkfs+` "$@"`)
	defaults := filepath.Join(t.TempDir(), "mke2fs.conf")
	must(t, os.WriteFile(defaults, []byte("[fs_types]\next4 = {\nfeatures = has_journal,extent,fast_commit\n}\n"), 0o600))
	t.Setenv("MKE2FS_CONFIG", defaults)

	eachFilesystem(t, func(t *testing.T, d *disk, kind string) {
		must(t, errors.Join(d.stage(capability(kind, readWriteOnce)), d.unstage()))
		describe, wanted, unwanted := []string{"dumpe2fs", "-h"}, "metadata_csum", "fast_commit"
		if kind == "xfs" {
			describe, wanted, unwanted = []string{"xfs_db", "-r", "-c", "version"}, "REFLINK", "NREXT64"
		}
		features, err := tools.Run(nil, describe[0], append(describe[1:], d.file)...)
		if err != nil || !strings.Contains(features, wanted) || strings.Contains(features, unwanted) {
			t.Errorf("want %s and no %s: %v\n%s", wanted, unwanted, err, features)
		}
	})
}

func TestACopyMountsBesideItsOriginal(t *testing.T) {
	m := newMachine(t)
	for range 2 {
		d := m.newDisk(320 * mib)
		d.run(tools.MkfsXFS, "-m", "uuid=7f1c1ad2-5b0e-4c39-9d53-0c4e5a7d9b11")
		must(t, d.stage(capability("xfs", readWriteOnce)))
	}
}

func TestAFilesystemWithRecordedErrorsIsRepaired(t *testing.T) {
	d, c := newMachine(t).newDisk(16*mib), capability("ext4", readWriteOnce)
	// With no checksums, the test can edit the superblock's state.
	d.run(tools.MkfsExt4, "-O", "^metadata_csum")
	must(t, d.stage(c))
	writeData(t, d.staging)
	must(t, d.unstage())
	d.patch(1024+0x3a, "\x03")
	must(t, d.stage(c))
	wantData(t, d.staging)
	must(t, d.unstage())
	if image, err := os.ReadFile(d.file); err != nil || image[1024+0x3a] != 1 {
		t.Errorf("the errors are still recorded: %v", err)
	}
}
