package statefulset

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
	"github.com/tropopause/tropopause/internal/workload"
)

func TestAnOrderedSetGrowsHealsAndShrinks(t *testing.T) {
	s, kubelets := withKubelets(t)
	s.AssertFitsBuiltInRole(Controller())
	release := kubelets.Hold(with("web-1"))
	s.sets.Create(newSet(3))
	p := s.Start(looptest.Only(Controller))
	s.await("[0:v1 1:v1] [1]: 2 current, 2 updated, 1 available")
	p.Settle()
	s.awaitClaims("data-web-0 data-web-1")
	pod, claim := s.Pods.Get("web-1"), s.Claims.Get("data-web-1")
	if diff := cmp.Diff([]any{
		map[string]string{"app": web, appsv1.PodIndexLabel: "1", appsv1.StatefulSetPodNameLabel: "web-1", appsv1.ControllerRevisionHashLabelKey: s.history()[0].Name},
		"web-1", "peers", []v1.Volume{{Name: "data", VolumeSource: vt.Using("data-web-1")}}, map[string]string{"app": web},
	}, []any{pod.Labels, pod.Spec.Hostname, pod.Spec.Subdomain, pod.Spec.Volumes, claim.Labels}); diff != "" {
		t.Error(diff)
	}
	s.edit(minReady(1))
	release()
	s.await("[0:v1 1:v1 2:v1] [1]: 3 current, 3 updated, 3 available")
	s.edit(minReady(0))

	// The second is replaced only when its backoff ends.
	for _, phase := range []v1.PodPhase{v1.PodFailed, v1.PodSucceeded} {
		old := s.Pods.Get("web-1").UID
		s.Pods.EditStatus("web-1", func(pod *v1.Pod) { pod.Status.Phase, pod.Status.Conditions = phase, nil })
		s.Eventually("it is replaced", vt.Equal(func() bool {
			return slices.ContainsFunc(s.pods(), func(pod v1.Pod) bool { return pod.Name == "web-1" && pod.UID != old && ready(&pod) })
		}, true))
	}

	release = kubelets.Linger(with("web-2"))
	s.edit(replicas(1))
	s.await("[0:v1 1:v1 2:v1:going] [1]: 2 current, 2 updated, 3 available")
	release()
	s.await("[0:v1] [1]: 1 current, 1 updated, 1 available")
	s.edit(startAt(2))
	s.await("[2:v1] [1]: 1 current, 1 updated, 1 available")
	s.awaitClaims("data-web-0 data-web-1 data-web-2")
	if s.Claims.Get("data-web-1").UID != claim.UID {
		t.Error("the claim was replaced")
	}
	p.AssertAtRest(0)
}

func TestRolloutsKeepTheirPartitionAndHistory(t *testing.T) {
	s, kubelets := withKubelets(t)
	s.sets.Create(newSet(3, parallel))
	p := s.Start(looptest.Only(Controller))
	s.await("[0:v1 1:v1 2:v1] [1]: 3 current, 3 updated, 3 available")
	first := s.history()[0].Name

	s.edit(partition(2), image("v2"), historyLimit(0))
	s.await("[0:v1 1:v1 2:v2] [1 2]: 2 current, 1 updated, 3 available")
	s.Pods.Delete("web-0")
	s.await("[0:v1 1:v1 2:v2] [1 2]: 2 current, 1 updated, 3 available")
	if history := s.kubectl("rollout", "history", "statefulset/web"); !strings.HasSuffix(history, "1 <none> 2 to v2") {
		t.Errorf("the history is %q", history)
	}
	untouched := s.Pods.Get("web-1").UID
	s.kubectl("rollout", "undo", "statefulset/web")
	s.await("[0:v1 1:v1 2:v1] [3]: 3 current, 3 updated, 3 available")
	if revision, pod := s.history()[0].Name, s.Pods.Get("web-1").UID; revision != first || pod != untouched {
		t.Errorf("undoing gave revision %s and pod %s, want %s and %s", revision, pod, first, untouched)
	}

	kubelets.Hold(with("v3"))
	s.edit(partition(0), maxUnavailable("2"), image("v3"), historyLimit(-1))
	s.await("[0:v1 1:v3 2:v3] [3 4]: 1 current, 2 updated, 1 available")
	kubelets.Release()
	s.await("[0:v3 1:v3 2:v3] [3 4]: 3 current, 3 updated, 3 available")

	s.edit(onDelete, image("v4"))
	s.await("[0:v3 1:v3 2:v3] [3 4 5]: 3 current, 0 updated, 3 available")
	s.Pods.Delete("web-1")
	s.await("[0:v3 1:v4 2:v3] [3 4 5]: 2 current, 1 updated, 3 available")
	p.AssertAtRest(0)
}

