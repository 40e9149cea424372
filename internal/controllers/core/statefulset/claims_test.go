package statefulset

import (
	"net/http"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestClaimsFollowTheRetentionPolicy(t *testing.T) {
	s, kubelets := withKubelets(t)
	s.sets.Create(newSet(3, retention(drop, keep)))
	p := s.Start(looptest.Only(Controller))
	s.await("[0:v1 1:v1 2:v1] [1]: 3 current, 3 updated, 3 available")
	s.edit(replicas(2))
	s.await("[0:v1 1:v1] [1]: 2 current, 2 updated, 2 available")
	s.awaitClaims("data-web-0<web data-web-1<web data-web-2<web")
	s.edit(retention(keep, drop))
	s.awaitClaims("data-web-0 data-web-1 data-web-2")

	// A change of mind saves the claim of a pod that is already stopping.
	release := kubelets.Linger(with("web-1"))
	s.edit(replicas(1))
	s.await("[0:v1 1:v1:going] [1]: 1 current, 1 updated, 2 available")
	s.awaitClaims("data-web-0 data-web-1<web-1 data-web-2")
	s.edit(replicas(2))
	s.awaitClaims("data-web-0 data-web-1 data-web-2")
	release()
	s.await("[0:v1 1:v1] [1]: 2 current, 2 updated, 2 available")

	// Once the pod has gone it is too late, and the next must not start on that claim.
	s.edit(replicas(1))
	s.await("[0:v1] [1]: 1 current, 1 updated, 1 available")
	s.edit(replicas(2))
	p.WaitUntilHeldBack("default/web", "belongs to a former Pod web-1")
	s.await("[0:v1] [1]: 1 current, 1 updated, 1 available")
	s.collect("data-web-1")
	s.await("[0:v1 1:v1] [1]: 2 current, 2 updated, 2 available")
	s.awaitClaims("data-web-0 data-web-1 data-web-2")
	p.AssertAtRest(0)
}

func TestClaimsThatAreGoingGoneOrAnothers(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.Claims.Create(vt.Claim("data-web-0"))
	s.Claims.Delete("data-web-0")
	s.Claims.Create(vt.Claim("data-web-1", func(claim *v1.PersistentVolumeClaim) {
		claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "other", UID: "1", Controller: new(true)}}
	}))
	s.sets.Create(newSet(2, parallel, retention(drop, drop)))
	s.Start(looptest.Only(Controller))
	s.awaitWarning("FailedCreate", "data-web-0, which is being deleted")
	s.awaitWarning("ConflictingController", "data-web-1 is controlled by ConfigMap other")
	s.await("[1:v1] [1]: 1 current, 1 updated, 0 available")
	s.Claims.Edit("data-web-0", func(claim *v1.PersistentVolumeClaim) { claim.Finalizers = nil })
	s.await("[0:v1 1:v1] [1]: 2 current, 2 updated, 0 available")
	s.awaitClaims("data-web-0<web data-web-1<other")
	// The pod is pending, and so gets a new one.
	s.collect("data-web-1")
	s.awaitClaims("data-web-0<web data-web-1<web")
}

func TestAStaleSetCostsNoData(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.sets.Create(newSet(2, parallel, retention(drop, drop)))
	p := s.Start(looptest.Only(Controller))
	const whole = "[0:v1 1:v1] [1]: 2 current, 2 updated, 0 available"
	s.await(whole)

	// The pod stays until it owns its claim. A proxy's 404 does not say that either has gone.
	p.Intercept(refusing("update persistentvolumeclaims default/data-web-1", http.StatusNotFound))
	s.edit(replicas(1))
	s.awaitWarning("FailedUpdate", "setting the owner of the claim data-web-1")
	s.await(whole)
	p.Intercept(refusing("delete pods default/web-1", http.StatusNotFound))
	s.awaitWarning("FailedDelete", "web-1")
	s.awaitClaims("data-web-0<web data-web-1<web-1")

	// It is wanted again, which the cache does not show.
	release := p.HoldWatch("statefulsets")
	s.edit(replicas(2))
	p.WaitUntilHeldBack("default/web", "the cached owner is out of date")
	p.Intercept(nil)
	release()
	s.await(whole)
	s.awaitClaims("data-web-0<web data-web-1<web")
	p.Settle()

	// The garbage collector frees a claim of a set that is deleted with --cascade=orphan.
	defer p.HoldWatch("statefulsets")()
	if err := s.Client.AppsV1().StatefulSets(metav1.NamespaceDefault).Delete(t.Context(), web,
		metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)}); err != nil {
		t.Fatal(err)
	}
	s.Claims.Edit("data-web-0", func(claim *v1.PersistentVolumeClaim) { claim.OwnerReferences = nil })
	p.WaitUntilHeldBack("default/web", "the cached owner is out of date")
	s.awaitClaims("data-web-0 data-web-1<web")
}

// withUnseenOwner runs one pod. Its claim is then the pod's, as after a scale-down that was
// cut short and taken back, and the cache does not show that.
func withUnseenOwner(t *testing.T) (scene, *looptest.Process) {
	s := newScene(t, looptest.New(t))
	s.sets.Create(newSet(1, retention(keep, drop)))
	p := s.Start(looptest.Only(Controller))
	s.await("[0:v1] [1]: 1 current, 1 updated, 0 available")
	p.Settle()
	t.Cleanup(p.HoldWatch("persistentvolumeclaims"))
	s.Claims.Edit("data-web-0", func(claim *v1.PersistentVolumeClaim) {
		claim.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(s.Pods.Get("web-0"), v1.SchemeGroupVersion.WithKind("Pod"))}
	})
	return s, p
}

func TestAStaleClaimIsFreedBeforeItsPodIsReplaced(t *testing.T) {
	s, p := withUnseenOwner(t)
	p.Intercept(refusing("get persistentvolumeclaims default/data-web-0", http.StatusNotFound))
	s.Pods.EditStatus("web-0", func(pod *v1.Pod) { pod.Status.Phase = v1.PodFailed })
	s.awaitWarning("FailedDelete", "pod web-0 stays: reading the claim data-web-0")
	s.Pods.Get("web-0")
	p.Intercept(nil)
	s.Eventually("the pod is deleted", s.Pods.Gone("web-0"))
	s.awaitClaims("data-web-0")
}

func TestNoPodStartsOnAStaleClaimThatAwaitsCollection(t *testing.T) {
	s, _ := withUnseenOwner(t)
	s.Pods.Delete("web-0")
	s.awaitWarning("FailedCreate", "belongs to a former Pod web-0")
	s.await("[] [1]: 0 current, 0 updated, 0 available")
}

func TestAKillAtAnyWriteOfAScaleDownLeaksNoClaim(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		set := s.sets.Create(newSet(0, retention(keep, drop)))
		pod := vt.Pod("web-0", "", vt.Using("data-web-0"))
		pod.Labels = set.Spec.Template.Labels
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind(kind))}
		s.Pods.Create(pod)
		s.Claims.Create(vt.Claim("data-web-0"))
		return looptest.Scenario{Command: looptest.Only(Controller), Done: vt.Equal(func() []any { return []any{len(s.pods()), s.claims()} }, []any{0, "data-web-0<web-0"})}
	})
}
