// Package customise writes an instance's file assets and runs its hooks, wherever
// that instance's root is.
package customise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/internal/programs"
)

// A failure shows this much of the end of the output.
const (
	shownLines = 20
	shownBytes = 4 << 10
)

// Place is where a hook runs.
type Place struct {
	// Root is the working folder.
	Root   string
	LogDir string
	// Env is added to the process's environment, and Path to the front of its PATH.
	Env  []string
	Path string
}

// RunHook waits for a hook, and ends whatever that leaves running. An error shows its output.
func RunHook(ctx context.Context, hook shape.Step, at Place) error {
	log := filepath.Join(at.LogDir, "hook-"+hook.Name+".log")
	if err := os.Remove(log); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	path := at.Path + string(os.PathListSeparator) + cmp.Or(os.Getenv("PATH"), "/usr/bin:/bin")
	program, err := lookUp(hook.Command[0], path)
	var child *process.Process
	if err == nil {
		child, err = start(ctx, process.Command{
			Name: "it", Path: program, Args: hook.Command[1:], Dir: at.Root, Log: log,
			Env: slices.Concat(at.Env, []string{"PATH=" + path, "TROPOPAUSE_ROOT=" + at.Root}),
		})
	}
	if err != nil {
		return fmt.Errorf("the hook %s cannot run: %w", hook.Name, err)
	}
	var outcome string
	select {
	case <-child.Done():
		if child.Status() == nil {
			return nil
		}
		outcome = "failed (" + child.Status().Error() + ")"
	case <-time.After(hook.Timeout):
		outcome, err = "was killed at its timeout of "+hook.Timeout.String(), child.Kill()
	case <-ctx.Done():
		return errors.Join(context.Cause(ctx), child.Kill())
	}
	return errors.Join(fmt.Errorf("the hook %s %s, with %s (log: %s)", hook.Name, outcome, outputOf(log), log), err)
}

// start waits out a program that is busy. A file asset is so for a moment if another
// instance's child was forked while it was open for writing.
func start(ctx context.Context, command process.Command) (*process.Process, error) {
	for tries := 100; ; tries-- {
		child, err := process.Start(command)
		if !errors.Is(err, syscall.ETXTBSY) || tries == 0 || ctx.Err() != nil {
			return child, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func lookUp(name, path string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, dir := range filepath.SplitList(path) {
		if program := filepath.Join(dir, name); filepath.IsAbs(program) && programs.Executable(program) {
			return program, nil
		}
	}
	if strings.ContainsFunc(name, unicode.IsSpace) {
		return "", errors.New(`the command's first item is no program: give each argument an item of its own, or use [sh, -c, "..."]`)
	}
	return "", fmt.Errorf("%q is not on the PATH", name)
}

// outputOf quotes the end of a log, so that it cannot drive a terminal.
func outputOf(path string) string {
	log, err := os.Open(path)
	if err != nil {
		return "output that cannot be read"
	}
	defer log.Close()
	size, _ := log.Seek(0, io.SeekEnd)
	tail, _ := io.ReadAll(io.NewSectionReader(log, max(0, size-shownBytes), shownBytes))
	lines := strings.Split(strings.TrimSpace(string(tail)), "\n")
	if lines[0] == "" {
		return "no output"
	}
	return fmt.Sprintf("the output %q", strings.Join(lines[max(0, len(lines)-shownLines):], "\n"))
}
