package localcluster

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"unicode/utf8"
)

const (
	// ServeCommand is the subcommand that must run the plan on its standard input.
	ServeCommand = "serve"
	// ErrorPrefix begins the line in which that says why it has ended.
	ErrorPrefix = "local-cluster: "
)

// Start runs a plan in a process that outlives this one, and copies what that prints until the cluster is up.
func (r Remote) Start(ctx context.Context, p Plan) error {
	if !utf8.ValidString(p.Dir) {
		return notUTF8(p.Dir)
	}
	f := r.folder()
	// Finishing a deletion would take the output with it.
	claimed, err := claimFolder(f.dir)
	if err != nil {
		return err
	}
	if err := claimed.lock.Close(); err != nil {
		return err
	}
	exited, err := f.serve(p)
	if err != nil {
		return fmt.Errorf("start the cluster in the background: %w", err)
	}
	output, err := os.Open(f.path(outputFile))
	if err != nil {
		return err
	}
	defer output.Close()
	tail := &follower{lines: bufio.NewReader(output), progress: r.Progress}
	err = await(ctx, func() error {
		ended := closed(exited)
		answer, err := r.call(ctx, request{Operation: opState})
		switch tail.catchUp(); {
		case ended && tail.failure != "":
			return final{errors.New(tail.failure)}
		case ended:
			return final{fmt.Errorf("the cluster ended as it started (log: %s)", output.Name())}
		case err == nil && answer.Status.State == Running:
			return nil
		}
		return errors.New("the cluster is starting")
	})
	if ctx.Err() != nil {
		say(r.Progress, "The cluster goes on starting: 'local-cluster stop' stops it")
	}
	return err
}

func (f *folder) serve(p Plan) (exited chan struct{}, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// The plan has secrets, which a command line would show to every user.
	plan, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	output, err := os.OpenFile(f.path(outputFile), os.O_CREATE|os.O_WRONLY|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	cmd := exec.Command(self, ServeCommand, "--dir", p.Dir)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Dir = bytes.NewReader(plan), output, output, "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	exited = make(chan struct{})
	go func() {
		_ = cmd.Wait() // Its output says why.
		close(exited)
	}()
	return exited, nil
}

// follower copies the whole lines of a file that is being written.
type follower struct {
	lines            *bufio.Reader
	progress         io.Writer
	partial, failure string
}

func (f *follower) catchUp() {
	for {
		text, err := f.lines.ReadString('\n')
		if f.partial += text; err != nil {
			return
		}
		if failure, ok := strings.CutPrefix(f.partial, ErrorPrefix); ok {
			f.failure = strings.TrimSpace(failure)
		} else {
			_, _ = io.WriteString(f.progress, f.partial)
		}
		f.partial = ""
	}
}

// ForgetFailure is for a run in the foreground, after which LastFailure would be out of date.
func (h *Held) ForgetFailure() error { return os.RemoveAll(h.folder.path(outputFile)) }

// LastFailure is why the cluster in dir ended, if it did so by itself and in the background.
func LastFailure(dir string) string {
	output, err := os.Open((&folder{dir: dir}).path(outputFile))
	if err != nil {
		return ""
	}
	defer output.Close()
	tail := &follower{lines: bufio.NewReader(output), progress: io.Discard}
	tail.catchUp()
	return tail.failure
}
