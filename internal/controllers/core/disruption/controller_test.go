package disruption

import (
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/kubelettest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/programs"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestADrainWaitsForTheBudget(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.AssertFitsBuiltInRole(Controller())
	kubelets := kubelettest.Start(t, s.Client)
	set := s.workload("StatefulSet", "web", "web", 2)
	s.addPod("web-0", "a", set)
	s.addPod("web-1", "a", set)
	kubelets.AddNode("a")
	s.budgets.Create(newBudget("web", "max 1"))
	p := s.Start(looptest.Only(Controller))
	s.await("web", "2 of 2, needs 1, allows 1 [SufficientPods] []")

	dir := t.TempDir()
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := s.ControlPlane.WriteKubeconfig(kubeconfig, "admin", "system:masters"); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	drain := exec.CommandContext(t.Context(), looptest.Must(programs.Find(t.Context(), "kubectl", nil))(t),
		"drain", "a", "--timeout=90s", "--kubeconfig="+kubeconfig, "--cache-dir="+dir)
	drain.Stdout, drain.Stderr = &out, &out
	if err := drain.Start(); err != nil {
		t.Fatal(err)
	}
	s.await("web", "1 of 2, needs 1, allows 0 [InsufficientPods] []")
	s.addPod("web-2", "b", set)
	if err := drain.Wait(); err != nil {
		t.Fatalf("%v: %s", err, &out)
	}
	s.await("web", "1 of 2, needs 1, allows 0 [InsufficientPods] []")
	if err := s.evict("web-2"); !apierrors.IsTooManyRequests(err) {
		t.Errorf("evicting the last pod gave %v", err)
	}
	p.AssertAtRest(0)
}

func TestAStaleCacheSpendsNoPodTwice(t *testing.T) {
	s := newScene(t, looptest.New(t))
	for _, name := range []string{"web-0", "web-1", "web-2"} {
		s.addPod(name, "a")
	}
	s.budgets.Create(newBudget("web", "min 2"))
	p := s.Start(looptest.Only(Controller))
	s.await("web", "3 of 3, needs 2, allows 1 [SufficientPods] []")
	born := s.Pods.Get("web-0").CreationTimestamp
	s.Eventually("an eviction would be later than the pod", vt.Equal(func() bool { return time.Since(born.Time) > time.Second }, true))

	release := p.HoldWatch("pods")
	if err := s.evict("web-0"); err != nil {
		t.Fatal(err)
	}
	s.await("web", "2 of 3, needs 2, allows 0 [InsufficientPods] [web-0]")
	if err := s.evict("web-1"); !apierrors.IsTooManyRequests(err) {
		t.Errorf("a second eviction gave %v", err)
	}
	release()
	s.await("web", "2 of 3, needs 2, allows 0 [InsufficientPods] []")
}

func TestBudgetsFollowPodsAndControllers(t *testing.T) {
	s := newScene(t, looptest.New(t))
	p := s.Start(looptest.Only(Controller))
	s.budgets.Create(newBudget("web", "min 50%"))
	s.await("web", "0 of 0, needs 0, allows 0 [InsufficientPods] []")
	s.WaitForEvent("web", "NoPods")

	// What the caches lack is read live.
	release := p.HoldWatch("deployments")
	deployment := s.workload("Deployment", "web", "web", 2)
	s.addPod("web-old", "a", s.workload("ReplicaSet", "old", "web", 9, deployment))
	s.addPod("web-new", "a", s.workload("ReplicaSet", "new", "web", 9, deployment))
	s.addPod("web-rc", "a", s.workload("ReplicationController", "rc", "web", 1))
	s.await("web", "3 of 3, needs 2, allows 1 [SufficientPods] []")
	release()
	p.Settle()
	s.deployments.Edit("web", func(d *appsv1.Deployment) { *d.Spec.Replicas = 5 })
	s.await("web", "3 of 6, needs 3, allows 0 [InsufficientPods] []")
	// A proxy's 404 does not say that the budget has gone.
	p.Intercept(func(r looptest.Request) int {
		if r.Subresource == "status" {
			return http.StatusNotFound
		}
		return 0
	})
	s.Pods.EditStatus("web-old", func(pod *v1.Pod) { pod.Status.Conditions = nil })
	p.WaitUntilHeldBack("default/web", "updating the status")
	p.Intercept(nil)
	s.await("web", "2 of 6, needs 3, allows 0 [InsufficientPods] []")
	s.Pods.Edit("web-rc", func(pod *v1.Pod) { pod.Labels = nil })
	s.await("web", "1 of 5, needs 3, allows 0 [InsufficientPods] []")
	s.budgets.Edit("web", func(b *policyv1.PodDisruptionBudget) { b.Spec.Selector = &metav1.LabelSelector{} })
	s.await("web", "2 of 6, needs 3, allows 0 [InsufficientPods] []")
	s.budgets.Create(newBudget("idle", "min 1"))
	s.await("idle", "0 of 0, needs 1, allows 0 [InsufficientPods] []")
	p.AssertAtRest(0)

	s.addPod("idle-0", "a")
	s.WaitForEvent("web", "UnmanagedPods")
	s.WaitForEvent("idle-0", "MultiplePodDisruptionBudgets")
}

