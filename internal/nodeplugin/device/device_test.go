package device

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	volumeA = "vol-0123456789abcdef0"
	volumeB = "vol-0fedcba9876543210"

	systemController = "f8b3781a-1e82-4818-a1c3-63d806ec15bb"
)

// tree is a made-up sysfs and /dev, laid out as the kernel does.
type tree struct {
	Host
	t     *testing.T
	minor uint32
}

func newTree(t *testing.T) *tree {
	tr := &tree{Host: Host{Sys: t.TempDir(), Dev: t.TempDir()}, t: t}
	tr.must(os.Mkdir(filepath.Join(tr.Sys, "block"), 0o755))
	return tr
}

func (tr *tree) must(err error) {
	tr.t.Helper()
	if err != nil {
		tr.t.Fatal(err)
	}
}

func (tr *tree) write(path, value string) {
	path = filepath.Join(tr.Sys, path)
	tr.must(os.MkdirAll(filepath.Dir(path), 0o755))
	tr.must(os.WriteFile(path, []byte(value+"\n"), 0o644))
}

func (tr *tree) link(path, target string) {
	tr.must(os.MkdirAll(filepath.Dir(path), 0o755))
	tr.must(os.Symlink(target, path))
}

func (tr *tree) disk(parent, name string) Number {
	tr.minor++
	number, folder := Number(unix.Mkdev(259, tr.minor)), filepath.Join(parent, "block", name)
	tr.write(folder+"/size", "2097152")
	tr.write(folder+"/dev", number.String())
	tr.link(filepath.Join(tr.Sys, folder, "device"), "../..")
	tr.link(filepath.Join(tr.Sys, "block", name), "../"+folder)
	tr.link(filepath.Join(tr.Sys, "dev/block", number.String()), "../../"+folder)
	return number
}

func (tr *tree) nvme(name, model, serial string, namespace int) Number {
	parent := "devices/pci0000:00/nvme/" + model + serial
	tr.write(parent+"/model", fmt.Sprintf("%-40s", model))
	tr.write(parent+"/serial", fmt.Sprintf("%-20s", serial))
	tr.write(parent+"/block/"+name+"/nsid", fmt.Sprint(namespace))
	return tr.disk(parent, name)
}

func (tr *tree) ebs(name, id string) Number {
	return tr.nvme(name, "Amazon Elastic Block Store", strings.ReplaceAll(id, "-", ""), 1)
}

func (tr *tree) scsi(name, controller string, lun int) Number {
	parent := fmt.Sprintf("devices/LNXSYSTM:00/VMBUS:00/%s/host1/target1:0:0/1:0:0:%d", controller, lun)
	tr.write(parent+"/state", "running")
	return tr.disk(parent, name)
}

func nitro(tr *tree) {
	tr.ebs("nvme0n1", volumeB)
	tr.ebs("nvme2n1", volumeA)
	tr.ebs("nvme2c2n1", volumeA)
	tr.nvme("nvme1n1", "Amazon EC2 NVMe Instance Storage", "AWS1234", 1)
}

func xen(tr *tree) {
	tr.write("hypervisor/type", "xen")
	for _, name := range []string{"xvda", "xvdf", "xvdba"} {
		tr.disk("devices/vbd-"+name, name)
	}
}

func azureSCSI(tr *tree) {
	tr.scsi("sda", systemController, 0)
	tr.scsi("sdb", systemController, 1)
	tr.scsi("sdc", "f8b3781b-1e82-4818-a1c3-63d806ec15bb", 10)
	tr.scsi("sdd", "f8b3781b-1e82-4818-a1c3-63d806ec15bb", 0)
}

func azureNVMe(tr *tree) {
	tr.nvme("nvme0n1", "MSFT NVMe Accelerator v1.0", "SN: 00000", 1)
	// The number in a name is not that of the namespace.
	tr.nvme("nvme0n2", "MSFT NVMe Accelerator v1.0", "SN: 00000", 7)
	tr.nvme("nvme0n3", "MSFT NVMe Accelerator v1.0", "SN: 00000", 2)
	tr.nvme("nvme1n1", "Microsoft NVMe Direct Disk v2", "temporary", 3)
}

