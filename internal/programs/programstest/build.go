// Package programstest gives tests the project's own programs.
package programstest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/tropopause/tropopause/internal/version"
)

// Build puts the named programs of cmd/ in dir, as the checkout now makes them.
//
// Go caches no linked program, but leaves one alone that is up to date. So all
// tests link into one folder of the user's cache, in turn, and take copies.
func Build(dir string, names ...string) error {
	root, err := run("", "go", "list", "-m", "-f", "{{.Dir}}", version.Module)
	if err != nil {
		return err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	shared := filepath.Join(cache, "tropopause", "test-programs")
	if err := errors.Join(Touch(root, "go.mod", "go.sum", "cmd", "internal", "pkg"), os.MkdirAll(shared, 0o755)); err != nil {
		return err
	}
	folder, err := os.Open(shared)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", shared, err)
	}
	build := []string{"build", "-ldflags=-s -w", "-o", shared}
	for _, name := range names {
		build = append(build, "./cmd/"+name)
	}
	// A link that is killed must not leave a short program that looks up to date.
	unfinished := filepath.Join(shared, "unfinished")
	if _, err := os.Stat(unfinished); err == nil {
		if err := empty(shared); err != nil {
			return err
		}
	}
	if err := os.WriteFile(unfinished, nil, 0o644); err != nil {
		return err
	}
	if _, err := run(root, "go", build...); err != nil {
		return err
	}
	if err := os.Remove(unfinished); err != nil {
		return err
	}
	target, err := filepath.Abs(dir)
	if err == nil {
		// If this process wrote the copies, a child that it was starting could hold one open, and so unable to run.
		_, err = run(shared, "cp", slices.Concat(names, []string{target})...)
	}
	return err
}

func empty(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
	}
	return err
}

// Touch makes a cached result depend on files under root: go test notes those
// that a running test looks at, but not those of its children.
func Touch(root string, names ...string) error {
	for _, name := range names {
		err := filepath.WalkDir(filepath.Join(root, name), func(path string, _ fs.DirEntry, err error) error {
			if err == nil {
				_, err = os.Stat(path)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func run(dir, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}
