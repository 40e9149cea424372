// Package e2e runs the built programs as an administrator does.
package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/tropopause/tropopause/internal/programs"
	"github.com/tropopause/tropopause/internal/programs/programstest"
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
		return dir, errors.Join(programstest.Touch(root, "examples"), programstest.Build(dir, "local-cluster", "cloud-controller-manager", "kube-controller-manager"))
	})
	code := m.Run()
	_ = os.RemoveAll(dir)
	os.Exit(code)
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
