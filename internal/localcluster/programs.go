package localcluster

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/tropopause/tropopause/internal/localcluster/spec"
	"github.com/tropopause/tropopause/internal/programs"
)

const (
	schedulerName    = "kube-scheduler"
	coreManagerName  = "kube-controller-manager"
	cloudManagerName = "cloud-controller-manager"
)

type programPaths struct{ apiServer, scheduler, coreManager, cloudManager string }

func findPrograms(ctx context.Context, c *spec.Cluster, binDir string, progress io.Writer) (paths programPaths, err error) {
	if paths.cloudManager, err = findManager(ctx, binDir, cloudManagerName); err != nil {
		return paths, err
	}
	if c.Spec.CoreManager.Implementation == spec.Stock {
		paths.coreManager, err = programs.Find(ctx, coreManagerName, progress)
	} else {
		paths.coreManager, err = findManager(ctx, binDir, coreManagerName)
	}
	if err != nil {
		return paths, err
	}
	if paths.apiServer, err = programs.Find(ctx, "kube-apiserver", progress); err != nil {
		return paths, err
	}
	paths.scheduler, err = programs.Find(ctx, schedulerName, progress)
	return paths, err
}

// findManager never looks on the PATH, and checks what it finds, because the
// stock managers have the same names.
func findManager(ctx context.Context, binDir, name string) (string, error) {
	const fix = "run 'make build', or give --bin-dir the folder of Tropopause's managers"
	path, err := filepath.Abs(filepath.Join(binDir, name))
	if err != nil {
		return "", err
	}
	if !programs.Executable(path) {
		return "", fmt.Errorf("%s is not in %s: %s", name, filepath.Dir(path), fix)
	}
	version, err := output(ctx, path, "--version")
	if err != nil {
		return "", fmt.Errorf("%s --version: %w", path, err)
	}
	if !bytes.Contains(version, []byte("Tropopause")) {
		return "", fmt.Errorf("%s is another project's manager: %s", path, fix)
	}
	return path, nil
}

// output runs a program that prints and exits.
func output(ctx context.Context, path string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
		return nil, fmt.Errorf("%s (%w)", cmp.Or(lines[len(lines)-1], "no message"), err)
	}
	return stdout, nil
}
