//go:build realnodes

package realnodes

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tropopause/tropopause/internal/localcloud"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

const (
	// routerAddress is where nodes find the API server, and where balancers connect from.
	routerAddress   = "10.0.0.1"
	podRange        = "10.244.0.0/16"
	controlPlaneKey = "node-role.kubernetes.io/control-plane"
)

// cluster is a run of local-cluster with real nodes and no cloud manager. The test
// stays outside its sandbox, so that it can see what is left afterwards.
type cluster struct {
	dir, program string
	env          []string
	up           *exec.Cmd
	// ended is closed when up has exited.
	ended chan struct{}

	router *network
	config *rest.Config
	client kubernetes.Interface
	cloud  *cloudapi.Client
}

type clusterOptions struct {
	nodes, controlPlane int
	coreManager         map[string]any
	// images are the archives to import, besides those of the chart and the workload.
	images []string
}

func (o clusterOptions) write(t *testing.T) (path string) {
	var archives []string
	for _, name := range append(o.images, managerName, pluginName, "workload") {
		archives = append(archives, built(t, name+".tar"))
	}
	type fields = map[string]any
	object := func(kind, name string, spec fields) fields {
		return fields{"apiVersion": "cluster.tropopause.dev/v1alpha2", "kind": kind, "metadata": fields{"name": name}, "spec": spec}
	}
	// One zone, so that a disk can follow its pod.
	nodes := func(first, count int) fields {
		return fields{"real": true, "namePrefix": "node", "firstNumber": first, "count": count, "zones": []string{zone}, "images": archives}
	}
	// The control plane itself is hosted, so that its Nodes can lose power.
	labelled := nodes(1, o.controlPlane)
	labelled["labels"], labelled["taints"] = fields{controlPlaneKey: ""}, []fields{{"key": controlPlaneKey}}
	path = filepath.Join(t.TempDir(), "cluster.json")
	succeeds(t, os.WriteFile(path, must(json.Marshal([]fields{
		object("Cluster", "local", fields{"coreManager": o.coreManager, "cloudManager": fields{"implementation": "none"}}),
		object("InstanceGroup", "control-plane", labelled),
		object("InstanceGroup", "workers", nodes(o.controlPlane+1, o.nodes-o.controlPlane)),
	}))(t), 0o600))
	return path
}

func startCluster(t *testing.T, options clusterOptions) *cluster {
	t.Helper()
	for _, name := range []string{"kube-apiserver", "kube-scheduler", "kube-controller-manager", "kube-proxy", "kubelet"} {
		fetched(t, name)
	}
	c := &cluster{
		dir:     filepath.Join(t.TempDir(), "cluster"),
		program: built(t, "local-cluster"),
		env:     []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH"), "GOGC=" + os.Getenv("GOGC"), "KUBEBUILDER_ASSETS=" + filepath.Dir(fetched(t, "kubectl"))},
		ended:   make(chan struct{}),
	}
	output := must(os.Create(filepath.Join(t.TempDir(), "output")))(t)
	defer output.Close()
	c.up = exec.Command(c.program, "up", "--dir", c.dir, "--config", options.write(t))
	c.up.Env, c.up.Stdout, c.up.Stderr = c.env, output, output
	// A test that times out runs no cleanup.
	c.up.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	go func() {
		// That signal comes when the parent thread ends, and dial ends threads.
		runtime.LockOSThread()
		defer close(c.ended)
		started <- c.up.Start()
		_ = c.up.Wait() // The exit code is in ProcessState.
	}()
	succeeds(t, <-started)
	t.Cleanup(func() { c.finish(t, output.Name()) })

	eventually(t, func() error {
		if c.hasEnded() {
			t.Fatalf("local-cluster ended early: %s", c.up.ProcessState)
		}
		if !bytes.Contains(must(os.ReadFile(output.Name()))(t), []byte("The cluster is up.")) {
			return fmt.Errorf("the cluster in %s is not up", c.dir)
		}
		return nil
	})
	c.connect(t)
	return c
}

func (c *cluster) connect(t *testing.T) {
	c.router = c.networkOf(t, "")
	c.config = must(clientcmd.BuildConfigFromFlags("", filepath.Join(c.dir, "kubeconfig")))(t)
	c.config.Dial, c.config.QPS = c.router.dial, -1
	c.config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	c.client = must(kubernetes.NewForConfig(c.config))(t)
	c.cloud = must(localcloud.Connect(t.Context(), filepath.Join(c.dir, "cloud")))(t)
	t.Cleanup(c.cloud.Close)
}

func (c *cluster) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// finish explains a failure, and removes the cluster.
func (c *cluster) finish(t *testing.T, outputFile string) {
	if t.Failed() {
		c.showState(t, outputFile)
	}
	if t.Failed() && *hold && !c.hasEnded() {
		t.Logf("Look inside with: %s exec --dir %s -- kubectl get pods -A\nEnd with: kill %d", c.program, c.dir, c.up.Process.Pid)
	} else {
		_ = c.up.Process.Signal(syscall.SIGTERM) // It may have ended.
	}
	<-c.ended
	if _, err := c.run("delete", "--dir", c.dir); err != nil {
		t.Error(err)
	}
}

func (c *cluster) showState(t *testing.T, outputFile string) {
	// The pattern is well formed unless the folder's name is odd, and then there is less to show.
	logs, _ := filepath.Glob(filepath.Join(c.dir, "logs", "*", "kubelet.log"))
	for _, path := range append(logs, outputFile, filepath.Join(c.dir, "logs", "kube-controller-manager.log")) {
		if log, err := os.ReadFile(path); err == nil {
			t.Logf("the end of %s:\n%s", path, log[max(0, len(log)-3000):])
		}
	}
	if c.hasEnded() {
		return
	}
	for _, command := range []string{
		"get nodes,pods,services,pvc,volumeattachments --all-namespaces --output=wide",
		"events --all-namespaces --types=Warning",
		"logs --namespace=kube-system --selector=app.kubernetes.io/part-of=tropopause --prefix --tail=20 --ignore-errors",
	} {
		output, err := c.exec("", append([]string{"kubectl"}, strings.Fields(command)...)...)
		t.Logf("kubectl %s: %v\n%s", command, err, output)
	}
}

// run runs local-cluster, and returns its standard output. It has no test's
// context, as cleanups use it too.
func (c *cluster) run(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2**patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c.program, args...)
	cmd.Env, cmd.Stderr = c.env, &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("local-cluster %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(output), err
}

// exec runs a program of this machine on a node, or with no node in the router.
func (c *cluster) exec(node string, command ...string) (string, error) {
	args := []string{"exec", "--dir", c.dir}
	if node != "" {
		args = append(args, "--node", node)
	}
	return c.run(slices.Concat(args, []string{"--"}, command)...)
}

func (c *cluster) on(t *testing.T, node string, command ...string) string {
	t.Helper()
	return must(c.exec(node, command...))(t)
}

func (c *cluster) ctr(t *testing.T, node string, args ...string) string {
	t.Helper()
	return c.on(t, node, append([]string{"ctr", "--namespace=k8s.io"}, args...)...)
}

// setAside moves a file of a node away, until the result is called.
func (c *cluster) setAside(t *testing.T, node, path string) (putBack func()) {
	t.Helper()
	aside := strings.TrimSpace(c.on(t, node, "mktemp", "--directory", "--tmpdir=/run"))
	c.on(t, node, "mv", path, aside)
	return func() {
		t.Helper()
		c.on(t, node, "mv", "--force", filepath.Join(aside, filepath.Base(path)), path)
	}
}
