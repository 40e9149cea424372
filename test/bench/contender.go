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
	coreName    = "kube-controller-manager"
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

type programPaths struct {
	apiServer, ours, stock, floor string
	oursCore, stockCore           string
	// coreLoops are the controllers of our core manager, as a --controllers value.
	coreLoops string
}

// buildPrograms builds or finds what the chosen cases run.
func buildPrograms(ctx context.Context, dir string, p plan, progress io.Writer) (paths programPaths, err error) {
	paths = programPaths{
		ours: filepath.Join(dir, managerName), stock: filepath.Join(dir, "stock"), floor: filepath.Join(dir, "floor"),
		oursCore: filepath.Join(dir, coreName),
	}
	args := []string{"build", "-o", dir + string(filepath.Separator)}
	if p.manager != "" {
		if paths.ours, err = filepath.Abs(p.manager); err != nil || !programs.Executable(paths.ours) {
			return paths, fmt.Errorf("-manager %s is not a program: give the path of a built %s", p.manager, managerName)
		}
	}
	if p.needs(false) {
		args = append(args, module+"/test/bench/stock", module+"/test/bench/floor")
		if p.manager == "" {
			args = append(args, module+"/cmd/"+managerName)
		}
	}
	if p.needs(true) {
		args = append(args, module+"/cmd/"+coreName)
	}
	if paths.apiServer, err = programs.Find(ctx, "kube-apiserver", progress); err != nil {
		return paths, err
	}
	if _, err = output(ctx, "go", args...); err != nil || !p.needs(true) {
		return paths, err
	}
	if paths.stockCore, err = programs.Find(ctx, coreName, progress); err != nil {
		return paths, err
	}
	// The complement is * and then each of our loops, turned off.
	complement, err := output(ctx, paths.oursCore, "complement")
	paths.coreLoops = strings.Join(strings.Split(strings.TrimSpace(string(complement)), ",-")[1:], ",")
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

// managerCommand is what a contender other than the floor runs, and as whom.
func (r *rig) managerCommand(who contender) (program, user string, args []string) {
	switch {
	case r.core && who == ours:
		return r.programs.oursCore, "system:" + coreName, r.coreArgs(who)
	case r.core:
		return r.programs.stockCore, "system:" + coreName, r.coreArgs(who)
	case who == ours:
		return r.programs.ours, who.user(), r.managerArgs(who)
	}
	return r.programs.stock, who.user(), r.managerArgs(who)
}

// coreArgs have every contender run the same loops, under the built-in roles.
func (r *rig) coreArgs(who contender) []string {
	// No kubelet sends heartbeats.
	args := []string{"--use-service-account-credentials", "--root-ca-file=" + r.plane.CAFile(), "--node-monitor-grace-period=24h"}
	switch who {
	case ours:
		return args
	case tuned:
		args = append(args, "--kube-api-qps=1000", "--kube-api-burst=1500")
	}
	return append(args, "--controllers="+r.programs.coreLoops, "--flex-volume-plugin-dir="+filepath.Join(r.dir, "flex-volumes"))
}

// managerArgs decide what a cloud manager does. Only tuned has any that affect its speed.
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
	if r.core {
		return nil
	}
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
	manager, user, managerArgs := r.managerCommand(who)
	if err := r.plane.WriteKubeconfig(kubeconfig, user); err != nil {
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
		child.Process, _, err = process.Serve(ctx, process.Server{
			Command: func(port int) process.Command {
				return command(manager, slices.Concat(managerArgs, serving, []string{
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
	lease := managerName
	if r.core {
		lease = coreName
	}
	return r.client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, lease, metav1.DeleteOptions{})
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

// cpuSeconds is the processor time that the process has used.
func (c *running) cpuSeconds() (float64, error) {
	pid, err := os.ReadFile(c.pidFile)
	if err != nil {
		return 0, err
	}
	stat, err := os.ReadFile(filepath.Join("/proc", strings.TrimSpace(string(pid)), "stat"))
	if err != nil {
		return 0, err
	}
	// The user and system times are the 12th and 13th fields after the name, in hundredths of a second.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	var user, system float64
	_, err = fmt.Sscan(strings.Join(fields[11:13], " "), &user, &system)
	return (user + system) / 100, err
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
