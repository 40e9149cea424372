package realnode

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tropopause/tropopause/internal/sandbox"
)

// Paths on the node.
const (
	kubernetesDir = "/etc/kubernetes"
	runDir        = "/run/tropopause"
	cloudDir      = runDir + "/cloud"
	cloudSocket   = cloudDir + "/cloud.sock"
	cloudToken    = cloudDir + "/provider.token"
	tempDir       = runDir + "/tmp"
)

// setUpFilesystem turns the host's mounts into the node's: the host's files,
// read-only, with the node's own in the places where a node writes.
func (m machine) setUpFilesystem() error {
	// Modes here are meant as written, whatever the user's shell says.
	unix.Umask(0o022)
	f := &mounter{}

	// What the node needs of the host is picked up before it is covered.
	own := []tree{f.pickUp("/tmp", "/tmp")}
	for _, dir := range []string{"/var/lib", "/var/log", kubernetesDir, "/etc/cni"} {
		source := filepath.Join(m.Disk, dir)
		f.mkdir(source, 0o755)
		own = append(own, f.pickUp(source, dir))
	}
	own = append(own,
		f.pickUp(m.LogDir, m.LogDir), f.pickUp(filepath.Dir(m.Door), filepath.Dir(m.Door)),
		f.pickUp(m.Cloud.GuestDir, "/dev/disk/by-id"), f.pickUp(m.Cloud.Socket, cloudSocket))
	var needed []tree
	for _, path := range slices.Concat(m.Images, []string{m.Programs.Kubelet, m.Programs.KubeProxy, m.Programs.Kubectl, m.Programs.NodePlugin}) {
		if path != "" {
			needed = append(needed, f.pickUp(path, path))
		}
	}
	token := f.read(m.Cloud.TokenFile)
	loops := hostLoopDevices()

	f.setReadOnly("/", true)
	f.mount("proc", "/proc", "proc", noPrograms, "")
	f.mount("tmpfs", "/run", "tmpfs", unix.MS_NOSUID, "mode=755")
	f.mkdir(tempDir, 0o755)
	f.overlay("/etc")
	f.mountDev(loops)
	f.mountSys(m.Cgroup)
	f.maskSysctls()
	for _, t := range own {
		f.putDown(t)
	}
	for _, t := range needed {
		f.putDownIfCovered(t)
	}
	// A pod that mounts the folder may read it as any user.
	f.write(cloudToken, token, 0o644)
	// A volume plugin's mounts must reach the kubelet and other pods.
	f.mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	f.do("set the host name", func() error { return unix.Sethostname([]byte(m.Name)) })
	f.do("leave the working folder", func() error { return os.Chdir("/") })
	return f.err
}

// overlay makes a folder of the host's writable until the node stops.
func (f *mounter) overlay(dir string) {
	upper, work := filepath.Join(runDir, "overlay", dir), filepath.Join(runDir, "overlay-work", dir)
	f.mkdir(upper, 0o755)
	f.mkdir(work, 0o700)
	f.mount("overlay", dir, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", dir, upper, work))
}

// mountSys shows the node its own links, and its own cgroup as the root.
func (f *mounter) mountSys(cgroup sandbox.Cgroup) {
	// A kubelet would find the host's cgroups in the mount table even if they were covered.
	f.do("unmount the host's /sys", func() error { return unix.Unmount("/sys", unix.MNT_DETACH) })
	f.mount("sysfs", "/sys", "sysfs", noPrograms, "")
	f.setReadOnly("/sys", false)
	if !slices.ContainsFunc(cgroup, func(g sandbox.Group) bool { return g.Mount == sandbox.CgroupRoot }) {
		f.mount("tmpfs", sandbox.CgroupRoot, "tmpfs", noPrograms, "mode=755")
	}
	for _, g := range cgroup {
		switch {
		case g.V2():
			f.mount("cgroup2", g.Mount, "cgroup2", noPrograms, "")
		case strings.HasPrefix(g.Controllers, "name="):
			f.mount("cgroup", g.Mount, "cgroup", noPrograms, "none,"+g.Controllers)
		default:
			f.mount("cgroup", g.Mount, "cgroup", noPrograms, g.Controllers)
			for controller := range strings.SplitSeq(g.Controllers, ",") {
				if link := filepath.Join(sandbox.CgroupRoot, controller); link != g.Mount {
					f.symlink(g.Mount, link)
				}
			}
		}
	}
}

// maskSysctls guards the settings that no namespace covers, and shows a kubelet
// the values that it would otherwise write or refuse to start without.
func (f *mounter) maskSysctls() {
	for _, dir := range []string{"/proc/sys/vm", "/proc/sys/kernel", "/proc/sys/fs"} {
		f.mount(dir, dir, "", unix.MS_BIND, "")
		f.setReadOnly(dir, false)
	}
	for name, value := range map[string]string{
		"vm/overcommit_memory":      "1",
		"vm/panic_on_oom":           "0",
		"kernel/panic":              "10",
		"kernel/panic_on_oops":      "1",
		"kernel/keys/root_maxkeys":  "1000000",
		"kernel/keys/root_maxbytes": "25000000",
	} {
		mask := filepath.Join(runDir, "sysctl", name)
		f.write(mask, []byte(value+"\n"), 0o644)
		f.mount(mask, filepath.Join("/proc/sys", name), "", unix.MS_BIND, "")
	}
}
