// Package chart_test holds the deploy folder against real helm, a real API server and the
// built programs. No kubelet runs here: test/realnodes starts the pods.
package chart_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/programs"
	"github.com/tropopause/tropopause/internal/programs/programstest"
)

const (
	root  = "../.."
	chart = root + "/deploy/chart"

	cloudManager = "cloud-controller-manager"
	coreManager  = "kube-controller-manager"
	nodePlugin   = "volume-node-plugin"
)

// build compiles the project's programs once, and returns their folder.
var build func() (string, error)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "tropopause-chart-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	build = sync.OnceValues(func() (string, error) { return dir, programstest.Build(dir, cloudManager, coreManager, nodePlugin) })
	code := looptest.Run(m)
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func ours(t *testing.T, name string) string {
	t.Helper()
	return filepath.Join(looptest.Must(build())(t), name)
}

// run gives a program an empty home and environment, so that it finds no cluster
// and no cloud but those of the test. An error has what the program complained of.
func run(t *testing.T, path string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), path, args...)
	// The last two save a short run of helm two fifths of its CPU time.
	cmd.Env = []string{"HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true", "GOGC=400", "GOMAXPROCS=1"}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", filepath.Base(path), err, &stderr)
	}
	return string(stdout), err
}

func helm(t *testing.T, args ...string) (string, error) {
	t.Helper()
	if err := programstest.Touch(root, "deploy"); err != nil {
		t.Fatal(err)
	}
	return run(t, looptest.Must(programs.Find(t.Context(), "helm", os.Stderr))(t), args...)
}

// template renders the chart for aws, with no cluster. Later flags win.
func template(t *testing.T, flags ...string) (string, error) {
	t.Helper()
	return helm(t, append([]string{"template", "tropopause", chart, "--kube-version=" + programs.KubernetesVersion, "--set=provider=aws"}, flags...)...)
}

// rendered has helm's output by its flags.
var rendered = map[string]string{}

// render runs helm once for each set of flags, so they must not name a cluster.
func render(t *testing.T, flags ...string) objects {
	t.Helper()
	key := fmt.Sprintf("%q", flags)
	if rendered[key] == "" {
		rendered[key] = looptest.Must(template(t, flags...))(t)
	}
	return parse(t, rendered[key])
}

func renderAfresh(t *testing.T, flags ...string) objects {
	t.Helper()
	return parse(t, looptest.Must(template(t, flags...))(t))
}

// everything turns on every object and every optional field.
func everything() []string { return []string{"--values=testdata/everything.yaml"} }

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	return string(looptest.Must(os.ReadFile(filepath.Join(root, path)))(t))
}

// example returns what a page of the manual has between two marks.
func example(t *testing.T, page, from, to string) string {
	t.Helper()
	_, rest, _ := strings.Cut(read(t, page), from)
	text, _, found := strings.Cut(rest, to)
	if !found {
		t.Fatalf("%s has nothing between %q and %q", page, from, to)
	}
	return text
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}

func wantFailure(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("it succeeded; want a failure with %q", parts)
	}
	wantText(t, err.Error(), parts...)
}
