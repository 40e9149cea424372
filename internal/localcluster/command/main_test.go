package command

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	// asProgram makes the test binary act as local-cluster.
	asProgram = "TEST_AS_LOCAL_CLUSTER"
	patience  = 5 * time.Minute
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == asProbe {
		probe(os.Args[2:])
		return
	}
	if os.Getenv(asProgram) != "" || strings.HasPrefix(os.Args[0], "tropopause:") {
		os.Exit(Execute())
	}
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// user runs local-cluster on one state folder.
type user struct {
	t   *testing.T
	dir string
}

func newUser(t *testing.T) user { return user{t, filepath.Join(t.TempDir(), "state")} }

func (u user) command(args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", append([]string{"--dir", u.dir}, args...)...)
	cmd.Args[0] = "local-cluster"
	cmd.Env = append(os.Environ(), asProgram+"=1", "KUBECACHEDIR="+u.dir+".kubectl")
	// A test that times out runs no cleanup.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// succeeds returns what a command printed.
func (u user) succeeds(args ...string) string {
	u.t.Helper()
	output, err := u.command(args...).CombinedOutput()
	if err != nil {
		u.t.Fatalf("%q: %v\n%s", args, err, output)
	}
	return string(output)
}

// refused wants exit code 1 and one line that matches.
func (u user) refused(cmd *exec.Cmd, pattern string) {
	u.t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	err := cmd.Run()
	if cmd.ProcessState.ExitCode() != 1 || !regexp.MustCompile(`^local-cluster: .*`+pattern+`.*\n$`).Match(stderr.Bytes()) {
		u.t.Errorf("%q gave %v, want exit code 1 and one line with %s:\n%s", cmd.Args, err, pattern, &stderr)
	}
}

func (u user) config(spec string) string {
	path := filepath.Join(u.t.TempDir(), "cluster.yaml")
	check(u.t, os.WriteFile(path, []byte("apiVersion: cluster.tropopause.dev/v1alpha1\nkind: Cluster\nspec: "+spec), 0o600))
	return path
}

func (u user) wantMatch(text, pattern string) {
	u.t.Helper()
	if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
		u.t.Errorf("no match of %s in:\n%s", pattern, text)
	}
}

// running is an 'up' in the background.
type running struct {
	user
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

func (u user) start(args ...string) *running {
	u.t.Helper()
	r := &running{user: u, cmd: u.command(args...), log: filepath.Join(u.t.TempDir(), "output"), done: make(chan struct{})}
	log, err := os.Create(r.log)
	check(u.t, err)
	defer log.Close()
	r.cmd.Stdout, r.cmd.Stderr = log, log
	check(u.t, r.cmd.Start())
	go func() {
		_ = r.cmd.Wait() // The exit code is in ProcessState.
		close(r.done)
	}()
	u.t.Cleanup(func() { r.end(syscall.SIGTERM) })
	return r
}

func (r *running) output() string {
	output, _ := os.ReadFile(r.log)
	return string(output)
}

// await waits for the program to print a text.
func (r *running) await(text string) *running {
	r.t.Helper()
	for ended, deadline := false, time.After(patience); !strings.Contains(r.output(), text); {
		if ended {
			r.t.Fatalf("%q did not print %q:\n%s", r.cmd.Args, text, r.output())
		}
		select {
		case <-r.done:
			ended = true
		case <-deadline:
			ended = true
		case <-time.After(50 * time.Millisecond):
		}
	}
	return r
}

// end sends a signal, and returns the exit code.
func (r *running) end(signal syscall.Signal) int {
	_ = r.cmd.Process.Signal(signal)
	return r.wait()
}

// wait returns the exit code.
func (r *running) wait() int {
	<-r.done
	return r.cmd.ProcessState.ExitCode()
}
