package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tropopause/tropopause/internal/programs"
)

// patience is long enough for a heavily loaded machine.
const patience = 5 * time.Minute

// machine is a user's environment, with a default state folder of its own.
type machine struct {
	t   *testing.T
	dir string
	env []string
}

func newMachine(t *testing.T) *machine {
	t.Helper()
	// The odd name checks that paths stay text in flags, files and printed commands.
	state := filepath.Join(t.TempDir(), "it's my $state")
	m := &machine{
		t:   t,
		dir: filepath.Join(state, "tropopause", "local-cluster"),
		env: []string{"XDG_STATE_HOME=" + state, "HOME=" + t.TempDir(), "KUBEBUILDER_ASSETS=" + assetsDir(t)},
	}
	for _, name := range []string{programs.VersionVariable, "GOGC"} {
		if value := os.Getenv(name); value != "" {
			m.env = append(m.env, name+"="+value)
		}
	}
	program := filepath.Join(binDir(t), "local-cluster")
	t.Cleanup(func() {
		m.showLogsIfFailed()
		// A cluster in the background is no child of the test's, whose context has ended.
		if output, err := exec.Command(program, "stop", "--dir", m.dir).CombinedOutput(); err != nil {
			t.Errorf("stop: %v: %s", err, output)
		}
	})
	return m
}

func (m *machine) showLogsIfFailed() {
	if !m.t.Failed() {
		return
	}
	for _, pattern := range []string{"output.log", "logs/local-cluster.log", "logs/*-manager.log", "logs/*/*-manager.log"} {
		for _, name := range must(fs.Glob(os.DirFS(m.dir), pattern))(m.t) {
			log, _ := os.ReadFile(filepath.Join(m.dir, name))
			m.t.Logf("the end of %s:\n%s", name, log[max(0, len(log)-3000):])
		}
	}
}

// config writes a cluster file with the specs of a Cluster and of the group node.
func (m *machine) config(clusterSpec, nodeSpec string) string {
	return m.file(cluster(clusterSpec) + group("node", nodeSpec))
}

func (m *machine) file(content string) string {
	path := filepath.Join(m.t.TempDir(), "cluster.yaml")
	m.write(path, content)
	return path
}

const apiVersion = "---\napiVersion: cluster.tropopause.dev/v1alpha2\n"

func cluster(spec string) string { return apiVersion + "kind: Cluster\nspec: {" + spec + "}\n" }

func group(name, spec string) string {
	return apiVersion + "kind: InstanceGroup\nmetadata: {name: " + name + "}\nspec: {" + spec + "}\n"
}

func (m *machine) write(path, content string) {
	m.t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) restConfig() *rest.Config {
	m.t.Helper()
	return must(clientcmd.BuildConfigFromFlags("", filepath.Join(m.dir, "kubeconfig")))(m.t)
}

func (m *machine) client() kubernetes.Interface {
	m.t.Helper()
	return must(kubernetes.NewForConfig(m.restConfig()))(m.t)
}

func (m *machine) eventually(check func() error) {
	m.t.Helper()
	var last error
	err := wait.PollUntilContextTimeout(m.t.Context(), 200*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	if err != nil {
		m.t.Fatal(last)
	}
}

// children returns the IDs, by program name, of the processes that were given a
// path in this machine's state folder.
func (m *machine) children() map[string][]int {
	found := map[string][]int{}
	for _, entry := range must(os.ReadDir("/proc"))(m.t) {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// A process may end at any time.
		if line, _ := os.ReadFile(filepath.Join("/proc", entry.Name(), "cmdline")); bytes.Contains(line, []byte(m.dir+"/")) {
			program, _, _ := strings.Cut(string(line), "\x00")
			found[filepath.Base(program)] = append(found[filepath.Base(program)], pid)
		}
	}
	return found
}

func (m *machine) checkNoChildren() error {
	if left := m.children(); len(left) > 0 {
		return fmt.Errorf("processes are left: %v", left)
	}
	return nil
}

// run is one invocation of local-cluster.
type run struct {
	*machine
	cmd            *exec.Cmd
	stdout, stderr string
	done           chan struct{}
}

// start runs local-cluster with no terminal.
func (m *machine) start(args ...string) *run {
	m.t.Helper()
	return m.launch(nil, args)
}

// startOnTerminal also returns the terminal's keyboard.
func (m *machine) startOnTerminal(args ...string) (*run, *os.File) {
	t := m.t
	t.Helper()
	keyboard := must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))(t)
	t.Cleanup(func() { _ = keyboard.Close() })
	number := must(unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN))(t)
	must(0, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))(t)
	terminal := must(os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0))(t)
	defer terminal.Close()
	return m.launch(terminal, args), keyboard
}