func TestFind(t *testing.T) {
	at := func(id, path string) Disk { return Disk{ID: id, Attachment: map[string]string{"devicePath": path}} }
	lun := func(lun string) Disk { return Disk{ID: "disk", Attachment: map[string]string{"LUN": lun}} }
	for name, c := range map[string]struct {
		driver Driver
		node   func(*tree)
		disk   Disk
		want   string
		err    error
	}{
		"EBS by serial":                   {ebs{}, nitro, at(volumeA, "/dev/xvdaa"), "nvme2n1", nil},
		"EBS with no attachment":          {ebs{}, nitro, Disk{ID: volumeB}, "nvme0n1", nil},
		"EBS not attached":                {ebs{}, nitro, at("vol-00000000000000000", "/dev/nvme0n1"), "", ErrAbsent},
		"EBS ID that is a prefix":         {ebs{}, nitro, Disk{ID: volumeA[:12]}, "", ErrAbsent},
		"EBS ID that is a pattern":        {ebs{}, nitro, Disk{ID: "vol-*"}, "", ErrInvalid},
		"EBS serial on another model":     {ebs{}, func(tr *tree) { tr.nvme("nvme0n1", "Other", volumeA, 1) }, Disk{ID: volumeA}, "", ErrAbsent},
		"EBS with no size":                {ebs{}, func(tr *tree) { nitro(tr); tr.write("block/nvme2n1/size", "0") }, Disk{ID: volumeA}, "", ErrAbsent},
		"Xen by name":                     {ebs{}, xen, at(volumeA, "/dev/xvdba"), "xvdba", nil},
		"Xen renames sd":                  {ebs{}, xen, at(volumeA, "/dev/sdf"), "xvdf", nil},
		"Xen not attached":                {ebs{}, xen, at(volumeA, "/dev/xvdb"), "", ErrAbsent},
		"Xen with no name":                {ebs{}, xen, Disk{ID: volumeA}, "", ErrAbsent},
		"Xen name that is a path":         {ebs{}, xen, at(volumeA, "/dev/sdf/../xvda"), "", ErrAbsent},
		"SCSI LUN 0 is not the system's":  {azure{}, azureSCSI, lun("0"), "sdd", nil},
		"SCSI LUN 1 is not the temporary": {azure{}, azureSCSI, lun("1"), "", ErrAbsent},
		"SCSI LUN 10":                     {azure{}, azureSCSI, lun("10"), "sdc", nil},
		"SCSI offline":                    {azure{}, func(tr *tree) { azureSCSI(tr); tr.write("block/sdd/device/state", "offline") }, lun("0"), "", ErrAbsent},
		"NVMe LUN 0":                      {azure{}, azureNVMe, lun("0"), "nvme0n3", nil},
		"NVMe LUN 5":                      {azure{}, azureNVMe, lun("5"), "nvme0n2", nil},
		"NVMe LUN 1 is not the temporary": {azure{}, azureNVMe, lun("1"), "", ErrAbsent},
		"LUN below 0":                     {azure{}, azureNVMe, lun("-1"), "", ErrInvalid},
		"LUN above 63":                    {azure{}, azureNVMe, lun("64"), "", ErrInvalid},
		"LUN missing":                     {azure{}, azureSCSI, Disk{ID: "disk"}, "", ErrInvalid},
		"local not attached":              {local{}, nitro, Disk{ID: "disk-a"}, "", ErrAbsent},
		"local ID that is a path":         {local{}, nitro, Disk{ID: "a/../../../sda"}, "", ErrInvalid},
		"local link to another kind": {local{}, func(tr *tree) {
			nitro(tr)
			tr.link(filepath.Join(tr.Dev, "disk/by-id/local-disk-a"), "/dev/nvme0n1")
		}, Disk{ID: "disk-a"}, "", ErrAbsent},
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTree(t)
			c.node(tr)
			if got, err := tr.Find(c.driver, c.disk); got != c.want || !errors.Is(err, c.err) {
				t.Errorf("got %q, %v; want %q, %v", got, err, c.want, c.err)
			}
		})
	}
}

