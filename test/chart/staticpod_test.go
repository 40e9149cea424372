package chart_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/process"
)

const staticPodFile = "deploy/static-pod/kube-controller-manager.yaml"

// staticPod is the manifest on a free port, with the lines of choice A or B turned on, or neither.
func staticPod(t *testing.T, choice string) v1.Pod {
	t.Helper()
	text := strings.ReplaceAll(read(t, staticPodFile), "10267", strconv.Itoa(looptest.Must(process.FreePort(0))(t)))
	if choice != "" {
		text = strings.ReplaceAll(text, "#"+choice+" ", "")
	}
	return find[v1.Pod](t, parse(t, text), "Pod", "tropopause-"+coreManager)
}

// kubeadmArgs gives the pod kubeadm's files, whose user has only the built-in roles.
func (c *cluster) kubeadmArgs(pod v1.Pod) []string {
	return objects{}.argsOutsideThePod(c.t, pod.Spec, map[string]string{
		"/etc/kubernetes/controller-manager.conf": c.kubeconfigOf("system:kube-controller-manager"),
		"/etc/kubernetes/pki/ca.crt":              c.ControlPlane.CAFile(),
		"/etc/kubernetes/pki/ca.key":              c.ControlPlane.CAKeyFile(),
		"/etc/kubernetes/pki/sa.key":              c.ControlPlane.ServiceAccountKeyFile(),
	})
}

func TestTheStaticPodAsShippedTakesNoLoop(t *testing.T) {
	c := newCluster(t)
	_, err := run(t, ours(t, coreManager), c.kubeadmArgs(staticPod(t, ""))...)
	wantFailure(t, err, "is the stock manager's", "job-controller", "--allow-uncovered-controllers")
}

func TestTheStaticPodRunsWithEitherChoice(t *testing.T) {
	for choice, lease := range map[string]string{"A": "tropopause", "B": coreManager} {
		t.Run(choice, func(t *testing.T) {
			c, pod := newCluster(t), staticPod(t, choice)
			c.start(coreManager, c.kubeadmArgs(pod)...)
			c.apply(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: default}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: registry.example.com/web}]}`)
			c.Eventually("the Deployment has a pod", func() error {
				pods, err := c.Client.CoreV1().Pods(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{})
				if err == nil && len(pods.Items) == 0 {
					err = errors.New("it has none")
				}
				return err
			})
			c.awaitProbes(pod.Spec)
			looptest.Must(c.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), lease, metav1.GetOptions{}))(t)
		})
	}
}

func TestTheStaticPodHasTheChartsVersion(t *testing.T) {
	want := strings.Replace(render(t).pod(t, cloudManager).Containers[0].Image, cloudManager, coreManager, 1)
	if got := staticPod(t, "").Spec.Containers[0].Image; got != want {
		t.Errorf("the image is %s, want %s", got, want)
	}
}
