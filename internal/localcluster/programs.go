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
	"github.com/tropopause/tropopause/internal/realnode"
)

const (
	schedulerName    = "kube-scheduler"
	coreManagerName  = "kube-controller-manager"
	cloudManagerName = "cloud-controller-manager"
	nodePluginName   = "volume-node-plugin"
)

// programPaths has no path for a manager that is left out.
type programPaths struct {
	APIServer, Scheduler, Kubectl string
	CoreManager, CloudManager     string
	Node                          realnode.Programs
}

func findPrograms(ctx context.Context, c *spec.Cluster, binDir string, progress io.Writer) (paths programPaths, err error) {
	var nodePlugin string
	if c.Spec.CloudManager.Implementation != spec.None {
		if paths.CloudManager, err = findManager(ctx, binDir, cloudManagerName); err == nil && c.Spec.Nodes.Real {
			nodePlugin, err = findOwn(binDir, nodePluginName)
		}
		if err != nil {
			return paths, err
		}
	}
	switch c.Spec.CoreManager.Implementation {
	case spec.Stock:
		paths.CoreManager, err = programs.Find(ctx, coreManagerName, progress)
	case spec.Tropopause:
		paths.CoreManager, err = findManager(ctx, binDir, coreManagerName)
	}
	if err == nil && c.Spec.Nodes.Real {
		paths.Node, err = realnode.FindPrograms(ctx, nodePlugin, progress)
	}
	if err != nil {
		return paths, err
	}
	if paths.Kubectl, err = programs.Find(ctx, "kubectl", progress); err != nil {
		return paths, err
	}
	if paths.APIServer, err = programs.Find(ctx, "kube-apiserver", progress); err != nil {
		return paths, err
	}
	paths.Scheduler, err = programs.Find(ctx, schedulerName, progress)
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
