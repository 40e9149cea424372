// Package programs finds the outside programs that the project runs, and
// installs the missing ones in the user's cache.
package programs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/tropopause/tropopause/internal/process"
)

const assetsVariable = "KUBEBUILDER_ASSETS"

// Find returns the absolute path of a program. It looks in KUBEBUILDER_ASSETS
// if that is set and the program is part of Kubernetes. Otherwise it uses the
// user's cache, which it fills from conda-forge if micromamba, mamba or conda is
// on the PATH, and else from the makers' release or Python package. Progress
// may be nil.
func Find(ctx context.Context, name string, progress io.Writer) (path string, err error) {
	return FindFor(ctx, "", name, progress)
}

// FindFor is Find for a whole Kubernetes version. An empty one means ChosenKubernetes.
func FindFor(ctx context.Context, version, name string, progress io.Writer) (path string, err error) {
	if progress == nil {
		progress = io.Discard
	}
	return finder{client: http.DefaultClient, sites: makersSites(), progress: progress, kubernetes: version}.find(ctx, name)
}

type finder struct {
	client   *http.Client
	sites    sites
	progress io.Writer
	// kubernetes is empty for the chosen version.
	kubernetes string
}

func (f finder) find(ctx context.Context, name string) (string, error) {
	p, err := lookUp(name, f.kubernetes, f.sites)
	if err != nil {
		return "", err
	}
	if dir := os.Getenv(assetsVariable); dir != "" && p.project == kubernetes {
		path, err := filepath.Abs(filepath.Join(dir, name))
		if err != nil || !Executable(path) {
			return "", fmt.Errorf("%s is not in %s (%s): put it there, or unset the variable to have it fetched", name, assetsVariable, dir)
		}
		return path, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a cache for %s: %w", name, err)
	}
	dir, err := filepath.Abs(filepath.Join(cache, "tropopause", p.project+"-"+p.version))
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "bin", name)
	if Executable(path) {
		return path, nil
	}
	if err := f.install(ctx, p, dir); err != nil {
		if p.project == kubernetes && ctx.Err() == nil {
			err = fmt.Errorf("%w; or set %s to a folder of the Kubernetes programs", err, assetsVariable)
		}
		return "", fmt.Errorf("fetch %s %s: %w", name, p.version, err)
	}
	return path, nil
}

// install puts a program in dir/bin. It arrives there by a rename, so a program
// that can be found is whole.
func (f finder) install(ctx context.Context, p program, dir string) error {
	bin, staging := filepath.Join(dir, "bin"), filepath.Join(dir, "staging")
	if err := os.MkdirAll(bin, 0o755); err != nil {
		return err
	}
	lock, err := f.lock(ctx, filepath.Join(dir, "lock"))
	if err != nil {
		return err
	}
	defer lock.Close()
	if Executable(filepath.Join(bin, p.name)) {
		return nil
	}
	// A killed install may have left its work behind.
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	if err := os.Mkdir(staging, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(staging)

	var staged []string
	log := filepath.Join(dir, "install.log")
	switch conda, hasConda := findConda(); {
	case p.python != nil:
		staged, err = f.fromPython(ctx, p, filepath.Join(dir, "env"), staging, log)
	case hasConda:
		staged, err = f.fromConda(ctx, conda, p, staging, log)
	default:
		staged, err = f.fromRelease(ctx, p, staging)
	}
	if err != nil {
		return err
	}
	for _, path := range staged {
		if err := moveInto(bin, path); err != nil {
			return err
		}
	}
	return nil
}

// moveInto syncs first, or a power cut could leave a short program that is never fetched again.
func moveInto(dir, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(path, filepath.Join(dir, filepath.Base(path)))
}

func (f finder) lock(ctx context.Context, path string) (io.Closer, error) {
	for first := true; ; first = false {
		lock, err := process.TryLock(path)
		if !errors.Is(err, process.ErrLocked) {
			return lock, err
		}
		if first {
			f.say("Waiting for another install into %s", filepath.Dir(path))
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (f finder) say(format string, args ...any) {
	_, _ = fmt.Fprintf(f.progress, format+"\n", args...)
}

// Executable reports whether path is a file that can be run.
func Executable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}
