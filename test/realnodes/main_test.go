//go:build realnodes

// Package realnodes installs the chart with Helm on real kubelets, and uses the
// cluster as an administrator does. It needs root.
//
// Each test's steps build on one another, so -run cannot pick a late one alone. To
// look inside a cluster that has failed, add -v -realnodes.hold.
package realnodes

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tropopause/tropopause/internal/image"
	"github.com/tropopause/tropopause/internal/programs"
	"github.com/tropopause/tropopause/internal/programs/programstest"
)

const (
	root = "../.."
	// version is what the chart and the static pod ask for by default.
	version       = "v0.0.0-dev"
	workloadImage = "localhost/workload:test"
)

var (
	patience = flag.Duration("realnodes.patience", 5*time.Minute, "How long to wait for any one condition.")
	hold     = flag.Bool("realnodes.hold", false, "After a failure, keep the cluster until its local-cluster is stopped.")
)

// build returns the folder of the programs and image archives, which it makes on
// first use.
var build func() (string, error)

func TestMain(m *testing.M) {
	if os.Geteuid() != 0 {
		fmt.Fprintln(os.Stderr, "the tests on real nodes need root")
		os.Exit(1)
	}
	dir, err := os.MkdirTemp("", "tropopause-realnodes-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	build = sync.OnceValues(func() (string, error) { return dir, buildInto(dir) })
	code := m.Run()
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func buildInto(dir string) error {
	if err := programstest.Touch(root, "go.mod", "go.sum", "cmd", "deploy", "hack", "internal", "pkg", "test/realnodes/workload"); err != nil {
		return err
	}
	for _, args := range [][]string{
		{"go", "build", "-ldflags=-s -w", "-o", dir, "./cmd/...", "./hack/image", "./test/realnodes/workload"},
		{filepath.Join(dir, "image"), "-bin", dir, "-arch", runtime.GOARCH, "-version", version, "-out", dir},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0")
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", strings.Join(args, " "), err, output)
		}
	}
	return image.Program(filepath.Join(dir, "workload.tar"), workloadImage, filepath.Join(dir, "workload"), "serve")
}

func built(t *testing.T, name string) string {
	t.Helper()
	return filepath.Join(must(build())(t), name)
}

func fetched(t *testing.T, name string) string {
	t.Helper()
	return must(programs.Find(t.Context(), name, t.Output()))(t)
}

// step runs a subtest that the later ones build on.
func step(t *testing.T, name string, run func(*testing.T)) {
	t.Helper()
	if !t.Run(name, run) {
		t.FailNow()
	}
}

// must(f())(t) returns f's value, and fails the test on f's error.
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		succeeds(t, err)
		return value
	}
}

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func differs[T any](what string, want, got T) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("%s (-want +got):\n%s", what, diff)
	}
	return nil
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if err := differs(what, want, got); err != nil {
		t.Error(err)
	}
}

func eventually(t *testing.T, check func() error) {
	t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(t.Context(), 500*time.Millisecond, *patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		t.Fatal(last)
	}
}
