//go:build realnodes

package command

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func read(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

// footprint is what a running cluster has on the host. Other clusters may be
// running, so each thing is known by more than a number that could be reused.
type footprint struct {
	// processes and loops map a folder of /proc or /sys to its identity.
	processes, loops map[string]string
	cgroups          []string
	janitor          int
}

// processInfo is empty for a process that has ended.
func processInfo(dir string) (parent, started string) {
	stat := read(dir + "/stat")
	fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:])
	if len(fields) < 20 || fields[0] == "Z" {
		return "", ""
	}
	return "/proc/" + fields[1], fields[19]
}

// loopIdentity is empty for a device that is free.
func loopIdentity(dir string) string {
	if _, err := os.Stat(dir + "/loop"); err != nil {
		return ""
	}
	return "attachment " + read(dir+"/diskseq")
}

// footprint needs the names of the cluster's volumes, as a kubelet's loop
// devices are known only by those.
func (r *running) footprint(volumes ...string) footprint {
	r.t.Helper()
	f := footprint{processes: map[string]string{}, loops: map[string]string{}}
	all, _ := filepath.Glob("/proc/[0-9]*")
	children := map[string][]string{}
	for _, dir := range all {
		parent, _ := processInfo(dir)
		children[parent] = append(children[parent], dir)
	}
	var name string
	for queue := []string{fmt.Sprint("/proc/", r.cmd.Process.Pid)}; len(queue) > 0; queue = append(queue[1:], children[queue[0]]...) {
		dir := queue[0]
		if _, started := processInfo(dir); started != "" {
			f.processes[dir] = started
		}
		switch role, _, _ := strings.Cut(read(dir+"/cmdline"), "\x00"); role {
		case "tropopause:janitor":
			f.janitor, _ = strconv.Atoi(filepath.Base(dir))
		case "tropopause:sandbox":
			name = regexp.MustCompile(`tropopause-\w+-\w+`).FindString(read(dir + "/cgroup"))
		}
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ os.DirEntry, _ error) error {
		if filepath.Base(path) == name {
			f.cgroups = append(f.cgroups, path)
		}
		return nil
	})
	if f.janitor == 0 || len(f.cgroups) == 0 {
		r.t.Fatalf("the janitor or the cgroups were not found: %+v", f)
	}
	loops, _ := filepath.Glob("/sys/block/loop*")
	for _, dir := range loops {
		file := read(dir + "/loop/backing_file")
		if slices.ContainsFunc(append(volumes, r.dir), func(ours string) bool { return strings.Contains(file, ours) }) {
			f.loops[dir] = loopIdentity(dir)
		}
	}
	return f
}

func (f footprint) checkNoProcesses() (left error) {
	for dir, identity := range f.processes {
		if _, started := processInfo(dir); started == identity {
			left = errors.Join(left, fmt.Errorf("%s is left: %q", dir, read(dir+"/cmdline")))
		}
	}
	return left
}

// checkGone covers namespaces too: with no process, only a mount could keep
// one, and hostState has the mounts.
func (f footprint) checkGone() error {
	left := f.checkNoProcesses()
	for dir, identity := range f.loops {
		if loopIdentity(dir) == identity {
			left = errors.Join(left, fmt.Errorf("%s is left", dir))
		}
	}
	for _, dir := range f.cgroups {
		if _, err := os.Stat(dir); err == nil {
			left = errors.Join(left, fmt.Errorf("%s is left", dir))
		}
	}
	return left
}

// hostState is what a kubelet, kube-proxy or containerd would change on a machine of its own.
func hostState() map[string]string {
	state := map[string]string{}
	for _, path := range []string{
		"/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/machine-id",
		"/proc/sys/kernel/hostname", "/proc/sys/kernel/panic", "/proc/sys/kernel/panic_on_oops", "/proc/sys/vm/overcommit_memory",
		"/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv4/conf/all/route_localnet", "/proc/net/route",
		"/proc/sys/net/netfilter/nf_conntrack_max", "/sys/module/nf_conntrack/parameters/hashsize",
	} {
		state[path] = read(path)
	}
	for _, path := range []string{
		"/etc/kubernetes", "/etc/cni", "/var/lib/kubelet", "/var/lib/cni", "/var/lib/containerd", "/var/log/pods", "/opt/containerd",
		"/usr/libexec/kubernetes", "/run/containerd", "/run/netns", "/run/tropopause", "/dev/disk/by-id",
	} {
		entries, err := os.ReadDir(path)
		state[path] = fmt.Sprint(entries, err)
	}
	for mount := range strings.Lines(read("/proc/self/mountinfo")) {
		// Other packages' tests mount in their own temporary folders.
		if !strings.Contains(mount, " "+os.TempDir()+"/") || strings.Contains(mount, "TestRealNodes") {
			state["mount "+strings.Fields(mount)[4]] += "mounted "
		}
	}
	links, _ := net.Interfaces()
	state["links"] = fmt.Sprint(links)
	return state
}
