package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"
)

// cloudWork has a write by each cloud loop that the walk cannot pass without.
func cloudWork() []string {
	return []string{
		"cloud-node-controller update nodes",
		"cloud-node-lifecycle-controller delete nodes",
		"node-route-controller patch nodes/status",
		"service-lb-controller patch services/status",
		"cloud-volume-controller create persistentvolumes",
		"tropopause:cloud-controller-manager create serviceaccounts/token",
	}
}

func coreWork() []string {
	return []string{
		"serviceaccount-controller create serviceaccounts",
		"node-ipam-controller patch nodes",
		"deployment-controller create replicasets",
		"replicaset-controller create pods",
		"endpointslice-controller create endpointslices",
		"persistentvolume-attach-detach-controller create volumeattachments",
		"tropopause:kube-controller-manager create serviceaccounts/token",
	}
}

func checkStory(t *testing.T, output string, tainted, families int) {
	t.Helper()
	wantMatches(t, output, `node-\d registered with the taint node.cloudprovider.kubernetes.io/uninitialized$`, tainted)
	wantMatches(t, output, `node-1 is untainted: local://local-a/.*\n.*node-2 is untainted: local://local-b/.*\n.*node-3 is untainted: local://local-c/`, 1)
	wantMatches(t, output, `(10\.244\.\d\.0/24|fd00:244:\S+/64) is routed to node-\d`, 3*families)
	wantMatches(t, output, `Deployment walk-\w+/web has 3 available pods, on node-\d, node-\d, node-\d$`, 1)
	wantMatches(t, output, `the Service's ready endpoints are 10\.244\S+, 10\.244\S+, 10\.244\S+$`, 1)
	wantMatches(t, output, `backends are node-1, node-2, node-3\n.*GET http://127\S+:8080/ was answered by node-\d$`, 1)
	wantMatches(t, output, `is bound to pvc-\S+ \(1Gi\)\n.*is attached to node-\d$`, 1)
	wantMatches(t, output, `Node node-\d is deleted$`, 1)
	wantMatches(t, output, `the route for \S+ is deleted$`, families)
	wantMatches(t, output, `backends are node-\d, node-\d\n.*was answered by node-\d\n.*The walk passed`, 1)
}

func TestStoryWithTheStockCoreManager(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	output := m.start("up", "--walk", "--config", filepath.Join(root, "examples", "dual-stack-stock.yaml")).succeeds()
	wantMatches(t, output, `the stock kube-controller-manager is ready`, 1)
	checkStory(t, output, 3, 2)
	must(0, m.checkNoChildren())(t)
	m.checkAudit(cloudWork()...)
}

func TestStoryWithOurCoreManagerAndAgainOnATerminal(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	checkStory(t, m.start("up", "--walk").succeeds(), 3, 1)
	must(0, m.checkNoChildren())(t)
	m.checkAudit(slices.Concat(cloudWork(), coreWork())...)

	up, keyboard := m.startOnTerminal("up", "--walk")
	output := up.waitUntilUp()
	// Only the terminated instance's replacement is new.
	checkStory(t, output, 1, 1)
	m.tryHints(output)
	m.tryDashboardLink(output)
	m.eventually(m.checkOnlyTheLatestWalkIsLeft)
	if children := m.children(); len(children) != 4 {
		t.Errorf("the children are %v, want the API server, the scheduler and two managers", children)
	}

	must(keyboard.WriteString("\x03"))(t)
	up.succeeds()
	must(0, m.checkNoChildren())(t)
	m.checkAudit("namespace-controller update namespaces/finalize", "cloud-volume-controller delete persistentvolumes")
}

// tryHints pastes the printed commands into a shell.
func (m *machine) tryHints(output string) {
	t := m.t
	var printed []byte
	for _, line := range regexp.MustCompile(`(?m)^  ['/].*$`).FindAllString(output, -1) {
		shell := exec.CommandContext(t.Context(), "/bin/sh", "-c", line)
		shell.Env, shell.Dir, shell.Stderr = m.env, t.TempDir(), t.Output()
		printed = append(printed, must(shell.Output())(t)...)
	}
	wantMatches(t, string(printed), `^node-\d +Ready `, 2)
	wantMatches(t, string(printed), `^deployment.apps/web +[23]/3 `, 1)
	wantMatches(t, string(printed), `^service/web +LoadBalancer +\S+ +127\.`, 1)
	wantMatches(t, string(printed), `^node-\d +terminated `, 2)

	// The machine need not have curl.
	curl := regexp.MustCompile(`(?m)^  curl .* (http://127\.\S+)$`).FindStringSubmatch(output)
	if curl == nil {
		t.Fatalf("no curl line in:\n%s", output)
	}
	response, err := http.Get(curl[1])
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	wantMatches(t, string(must(io.ReadAll(response.Body))(t)), `^node-\d$`, 1)
}

func (m *machine) checkOnlyTheLatestWalkIsLeft() error {
	namespaces := must(m.client().CoreV1().Namespaces().List(m.t.Context(), metav1.ListOptions{LabelSelector: "cluster.tropopause.dev/walk"}))(m.t)
	volumes := must(m.client().CoreV1().PersistentVolumes().List(m.t.Context(), metav1.ListOptions{}))(m.t)
	listing := m.start("cloud", "list", "balancers", "disks").succeeds()
	if len(namespaces.Items) != 1 || len(volumes.Items) != 1 || len(regexp.MustCompile(` walk-\w+/`).FindAllString(listing, -1)) != 2 {
		return fmt.Errorf("there are %d walks and %d volumes, and the cloud has:\n%s", len(namespaces.Items), len(volumes.Items), listing)
	}
	return nil
}

func (m *machine) awaitNode(name, what string, check func(*v1.Node) bool) *v1.Node {
	m.t.Helper()
	nodes := m.client().CoreV1().Nodes()
	var node *v1.Node
	m.eventually(func() (err error) {
		if node, err = nodes.Get(m.t.Context(), name, metav1.GetOptions{}); err == nil && !check(node) {
			err = fmt.Errorf("%s is not %s: %+v", name, what, node.Spec)
		}
		return err
	})
	return node
}

func schedulable(node *v1.Node) bool { return len(node.Spec.Taints) == 0 }

func shutDown(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == cloudproviderapi.TaintNodeShutdown })
}
