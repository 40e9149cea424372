package programs

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/tropopause/tropopause/internal/process"
)

const progressInterval = 5 * time.Second

func findConda() (string, bool) {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, true
		}
	}
	return "", false
}

// fromConda installs a program's package under staging, and returns every
// known program that came with it.
func (f finder) fromConda(ctx context.Context, conda string, p program, staging, log string) ([]string, error) {
	tool, prefix := filepath.Base(conda), filepath.Join(staging, "env")
	f.say("Installing %s %s from conda-forge with %s", p.condaPackage, p.version, tool)
	child, err := process.Start(process.Command{
		Name: tool,
		Path: conda,
		// Copies, unlike links, outlive a cleaning of the tool's own cache.
		Args: []string{
			"create", "--yes", "--copy", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", p.condaPackage + "==" + p.version,
		},
		Log: log,
	})
	if err != nil {
		return nil, err
	}
	if err := f.await(ctx, child); err != nil {
		return nil, err
	}
	var staged []string
	for _, other := range catalog(f.sites) {
		if other.condaPackage != p.condaPackage {
			continue
		}
		path := filepath.Join(prefix, "bin", other.name)
		if !Executable(path) {
			return nil, fmt.Errorf("conda-forge's %s has no %s (log: %s)", p.condaPackage, other.name, log)
		}
		staged = append(staged, path)
	}
	return staged, nil
}

func (f finder) await(ctx context.Context, child *process.Process) error {
	start := time.Now()
	for {
		select {
		case <-child.Done():
			return child.Wait()
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), child.Stop())
		case <-time.After(progressInterval):
			f.say("  still installing (%s)", time.Since(start).Round(time.Second))
		}
	}
}
