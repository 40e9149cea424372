//go:build realnodes

package localcloud_test

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
	"github.com/tropopause/tropopause/internal/loopdevice"
	"github.com/tropopause/tropopause/internal/loopdevice/losetuptest"
)

const diskBytes = 8 << 20

// attached is a disk as its instance sees it.
type attached struct {
	cloudapi.Disk
	file, link string
}

func attachNew(t *testing.T, c *cloudtest.Cloud, name string, instance cloudapi.Instance) attached {
	t.Helper()
	disk := must(c.Admin.CreateDisk(t.Context(), cloudapi.DiskSpec{Name: name, Zone: "a", Bytes: diskBytes}))(t)
	return attachTo(t, c, disk, instance, false)
}

func attachTo(t *testing.T, c *cloudtest.Cloud, disk cloudapi.Disk, instance cloudapi.Instance, readOnly bool) attached {
	t.Helper()
	succeeds(t, c.Admin.AttachDisk(t.Context(), cloudapi.Attachment{DiskID: disk.ID, InstanceID: instance.ID, ReadOnly: readOnly}))
	a := attached{disk, filepath.Join(c.Dir, disk.File), filepath.Join(c.GuestDir(instance.ID), "local-"+disk.ID)}
	a.isPresent(t)
	return a
}

func (a attached) isPresent(t *testing.T) {
	t.Helper()
	equal(t, "the disk's devices", []string{must(os.Readlink(a.link))(t)}, losetuptest.DevicesOf(t, a.file))
	equal(t, "the serial number", "tropopause:"+a.ID, must(loopdevice.Serial(a.link))(t))
}

func (a attached) isGone(t *testing.T) {
	t.Helper()
	if _, err := os.Lstat(a.link); !os.IsNotExist(err) {
		t.Errorf("looking for %s gave %v", a.link, err)
	}
	losetuptest.AwaitNone(t, a.file)
}

func (a attached) mount(t *testing.T, flags uintptr) (dir string) {
	t.Helper()
	dir = t.TempDir()
	succeeds(t, unix.Mount(a.link, dir, "ext4", flags, ""))
	t.Cleanup(func() { _ = unix.Unmount(dir, 0) })
	return dir
}

func TestARealDiskTakesItsDataFromInstanceToInstance(t *testing.T) {
	isolated(t, func() {
		c, ctx := startRealCloud(t), t.Context()
		first, second := c.AddInstance(t, "first", "a"), c.AddInstance(t, "second", "a")
		disk := attachNew(t, c, "data", first)
		attachTo(t, c, disk.Disk, first, false)
		equal(t, "the other instance's disks", 0, len(must(os.ReadDir(c.GuestDir(second.ID)))(t)))
		runProgram(t, "mkfs.ext4", "-q", disk.link)
		dir := disk.mount(t, 0)
		succeeds(t, os.WriteFile(filepath.Join(dir, "note"), []byte("kept"), 0o600))

		must(c.Admin.GrowDisk(ctx, disk.ID, 2*diskBytes))(t)
		device := must(os.Open(disk.link))(t)
		equal(t, "the device's size", 2*diskBytes, must(device.Seek(0, io.SeekEnd))(t))
		succeeds(t, device.Close())

		fails(t, c.Admin.DetachDisk(ctx, disk.ID, first.ID), cloudapi.Conflict, "in use on instance first")
		succeeds(t, unix.Unmount(dir, 0))
		disk.isPresent(t)
		succeeds(t, c.Admin.DetachDisk(ctx, disk.ID, first.ID))
		disk.isGone(t)

		disk = attachTo(t, c, disk.Disk, second, true)
		if err := os.WriteFile(disk.link, []byte("no"), 0); err == nil {
			t.Error("a read-only disk took a write")
		}
		equal(t, "the note", "kept", string(must(os.ReadFile(filepath.Join(disk.mount(t, unix.MS_RDONLY), "note")))(t)))
	})
}

