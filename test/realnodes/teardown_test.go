//go:build realnodes

package realnodes

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/loopdevice/losetuptest"
)

// process is one process of this machine. Its start time tells it from a later
// one with the same ID.
type process struct{ id, parent, name, started string }

func (p process) path(name string) string { return filepath.Join("/proc", p.id, name) }

// readProcess reports false for one that has ended.
func readProcess(id string) (process, bool) {
	stat, err := os.ReadFile(filepath.Join("/proc", id, "stat"))
	end := strings.LastIndexByte(string(stat), ')')
	if err != nil || end < 0 {
		return process{}, false
	}
	_, name, _ := strings.Cut(string(stat[:end]), "(")
	fields := strings.Fields(string(stat[end+1:]))
	return process{id: id, parent: fields[1], name: name, started: fields[19]}, fields[0] != "Z"
}

// processes returns the descendants of local-cluster up, parents first.
func (c *cluster) processes(t *testing.T) []process {
	t.Helper()
	children := map[string][]process{}
	for _, entry := range must(os.ReadDir("/proc"))(t) {
		if p, ok := readProcess(entry.Name()); ok {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	all := children[strconv.Itoa(c.up.Process.Pid)]
	for i := 0; i < len(all); i++ {
		all = append(all, children[all[i].id]...)
	}
	return all
}

// footprint is what a running cluster has on this machine. A namespace lasts only
// while a process or a mount holds it, so those stand for the namespaces too.
type footprint struct {
	dir       string
	processes []process
	// cgroups are the folders of the topmost groups that are not the test's own.
	cgroups sets.Set[string]
	disks   []string
}

func (c *cluster) footprint(t *testing.T) footprint {
	t.Helper()
	f := footprint{dir: c.dir, processes: c.processes(t), cgroups: sets.New[string](), disks: c.diskFiles(t)}
	names := sets.New[string]()
	for _, p := range f.processes {
		names.Insert(p.name)
		if p.name == "workload" {
			f.cgroups.Insert(cgroupTrees(t, p)...)
		}
	}
	// The checks below must have something to find.
	equal(t, "programs that are not running", []string{}, sets.List(sets.New("kube-apiserver", "kubelet", "containerd", "workload").Difference(names)))
	if f.cgroups.Len() == 0 {
		t.Error("the cluster has no cgroup of its own")
	}
	for _, disk := range f.disks {
		equal(t, "the devices of "+disk, 1, len(losetuptest.DevicesOf(t, disk)))
	}
	equal(t, "loop devices, with the kubelet's, which no kill frees", len(f.disks)+1, loopDevicesOf(t, f.disks))
	succeeds(t, f.checkMachine(t))
	return f
}

// loopDevicesOf counts the devices of disks, even deleted ones, and those that the
// kubelet stacks on them. Both have the volume's name in their file's path.
func loopDevicesOf(t *testing.T, disks []string) (count int) {
	for _, path := range must(filepath.Glob("/sys/block/loop*/loop/backing_file"))(t) {
		// Another program's device may go at any time.
		backing, _ := os.ReadFile(path)
		for _, disk := range disks {
			if strings.Contains(string(backing), strings.TrimSuffix(filepath.Base(disk), ".img")) {
				count++
			}
		}
	}
	return count
}

// cgroupTrees returns, for each hierarchy, where a process's path parts from the test's.
func cgroupTrees(t *testing.T, p process) (trees []string) {
	t.Helper()
	own := strings.Fields(string(must(os.ReadFile("/proc/self/cgroup"))(t)))
	for i, line := range strings.Fields(string(must(os.ReadFile(p.path("cgroup")))(t))) {
		if line == own[i] {
			continue
		}
		path := func(line string) []string { return strings.Split(strings.SplitN(line, ":", 3)[2], "/") }
		theirs, ours, shared := path(line), path(own[i]), 0
		for shared < min(len(ours), len(theirs)-1) && ours[shared] == theirs[shared] {
			shared++
		}
		// Version 2 is mounted at the top, and version 1 a level below.
		for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/*"} {
			trees = append(trees, must(filepath.Glob(mount+strings.Join(theirs[:shared+1], "/")))(t)...)
		}
	}
	return trees
}

// checkMachine wants nothing of the cluster in the machine's own namespaces, which
// holds while it runs too.
func (f footprint) checkMachine(t *testing.T) error {
	var problems []error
	for line := range strings.Lines(string(must(os.ReadFile("/proc/self/mountinfo"))(t))) {
		if strings.Contains(line, f.dir) {
			problems = append(problems, fmt.Errorf("the machine has the mount %s", line))
		}
	}
	if slices.ContainsFunc(must(net.Interfaces())(t), func(link net.Interface) bool { return link.Name == localcloud.Bridge }) {
		problems = append(problems, errors.New("the machine has the sandbox's bridge"))
	}
	return errors.Join(problems...)
}

func (f footprint) checkGone(t *testing.T) error {
	problems := []error{f.checkMachine(t)}
	for _, p := range f.processes {
		if now, ok := readProcess(p.id); ok && now.started == p.started {
			problems = append(problems, fmt.Errorf("process %s, %s, is left", p.id, p.name))
		}
	}
	for dir := range f.cgroups {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			problems = append(problems, fmt.Errorf("the cgroup %s is left", dir))
		}
	}
	// A stacked device would keep the one below it.
	for _, disk := range f.disks {
		if devices := losetuptest.DevicesOf(t, disk); len(devices) > 0 {
			problems = append(problems, fmt.Errorf("%s is still on %v", disk, devices))
		}
	}
	return errors.Join(problems...)
}

// stop wants all to be gone by the time that local-cluster exits.
func (c *cluster) stop(t *testing.T) {
	f := c.footprint(t)
	c.end(t, syscall.SIGINT)
	equal(t, "the exit code", 0, c.up.ProcessState.ExitCode())
	succeeds(t, f.checkGone(t))
}

// crash wants all to go with no further command.
func (c *cluster) crash(t *testing.T) {
	f := c.footprint(t)
	c.end(t, syscall.SIGKILL)
	eventually(t, func() error { return f.checkGone(t) })
}

func (c *cluster) end(t *testing.T, signal os.Signal) {
	t.Helper()
	succeeds(t, c.up.Process.Signal(signal))
	eventually(t, func() error { return differs("local-cluster has ended", true, c.hasEnded()) })
}
