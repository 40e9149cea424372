package daemonset

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/programs"
	vt "github.com/tropopause/tropopause/internal/volumetest"
	"github.com/tropopause/tropopause/internal/workload"
)

func TestMain(m *testing.M) { looptest.Main(m) }

const agent = "agent"

type scene struct {
	*vt.Cluster
	sets      vt.Kind[*appsv1.DaemonSet]
	revisions vt.Kind[*appsv1.ControllerRevision]
}

func newScene(t *testing.T, env *looptest.Env) scene {
	apps := env.Client.AppsV1()
	return scene{vt.In(t, env), vt.KindOf(t, apps.DaemonSets(metav1.NamespaceDefault)), vt.KindOf(t, apps.ControllerRevisions(metav1.NamespaceDefault))}
}

func newSet() *appsv1.DaemonSet {
	labels := map[string]string{"app": agent}
	return &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: agent}, Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: v1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main", Image: "v1"}}},
		},
	}}
}

func (s scene) setImage(image string) {
	s.sets.Edit(agent, func(set *appsv1.DaemonSet) {
		set.Spec.Template.Spec.Containers[0].Image = image
		set.Annotations["kubernetes.io/change-cause"] = "to " + image
	})
}

func running(image string) func(*v1.Pod) bool {
	return func(pod *v1.Pod) bool { return pod.Spec.Containers[0].Image == image }
}

func (s scene) pods() []v1.Pod {
	return looptest.Must(s.Client.CoreV1().Pods("").List(s.T.Context(), metav1.ListOptions{}))(s.T).Items
}

func (s scene) history() []appsv1.ControllerRevision {
	all := looptest.Must(s.Client.AppsV1().ControllerRevisions("").List(s.T.Context(), metav1.ListOptions{}))(s.T).Items
	slices.SortFunc(all, func(a, b appsv1.ControllerRevision) int { return int(a.Revision - b.Revision) })
	return all
}

// summary gives the pods' images, the revisions' numbers and the status.
func (s scene) summary() string {
	var images []string
	for _, pod := range s.pods() {
		images = append(images, pod.Spec.Containers[0].Image)
	}
	slices.Sort(images)
	var numbers []int64
	for _, revision := range s.history() {
		numbers = append(numbers, revision.Revision)
	}
	set := s.sets.Get(agent)
	status := set.Status
	if status.ObservedGeneration != set.Generation {
		return "stale"
	}
	return fmt.Sprintf("%s %v: %d desired, %d updated, %d available, %d misscheduled", strings.Join(images, " "), numbers,
		status.DesiredNumberScheduled, status.UpdatedNumberScheduled, status.NumberAvailable, status.NumberMisscheduled)
}

func (s scene) await(want string) {
	s.T.Helper()
	s.Eventually("the set has "+want, vt.Equal(s.summary, want))
}

func (s scene) podOn(node string) *v1.Pod {
	pods := s.pods()
	return &pods[slices.IndexFunc(pods, func(pod v1.Pod) bool { return workload.TargetNode(&pod) == node })]
}

func (s scene) kubectl(args ...string) string {
	t, dir := s.T, s.T.TempDir()
	t.Helper()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := s.ControlPlane.WriteKubeconfig(kubeconfig, "admin", "system:masters"); err != nil {
		t.Fatal(err)
	}
	program := looptest.Must(programs.Find(t.Context(), "kubectl", nil))(t)
	out, err := exec.CommandContext(t.Context(), program, append(args, "--kubeconfig="+kubeconfig, "--cache-dir="+dir)...).CombinedOutput()
	if err != nil {
		t.Fatalf("kubectl %s: %v: %s", args, err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}