func TestAnInstanceThatIsOffHoldsNoDisk(t *testing.T) {
	isolated(t, func() {
		c, ctx := startRealCloud(t), t.Context()
		node, other := c.AddInstance(t, "node", "a"), c.AddInstance(t, "other", "a")
		raw, open, last := attachNew(t, c, "raw", node), attachNew(t, c, "open", node), attachNew(t, c, "last", node)
		losetuptest.Attach(t, raw.link)
		dying := must(os.Open(open.link))(t)
		for _, disk := range []attached{raw, open} {
			fails(t, c.Admin.DetachDisk(ctx, disk.ID, node.ID), cloudapi.Conflict, "in use")
		}

		c.SetState(t, node, cloudapi.Stopped)
		raw.isPresent(t)
		eventually(t, "the stacked device has gone", func() bool { return len(losetuptest.DevicesOf(t, raw.link)) == 0 })
		// A kubelet is killed a moment after its instance stops.
		losetuptest.Attach(t, raw.link)
		succeeds(t, c.Admin.DetachDisk(ctx, raw.ID, node.ID))
		raw.isGone(t)
		succeeds(t, c.Admin.DetachDisk(ctx, open.ID, node.ID))
		fails(t, c.Admin.AttachDisk(ctx, cloudapi.Attachment{DiskID: open.ID, InstanceID: other.ID, ReadOnly: true}), cloudapi.Conflict, "not free yet")
		succeeds(t, dying.Close())
		open.isGone(t)

		c.SetState(t, node, cloudapi.Running)
		losetuptest.Attach(t, last.link)
		c.SetState(t, node, cloudapi.Terminated)
		last.isGone(t)
		if _, err := os.Stat(c.GuestDir(node.ID)); !os.IsNotExist(err) {
			t.Errorf("looking for a terminated instance's folder gave %v", err)
		}
	})
}

func TestOpeningBringsBackTheDevices(t *testing.T) {
	isolated(t, func() {
		c := startRealCloud(t)
		node := c.AddInstance(t, "node", "a")
		idle, busy, lost := attachNew(t, c, "idle", node), attachNew(t, c, "busy", node), attachNew(t, c, "lost", node)
		user := must(os.Open(busy.link))(t)
		defer user.Close()
		succeeds(t, c.Close())
		losetuptest.AwaitNone(t, idle.file)

		succeeds(t, os.Remove(lost.file))
		succeeds(t, os.Mkdir(c.GuestDir("i-unrecorded"), 0o700))
		c.Restart(t)
		idle.isPresent(t)
		busy.isPresent(t)
		equal(t, "links", 2, len(must(os.ReadDir(c.GuestDir(node.ID)))(t)))
		equal(t, "guest folders", 1, len(must(os.ReadDir(filepath.Dir(c.GuestDir(node.ID))))(t)))
		succeeds(t, c.Admin.DetachDisk(t.Context(), lost.ID, node.ID))
	})
}

func TestReleaseDevicesFreesWhatAKilledNodeStacked(t *testing.T) {
	isolated(t, func() {
		c := startRealCloud(t)
		disk := attachNew(t, c, "raw", c.AddInstance(t, "node", "a"))
		fails(t, localcloud.ReleaseDevices(c.Dir), "", "already running")
		disk.isPresent(t)

		// A cloud that closes clears up, so the stack is made once it has gone.
		user := must(os.Open(disk.link))(t)
		succeeds(t, c.Close())
		losetuptest.Attach(t, disk.link)
		succeeds(t, user.Close())
		disk.isPresent(t)

		ip(t, "link delete "+localcloud.Bridge)
		succeeds(t, os.Remove(filepath.Join(c.Dir, "state.db")))
		succeeds(t, localcloud.ReleaseDevices(c.Dir))
		equal(t, "devices left", 0, len(losetuptest.DevicesOf(t, disk.file)))
		succeeds(t, localcloud.ReleaseDevices(filepath.Join(c.Dir, "missing")))
	})
}
