// Package e2e runs the built programs as an administrator does.
package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/tropopause/tropopause/internal/programs"
)

const root = "../.."

// build returns the folder of the programs, which it builds on first use.
var build func() (string, error)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "tropopause-e2e-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	build = sync.OnceValues(func() (string, error) {
		if err := touchSources(); err != nil {
			return "", err
		}
		cmd := exec.Command("go", "build", "-ldflags=-s -w", "-o", dir, "./cmd/local-cluster", "./cmd/cloud-controller-manager", "./cmd/kube-controller-manager")
		cmd.Dir = root
		if output, err := cmd.CombinedOutput(); err != nil {
			return "", fmt.Errorf("go build: %w\n%s", err, output)
		}
		return dir, nil
	})
	code := m.Run()
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// touchSources makes a cached result depend on the programs' sources: go test
// notes the files that a running test looks at, but not those of its children.
func touchSources() error {
	for _, name := range []string{"go.mod", "go.sum", "cmd", "internal", "pkg", "examples"} {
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

func binDir(t *testing.T) string {
	t.Helper()
	return must(build())(t)
}

// assetsDir fetches the Kubernetes programs, so that no run has to.
func assetsDir(t *testing.T) (dir string) {
	t.Helper()
	for _, name := range programs.Kubernetes() {
		dir = filepath.Dir(must(programs.Find(t.Context(), name, t.Output()))(t))
	}
	return dir
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
