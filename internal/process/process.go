// Package process runs child programs that never outlive their parent, and
// holds the ports and locks that they need.
package process

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
)

const defaultGrace = 10 * time.Second

// Command says what to run.
type Command struct {
	// Name is what errors call the child.
	Name string
	Path string
	Args []string
	// Env is added to the parent's environment.
	Env []string
	// Dir is the working folder, if not the parent's.
	Dir string
	// Log is the file to which the child's output is appended.
	Log string
	// Grace is the time from SIGTERM to SIGKILL. Zero means ten seconds.
	Grace time.Duration
}

// Process is a child in a process group of its own, so that a terminal's
// Ctrl-C reaches only the parent, which then stops its children in order.
type Process struct {
	command  Command
	child    *os.Process
	logStart int64
	stopping atomic.Bool
	done     chan struct{}
	// Both are set before done is closed.
	waitErr error
	asked   bool
}

// Start runs a child. On Linux the kernel kills it if this process dies.
func Start(c Command) (*Process, error) {
	log, err := os.OpenFile(c.Log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the log of %s: %w", c.Name, err)
	}
	defer log.Close()
	p := &Process{command: c, done: make(chan struct{})}
	if p.logStart, err = log.Seek(0, io.SeekEnd); err != nil {
		return nil, fmt.Errorf("open the log of %s: %w", c.Name, err)
	}
	cmd := exec.Command(c.Path, c.Args...)
	cmd.Env, cmd.Dir = append(os.Environ(), c.Env...), c.Dir
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = childAttributes()

	started := make(chan error)
	go p.supervise(cmd, started)
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", c.Name, err)
	}
	return p, nil
}

func (p *Process) supervise(cmd *exec.Cmd, started chan<- error) {
	// The parent-death signal fires when the forking thread ends, not the
	// process. Holding the thread keeps the runtime from ending it early.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Start()
	p.child = cmd.Process
	started <- err
	if err != nil {
		return
	}
	p.waitErr = cmd.Wait()
	p.asked = p.stopping.Load()
	// A group's ID is not reused while it has members, so this reaches only
	// what the child left behind. Usually that is nothing, which is an error.
	_ = syscall.Kill(-p.child.Pid, syscall.SIGKILL)
	close(p.done)
}

// Done is closed when the child has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for a child that is meant to finish, and explains a failure.
func (p *Process) Wait() error {
	<-p.done
	if p.waitErr == nil {
		return nil
	}
	return p.explainExit()
}

// Status is how a child that has exited did so: nil, or a text such as "exit status 3".
func (p *Process) Status() error {
	<-p.done
	return p.waitErr
}

// Err explains, in one line, an exit that Stop did not ask for. It is nil while
// the child runs.
func (p *Process) Err() error {
	select {
	case <-p.done:
		if !p.asked {
			return p.explainExit()
		}
	default:
	}
	return nil
}

// Stop ends the child with SIGTERM, then SIGKILL, and returns when it is gone.
// It may be called again.
func (p *Process) Stop() error {
	p.stopping.Store(true)
	if err := p.signal(syscall.SIGTERM); err != nil {
		return err
	}
	grace := p.command.Grace
	if grace == 0 {
		grace = defaultGrace
	}
	select {
	case <-p.done:
		return nil
	case <-time.After(grace):
		return p.Kill()
	}
}

// Kill ends the child as a power cut would, and returns when it is gone.
func (p *Process) Kill() error {
	p.stopping.Store(true)
	if err := p.signal(syscall.SIGKILL); err != nil {
		return err
	}
	<-p.done
	return nil
}

func (p *Process) signal(s syscall.Signal) error {
	if err := p.child.Signal(s); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("stop %s: %w", p.command.Name, err)
	}
	return nil
}
