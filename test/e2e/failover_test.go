package e2e

import (
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The out-of-service taint has the core manager evict the pod, collect it and detach its volume.
func TestAVolumeFailsOverFromAStoppedInstance(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.start("apply", "-f", m.config("cloudManager: {extraArgs: [--fail-over-stopped-nodes=true]}", "count: 2, zones: [west]")).
		reports("cluster/local created", "instancegroup/node created")
	client, labels := m.client(), map[string]string{"app": "db"}
	must(client.CoreV1().PersistentVolumeClaims(metav1.NamespaceDefault).Create(t.Context(), &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "data"},
		Spec: v1.PersistentVolumeClaimSpec{
			AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
			Resources:   v1.VolumeResourceRequirements{Requests: v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}, metav1.CreateOptions{}))(t)
	must(client.AppsV1().ReplicaSets(metav1.NamespaceDefault).Create(t.Context(), &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec: appsv1.ReplicaSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: v1.PodSpec{
				Containers: []v1.Container{{Name: "db", Image: "db", VolumeMounts: []v1.VolumeMount{{Name: "data", MountPath: "/data"}}}},
				Volumes:    []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}},
			}},
		},
	}, metav1.CreateOptions{}))(t)
	runsAwayFrom := func(avoided string) (node string) {
		m.eventually(func() error {
			pods := must(client.CoreV1().Pods(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{}))(t).Items
			i := slices.IndexFunc(pods, func(pod v1.Pod) bool { return pod.Status.Phase == v1.PodRunning && pod.Spec.NodeName != avoided })
			if i < 0 {
				return fmt.Errorf("none of %d pods runs away from %q", len(pods), avoided)
			}
			node = pods[i].Spec.NodeName
			return nil
		})
		return node
	}

	first := runsAwayFrom("")
	m.start("cloud", "stop", first).succeeds()
	second := runsAwayFrom(first)
	wantMatches(t, m.start("cloud", "list", "disks").succeeds(), ` `+second+` `, 1)
	m.awaitNode(first, "shut down", shutDown)
	m.start("cloud", "start", first).succeeds()
	m.awaitNode(first, "free of taints", schedulable)
	m.start("stop").succeeds()
	m.checkAudit("taint-eviction-controller delete pods", "pod-garbage-collector-controller delete pods")
}
