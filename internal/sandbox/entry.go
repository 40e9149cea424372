package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func relayedSignals() []os.Signal {
	return []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}
}

// Run runs a program behind the door, with this process's standard streams and
// the signals that it gets, and returns the exit code that a shell would. It must
// be the last thing that this process does: if there is nothing to enter, the
// program takes its place.
func (e *Entry) Run(args []string) (code int, err error) {
	if err := e.setEnvironment(); err != nil {
		return 0, err
	}
	if !e.Isolated {
		path, err := exec.LookPath(args[0])
		if err == nil {
			err = fmt.Errorf("exec: %q: %w", args[0], syscall.Exec(path, args, os.Environ()))
		}
		return cannotRun(err), nil
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, relayedSignals()...)
	defer signal.Stop(signals)
	relay, err := e.launch(args)
	if err != nil {
		return 0, err
	}
	defer relay.lifeline.Close()
	for {
		select {
		case s := <-signals:
			if typed := s == syscall.SIGINT || s == syscall.SIGQUIT; !typed || !inForeground() {
				_, _ = relay.lifeline.Write([]byte{byte(s.(syscall.Signal))})
			}
		case <-relay.ended:
			if len(relay.report) == 0 {
				// The box has ended, and all in it were killed.
				return 128 + int(syscall.SIGKILL), nil
			}
			if code, err := strconv.Atoi(string(relay.report)); err == nil {
				return code, nil
			}
			return 0, errors.New(string(relay.report))
		}
	}
}

func (e *Entry) setEnvironment() error {
	path := e.Path
	if inherited := os.Getenv("PATH"); inherited != "" {
		path += string(os.PathListSeparator) + inherited
	}
	err := os.Setenv("PATH", path)
	for _, entry := range e.Env {
		name, value, _ := strings.Cut(entry, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
}

// launch starts a relay in the namespaces, and closes the entry.
func (e *Entry) launch(args []string) (relay *helper, err error) {
	defer e.Close()
	cmd := self(launcherRole, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = WithoutProxies(os.Environ())
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The thread is changed for good, so it is never unlocked.
		runtime.LockOSThread()
		if err = e.enter(); err != nil {
			return
		}
		if relay, err = startHelper("command", cmd); err == nil {
			// A failure is in the report.
			_ = cmd.Wait()
		}
	}()
	<-done
	return relay, err
}

// enter moves the calling thread, and so what it forks, into the namespaces.
func (e *Entry) enter() error {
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
