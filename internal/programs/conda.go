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
	prefix := filepath.Join(staging, "env")
	f.say("Installing %s %s from conda-forge with %s", p.condaPackage, p.version, filepath.Base(conda))
	if err := f.run(ctx, log, conda, condaCreate(prefix, p.condaPackage+"=="+p.version)...); err != nil {
		return nil, err
	}
	var staged []string
	for _, other := range catalog(f.sites, p.version) {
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

func condaCreate(prefix string, packages ...string) []string {
	// Copies, unlike links, outlive a cleaning of the tool's own cache.
	args := []string{"create", "--yes", "--copy", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}
	return append(args, packages...)
}

// run runs an installer to its end.
func (f finder) run(ctx context.Context, log, tool string, args ...string) error {
	child, err := process.Start(process.Command{Name: filepath.Base(tool), Path: tool, Args: args, Log: log})
	if err != nil {
		return err
	}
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
