//go:build realnodes

package realnodes

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The names of the chart's two programs, which are also those of their images
// and their component labels.
const (
	managerName = "cloud-controller-manager"
	pluginName  = "volume-node-plugin"
)

const releaseName = "tropopause"

func (c *cluster) helm(t *testing.T, args ...string) string {
	t.Helper()
	return c.on(t, "", append([]string{fetched(t, "helm")}, args...)...)
}

func chartDir(t *testing.T) string {
	return must(filepath.Abs(filepath.Join(root, "deploy", "chart")))(t)
}

func (c *cluster) install(t *testing.T, values ...string) {
	t.Helper()
	c.helm(t, "install", releaseName, chartDir(t), "--set", strings.Join(append(values, "provider=local", "clusterCIDR="+podRange), ","))
	c.awaitRollout(t)
}

// upgrade changes values, and wants every pod of the given components replaced.
func (c *cluster) upgrade(t *testing.T, values string, components ...string) {
	t.Helper()
	var old []v1.Pod
	for _, component := range components {
		old = append(old, c.podsOf(t, component)...)
	}
	c.helm(t, "upgrade", releaseName, chartDir(t), "--reset-then-reuse-values", "--set", values)
	c.awaitRollout(t)
	for _, component := range components {
		for _, pod := range c.podsOf(t, component) {
			if slices.ContainsFunc(old, func(before v1.Pod) bool { return before.UID == pod.UID }) {
				t.Errorf("the upgrade did not replace %s", pod.Name)
			}
		}
	}
}

func (c *cluster) awaitRollout(t *testing.T) {
	t.Helper()
	for _, component := range []string{managerName, pluginName} {
		eventually(t, func() error {
			set, err := c.client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(t.Context(), releaseName+"-"+component, metav1.GetOptions{})
			if err != nil {
				return err
			}
			s, wanted := set.Status, set.Status.DesiredNumberScheduled
			if s.ObservedGeneration != set.Generation || wanted == 0 || s.UpdatedNumberScheduled != wanted || s.NumberAvailable != wanted {
				return fmt.Errorf("%s is not rolled out: %+v", set.Name, s)
			}
			return nil
		})
	}
}

func (c *cluster) podsOf(t *testing.T, component string) []v1.Pod {
	t.Helper()
	options := metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=" + component}
	return must(c.client.CoreV1().Pods(metav1.NamespaceSystem).List(t.Context(), options))(t).Items
}

// checkNoRestarts shows that the default probes leave healthy containers alone.
func (c *cluster) checkNoRestarts(t *testing.T, components ...string) {
	t.Helper()
	for _, component := range components {
		for _, pod := range c.podsOf(t, component) {
			if status := containerOf(t, &pod); status.RestartCount > 0 {
				t.Errorf("%s was restarted after %+v", pod.Name, status.LastTerminationState.Terminated)
			}
		}
	}
}

// leader waits for the manager's pod that holds the lease, on any node but one.
func (c *cluster) leader(t *testing.T, notOn string) (leader *v1.Pod) {
	t.Helper()
	eventually(t, func() error {
		lease, err := c.client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), managerName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, pod := range c.podsOf(t, managerName) {
			node, holder := pod.Spec.NodeName, lease.Spec.HolderIdentity
			if node != notOn && holder != nil && strings.HasPrefix(*holder, node+"_") {
				leader = &pod
				return nil
			}
		}
		return fmt.Errorf("the lease is %s", &lease.Spec)
	})
	return leader
}

func containerOf(t *testing.T, pod *v1.Pod) v1.ContainerStatus {
	t.Helper()
	if len(pod.Status.ContainerStatuses) != 1 {
		t.Fatalf("%s has the containers %+v", pod.Name, pod.Status.ContainerStatuses)
	}
	return pod.Status.ContainerStatuses[0]
}

func containerID(t *testing.T, pod *v1.Pod) string {
	t.Helper()
	return strings.TrimPrefix(containerOf(t, pod).ContainerID, "containerd://")
}