func TestOnlyPodsWithItsNamesAreAdopted(t *testing.T) {
	s := newScene(t, looptest.New(t))
	for _, name := range []string{"web-0", "web-01", "web-1", "web-a", "web-0-0"} {
		pod := vt.Pod(name, "")
		if name != "web-1" {
			pod.Labels = map[string]string{"app": web}
		}
		s.Pods.Create(pod)
	}
	s.sets.Create(newSet(3, parallel, onDelete))
	s.Start(looptest.Only(Controller))
	awaitOwned := func(want ...string) {
		t.Helper()
		s.Eventually("the right pods are owned and labelled", vt.Equal(func() (owned []string) {
			for _, pod := range s.pods() {
				if len(pod.OwnerReferences) > 0 {
					owned = append(owned, pod.Labels[appsv1.StatefulSetPodNameLabel]+"#"+pod.Labels[appsv1.PodIndexLabel])
				}
			}
			return owned
		}, want))
	}
	awaitOwned("web-0#0", "web-2#2")
	s.awaitWarning("FailedCreate", "pod web-1 exists and is not this set's")
	s.awaitWarning("FailedUpdate", "Pod web-0 has no volume for data")
	s.Pods.Delete("web-1")
	awaitOwned("web-0#0", "web-1#1", "web-2#2")
	s.Pods.Edit("web-2", func(pod *v1.Pod) { delete(pod.Labels, "app") })
	awaitOwned("web-0#0", "web-1#1")
	s.awaitClaims("data-web-1 data-web-2")
}

func TestARefusedPodStopsTheClaimsToo(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.sets.Create(newSet(50, parallel))
	p := s.Launch(looptest.Only(Controller), refusing("create pods default", http.StatusForbidden))
	s.awaitWarning("FailedCreate", "refused by the test")
	s.await("[] [1]: 0 current, 0 updated, 0 available")
	p.WaitForSyncs(1)
	s.awaitClaims("data-web-0")
}

func TestAStaleSetStopsNoPod(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.sets.Create(newSet(1))
	p := s.Launch(looptest.Only(Controller), refusing("delete pods default/web-0", http.StatusForbidden))
	s.await("[0:v1] [1]: 1 current, 1 updated, 0 available")
	pod := s.Pods.Get("web-0").UID
	s.edit(replicas(0))
	s.awaitWarning("FailedDelete", "web-0")
	s.await("[0:v1] [1]: 1 current, 1 updated, 0 available")
	p.Settle()

	release := p.HoldWatch("statefulsets")
	defer release()
	s.edit(replicas(1))
	p.WaitUntilHeldBack("default/web", "the cached owner is out of date")
	p.Intercept(nil)
	p.WaitForSyncs(1)
	release()
	s.await("[0:v1] [1]: 1 current, 1 updated, 0 available")
	if s.Pods.Get("web-0").UID != pod {
		t.Error("the pod was replaced")
	}
}

func TestASetThatIsBeingDeletedOnlyCounts(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.sets.Create(newSet(2, parallel, func(set *appsv1.StatefulSet) { set.Finalizers = []string{"example.com/pin"} }))
	p := s.Start(looptest.Only(Controller))
	s.await("[0:v1 1:v1] [1]: 2 current, 2 updated, 0 available")
	s.sets.Delete(web)
	s.await("[0:v1 1:v1] [1]: 2 current, 2 updated, 0 available")
	s.revisions.Delete(s.history()[0].Name)
	s.Pods.Delete("web-0")
	s.await("[1:v1] []: 1 current, 1 updated, 0 available")
	p.AssertAtRest(0)
}

func TestATakenRevisionNameIsCountedAsACollision(t *testing.T) {
	s := newScene(t, looptest.New(t))
	set := s.sets.Create(newSet(0))
	s.revisions.Create(&appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{Name: web + "-" + workload.Hash(&set.Spec.Template, nil)},
		Data:       runtime.RawExtension{Raw: []byte(`{"spec":7}`)},
	})
	s.Start(looptest.Only(Controller))
	s.await("[] [0 1]: 0 current, 0 updated, 0 available")
	if diff := cmp.Diff(new(int32(1)), s.sets.Get(web).Status.CollisionCount); diff != "" {
		t.Errorf("collisionCount (-want +got):\n%s", diff)
	}
}

func TestAKillAtAnyWriteLeavesOnePodClaimAndRevision(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		s.sets.Create(newSet(1, retention(drop, keep)))
		return looptest.Scenario{Command: looptest.Only(Controller), Done: vt.Equal(func() string { return s.summary() + " " + s.claims() },
			"[0:v1] [1]: 1 current, 1 updated, 0 available data-web-0<web")}
	})
}
