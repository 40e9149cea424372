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

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/programs"
	"github.com/tropopause/tropopause/internal/realnode"
)

const nodePluginName = "volume-node-plugin"

// programPaths has no path for a manager that is left out.
type programPaths struct {
	APIServer, Scheduler, Kubectl string
	CoreManager, CloudManager     string
	Node                          realnode.Programs
}

func findPrograms(ctx context.Context, spec *clusterspec.Spec, binDir string, progress io.Writer) (paths programPaths, err error) {
	c := spec.Cluster
	find := func(name string) (string, error) {
		return programs.FindFor(ctx, c.Spec.KubernetesVersion, name, progress)
	}
	var nodePlugin string
	if c.Spec.CloudManager.Implementation != clusterspec.None {
		if paths.CloudManager, err = findManager(ctx, binDir, shape.CloudManager); err == nil && spec.Real() {
			nodePlugin, err = findOwn(binDir, nodePluginName)
		}
		if err != nil {
			return paths, err
		}
	}
	switch c.Spec.CoreManager.Implementation {
	case clusterspec.Stock:
		paths.CoreManager, err = find(shape.CoreManager)
	case clusterspec.Tropopause:
		paths.CoreManager, err = findManager(ctx, binDir, shape.CoreManager)
	}
	if err == nil && spec.Real() {
		paths.Node, err = realnode.FindPrograms(ctx, c.Spec.KubernetesVersion, nodePlugin, progress)
	}
	if err != nil {
		return paths, err
	}
	if paths.Kubectl, err = find("kubectl"); err != nil {
		return paths, err
	}
	if paths.APIServer, err = find(shape.APIServer); err != nil {
		return paths, err
	}
	paths.Scheduler, err = find(shape.Scheduler)
	return paths, err
}

const binDirFix = "run 'make build', or give --bin-dir the folder of Tropopause's programs"

// findOwn finds one of this project's programs. It never looks on the PATH.
func findOwn(binDir, name string) (string, error) {
	path, err := filepath.Abs(filepath.Join(binDir, name))
	if err != nil {
		return "", err
	}
	if !programs.Executable(path) {
		return "", fmt.Errorf("%s is not in %s: %s", name, filepath.Dir(path), binDirFix)
	}
	return path, nil
}

// findManager checks what it finds, because the stock managers have the same names.
func findManager(ctx context.Context, binDir, name string) (string, error) {
	path, err := findOwn(binDir, name)
	if err != nil {
		return "", err
	}
	version, err := output(ctx, path, "--version")
	if err != nil {
		return "", fmt.Errorf("%s --version: %w", path, err)
	}
	if !bytes.Contains(version, []byte("Tropopause")) {
		return "", fmt.Errorf("%s is another project's manager: %s", path, binDirFix)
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
