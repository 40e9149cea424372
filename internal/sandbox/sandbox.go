// Package sandbox runs parts of this program in Linux namespaces and cgroups of
// their own, lets commands in, and sees that nothing is left when they end.
//
// A Go process cannot change most of its namespaces, so each part is the
// program started again in a role. Main must therefore come first in main.
package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Box says what to run in new network, mount and PID namespaces.
type Box struct {
	// Role names one of the roles that Main was given, which gets Config as JSON.
	Role   string
	Config any
	// Cgroup is the box's own. Run removes it, with those of any boxes further in.
	Cgroup Cgroup
	// Machine adds UTS, IPC and cgroup namespaces, with Cgroup as the root.
	Machine bool
	// Env is the whole environment.
	Env            []string
	Stdout, Stderr *os.File
	// Connect, if set, is called with a process of the box before the role starts.
	Connect func(pid int) error
	// Grace is how long the role has to return once its context has ended.
	Grace time.Duration
}

// Run returns the role's error once every process of the box is gone. When ctx
// ends, so does the role's context. The kernel kills the box if this process dies.
func Run(ctx context.Context, b Box) error {
	// The parent-death signal fires when the forking thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	h, err := b.start()
	if err != nil {
		return errors.Join(err, b.Cgroup.Remove())
	}
	if b.Connect != nil {
		err = b.Connect(h.cmd.Process.Pid)
	}
	cutOff := true
	if err == nil {
		h.configure(b.Config)
		cutOff = !h.await(ctx, b.Grace)
	}
	// The first process of a PID namespace takes all the others with it.
	_ = h.cmd.Process.Kill()
	// This comes before the wait, as it thaws processes that could not die.
	if removeErr := b.Cgroup.Remove(); removeErr != nil {
		return errors.Join(err, removeErr)
	}
	switch outcome := h.wait(); {
	case err != nil:
		return err
	case !cutOff:
		return outcome
	case b.Grace > 0:
		return fmt.Errorf("the %s did not stop within %s, and was killed", b.Role, b.Grace)
	}
	return nil
}

func (b Box) start() (*helper, error) {
	settings, err := json.Marshal(initSettings{Role: b.Role, Cgroup: b.Cgroup, Machine: b.Machine})
	if err != nil {
		return nil, err
	}
	cmd := self(initRole)
	cmd.Env = append(slices.Clone(b.Env), initVariable+"="+string(settings))
	cmd.Stdout, cmd.Stderr = b.Stdout, b.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		// A terminal's Ctrl-C then reaches only this process.
		Setsid:    true,
		Pdeathsig: syscall.SIGKILL,
	}
	if b.Machine {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC
	}
	h, err := startHelper(b.Role, cmd)
	if errors.Is(err, syscall.EPERM) {
		err = fmt.Errorf("%w: namespaces need CAP_SYS_ADMIN, so a container must be privileged", err)
	}
	return h, err
}

// WithoutProxies drops the variables that name a proxy, which nothing in a box
// could reach.
func WithoutProxies(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"http_proxy", "https_proxy", "all_proxy"}, strings.ToLower(name))
	})
}
