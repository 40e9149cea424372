// Package example_test builds examples/provider as a vendor would, and runs it on a real API
// server with its own manifest's flags and the roles that it prints.
package example_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manifest"
	"github.com/tropopause/tropopause/internal/process"
)

const (
	root             = "../.."
	example          = root + "/examples/provider"
	maintenanceTaint = "nimbus.example.com/maintenance"
)

func TestMain(m *testing.M) { looptest.Main(m) }

func output(t *testing.T, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = t.Output()
	return string(looptest.Must(cmd.Output())(t))
}

func build(t *testing.T) (dir string) {
	// go test notes the files that a test looks at, but not those of its children.
	for _, sources := range []string{example, root + "/internal", root + "/pkg"} {
		looptest.Must(0, filepath.WalkDir(sources, func(path string, _ fs.DirEntry, err error) error {
			_, statErr := os.Stat(path)
			return errors.Join(err, statErr)
		}))(t)
	}
	dir = t.TempDir()
	output(t, "go", "build", "-C", example, "-ldflags=-s -w", "-o", dir, "./cmd/...")
	return dir
}

func TestTheExampleCannotImportInternalPackages(t *testing.T) {
	// Go decides that by the path alone, even across modules.
	if path := output(t, "go", "list", "-C", example, "./provider"); strings.HasPrefix(path, "github.com/tropopause/tropopause") {
		t.Errorf("%s may import what a vendor cannot", path)
	}
}

// nimbus is a running fake-nimbus.
type nimbus struct {
	t               *testing.T
	configFile      string
	Endpoint, Token string
}