func (m *machine) launch(terminal *os.File, args []string) *run {
	t := m.t
	t.Helper()
	output := t.TempDir()
	r := &run{machine: m, stdout: filepath.Join(output, "stdout"), stderr: filepath.Join(output, "stderr"), done: make(chan struct{})}
	stdout, stderr := must(os.Create(r.stdout))(t), must(os.Create(r.stderr))(t)
	defer stdout.Close()
	defer stderr.Close()
	r.cmd = exec.CommandContext(t.Context(), filepath.Join(binDir(t), "local-cluster"), args...)
	r.cmd.Env, r.cmd.Stdout, r.cmd.Stderr = m.env, stdout, stderr
	// A test that times out runs no cleanup.
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if terminal != nil {
		r.cmd.Stdin, r.cmd.SysProcAttr.Setsid, r.cmd.SysProcAttr.Setctty = terminal, true, true
	}
	must(0, r.cmd.Start())(t)
	go func() {
		_ = r.cmd.Wait() // The exit code is in ProcessState.
		close(r.done)
	}()
	t.Cleanup(func() { <-r.done })
	return r
}

func (r *run) output() (stdout, stderr string) {
	return string(must(os.ReadFile(r.stdout))(r.t)), string(must(os.ReadFile(r.stderr))(r.t))
}

// waitUntilUp returns what was printed until then.
func (r *run) waitUntilUp() (stdout string) {
	r.t.Helper()
	r.eventually(func() error {
		var stderr string
		stdout, stderr = r.output()
		select {
		case <-r.done:
			r.t.Fatalf("%v ended early: %s\n%s%s", r.cmd.Args[1:], r.cmd.ProcessState, stdout, stderr)
		default:
		}
		if !strings.Contains(stdout, "Press Ctrl-C") {
			return errors.New("the cluster is not up:\n" + stdout)
		}
		return nil
	})
	return stdout
}

func (r *run) wait() (code int, stdout, stderr string) {
	r.t.Helper()
	select {
	case <-r.done:
	case <-time.After(patience):
		stdout, stderr = r.output()
		r.t.Fatalf("%v does not end:\n%s%s", r.cmd.Args[1:], stdout, stderr)
	}
	stdout, stderr = r.output()
	return r.cmd.ProcessState.ExitCode(), stdout, stderr
}

// succeeds returns what was printed.
func (r *run) succeeds() string {
	r.t.Helper()
	code, stdout, stderr := r.wait()
	if code != 0 || stderr != "" {
		r.t.Fatalf("%v gave exit code %d:\n%s%s", r.cmd.Args[1:], code, stdout, stderr)
	}
	return stdout
}

// reports is succeeds for a command that tells of its progress, and wants exactly these lines of it.
func (r *run) reports(lines ...string) (progress string) {
	r.t.Helper()
	code, stdout, stderr := r.wait()
	if want := strings.Join(lines, "\n") + "\n"; code != 0 || stdout != want {
		r.t.Fatalf("%v gave exit code %d, want 0 and:\n%sgot:\n%s%s", r.cmd.Args[1:], code, want, stdout, stderr)
	}
	return stderr
}

// endsWith is failsWith for a command that tells of its progress first.
func (r *run) endsWith(pattern string) {
	r.t.Helper()
	code, stdout, stderr := r.wait()
	if code != 1 || !regexp.MustCompile(`(^|\n)local-cluster: .*(`+pattern+`).*\n$`).MatchString(stderr) {
		r.t.Fatalf("%v gave exit code %d, want 1 and a last line with %s:\n%s%s", r.cmd.Args[1:], code, pattern, stdout, stderr)
	}
}

// failsWith wants exit code 1 and one line that matches.
func (r *run) failsWith(pattern string) {
	r.t.Helper()
	code, stdout, stderr := r.wait()
	if code != 1 || !regexp.MustCompile(`^local-cluster: .*(`+pattern+`).*\n$`).MatchString(stderr) {
		r.t.Errorf("%v gave exit code %d, want 1 and one line with %s:\n%s%s", r.cmd.Args[1:], code, pattern, stdout, stderr)
	}
}

func wantMatches(t *testing.T, text, pattern string, count int) {
	t.Helper()
	if got := len(regexp.MustCompile("(?m)"+pattern).FindAllString(text, -1)); got != count {
		t.Errorf("%d matches of %s, want %d, in:\n%s", got, pattern, count, text)
	}
}
