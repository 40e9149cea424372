//go:build realnodes

package nodeplugin

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/tropopause/tropopause/internal/loopdevice"
	"github.com/tropopause/tropopause/internal/nodeplugin/mounts"
	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
)

const (
	mib = 1 << 20
	// insideVariable is set for the tests' second process.
	insideVariable = "TROPOPAUSE_TEST_OWN_MOUNTS"
)

// TestMain runs the tests again in a mount namespace of their own, so that no mount or loop device outlives them.
// Under the name of a tool, the test binary stands in for that tool.
func TestMain(m *testing.M) {
	var err error
	switch name := filepath.Base(os.Args[0]); {
	case slices.Contains(tools.Programs(), name):
		err = standIn(name)
	case os.Getenv(insideVariable) != "":
		os.Exit(m.Run())
	case os.Geteuid() != 0:
		err = errors.New("tests with the tag realnodes need root")
	default:
		runtime.LockOSThread()
		cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
		cmd.Env = append(os.Environ(), insideVariable+"=1")
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
		err = cmd.Run()
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// machine is a node with a plugin, a /dev of its own, and a kubelet folder that is a shared mount.
type machine struct {
	*plugin
	config
	t *testing.T
}

// newMachine waits as long as a real plugin does, unless patience is given.
func newMachine(t *testing.T, patience ...time.Duration) *machine {
	c := testConfig(t)
	c.patience = append(patience, defaultConfig().patience)[0]
	c.host.Dev = filepath.Join(c.kubeletDir, "dev")
	must(t, unix.Mount("tmpfs", c.kubeletDir, "tmpfs", 0, ""))
	t.Cleanup(func() { must(t, unix.Unmount(c.kubeletDir, unix.MNT_DETACH)) })
	must(t, unix.Mount("", c.kubeletDir, "", unix.MS_SHARED, ""))
	must(t, os.MkdirAll(filepath.Join(c.host.Dev, "disk/by-id"), 0o750))
	return &machine{plugin: startPlugin(t, c), config: c, t: t}
}

// disk is a loop device, attached as the local cloud does it.
type disk struct {
	m                 *machine
	loop              *loopdevice.Device
	id, file, staging string
}

// newDisk keeps the disk in memory, as these tests flush often.
func (m *machine) newDisk(size int64) *disk {
	id := "disk-" + strings.ToLower(rand.Text()[:12])
	// The space is written as an escape in the mount table.
	d := &disk{m: m, id: id, file: filepath.Join(m.kubeletDir, id+".img"), staging: filepath.Join(m.kubeletDir, id+" staging")}
	must(m.t, os.WriteFile(d.file, nil, 0o600))
	must(m.t, os.Truncate(d.file, size))
	d.attach(false)
	m.t.Cleanup(func() { must(m.t, d.loop.Close()) })
	return d
}

func (d *disk) attach(readOnly bool) {
	t := d.m.t
	if d.loop != nil {
		eventually(t, "the disk detaches", func() bool { return d.loop.Detach() == nil })
		must(t, os.Remove(d.link()))
	}
	var err error
	d.loop, err = loopdevice.Attach(d.file, "tropopause:"+d.id, readOnly)
	must(t, err)
	var stat unix.Stat_t
	must(t, unix.Stat(d.loop.Path, &stat))
	if err := unix.Mknod(filepath.Join(d.m.host.Dev, filepath.Base(d.loop.Path)), unix.S_IFBLK|0o600, int(stat.Rdev)); !errors.Is(err, unix.EEXIST) {
		must(t, err)
	}
	must(t, os.Symlink(d.loop.Path, d.link()))
}

func (d *disk) link() string { return filepath.Join(d.m.host.Dev, "disk/by-id/local-"+d.id) }

func (d *disk) target(pod string) string { return filepath.Join(d.m.kubeletDir, d.id+"-"+pod) }

func (d *disk) resize(size int64) {
	must(d.m.t, os.Truncate(d.file, size))
	must(d.m.t, d.loop.Refresh())
}

func (d *disk) stage(c *csi.VolumeCapability) error {
	_, err := d.m.NodeStageVolume(d.m.t.Context(), &csi.NodeStageVolumeRequest{VolumeId: d.id, StagingTargetPath: d.staging, VolumeCapability: c})
	return err
}

func (d *disk) unstage() error {
	_, err := d.m.NodeUnstageVolume(d.m.t.Context(), &csi.NodeUnstageVolumeRequest{VolumeId: d.id, StagingTargetPath: d.staging})
	return err
}

func (d *disk) publish(pod string, c *csi.VolumeCapability, readOnly bool) error {
	_, err := d.m.NodePublishVolume(d.m.t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: d.id, StagingTargetPath: d.staging, TargetPath: d.target(pod), VolumeCapability: c, Readonly: readOnly,
	})
	return err
}

func (d *disk) unpublish(pod string) error {
	_, err := d.m.NodeUnpublishVolume(d.m.t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: d.id, TargetPath: d.target(pod)})
	return err
}

