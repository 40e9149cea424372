package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	initRole     = "init"
	initVariable = "TROPOPAUSE_SANDBOX_INIT"
)

type initSettings struct {
	Role    string
	Cgroup  Cgroup
	Machine bool
}

// runInit is the first process of a box. It must reap every orphan, which would
// rob os/exec of its children, and so the role gets a process of its own.
func runInit() (code int, err error) {
	var s initSettings
	if err := errors.Join(json.Unmarshal([]byte(os.Getenv(initVariable)), &s), os.Unsetenv(initVariable)); err != nil {
		return 0, fmt.Errorf("read %s: %w", initVariable, err)
	}
	// The cgroup namespace is this thread's alone, and passes to what it forks.
	runtime.LockOSThread()
	if err := s.isolate(); err != nil {
		return 0, err
	}
	child, err := forkSelf(s.Role)
	if err != nil {
		return 0, err
	}
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if pid == child {
			return exitCode(status), nil
		}
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return 0, fmt.Errorf("wait for the %s: %w", s.Role, err)
		}
	}
}

func (s initSettings) isolate() error {
	if err := s.Cgroup.join(); err != nil {
		return err
	}
	if s.Machine {
		if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
			return fmt.Errorf("make a cgroup namespace: %w", err)
		}
	}
	if err := s.Cgroup.vacate(); err != nil {
		return err
	}
	// Nothing that is mounted here shows outside, and what is unmounted there is not kept busy.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("part the mounts from the host's: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	return nil
}

// exitCode is what a shell would report.
func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
