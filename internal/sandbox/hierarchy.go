package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/mount-utils"
)

// CgroupRoot is where cgroups are mounted.
const CgroupRoot = "/sys/fs/cgroup"

// Group is a cgroup in one hierarchy.
type Group struct {
	// Mount is where the hierarchy is mounted.
	Mount string
	// Controllers names a v1 hierarchy, as in "cpu,cpuacct" or "name=systemd".
	// It is empty for v2.
	Controllers string
	Dir         string
}

// V2 reports whether the group is in the unified hierarchy.
func (g Group) V2() bool { return g.Controllers == "" }

// ownCgroup returns the groups that this process is in.
func ownCgroup() (Cgroup, error) {
	mounts, err := mount.ParseMountInfo("/proc/self/mountinfo")
	if err != nil {
		return nil, fmt.Errorf("find the cgroups: %w", err)
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, fmt.Errorf("find the cgroups: %w", err)
	}
	return locate(string(membership), mounts), nil
}

// locate finds the groups of a /proc/PID/cgroup file. It leaves out hierarchies
// that are not mounted in the usual place, as a kubelet would.
func locate(membership string, mounts []mount.MountInfo) (own Cgroup) {
	mounts = visibleCgroupMounts(mounts)
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) != 3 {
			continue
		}
		controllers, path := fields[1], fields[2]
		first, _, _ := strings.Cut(controllers, ",")
		i := slices.IndexFunc(mounts, func(m mount.MountInfo) bool {
			if controllers == "" {
				return m.FsType == "cgroup2"
			}
			return m.FsType == "cgroup" && slices.Contains(m.SuperOptions, first)
		})
		if i < 0 {
			continue
		}
		// In a container, only a part of the hierarchy may be mounted.
		if below, err := filepath.Rel(mounts[i].Root, path); err == nil && filepath.IsLocal(below) {
			own = append(own, Group{Mount: mounts[i].MountPoint, Controllers: controllers, Dir: filepath.Join(mounts[i].MountPoint, below)})
		}
	}
	return own
}

func visibleCgroupMounts(mounts []mount.MountInfo) (visible []mount.MountInfo) {
	for _, m := range mounts {
		if m.MountPoint == CgroupRoot && m.FsType == "cgroup2" {
			visible = []mount.MountInfo{m}
			break
		}
		if filepath.Dir(m.MountPoint) == CgroupRoot {
			visible = append(visible, m)
		}
	}
	return visible
}

// parents picks where to make new groups: under our own, so that the limits on
// this process hold for them too.
func (c Cgroup) parents() (Cgroup, error) {
	if len(c) == 1 && c[0].V2() {
		parent, err := c[0].nearestDelegating()
		return Cgroup{parent}, err
	}
	var present []string
	for _, g := range c {
		present = append(present, strings.Split(g.Controllers, ",")...)
	}
	if missing := lacking(present, "cpu", "cpuacct", "cpuset", "memory", "devices", "pids"); len(missing) > 0 {
		return nil, fmt.Errorf("a kubelet needs the cgroup controllers %s, which are not mounted under %s", strings.Join(missing, ", "), CgroupRoot)
	}
	return c, nil
}

// nearestDelegating climbs to a v2 group that gives its children what a kubelet
// needs. Our own seldom does, as a group that has processes may not.
func (g Group) nearestDelegating() (Group, error) {
	for ; ; g.Dir = filepath.Dir(g.Dir) {
		file := filepath.Join(g.Dir, subtreeFile)
		enabled, err := os.ReadFile(file)
		if err != nil {
			return g, err
		}
		missing := lacking(strings.Fields(string(enabled)), "cpu", "memory", "pids")
		if len(missing) == 0 {
			return g, nil
		}
		if g.Dir == g.Mount {
			return g, fmt.Errorf("a kubelet needs the cgroup controllers %s: enable them with: echo +%s > %s",
				strings.Join(missing, ", "), strings.Join(missing, " +"), file)
		}
	}
}

func lacking(present []string, wanted ...string) []string {
	return slices.DeleteFunc(wanted, func(name string) bool { return slices.Contains(present, name) })
}
