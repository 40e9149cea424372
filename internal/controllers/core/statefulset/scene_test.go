package statefulset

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

	"github.com/tropopause/tropopause/internal/kubelettest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/programs"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestMain(m *testing.M) {
	looptest.Main(m, "--enable-admission-plugins=OwnerReferencesPermissionEnforcement", "--feature-gates=MaxUnavailableStatefulSet=true")
}

const web = "web"

type scene struct {
	*vt.Cluster
	sets      vt.Kind[*appsv1.StatefulSet]
	revisions vt.Kind[*appsv1.ControllerRevision]
}

func newScene(t *testing.T, env *looptest.Env) scene {
	apps := env.Client.AppsV1()
	return scene{vt.In(t, env), vt.KindOf(t, apps.StatefulSets(metav1.NamespaceDefault)), vt.KindOf(t, apps.ControllerRevisions(metav1.NamespaceDefault))}
}

// withKubelets is a scene whose pods run.
func withKubelets(t *testing.T) (scene, *kubelettest.Kubelets) {
	s := newScene(t, looptest.New(t))
	kubelets := kubelettest.Start(t, s.Client)
	kubelets.AddNode("a")
	return s, kubelets
}

func claimTemplate(name string) v1.PersistentVolumeClaim {
	return v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: vt.Claim("").Spec}
}

func replicas(n int32) edit { return func(set *appsv1.StatefulSet) { set.Spec.Replicas = &n } }

func image(name string) edit {
	return func(set *appsv1.StatefulSet) {
		set.Spec.Template.Spec.Containers[0].Image = name
		metav1.SetMetaDataAnnotation(&set.ObjectMeta, "kubernetes.io/change-cause", "to "+name)
	}
}

func historyLimit(n int32) edit {
	return func(set *appsv1.StatefulSet) { set.Spec.RevisionHistoryLimit = &n }
}

func (s scene) edit(edits ...edit) {
	s.T.Helper()
	s.sets.Edit(web, func(set *appsv1.StatefulSet) {
		for _, apply := range edits {
			apply(set)
		}
	})
}

// with matches pods by name or image.
func with(nameOrImage string) func(*v1.Pod) bool {
	return func(pod *v1.Pod) bool { return pod.Name == nameOrImage || pod.Spec.Containers[0].Image == nameOrImage }
}

func refusing(request string, status int) looptest.Interceptor {
	return func(r looptest.Request) int {
		if r.String() == request {
			return status
		}
		return 0
	}
}

func (s scene) pods() []v1.Pod {
	return looptest.Must(s.Client.CoreV1().Pods("").List(s.T.Context(), metav1.ListOptions{}))(s.T).Items
}

func (s scene) history() []appsv1.ControllerRevision {
	all := looptest.Must(s.Client.AppsV1().ControllerRevisions("").List(s.T.Context(), metav1.ListOptions{}))(s.T).Items
	slices.SortFunc(all, func(a, b appsv1.ControllerRevision) int { return int(a.Revision - b.Revision) })
	return all
}

// summary gives each pod's ordinal and image, the revisions' numbers and the status.
func (s scene) summary() string {
	var pods []string
	for _, pod := range s.pods() {
		pods = append(pods, strings.TrimPrefix(pod.Name, "web-")+":"+pod.Spec.Containers[0].Image)
		if pod.DeletionTimestamp != nil {
			pods[len(pods)-1] += ":going"
		}
	}
	var numbers []int64
	for _, revision := range s.history() {
		numbers = append(numbers, revision.Revision)
	}
	set := s.sets.Get(web)
	if set.Status.ObservedGeneration != set.Generation {
		return "stale"
	}
	return fmt.Sprintf("%v %v: %d current, %d updated, %d available", pods, numbers, set.Status.CurrentReplicas, set.Status.UpdatedReplicas, set.Status.AvailableReplicas)
}

// claims gives each claim with the names of its owners.
func (s scene) claims() string {
	var claims []string
	for _, claim := range looptest.Must(s.Client.CoreV1().PersistentVolumeClaims("").List(s.T.Context(), metav1.ListOptions{}))(s.T).Items {
		for _, owner := range claim.OwnerReferences {
			claim.Name += "<" + owner.Name
		}
		claims = append(claims, claim.Name)
	}
	return strings.Join(claims, " ")
}

func (s scene) await(want string) {
	s.T.Helper()
	s.Eventually("the set has "+want, vt.Equal(s.summary, want))
}

func (s scene) awaitClaims(want string) {
	s.T.Helper()
	s.Eventually("the claims are "+want, vt.Equal(s.claims, want))
}

func (s scene) awaitWarning(reason, words string) {
	s.T.Helper()
	s.Eventually(reason+" says "+words, vt.Equal(func() bool {
		return slices.ContainsFunc(s.Events(web), func(e v1.Event) bool {
			return e.Type == v1.EventTypeWarning && e.Reason == reason && strings.Contains(e.Message, words)
		})
	}, true))
}

// collect removes a claim, as the garbage collector and claim protection would between them.
func (s scene) collect(claim string) {
	s.T.Helper()
	s.Claims.Delete(claim)
	s.Claims.Edit(claim, func(claim *v1.PersistentVolumeClaim) { claim.Finalizers = nil })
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
