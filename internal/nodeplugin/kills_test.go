//go:build realnodes

package nodeplugin

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
)

const (
	toolVariable   = "TROPOPAUSE_TEST_TOOL"
	writesVariable = "TROPOPAUSE_TEST_WRITES"
)

// standIn runs the real tool. When the tool has had its number of writes to the disk and begins another, both are killed.
func standIn(name string) error {
	writes, err := strconv.Atoi(os.Getenv(writesVariable))
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	cmd := &exec.Cmd{Path: os.Getenv(toolVariable), Args: append([]string{name}, os.Args[1:]...), SysProcAttr: &syscall.SysProcAttr{Ptrace: true}}
	if err := cmd.Start(); err != nil {
		return err
	}
	for pid := cmd.Process.Pid; ; {
		var state unix.WaitStatus
		if _, err := unix.Wait4(pid, &state, 0, nil); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return err
		}
		switch {
		case state.Exited():
			os.Exit(state.ExitStatus())
		case state.Signaled():
			return unix.Kill(os.Getpid(), unix.SIGKILL)
		case state.StopSignal() == unix.SIGTRAP:
			err = unix.PtraceSetOptions(pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL)
		case beginsWrite(pid):
			writes--
		}
		if writes < 0 {
			err = unix.Kill(pid, unix.SIGKILL)
		} else if err == nil {
			err = unix.PtraceSyscall(pid, 0)
		}
		if err != nil {
			return err
		}
	}
}

func beginsWrite(pid int) bool {
	var info struct {
		op         uint8
		_          [23]byte
		call, file uint64
	}
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(pid), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	if errno != 0 || info.op != unix.PTRACE_SYSCALL_INFO_ENTRY || info.call != unix.SYS_PWRITE64 && info.call != unix.SYS_WRITE && info.call != unix.SYS_PWRITEV {
		return false
	}
	file, err := os.Stat(fmt.Sprintf("/proc/%d/fd/%d", pid, info.file))
	return err == nil && file.Mode()&os.ModeDevice != 0 && file.Mode()&os.ModeCharDevice == 0
}

// killAtWrites stages one new disk after another, and kills the tool later each time, until it gets to finish.
// Each stage is then repeated, and checked.
func killAtWrites(t *testing.T, tool, kind string, prepare func(*machine) *disk, check func(*disk)) {
	path, err := tools.Find(tool)
	must(t, err)
	self, err := os.Executable()
	must(t, err)
	m, bin, c := newMachine(t), t.TempDir(), capability(kind, readWriteOnce)
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	t.Setenv(toolVariable, path)
	killedAfter := func(writes int) bool {
		t.Logf("%s gets %d writes", tool, writes)
		d := prepare(m)
		t.Setenv(writesVariable, strconv.Itoa(writes))
		must(t, os.Symlink(self, filepath.Join(bin, tool)))
		err := d.stage(c)
		must(t, os.Remove(filepath.Join(bin, tool)))
		if err != nil {
			wantError(t, err, codes.Internal, tool+" was killed")
		}
		must(t, d.stage(c))
		check(d)
		must(t, d.unstage())
		if kind == "ext4" {
			d.run(tools.E2fsck, "-f", "-n")
		}
		must(t, errors.Join(d.loop.Close(), os.Remove(d.file)))
		return err != nil
	}
	// The first and last writes are those of the superblock, so each of them is tried, and a sample of the rest.
	const ends = 8
	last, beyond := -1, 0
	for ; killedAfter(beyond); beyond += 1 + beyond/ends*beyond/2 {
		last = beyond
	}
	for beyond-last > 1 {
		if middle := (last + beyond) / 2; killedAfter(middle) {
			last = middle
		} else {
			beyond = middle
		}
	}
	if last < 1 {
		t.Fatalf("%s was never killed between two writes", tool)
	}
	for writes := max(ends, last-ends); writes < last; writes++ {
		killedAfter(writes)
	}
}

func TestAKillInTheMiddleOfAFormat(t *testing.T) {
	for kind, size := range map[string]int64{"ext4": 160 * mib, "xfs": 320 * mib} {
		t.Run(kind, func(t *testing.T) {
			killAtWrites(t, "mkfs."+kind, kind, func(m *machine) *disk { return m.newDisk(size) }, func(d *disk) { writeData(t, d.staging) })
		})
	}
}

func TestAKillInTheMiddleOfGrowth(t *testing.T) {
	for _, tool := range []string{tools.E2fsck, tools.Resize2fs} {
		t.Run(tool, func(t *testing.T) {
			if hasSysResource(t) {
				rerunWithoutSysResource(t)
				return
			}
			killAtWrites(t, tool, "ext4", func(m *machine) *disk {
				d := m.newDisk(64 * mib)
				must(t, d.stage(capability("ext4", readWriteOnce)))
				writeData(t, d.staging)
				must(t, d.unstage())
				d.resize(300 * mib)
				return d
			}, func(d *disk) {
				wantData(t, d.staging)
				d.wantGrownTo(300 * mib)
			})
		})
	}
}

func TestGrowthThatFails(t *testing.T) {
	if hasSysResource(t) {
		rerunWithoutSysResource(t)
		return
	}
	d, c := newMachine(t).newDisk(16*mib), capability("ext4", readWriteOnce)
	must(t, d.stage(c))
	writeData(t, d.staging)
	must(t, d.unstage())
	d.resize(32 * mib)

	replaceTool(t, tools.Resize2fs, "exit 1")
	must(t, d.stage(c))
	wantData(t, d.staging)
	must(t, d.unstage())

	// Once another node has mounted the disk, its damage is no longer known to be from our growth.
	replaceTool(t, tools.Resize2fs, "kill -9 $$")
	wantError(t, d.stage(c), codes.Internal, "resize2fs was killed")
	for _, edit := range []string{"set_super_value mtime 20200101", "clri <2>"} {
		d.run("debugfs", "-w", "-R", edit)
	}
	wantError(t, d.stage(c), codes.FailedPrecondition, "not safe to repair unattended")
}

// rerunWithoutSysResource runs the test in a process that cannot grow ext4 while it is mounted.
func rerunWithoutSysResource(t *testing.T) {
	// The thread ends with the test, and takes its loss of the capability with it.
	runtime.LockOSThread()
	must(t, unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_RESOURCE, 0, 0, 0))
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	must(t, cmd.Run())
}

// A tool may outlive the plugin that started it. The next plugin must keep off the disk until the tool has ended.
func TestAToolKeepsTheDiskLocked(t *testing.T) {
	d, c := newMachine(t, briefly).newDisk(16*mib), capability("", readWriteOnce)
	gate := filepath.Join(t.TempDir(), "gate")
	must(t, unix.Mkfifo(gate, 0o600))
	opener, err := os.OpenFile(gate, os.O_RDWR, 0)
	must(t, err)
	defer opener.Close()
	script := replaceTool(t, tools.MkfsExt4, "exec 4<"+gate+"; cat <&4 >/dev/null 2>&1 & exit 1")
	wantError(t, d.stage(c), codes.Internal, "exited with status 1")
	must(t, os.Remove(script))

	d.untouchedBy(func() { wantError(t, d.stage(c), codes.Aborted, "locked by another process") })
	must(t, opener.Close())
	eventually(t, "the volume is staged", func() bool { return d.stage(c) == nil })
}
