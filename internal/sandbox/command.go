package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

const commandRole = "command"

// Run runs a program behind the door, with this process's standard streams and
// the signals that it gets, and returns the exit code that a shell would. It
// closes the entry.
func (e *Entry) Run(args []string) (code int, err error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)

	cmd := self(commandRole, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = e.environment(os.Environ())
	started, exited := make(chan error), make(chan error)
	go func() {
		// The thread is changed for good, so it is never unlocked, and ends with
		// this goroutine. It must outlive the command, whose parent it is.
		runtime.LockOSThread()
		err := e.enter()
		if err == nil {
			err = cmd.Start()
		}
		e.Close()
		if started <- err; err == nil {
			exited <- cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return 0, err
	}
	for {
		select {
		case s := <-signals:
			if typed := s == syscall.SIGINT || s == syscall.SIGQUIT; !typed || !inForeground() {
				_ = cmd.Process.Signal(s)
			}
		case err := <-exited:
			if cmd.ProcessState == nil {
				return 0, err
			}
			return exitCode(cmd.ProcessState.Sys().(syscall.WaitStatus)), nil
		}
	}
}

func (e *Entry) environment(env []string) []string {
	if e.Isolated {
		env = WithoutProxies(env)
	}
	path := e.Path
	if inherited := os.Getenv("PATH"); inherited != "" {
		path += string(os.PathListSeparator) + inherited
	}
	// Of two entries with one name, os/exec keeps the last.
	return append(append(env, e.Env...), "PATH="+path)
}

// enter moves the calling thread, and so what it forks, into the namespaces.
func (e *Entry) enter() error {
	if !e.Isolated {
		return nil
	}
	dir, _ := os.Getwd()
	// Threads that share a working folder cannot be in different mount namespaces.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return fmt.Errorf("enter the namespaces: %w", err)
	}
	for i, namespace := range e.namespaces {
		if err := unix.Setns(int(namespace.Fd()), 0); err != nil {
			return fmt.Errorf("enter the %s namespace: %w", namespaceKinds()[i], err)
		}
	}
	// If the folder does not exist in there, the command starts at the root.
	_ = unix.Chdir(dir)
	return nil
}

// inForeground reports whether a terminal sends its Ctrl-C to this process's
// group, and so to the command itself.
func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// runCommand becomes a program that dies with its parent. SysProcAttr.Pdeathsig
// cannot do that: it takes a parent in another PID namespace for a dead one.
func runCommand(args []string) (code int) {
	runtime.LockOSThread()
	path, err := exec.LookPath(args[0])
	if err == nil {
		err = unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0)
	}
	if err == nil {
		err = fmt.Errorf("exec: %q: %w", args[0], syscall.Exec(path, args, os.Environ()))
	}
	fmt.Fprintln(os.Stderr, err)
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 127
	}
	return 126
}
