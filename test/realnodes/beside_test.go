//go:build realnodes

package realnodes

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"sigs.k8s.io/yaml"
)

const (
	coreName = "kube-controller-manager"
	onlyNode = "node-1"
)

// staticPod is the shipped manifest, edited as its comments say for running beside stock.
type staticPod struct {
	manifest string
	pod      v1.Pod
}

func readStaticPod(t *testing.T) (p staticPod) {
	shipped := must(os.ReadFile(filepath.Join(root, "deploy", "static-pod", coreName+".yaml")))(t)
	p.manifest = strings.ReplaceAll(string(shipped), "#A ", "")
	succeeds(t, yaml.UnmarshalStrict([]byte(p.manifest), &p.pod))
	return p
}

// complement returns the loops that the stock manager must keep.
func (p staticPod) complement(t *testing.T) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), built(t, coreName), append([]string{"complement"}, p.pod.Spec.Containers[0].Args...)...)
	cmd.Stderr = t.Output()
	return strings.TrimSpace(string(must(cmd.Output())(t)))
}

func TestTheChartAndTheStaticPodBesideTheStockManager(t *testing.T) {
	t.Parallel()
	static := readStaticPod(t)
	c := startCluster(t, clusterOptions{nodes: 1, controlPlane: 1, images: []string{coreName}, coreManager: map[string]any{
		"implementation": "stock",
		"extraArgs":      []string{"--controllers=" + static.complement(t)},
	}})
	labels, data := map[string]string{"app": "web"}, volume{name: "data", class: chartClass, raw: true}
	deployments := c.client.AppsV1().Deployments(namespace)

	step(t, "the chart installs with one command", func(t *testing.T) {
		pod := workloadPod("", onlyNode, labels, data)
		pod.Spec.Tolerations = []v1.Toleration{{Key: controlPlaneKey, Operator: v1.TolerationOpExists}}
		must(deployments.Create(t.Context(), &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: "web"},
			Spec: appsv1.DeploymentSpec{
				Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: v1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec},
			},
		}, metav1.CreateOptions{}))(t)
		c.install(t)
		c.checkInitialised(t, c.node(t, onlyNode))
		c.awaitRoutes(t)
	})
	step(t, "the static pod runs the loops that stock left", func(t *testing.T) {
		equal(t, "what any manager has seen of the Deployment", 0, must(deployments.Get(t.Context(), "web", metav1.GetOptions{}))(t).Status.ObservedGeneration)
		c.createClaims(t, data)
		c.createService(t, "web", v1.ServiceExternalTrafficPolicyCluster, labels)
		c.startStaticPod(t, static)
		eventually(t, func() error {
			return differs("available replicas", 1, must(deployments.Get(t.Context(), "web", metav1.GetOptions{}))(t).Status.AvailableReplicas)
		})
	})
	var uninstalled time.Time
	step(t, "what the three managers made outlives a bare helm uninstall", func(t *testing.T) {
		balancer := c.awaitServing(t, "web", 1)
		pod := c.pod(t, namespace, must(c.router.greet(t.Context(), "tcp", balancer))(t).Pod)
		c.checkNoRestarts(t, managerName, pluginName, coreName)
		undisturbed(t, c.requestsTo(map[string]string{"web": balancer}).and(c.counting(t, pod, data)), func() {
			uninstalled = time.Now()
			c.uninstall(t)
		})
	})
	// That is how the API's balancer passes an address on.
	address := "127" + strings.TrimPrefix(internalIP(c.node(t, onlyNode)), "10")
	step(t, "a crash leaves nothing", c.crash)
	step(t, "the authorizer denied nothing that was installed", func(t *testing.T) {
		// The static pod has the stock manager's names, but speaks from the node.
		a := c.audit(t, func(event *auditv1.Event) bool {
			// Helm takes the manager's rights without waiting for it to stop.
			if hasOurName(event) && event.RequestReceivedTimestamp.After(uninstalled) {
				return false
			}
			return slices.Contains(event.SourceIPs, address) && (strings.HasPrefix(event.User.Username, systemAccounts) || event.User.Username == "system:"+coreName)
		})
		equal(t, "denied requests", []string{}, sets.List(a.denied))
		a.checkAllowed(t,
			"system:kube-controller-manager update leases",
			"deployment-controller create replicasets",
			"replicaset-controller create pods",
			"tropopause-cloud-volume-controller create persistentvolumes",
		)
	})
}

func (c *cluster) startStaticPod(t *testing.T, static staticPod) {
	c.on(t, onlyNode, "sh", "-c", `printf %s "$1" >/etc/kubernetes/new && mv /etc/kubernetes/new "$2"`, "sh",
		static.manifest, "/etc/kubernetes/manifests/"+static.pod.Name+".yaml")
	eventually(t, func() error {
		if mirrors := c.podsOf(t, coreName); len(mirrors) != 1 || !isReady(&mirrors[0]) {
			return fmt.Errorf("the static pod is not ready: %+v", mirrors)
		}
		return nil
	})
}
