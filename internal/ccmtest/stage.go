// Package ccmtest runs the built cloud-controller-manager against a test's API server, so
// that a provider is tested as an admin would run it.
package ccmtest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/coremanager"
	"github.com/tropopause/tropopause/internal/inspecttest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/internal/programs/programstest"
	"github.com/tropopause/tropopause/internal/volumetest"
)

// program returns the path of the cloud manager, which it builds on first use.
var program func() (string, error)

// Run is for a package's TestMain. It returns the exit code.
func Run(m *testing.M) int {
	dir, err := os.MkdirTemp("", "ccmtest-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()
	program = sync.OnceValues(func() (string, error) {
		const name = "cloud-controller-manager"
		return filepath.Join(dir, name), programstest.Build(dir, name)
	})
	return looptest.Run(m)
}

// Stage is a cluster on which the program can be run.
type Stage struct {
	*volumetest.Cluster
	Services volumetest.Kind[*v1.Service]
	// Environment is added to the program's. It must keep the program from reaching a real cloud.
	Environment []string
	// AnnotationPrefix is what AddService puts before each annotation.
	AnnotationPrefix string
	dir              string
}

// New returns a stage with an empty cluster.
func New(t *testing.T) *Stage {
	looptest.Must(program())(t)
	cluster := volumetest.In(t, looptest.New(t))
	return &Stage{Cluster: cluster, dir: t.TempDir(), Services: volumetest.KindOf(t, cluster.Client.CoreV1().Services(metav1.NamespaceDefault))}
}

// Check ends the test on an error.
func (s *Stage) Check(err error) {
	s.T.Helper()
	if err != nil {
		s.T.Fatal(err)
	}
}

// Write makes or replaces a file, and returns its path.
func (s *Stage) Write(name, content string) string {
	path := filepath.Join(s.dir, name)
	s.Check(os.WriteFile(path+".new", []byte(content), 0o600))
	s.Check(os.Rename(path+".new", path))
	return path
}

// Output runs the program to its end.
func (s *Stage) Output(args ...string) (string, error) {
	cmd := exec.CommandContext(s.T.Context(), looptest.Must(program())(s.T), args...)
	cmd.Env = append(os.Environ(), s.Environment...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// Inspector runs the program's commands with the daemon's flags, as its account.
func (s *Stage) Inspector(account string, cloudWrites func() int, flags ...string) *inspecttest.Inspector {
	run := func(stdin string, args ...string) inspecttest.Result {
		var stdout, stderr strings.Builder
		cmd := exec.CommandContext(s.T.Context(), looptest.Must(program())(s.T), args...)
		cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(os.Environ(), s.Environment...), strings.NewReader(stdin), &stdout, &stderr
		if err := cmd.Run(); cmd.ProcessState == nil {
			s.T.Fatal(err)
		}
		return inspecttest.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
	}
	return &inspecttest.Inspector{T: s.T, Env: s.Env, Run: run, Flags: flags, Account: account, CloudWrites: cloudWrites}
}

// Kubeconfig returns the flag that makes the program a service account of kube-system.
func (s *Stage) Kubeconfig(account string) string {
	path := filepath.Join(s.dir, account+".kubeconfig")
	s.Check(s.ControlPlane.WriteKubeconfig(path, "system:serviceaccount:kube-system:"+account))
	return "--kubeconfig=" + path
}

// Grant applies what the rbac command prints for these flags.
func (s *Stage) Grant(flags ...string) {
	s.T.Helper()
	roles, err := s.Output(append([]string{"rbac"}, flags...)...)
	if err != nil {
		s.T.Fatalf("rbac: %v\n%s", err, roles)
	}
	s.Check(manifest.ApplyRBAC(s.T.Context(), s.Config, []byte(roles)))
}

// Manage runs the program as a service account, and returns what stops it and gives its log.
// Unless the arguments say otherwise, it sweeps twice a second.
func (s *Stage) Manage(account string, args ...string) (stop func() string) {
	log := filepath.Join(s.dir, "log")
	child := looptest.Must(process.Start(process.Command{
		Name: "the cloud manager", Path: looptest.Must(program())(s.T), Log: log, Env: s.Environment,
		Args: append([]string{s.Kubeconfig(account), "--secure-port=0", "--cloud-sweep-period=500ms", "--node-monitor-period=200ms"}, args...),
	}))(s.T)
	stop = func() string {
		if err := child.Err(); err != nil {
			s.T.Error(err)
		}
		s.Check(child.Stop())
		return string(looptest.Must(os.ReadFile(log))(s.T))
	}
	s.T.Cleanup(func() {
		if text := stop(); s.T.Failed() {
			s.T.Logf("the manager's log:\n%s", text)
		}
	})
	return stop
}

// StartCoreVolumes runs the core manager's loops for volumes, with more loops and flags if given.
func (s *Stage) StartCoreVolumes(args ...string) {
	s.Start(func() *cobra.Command { return manager.NewCommand(coremanager.Declare()) },
		append([]string{"--controllers=persistentvolume-binder,attachdetach,pv-protection,pvc-protection"}, args...)...)
}

// Join registers a Ready Node as a kubelet with an external cloud provider does.
func (s *Stage) Join(name string) {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}}}
	cloudlooptest.Uninitialized(node)
	s.SetReady(s.Nodes.Create(node).Name, v1.ConditionTrue)
}

// SetReady sets a Node's Ready condition.
func (s *Stage) SetReady(node string, status v1.ConditionStatus) {
	s.Nodes.EditStatus(node, cloudlooptest.Ready(status))
}

// MarkRouted gives a Node the condition that an earlier manager has left.
func (s *Stage) MarkRouted(name string) {
	s.Nodes.EditStatus(name, func(node *v1.Node) {
		node.Status.Conditions = append(node.Status.Conditions, v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: "RouteCreated"})
	})
}

// AddService makes one with port 80. It takes annotations and their values in turn.
func (s *Stage) AddService(name string, annotations ...string) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}},
	}
	for pair := range slices.Chunk(annotations, 2) {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, s.AnnotationPrefix+pair[0], pair[1])
	}
	return s.Services.Create(service)
}

// WaitForCondition waits until a Service's condition has the reason, and the phrase in its message.
func (s *Stage) WaitForCondition(service, reason, phrase string) {
	s.T.Helper()
	s.Eventually(fmt.Sprintf("%s is %s", service, reason), func() error {
		condition := meta.FindStatusCondition(s.Services.Get(service).Status.Conditions, "tropopause.dev/LoadBalancerReady")
		if condition == nil || condition.Reason != reason || !strings.Contains(condition.Message, phrase) {
			return fmt.Errorf("its condition is %+v", condition)
		}
		return nil
	})
}

// WaitFor waits until observe returns these facts, in any order.
func (s *Stage) WaitFor(what string, observe func() []string, want ...string) {
	s.T.Helper()
	s.Eventually(what, volumetest.Equal(func() []string { return slices.Sorted(slices.Values(observe())) }, slices.Sorted(slices.Values(want))))
}

// WaitForLog waits until the manager has logged a phrase.
func (s *Stage) WaitForLog(phrase string) {
	s.T.Helper()
	s.Eventually("the log says: "+phrase, func() error {
		text, err := os.ReadFile(filepath.Join(s.dir, "log"))
		return errors.Join(err, cloudlooptest.Same(strings.Contains(string(text), phrase), true))
	})
}