func TestOtherControllersAreAskedForTheirScale(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.create("apiextensions.k8s.io/v1", "CustomResourceDefinition", "herds.example.com", `group: example.com, scope: Namespaced,
		names: {kind: Herd, plural: herds}, versions: [{name: v1, served: true, storage: true,
		schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
		subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}}]`)
	herd := s.create("example.com/v1", "Herd", "web", "size: 3")
	s.addPod("web-0", "a", herd)
	s.budgets.Create(newBudget("web", "max 3"))
	p := s.Start(looptest.Only(Controller))
	const open = "1 of 3, needs 0, allows 1 [SufficientPods] []"
	s.await("web", open)

	for words, spoil := range map[string]func(*metav1.OwnerReference){
		"Herd web, which controls pod web-1: it does not exist": func(*metav1.OwnerReference) {},
		"Herd gone, which controls pod web-1: it does not":      func(r *metav1.OwnerReference) { r.Name = "gone" },
		"ReplicaSet web, which controls pod web-1: it does not": func(r *metav1.OwnerReference) { r.APIVersion, r.Kind = "apps/v1", "ReplicaSet" },
		"no scale subresource: for such pods, use a whole":      func(r *metav1.OwnerReference) { r.APIVersion, r.Kind = "batch/v1", "Job" },
		"example.com/v1 has no such kind":                       func(r *metav1.OwnerReference) { r.Kind = "Flock" },
		"discovering example.com/v2":                            func(r *metav1.OwnerReference) { r.APIVersion = "example.com/v2" },
		`"../v1" is no API version`:                             func(r *metav1.OwnerReference) { r.APIVersion = "../v1" },
		"invalid resource name":                                 func(r *metav1.OwnerReference) { r.Name = "a/b" },
	} {
		reference := herd
		reference.UID = "another"
		spoil(&reference)
		s.addPod("web-1", "a", reference)
		s.awaitClosed("web", words)
		s.Pods.Delete("web-1")
		s.await("web", open)
	}
	s.WaitForEvent("web", failedCount)

	p.Intercept(func(r looptest.Request) int {
		if r.Subresource == "scale" {
			return http.StatusServiceUnavailable
		}
		return 0
	})
	s.Pods.Edit("web-0", func(pod *v1.Pod) { pod.Labels["touched"] = "yes" })
	s.awaitClosed("web", "Herd web, which controls pod web-0")
	p.Intercept(nil)
	s.await("web", open)
	p.AssertAtRest(0)
}

func TestDisruptionsThatNeverComeAreForgotten(t *testing.T) {
	s := newScene(t, looptest.New(t))
	for _, name := range []string{"kubelet", "recent", "failed", "going", "stale"} {
		s.addPod(name, "a")
	}
	s.Pods.EditStatus("failed", func(pod *v1.Pod) { pod.Status.Phase = v1.PodFailed })
	if err := s.Client.CoreV1().Pods(metav1.NamespaceDefault).Delete(t.Context(), "going", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	s.giveNotice("kubelet", v1.PodReasonTerminationByKubelet, time.Hour)
	s.giveNotice("recent", "Test", 0)
	s.giveNotice("failed", "Test", time.Hour)
	s.giveNotice("going", "Test", time.Hour)
	p := s.Start(looptest.Only(Controller))

	// Both of these end by the clock alone.
	s.giveNotice("stale", "Test", noticeTimeout-2*time.Second)
	s.budgets.Create(newBudget("stale", "min 0"))
	s.budgets.EditStatus("stale", func(b *policyv1.PodDisruptionBudget) {
		b.Status.DisruptedPods = map[string]metav1.Time{"stale": metav1.NewTime(time.Now().Add(2*time.Second - successorTimeout))}
	})
	s.Eventually("the notice is withdrawn", vt.Equal(func() string { return s.notice("stale") }, "False"))
	s.await("stale", "1 of 1, needs 0, allows 1 [SufficientPods] []")
	p.AssertAtRest(0)
	for _, name := range []string{"kubelet", "recent", "failed", "going"} {
		if notice := s.notice(name); !strings.HasPrefix(notice, "True") {
			t.Errorf("%s has %s", name, notice)
		}
	}
}

func TestAKillAtAnyWriteLosesNothing(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		s.addPod("web-0", "a")
		s.giveNotice("web-0", "Test", time.Hour)
		s.budgets.Create(newBudget("web", "min 0"))
		return looptest.Scenario{Command: looptest.Only(Controller), Done: vt.Equal(func() string {
			return describe(s.budgets.Get("web").Status) + " " + s.notice("web-0")
		}, "1 of 1, needs 0, allows 1 [SufficientPods] [] False")}
	})
}
