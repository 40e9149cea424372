// Package dist_test gets the programs as a user with no checkout does, and runs them.
package dist_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tropopause/tropopause/internal/programs"
	"github.com/tropopause/tropopause/internal/programs/programstest"
)

const (
	root    = "../.."
	version = "v0.99.1-test"
)

func TestTheWalk(t *testing.T) {
	check(t, programstest.Touch(root, "go.mod", "go.sum", "LICENSE", "cmd", "deploy", "hack", "internal", "pkg"))
	compiled := compile(t)
	for name, get := range map[string]func(*testing.T) string{
		"archive":    unpackArchive,
		"go install": func(t *testing.T) string { return goInstall(t, compiled) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			useAsAUser(t, get(t))
		})
	}
}

// unpackArchive makes a release for this machine, and returns the folder of its programs.
func unpackArchive(t *testing.T) string {
	out, name := t.TempDir(), "tropopause-"+version+"-linux-"+runtime.GOARCH
	printed := run(t, root, os.Environ(), "go", "run", "-trimpath", "./hack/dist", "-version", version, "-arch", runtime.GOARCH, "-out", out)
	if strings.Contains(printed, "has no licence file") {
		t.Error(printed)
	}
	run(t, out, os.Environ(), "sha256sum", "-c", "SHA256SUMS")
	run(t, out, os.Environ(), "tar", "-xzf", name+".tar.gz")
	dir := filepath.Join(out, name)
	for _, licence := range []string{
		"LICENSE", "licenses/k8s.io/client-go/LICENSE", "licenses/k8s.io/apimachinery/third_party/forked/golang/LICENSE",
		"licenses/github.com/NYTimes/gziphandler/LICENSE", "licenses/github.com/aws/aws-sdk-go-v2/NOTICE.txt",
	} {
		if _, err := os.Stat(filepath.Join(dir, licence)); err != nil {
			t.Error(err)
		}
	}
	// With a path of this machine in them, the programs could not be reproduced on another.
	checkout, err := filepath.Abs(root)
	check(t, err)
	program, err := os.ReadFile(filepath.Join(dir, "volume-node-plugin"))
	check(t, err)
	if strings.Contains(string(program), filepath.Join(checkout, "cmd", "volume-node-plugin")) {
		t.Error("the checkout's path is in a program")
	}
	return dir
}

// useAsAUser runs the programs in dir from an empty home, with only them on the PATH. GOGC only saves CPU time.
func useAsAUser(t *testing.T, dir string) {
	var assets string
	for _, name := range []string{"kube-apiserver", "kube-scheduler", "kubectl"} {
		path, err := programs.Find(t.Context(), name, t.Output())
		check(t, err)
		assets = filepath.Dir(path)
	}
	home := t.TempDir()
	env := []string{"HOME=" + home, "PATH=" + dir, "KUBEBUILDER_ASSETS=" + assets, "GOGC=400"}
	for _, name := range []string{"cloud-controller-manager", "kube-controller-manager", "volume-node-plugin", "local-cluster"} {
		if got := run(t, home, env, filepath.Join(dir, name), "--version"); !strings.Contains(got, version) {
			t.Errorf("%s --version: %s", name, got)
		}
	}
	if got := run(t, home, env, filepath.Join(dir, "local-cluster"), "up", "--walk"); !strings.Contains(got, "The walk passed.") {
		t.Errorf("the walk did not pass:\n%s", got)
	}
}

func run(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	// The test's own timeout would leave the program running, and hide what it printed.
	ctx := t.Context()
	if deadline, ok := t.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-30*time.Second))
		defer cancel()
	}
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = dir, env, 20*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