func TestTwoDevicesWithOneIdentityAreBothRefused(t *testing.T) {
	tr := newTree(t)
	nitro(tr)
	tr.ebs("nvme3n1", volumeA)
	if name, err := tr.Find(ebs{}, Disk{ID: volumeA}); err == nil || !strings.Contains(err.Error(), "nvme2n1, nvme3n1") {
		t.Errorf("got %q, %v", name, err)
	}
}

func TestIdentify(t *testing.T) {
	tr := newTree(t)
	for _, c := range []struct {
		driver Driver
		number Number
		want   string
	}{
		{ebs{}, tr.ebs("nvme1n1", volumeA), "nvme1n1"},
		{ebs{}, tr.ebs("nvme2n1", volumeB), ""},
		{ebs{}, tr.disk("devices/vbd-1", "xvdf"), "xvdf"},
		{ebs{}, Number(unix.Mkdev(0, 25)), ""},
		{azure{}, tr.scsi("sda", systemController, 0), ""},
		{azure{}, tr.scsi("sdc", azureDataController, 0), "sdc"},
		{azure{}, tr.nvme("nvme0n1", azureNVMeModel, "0", 1), ""},
	} {
		if got, err := tr.Identify(c.driver, volumeA, c.number); got != c.want || errors.Is(err, ErrAbsent) != (c.want == "") {
			t.Errorf("%T, device %s: got %q, %v; want %q", c.driver, c.number, got, err, c.want)
		}
	}
}

func TestANodeInDevMustBeTheKernelsDevice(t *testing.T) {
	tr := newTree(t)
	nitro(tr)
	if _, err := tr.Open("nvme2n1"); !errors.Is(err, ErrAbsent) {
		t.Errorf("with no node: %v", err)
	}
	tr.must(os.WriteFile(filepath.Join(tr.Dev, "nvme2n1"), nil, 0o600))
	if _, err := tr.Open("nvme2n1"); err == nil || !strings.Contains(err.Error(), "is not block device 259:2") {
		t.Errorf("with a plain file: %v", err)
	}
}

func TestAzureScans(t *testing.T) {
	tr := newTree(t)
	azureSCSI(tr)
	for adapter, controller := range map[string]string{"host0": systemController, "host1": azureDataController} {
		folder := "devices/" + controller + "/scsi_host/" + adapter
		tr.write(folder+"/scan", "")
		tr.link(filepath.Join(tr.Sys, "class/scsi_host", adapter), "../../"+folder)
	}
	tr.write("block/sdc/device/rescan", "")
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := tr.Await(ended, azure{}, Disk{Attachment: map[string]string{"LUN": "3"}}); !errors.Is(err, ErrAbsent) {
		t.Errorf("got %v", err)
	}
	tr.must(tr.Rescan("sdc"))
	for path, want := range map[string]string{"class/scsi_host/host0/scan": "", "class/scsi_host/host1/scan": "- - -", "block/sdc/device/rescan": "1"} {
		if got := readAttribute(filepath.Join(tr.Sys, path)); got != want {
			t.Errorf("%s was given %q, want %q", path, got, want)
		}
	}
}

func TestEBSLimitFollowsTheHypervisor(t *testing.T) {
	tr := newTree(t)
	onNitro := ebs{}.MaxVolumes(tr.Host)
	xen(tr)
	if onXen := (ebs{}).MaxVolumes(tr.Host); onNitro != 25 || onXen != 39 {
		t.Errorf("Nitro takes %d and Xen %d", onNitro, onXen)
	}
}
