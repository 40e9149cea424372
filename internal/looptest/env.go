// Package looptest runs loops in a test, against a real API server with RBAC on,
// under exactly the accounts and roles that their declarations generate.
//
// The tests of a package share one API server, so they must not be parallel.
// Whatever a test creates is removed when it ends. No controller runs but those
// that the test starts, and pods need no service account.
package looptest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/controlplane"
	"github.com/tropopause/tropopause/internal/programs"
)

// patience is generous because it only delays a failure.
const patience = 90 * time.Second

// shared is the package's API server, started by the first test that needs it.
var shared struct {
	dir     string
	start   func() (*controlplane.ControlPlane, error)
	started *controlplane.ControlPlane
	applied string
}

// Main is a package's TestMain. The arguments go to the API server.
func Main(m *testing.M, apiServerArgs ...string) { os.Exit(Run(m, apiServerArgs...)) }

// Run is for a TestMain that has more to clean up. It returns the exit code.
func Run(m *testing.M, apiServerArgs ...string) int {
	collectGarbageRarely()
	rest.SetDefaultWarningHandler(rest.NoWarnings{})
	// Each manager has a log of its own. This one has only the libraries' chatter.
	klog.SetLogger(logr.Discard())
	shared.start = sync.OnceValues(func() (*controlplane.ControlPlane, error) {
		var err error
		if shared.dir, err = os.MkdirTemp("", "looptest-"); err != nil {
			return nil, err
		}
		shared.started, err = startControlPlane(shared.dir, apiServerArgs)
		return shared.started, err
	})
	code := m.Run()
	var stopErr error
	if shared.started != nil {
		stopErr = shared.started.Stop()
	}
	if err := errors.Join(stopErr, os.RemoveAll(shared.dir)); err != nil {
		fmt.Fprintln(os.Stderr, "stopping the API server:", err)
		code = 1
	}
	return code
}

// collectGarbageRarely trades memory for CPU time, here and in the servers that tests start.
func collectGarbageRarely() {
	const percent = 400
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
		_ = os.Setenv("GOGC", strconv.Itoa(percent)) // It fails only for a malformed name.
	}
}

func startControlPlane(dir string, apiServerArgs []string) (*controlplane.ControlPlane, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	program, err := programs.Find(ctx, "kube-apiserver", os.Stderr)
	if err != nil {
		return nil, err
	}
	return controlplane.Start(ctx, controlplane.Options{
		Dir:           dir,
		APIServer:     program,
		ServiceCIDRs:  []string{"10.96.0.0/16", "fd00:96::/112"},
		APIServerArgs: append([]string{"--disable-admission-plugins=ServiceAccount"}, apiServerArgs...),
	})
}

// Env is one test's use of the API server.
type Env struct {
	// Client and Config are an administrator's.
	Client       kubernetes.Interface
	Config       *rest.Config
	ControlPlane *controlplane.ControlPlane

	t *testing.T
	// applied is the output of the last rbac command that was applied to this API server.
	applied *string
}

// New gives a test an empty cluster.
func New(t *testing.T) *Env {
	t.Helper()
	if shared.start == nil {
		t.Fatal("call looptest.Main from TestMain")
	}
	e := newEnv(t, Must(shared.start())(t), &shared.applied)
	t.Cleanup(e.wipe)
	return e
}

// NewPair gives a test two clusters, each with an API server that ends with the test.
func NewPair(t *testing.T) (pair [2]*Env) {
	t.Helper()
	var started [2]*controlplane.ControlPlane
	var errs [2]error
	var starting sync.WaitGroup
	for i := range started {
		dir := t.TempDir()
		starting.Go(func() { started[i], errs[i] = startControlPlane(dir, nil) })
	}
	starting.Wait()
	t.Cleanup(func() {
		var stopping sync.WaitGroup
		for _, controlPlane := range started {
			if controlPlane != nil {
				stopping.Go(func() {
					if err := controlPlane.Stop(); err != nil {
						t.Errorf("stopping an API server: %v", err)
					}
				})
			}
		}
		stopping.Wait()
	})
	for i := range pair {
		pair[i] = newEnv(t, Must(started[i], errs[i])(t), new(string))
	}
	return pair
}

func newEnv(t *testing.T, controlPlane *controlplane.ControlPlane, applied *string) *Env {
	config := controlPlane.AdminConfig()
	return &Env{t: t, ControlPlane: controlPlane, Config: config, Client: Must(kubernetes.NewForConfig(config))(t), applied: applied}
}

// Must is used as Must(f())(t). It returns f's value, and fails the test on f's error.
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// Eventually waits until check returns nil, and fails the test with check's last
// error if it never does.
func (e *Env) Eventually(what string, check func() error) {
	e.t.Helper()
	deadline := time.After(patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		select {
		case <-deadline:
			e.t.Fatalf("waiting until %s: %v", what, err)
		case <-time.After(pause):
		}
	}
}

// Events returns those about any object with this name.
func (e *Env) Events(objectName string) []v1.Event {
	e.t.Helper()
	selector := fields.OneTermEqualSelector("involvedObject.name", objectName).String()
	return Must(e.Client.CoreV1().Events("").List(e.t.Context(), metav1.ListOptions{FieldSelector: selector}))(e.t).Items
}

// WaitForEvent returns an event with this reason about the named object.
func (e *Env) WaitForEvent(objectName, reason string) v1.Event {
	e.t.Helper()
	var found v1.Event
	e.Eventually(fmt.Sprintf("%s has the event %s", objectName, reason), func() error {
		var seen []string
		for _, event := range e.Events(objectName) {
			if event.Reason == reason {
				found = event
				return nil
			}
			seen = append(seen, event.Reason+": "+event.Message)
		}
		slices.Sort(seen)
		return fmt.Errorf("it has %q", seen)
	})
	return found
}
