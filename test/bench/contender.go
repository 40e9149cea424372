package main

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/internal/programs"
)

const (
	module      = "github.com/tropopause/tropopause"
	managerName = "cloud-controller-manager"
)

//go:embed rbac.yaml
var baselineRBAC []byte

type contender string

const (
	ours  contender = "ours"
	stock contender = "stock"
	tuned contender = "tuned"
	floor contender = "floor"
)

func allContenders() []contender { return []contender{ours, stock, tuned, floor} }

func (c contender) user() string { return "bench:" + string(c) }

type programPaths struct{ apiServer, ours, stock, floor string }

// buildPrograms builds ours too, unless manager names a program.
func buildPrograms(ctx context.Context, dir, manager string, progress io.Writer) (paths programPaths, err error) {
	paths = programPaths{ours: manager, stock: filepath.Join(dir, "stock"), floor: filepath.Join(dir, "floor")}
	args := []string{"build", "-o", dir + string(filepath.Separator), module + "/test/bench/stock", module + "/test/bench/floor"}
	if manager == "" {
		paths.ours, args = filepath.Join(dir, managerName), append(args, module+"/cmd/"+managerName)
	} else if paths.ours, err = filepath.Abs(manager); err != nil || !programs.Executable(paths.ours) {
		return paths, fmt.Errorf("-manager %s is not a program: give the path of a built %s", manager, managerName)
	}
	if paths.apiServer, err = programs.Find(ctx, "kube-apiserver", progress); err != nil {
		return paths, err
	}
	_, err = output(ctx, "go", args...)
	return paths, err
}

func output(ctx context.Context, program string, args ...string) ([]byte, error) {
	var complaints bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stderr = &complaints
	printed, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w: %s", program, args[0], err, bytes.TrimSpace(complaints.Bytes()))
	}
	return printed, nil
}

// managerArgs decide what a manager does. Only tuned has any that affect its speed.
func (r *rig) managerArgs(who contender) []string {
	args := []string{
		"--cloud-provider=local", "--cloud-config=" + r.cloudConfig(), "--use-service-account-credentials",
		"--cluster-cidr=" + clusterCIDR, "--configure-cloud-routes=" + strconv.FormatBool(r.routes),
	}
	switch who {
	case ours:
		return append(args, "--service-account-prefix=tropopause-")
	case tuned:
		return append(args, "--kube-api-qps=1000", "--kube-api-burst=1500",
			"--concurrent-node-syncs=64", "--concurrent-node-lifecycle-syncs=64", "--concurrent-service-syncs=64")
	}
	return args
}

func (r *rig) admit(ctx context.Context) (err error) {
	rbac := baselineRBAC
	if r.who == ours {
		if rbac, err = output(ctx, r.programs.ours, append([]string{"rbac", "--user=" + ours.user()}, r.managerArgs(ours)...)...); err != nil {
			return err
		}
	}
	return manifest.Apply(ctx, r.plane.AdminConfig(), rbac)
}

// running is a contender's process.
type running struct {
	*process.Process
	// began is the moment before the process was made.
	began   time.Time
	pidFile string
}

// start returns once a manager serves its health, which a standby does too.
func (r *rig) start(ctx context.Context, who contender) (*running, error) {
	name := fmt.Sprintf("%s-%d", who, len(r.children)+1)
	kubeconfig := filepath.Join(r.dir, name+".kubeconfig")
	if err := r.plane.WriteKubeconfig(kubeconfig, who.user()); err != nil {
		return nil, err
	}
	serving, err := r.plane.ServingArgs(name)
	if err != nil {
		return nil, err
	}
	child := &running{pidFile: filepath.Join(r.dir, name+".pid")}
	command := func(program string, args ...string) process.Command {
		child.began = time.Now()
		// The shell notes its process ID, and then becomes the program.
		shell := []string{"-c", `echo $$ > "$0" && exec "$@"`, child.pidFile, program, "--kubeconfig=" + kubeconfig}
		return process.Command{Name: name, Path: "/bin/sh", Args: append(shell, args...), Log: r.plane.LogFile(name)}
	}
	if who == floor {
		child.Process, err = process.Start(command(r.programs.floor, "--cloud-config="+r.cloudConfig()))
	} else {
		program := r.programs.stock
		if who == ours {
			program = r.programs.ours
		}
		child.Process, _, err = process.Serve(ctx, process.Server{
			Command: func(port int) process.Command {
				return command(program, slices.Concat(r.managerArgs(who), serving, []string{
					"--secure-port=" + strconv.Itoa(port), "--authentication-kubeconfig=" + kubeconfig, "--authorization-kubeconfig=" + kubeconfig,
				})...)
			},
			Ready: func(ctx context.Context, port int) error { return r.plane.Probe(ctx, port, "/healthz") },
		})
	}
	if err != nil {
		return nil, err
	}
	r.children = append(r.children, child.Process)
	go func(abort context.CancelCauseFunc) {
		// Only the floor may finish by itself.
		if failure := child.Wait(); child.Err() != nil && (who != floor || failure != nil) {
			abort(child.Err())
		}
	}(r.abort)
	return child, nil
}

// startWorking starts the trial's contender, and returns a while after its first
// cloud call that has this word in its name.
func (r *rig) startWorking(ctx context.Context, word string, wait time.Duration) (*running, error) {
	before, err := r.cloudCalls(ctx, word)
	if err != nil {
		return nil, err
	}
	child, err := r.start(ctx, r.who)
	if err != nil {
		return nil, err
	}
	err = eventually(ctx, 20*time.Millisecond, convergeWithin, func() error {
		calls, err := r.cloudCalls(ctx, word)
		if err == nil && calls == before {
			return errors.New("the manager has not called the cloud")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return child, pause(ctx, wait)
}

// retire stops a manager and frees its lease, so that the next need not wait for it.
func (r *rig) retire(ctx context.Context, child *running) error {
	if err := child.Stop(); err != nil {
		return err
	}
	return r.client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, managerName, metav1.DeleteOptions{})
}

// anonymousMiB is the median of five readings of RssAnon, half a second apart.
func (c *running) anonymousMiB(ctx context.Context) (float64, error) {
	pid, err := os.ReadFile(c.pidFile)
	if err != nil {
		return 0, err
	}
	var readings []float64
	for range 5 {
		if err := pause(ctx, time.Second/2); err != nil {
			return 0, err
		}
		mib, err := readMiB(filepath.Join("/proc", strings.TrimSpace(string(pid)), "status"), "RssAnon")
		if err != nil {
			return 0, err
		}
		readings = append(readings, mib)
	}
	return median(readings), nil
}

// readMiB reads a field that a file under /proc gives in kB.
func readMiB(path, field string) (float64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), field+":")
	var kib float64
	if _, err := fmt.Sscanf(rest, "%f kB", &kib); err != nil {
		return 0, fmt.Errorf("reading %s in %s: %w", field, path, err)
	}
	return kib / 1024, nil
}