func (d *disk) expand(path string, size int64) error {
	response, err := d.m.NodeExpandVolume(d.m.t.Context(), &csi.NodeExpandVolumeRequest{
		VolumeId: d.id, VolumePath: path, CapacityRange: &csi.CapacityRange{RequiredBytes: size},
	})
	if err == nil && response.CapacityBytes != size {
		return fmt.Errorf("the new size is %d", response.CapacityBytes)
	}
	return err
}

func (d *disk) usage(path string) []*csi.VolumeUsage {
	d.m.t.Helper()
	response, err := d.m.NodeGetVolumeStats(d.m.t.Context(), &csi.NodeGetVolumeStatsRequest{VolumeId: d.id, VolumePath: path})
	must(d.m.t, err)
	return response.Usage
}

// wantGrownTo allows for the filesystem's own tables and log.
func (d *disk) wantGrownTo(size int64) {
	d.m.t.Helper()
	if total := d.usage(d.staging)[0].Total; total < size*3/4 {
		d.m.t.Fatalf("the filesystem has %d MiB of %d", total/mib, size/mib)
	}
}

// run calls a tool with the device as its last argument.
func (d *disk) run(program string, args ...string) {
	d.m.t.Helper()
	_, err := tools.Run(nil, program, append(args, d.loop.Path)...)
	must(d.m.t, err)
}

func (d *disk) patch(at int64, content string) {
	file, err := os.OpenFile(d.loop.Path, os.O_WRONLY|os.O_SYNC, 0)
	must(d.m.t, err)
	defer file.Close()
	_, err = file.WriteAt([]byte(content), at)
	must(d.m.t, err)
}

// untouchedBy fails the test if action changes a byte of the disk.
func (d *disk) untouchedBy(action func()) {
	d.m.t.Helper()
	sum := func() uint32 {
		file, err := os.Open(d.file)
		must(d.m.t, err)
		defer file.Close()
		hash := crc32.NewIEEE()
		_, err = io.Copy(hash, file)
		must(d.m.t, err)
		return hash.Sum32()
	}
	before := sum()
	if action(); sum() != before {
		d.m.t.Fatal("the disk was written to")
	}
}

// replaceTool puts a shell script in a tool's place, and returns its path.
func replaceTool(t *testing.T, tool, script string) string {
	path := filepath.Join(t.TempDir(), tool)
	must(t, os.WriteFile(path, []byte("#!/bin/sh\n"+script+"\n"), 0o700))
	t.Setenv("PATH", filepath.Dir(path)+":"+os.Getenv("PATH"))
	return path
}

func content() []byte { return bytes.Repeat([]byte("precious"), mib/8) }

func writeData(t *testing.T, dir string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, "data"), content(), 0o600))
}

func wantData(t *testing.T, dir string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(dir, "data")); err != nil || !bytes.Equal(got, content()) {
		t.Fatalf("the data is lost: %d bytes, %v", len(got), err)
	}
}

// wantMounts returns the mounts at a path.
func wantMounts(t *testing.T, path string, count int) []*mountinfo.Info {
	t.Helper()
	path, err := mounts.Resolve(path)
	must(t, err)
	found, err := mountinfo.GetMounts(func(m *mountinfo.Info) (bool, bool) { return m.Mountpoint != path, false })
	if err != nil || len(found) != count {
		t.Fatalf("%s has %d mounts, want %d: %v", path, len(found), count, err)
	}
	return found
}
