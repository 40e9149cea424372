package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// fromPython makes a Python environment at prefix, and returns a link under
// staging to its program. An environment holds its own path and cannot be moved,
// so the link's arrival is what says that it is whole.
func (f finder) fromPython(ctx context.Context, p program, prefix, staging, log string) ([]string, error) {
	// With no link to it, whatever is there was left by a killed install.
	if err := os.RemoveAll(prefix); err != nil {
		return nil, err
	}
	if err := f.makeEnvironment(ctx, p.python, prefix, log); err != nil {
		return nil, err
	}
	path, link := filepath.Join(prefix, "bin", p.name), filepath.Join(staging, p.name)
	if !Executable(path) {
		return nil, fmt.Errorf("%s has no %s (log: %s)", p.python[0], p.name, log)
	}
	return []string{link}, os.Symlink(path, link)
}

func (f finder) makeEnvironment(ctx context.Context, packages []string, prefix, log string) error {
	if conda, ok := findConda(); ok {
		f.say("Installing %s from conda-forge with %s", strings.Join(packages, ", "), filepath.Base(conda))
		return f.run(ctx, log, conda, condaCreate(prefix, packages...)...)
	}
	python, err := exec.LookPath("python3")
	if err != nil {
		return errors.New("it needs micromamba, mamba, conda or python3, and none is on the PATH: install one")
	}
	f.say("Installing %s with pip", strings.Join(packages, ", "))
	if err := f.run(ctx, log, python, "-m", "venv", prefix); err != nil {
		return fmt.Errorf("make a Python environment, which needs the venv module: %w", err)
	}
	return f.run(ctx, log, filepath.Join(prefix, "bin", "pip"), append([]string{"install", "--no-input"}, packages...)...)
}