func startNimbus(t *testing.T, program string, servers ...string) *nimbus {
	cmd := exec.CommandContext(t.Context(), program, servers...)
	cmd.Stderr, cmd.SysProcAttr = t.Output(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	lines := bufio.NewScanner(looptest.Must(cmd.StdoutPipe())(t))
	looptest.Must(0, cmd.Start())(t)
	t.Cleanup(func() { _ = cmd.Wait() }) // The test's context kills it.
	var config []byte
	for !bytes.Contains(config, []byte("clusterID")) && lines.Scan() {
		config = append(config, lines.Text()+"\n"...)
	}
	n := &nimbus{t: t, configFile: filepath.Join(t.TempDir(), "cloud.yaml")}
	looptest.Must(0, errors.Join(yaml.Unmarshal(config, n), os.WriteFile(n.configFile, config, 0o600)))(t)
	return n
}

func (n *nimbus) call(method, path, body string) (status int) {
	request := looptest.Must(http.NewRequestWithContext(n.t.Context(), method, n.Endpoint+"/v1/"+path, strings.NewReader(body)))(n.t)
	request.Header.Set("Authorization", "Bearer "+n.Token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		n.t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

// deploy applies the manifest and the roles, and runs what the kubelet would, as the pod's account.
func deploy(t *testing.T, env *looptest.Env, program string, more ...string) (args []string) {
	text := looptest.Must(os.ReadFile(example + "/deploy/manager.yaml"))(t)
	var set appsv1.DaemonSet
	looptest.Must(0, errors.Join(yaml.UnmarshalStrict(text, &set), manifest.Apply(t.Context(), env.Config, text)))(t)
	_, rbac, _ := strings.Cut(string(text), "#   cloud-controller-manager ")
	rbac, _, _ = strings.Cut(rbac, "\n")
	looptest.Must(0, manifest.ApplyRBAC(t.Context(), env.Config, []byte(output(t, program, strings.Fields(rbac)...))))(t)

	pod, kubeconfig := set.Spec.Template.Spec, filepath.Join(t.TempDir(), "kubeconfig")
	looptest.Must(0, env.ControlPlane.WriteKubeconfig(kubeconfig, "system:serviceaccount:"+set.Namespace+":"+pod.ServiceAccountName))(t)
	container, log := pod.Containers[0], filepath.Join(t.TempDir(), "log")
	args = slices.Concat(container.Args, more)
	serving := looptest.Must(env.ControlPlane.ServingArgs("nimbus"))(t)
	child, _, err := process.Serve(t.Context(), process.Server{
		Command: func(port int) process.Command {
			return process.Command{Name: container.Name, Path: program, Log: log, Args: slices.Concat(args, serving, []string{
				"--secure-port=" + strconv.Itoa(port),
				"--kubeconfig=" + kubeconfig, "--authentication-kubeconfig=" + kubeconfig, "--authorization-kubeconfig=" + kubeconfig,
			})}
		},
		Ready: func(ctx context.Context, port int) error {
			return env.ControlPlane.Probe(ctx, port, container.ReadinessProbe.HTTPGet.Path+"/nimbus-maintenance-controller")
		},
	})
	looptest.Must(0, err)(t)
	t.Cleanup(func() {
		err := child.Stop()
		if text := string(looptest.Must(os.ReadFile(log))(t)); err != nil || t.Failed() || strings.Contains(text, "forbidden") {
			t.Errorf("the manager ended with %v, and logged:\n%s", err, text)
		}
	})
	return args
}

func TestTheBuiltExampleServesACluster(t *testing.T) {
	bin, s := build(t), clt.New(t)
	program, cloud := filepath.Join(bin, "cloud-controller-manager"), startNimbus(t, filepath.Join(bin, "fake-nimbus"), "a=10.0.0.1", "b=10.0.0.2")
	s.Register("a", clt.Uninitialized)
	s.Register("b", clt.Uninitialized)
	s.AddService("web")
	args := deploy(t, s.Env, program, "--cloud-config="+cloud.configFile,
		"--nimbus-maintenance-period=100ms", "--node-monitor-period=100ms", "--node-deletion-min-age=0s")
	if got := output(t, program, append([]string{"check-config"}, args...)...); !strings.Contains(got, cloud.Endpoint) || strings.Contains(got, cloud.Token) {
		t.Errorf("check-config lacks the endpoint or shows the token:\n%s", got)
	}

	s.Eventually("the Nodes are initialised", func() error {
		a, b := s.Node("a"), s.Node("b")
		return clt.Same([]string{a.Spec.ProviderID, b.Spec.ProviderID, a.Labels[v1.LabelTopologyZone]}, []string{"nimbus://srv-a", "nimbus://srv-b", "north-1"})
	})
	balancer := "balancers/k8s-" + string(s.Service("web").UID)
	s.Eventually("the Service has a balancer", func() error {
		return errors.Join(clt.Same(len(s.Service("web").Status.LoadBalancer.Ingress), 1), clt.Same(cloud.call(http.MethodGet, balancer, ""), http.StatusOK))
	})

	s.EditNode("a", func(node *v1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: "an-admins", Effect: v1.TaintEffectNoSchedule})
	})
	cloud.call(http.MethodPatch, "servers/srv-a", `{"maintenance": true}`)
	s.Eventually("the vendor's loop taints the Node", s.HasTaint("a", maintenanceTaint, true))
	s.AssertEvent("a", "MaintenanceDue")
	cloud.call(http.MethodPatch, "servers/srv-a", `{"maintenance": false}`)
	s.Eventually("it lifts the taint", s.HasTaint("a", maintenanceTaint, false))
	s.Check(errors.Join(s.HasTaint("a", "an-admins", true)(), s.HasTaint("b", maintenanceTaint, false)()))

	cloud.call(http.MethodDelete, "servers/srv-b", "")
	b := s.Node("b")
	clt.Ready(v1.ConditionUnknown)(b)
	b.ResourceVersion = ""
	looptest.Must(s.Client.CoreV1().Nodes().UpdateStatus(t.Context(), b, metav1.UpdateOptions{}))(t)
	s.DeleteService("web")
	s.Eventually("the dead Node and the balancer are gone", func() error {
		return errors.Join(clt.Same(s.NodeNames(), []string{"a"}), clt.Same(s.Service("web"), nil), clt.Same(cloud.call(http.MethodGet, balancer, ""), http.StatusNotFound))
	})
}
