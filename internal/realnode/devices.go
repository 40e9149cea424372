package realnode

import (
	"errors"
	"math/bits"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	loopMajor = 7
	// spareLoops is how many loop devices may be made after a node has started.
	spareLoops = 128
)

// loopDevices says which loop devices a node gets. Nothing would add to its /dev
// when the kernel makes another, so it has their nodes in advance.
type loopDevices struct {
	count int
	// shift leaves minor numbers for partitions.
	shift int
}

func hostLoopDevices() loopDevices {
	// Without these files the driver has no devices yet, and its defaults.
	existing, _ := filepath.Glob("/sys/block/loop*")
	maxPartitions, _ := os.ReadFile("/sys/module/loop/parameters/max_part")
	return planLoopDevices(existing, string(maxPartitions))
}

func planLoopDevices(existing []string, maxPartitions string) loopDevices {
	partitions, _ := strconv.ParseUint(strings.TrimSpace(maxPartitions), 10, 16)
	// The kernel hands out the lowest free number.
	return loopDevices{count: len(existing) + spareLoops, shift: bits.Len64(partitions)}
}

// mountDev gives the node a /dev that has none of the host's disks or terminals.
func (f *mounter) mountDev(loops loopDevices) {
	f.mount("tmpfs", "/dev", "tmpfs", unix.MS_NOSUID, "mode=755")
	for name, number := range map[string]uint64{
		"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7),
		"random": unix.Mkdev(1, 8), "urandom": unix.Mkdev(1, 9), "tty": unix.Mkdev(5, 0),
	} {
		f.device(name, unix.S_IFCHR, 0o666, number)
	}
	// A kubelet watches the kernel's log for containers that run out of memory.
	f.device("kmsg", unix.S_IFCHR, 0o400, unix.Mkdev(1, 11))
	f.device("loop-control", unix.S_IFCHR, 0o600, unix.Mkdev(10, 237))
	for i := range loops.count {
		f.device("loop"+strconv.Itoa(i), unix.S_IFBLK, 0o600, unix.Mkdev(loopMajor, uint32(i<<loops.shift)))
	}
	f.mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620")
	f.mount("tmpfs", "/dev/shm", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "")
	f.mount("mqueue", "/dev/mqueue", "mqueue", noPrograms, "")
	for name, target := range map[string]string{
		"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2",
	} {
		f.symlink(target, "/dev/"+name)
	}
}

func (f *mounter) device(name string, kind, mode uint32, number uint64) {
	path := "/dev/" + name
	f.do("make "+path, func() error { return errors.Join(unix.Mknod(path, kind, int(number)), unix.Chmod(path, mode)) })
}
