package replicas_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/controllers/core/replicaset"
	"github.com/tropopause/tropopause/internal/controllers/core/replicationcontroller"
	"github.com/tropopause/tropopause/internal/kubelettest"
	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestASetAdoptsReplacesReleasesAndScalesDown(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.AssertFitsBuiltInRole(replicaset.Controller())
	kubelettest.Start(t, s.Client).AddNode("node")
	s.Pods.Create(orphan("stray", "web"))
	s.Pods.Create(orphan("stranger", "other"))
	web := newSet("web", 3)
	web.Spec.MinReadySeconds = 2
	s.sets.Create(web)
	p := s.Start(both())
	s.await("web", "3 pods: 3, 2 labelled, 3 ready, 3 available")
	s.WaitForEvent("web", "SuccessfulCreate")

	s.sets.Edit("web", func(set *appsv1.ReplicaSet) { set.Spec.MinReadySeconds = 0 })
	s.Pods.Edit("stray", func(pod *v1.Pod) { pod.Labels["app"] = "debug" })
	s.await("web", "3 pods: 3, 3 labelled, 3 ready, 3 available")
	s.Eventually("the relabelled pod is let go", vt.Equal(func() []string { return s.owned("") }, []string{"stranger", "stray"}))

	failed := s.owned("web")[0]
	s.Pods.EditStatus(failed, func(pod *v1.Pod) { pod.Status.Phase = v1.PodFailed })
	s.await("web", "4 pods: 3, 3 labelled, 3 ready, 3 available")

	// The newcomer is one too many, but costs most to delete.
	s.Pods.Edit("stranger", func(pod *v1.Pod) {
		pod.Labels["app"], pod.Annotations = "web", map[string]string{v1.PodDeletionCost: "5"}
	})
	s.await("web", "4 pods: 3, 2 labelled, 3 ready, 3 available")
	s.scale("web", 1)
	s.Eventually("the dearest pod is left", vt.Equal(func() []string { return s.owned("web") }, []string{"stranger", failed}))
	s.await("web", "2 pods: 1, 0 labelled, 1 ready, 1 available")
	s.WaitForEvent("web", "SuccessfulDelete")

	rival := newSet("rival", 0)
	rival.Spec.Template = template("web")
	rival.Spec.Selector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: "app", Operator: metav1.LabelSelectorOpIn, Values: []string{"web", "debug"}},
	}}
	s.sets.Create(rival)
	s.WaitForEvent("rival", "SelectorOverlap")
	s.Eventually("the rival takes the orphan and finds it one too many", s.Pods.Gone("stray"))
	s.await("rival", "0 pods: 0, 0 labelled, 0 ready, 0 available")
	s.await("web", "2 pods: 1, 0 labelled, 1 ready, 1 available")
	p.AssertAtRest(0)
}

func TestAReplicationControllerIsKeptAlike(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.AssertFitsBuiltInRole(replicationcontroller.Controller())
	kubelettest.Start(t, s.Client).AddNode("node")
	controllers := vt.KindOf(t, s.Client.CoreV1().ReplicationControllers(metav1.NamespaceDefault))
	s.Pods.Create(orphan("stray", "old"))
	controllers.Create(&v1.ReplicationController{ObjectMeta: metav1.ObjectMeta{Name: "old"}, Spec: v1.ReplicationControllerSpec{
		Replicas: new(int32(3)), Selector: map[string]string{"app": "old"}, Template: new(template("old")),
	}})
	status := func() v1.ReplicationControllerStatus { return controllers.Get("old").Status }
	p := s.Launch(both(), refuseCreates(http.StatusForbidden))
	s.Eventually("the refusal shows", vt.Equal(func() bool {
		conditions := status().Conditions
		return len(conditions) == 1 && conditions[0].Type == v1.ReplicationControllerReplicaFailure && conditions[0].Reason == "FailedCreate"
	}, true))
	p.Intercept(nil)
	s.Eventually("all run", vt.Equal(status, v1.ReplicationControllerStatus{
		Replicas: 3, FullyLabeledReplicas: 2, ReadyReplicas: 3, AvailableReplicas: 3, ObservedGeneration: 1,
	}))
	if owner := metav1.GetControllerOf(s.Pods.Get("stray")); owner.APIVersion != "v1" || owner.Kind != "ReplicationController" || !*owner.BlockOwnerDeletion {
		t.Errorf("the adopted pod's controller is %v", owner)
	}
	if source := s.WaitForEvent("old", "SuccessfulCreate").Source.Component; source != "replication-controller" {
		t.Errorf("events come from %s", source)
	}
	p.AssertAtRest(0)
}

func refuseCreates(status int) looptest.Interceptor {
	return func(r looptest.Request) int {
		if r.Verb == "create" && r.Resource == "pods" {
			return status
		}
		return 0
	}
}

// awaitTurns changes the set, and waits until it has been taken from the queue twice more.
func (s scene) awaitTurns(p *looptest.Process, name string) {
	s.sets.Edit(name, func(set *appsv1.ReplicaSet) { set.Spec.MinReadySeconds++ })
	p.WaitForSyncs(2)
}

func TestAHeldBackPodWatchCausesNoExtraCreateOrDelete(t *testing.T) {
	s := newScene(t, looptest.New(t))
	p := s.Start(both())
	release := p.HoldWatch("pods")
	s.sets.Create(newSet("web", 5))
	s.await("web", "5 pods: 5, 5 labelled, 0 ready, 0 available")
	s.awaitTurns(p, "web")
	release()
	s.await("web", "5 pods: 5, 5 labelled, 0 ready, 0 available")
	p.Settle()

	release = p.HoldWatch("pods")
	s.scale("web", 3)
	s.await("web", "3 pods: 3, 3 labelled, 0 ready, 0 available")
	s.awaitTurns(p, "web")
	release()
	s.await("web", "3 pods: 3, 3 labelled, 0 ready, 0 available")
	if creates, deletes := count(p.Writes(), "create", "pods"), count(p.Writes(), "delete", "pods"); creates != 5 || deletes != 2 {
		t.Errorf("got %d creates and %d deletes, want 5 and 2", creates, deletes)
	}
}

func TestACreateThatTimedOutIsRetriedAndNeverDoubled(t *testing.T) {
	for _, landsLate := range []bool{false, true} {
		t.Run(fmt.Sprint("lands late: ", landsLate), func(t *testing.T) {
			s := newScene(t, looptest.New(t))
			var calls atomic.Int32
			s.admit(func(pod *v1.Pod, _ *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
				switch call := calls.Add(1); {
				case call == 1 && landsLate:
					pod.GenerateName, pod.ManagedFields = "", nil
					if _, err := s.Client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{}); err != nil {
						t.Error(err)
					}
				case call > 1:
					return admissionv1.AdmissionResponse{Allowed: true}
				}
				return admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusGatewayTimeout, Reason: metav1.StatusReasonTimeout}}
			})
			p := s.Start(both())
			release := p.HoldWatch("pods")
			s.sets.Create(newSet("web", 5))
			s.Eventually("it is tried again", vt.Equal(func() bool { return calls.Load() > 1 }, true))
			s.awaitTurns(p, "web")
			release()
			s.await("web", "5 pods: 5, 5 labelled, 0 ready, 0 available")
			if deletes := count(p.Writes(), "delete", "pods"); deletes > 0 {
				t.Errorf("%d pods too many were made", deletes)
			}
		})
	}
}

func TestAdmissionThatRefusesOrSpoilsPodsHoldsUpOnlyItsSet(t *testing.T) {
	s := newScene(t, looptest.New(t))
	var mended atomic.Bool
	var spoiled, rehearsed, refused atomic.Int32
	s.admit(func(pod *v1.Pod, request *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		switch app := pod.Labels["app"]; {
		case mended.Load() || app == "good":
			return admissionv1.AdmissionResponse{Allowed: true}
		case app == "refused":
			refused.Add(1)
			return admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusForbidden, Message: pod.Name + " is unsigned"}}
		case *request.DryRun:
			rehearsed.Add(1)
		default:
			spoiled.Add(1)
		}
		return admissionv1.AdmissionResponse{Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte(`[{"op":"remove","path":"/metadata/labels/app"}]`)}
	})
	for _, name := range []string{"good", "refused", "spoiled"} {
		s.sets.Create(newSet(name, 8))
	}
	p := s.Start(both())
	s.await("good", "8 pods: 8, 8 labelled, 0 ready, 0 available")
	for name, cause := range map[string]string{"refused": "refused- is unsigned", "spoiled": "labels no longer match"} {
		s.await(name, "0 pods: 0, 0 labelled, 0 ready, 0 available, FailedCreate")
		for _, message := range []string{s.sets.Get(name).Status.Conditions[0].Message, s.WaitForEvent(name, "FailedCreate").Message} {
			if !strings.Contains(message, cause) {
				t.Errorf("%s is told %q, want %q in it", name, message, cause)
			}
		}
	}
	s.Eventually("repeats of a refusal read the same, and so share an event", vt.Equal(func() (repeated []string) {
		for _, event := range s.Events("refused") {
			repeated = append(repeated, fmt.Sprint(event.Message, ", again: ", event.Count > 1))
		}
		return repeated
	}, []string{`Error creating: admission webhook "judge.example.com" denied the request: refused- is unsigned, again: true`}))
	s.Eventually("dry runs take the place of pods", vt.Equal(func() bool { return rehearsed.Load() > 1 }, true))
	// Slow start sends one request in each sync.
	refusals, syncs := int(refused.Load()), 0
	for _, loop := range looptest.Must(p.Loops())(t) {
		syncs += loop.Workers[0].Finished
	}
	if spoiled.Load() != 1 || len(s.owned("")) > 0 || refusals > syncs {
		t.Errorf("%d pods were spoiled, %q are left over, and %d were refused in %d syncs", spoiled.Load(), s.owned(""), refusals, syncs)
	}
	mended.Store(true)
	for _, name := range []string{"refused", "spoiled"} {
		s.scale(name, 2)
		s.await(name, "2 pods: 2, 2 labelled, 0 ready, 0 available")
	}
}

func TestASetThatIsGoneButStillCachedAdoptsNothing(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.sets.Create(newSet("web", 0))
	p := s.Start(both())
	s.await("web", "0 pods: 0, 0 labelled, 0 ready, 0 available")
	p.Settle()
	defer p.HoldWatch("replicasets")()
	s.sets.Delete("web")
	s.sets.Create(newSet("web", 0))
	s.Pods.Create(orphan("stray", "web"))
	s.Eventually("the set is read live", vt.Equal(func() bool { return count(p.Requests(), "get", "replicasets") > 0 }, true))
	p.Settle()
	if orphans := s.owned(""); !slices.Equal(orphans, []string{"stray"}) {
		t.Errorf("the orphans are %q after %v", orphans, p.Writes())
	}
}

func TestNothingIsCreatedForWhatIsBeingDeleted(t *testing.T) {
	s := newScene(t, looptest.New(t))
	namespaces := vt.KindOf(t, s.Client.CoreV1().Namespaces())
	namespaces.Create(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "doomed"}})
	vt.KindOf(t, s.Client.AppsV1().ReplicaSets("doomed")).Create(newSet("inside", 2))
	namespaces.Delete("doomed")
	held := newSet("held", 2)
	held.Finalizers = []string{"example.com/hold"}
	s.sets.Create(held)
	s.sets.Delete("held")
	s.Pods.Create(orphan("stray", "held"))
	p := s.Start(both())
	s.await("held", "0 pods: 0, 0 labelled, 0 ready, 0 available")
	p.Settle()
	if got := fmt.Sprint(p.Writes()); got != "[update replicasets/status default/held]" {
		t.Errorf("the writes were %s", got)
	}
	// The cache may be showing an earlier namespace of that name, so the set keeps a turn.
	p.WaitUntilHeldBack("doomed/inside", "the namespace is being deleted")
}

func TestANamespaceThatOnlyTheServerKnowsToBeGoingIsNoFailure(t *testing.T) {
	s := newScene(t, looptest.New(t))
	namespaces, sets := vt.KindOf(t, s.Client.CoreV1().Namespaces()), vt.KindOf(t, s.Client.AppsV1().ReplicaSets("going"))
	namespaces.Create(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "going"}})
	sets.Create(newSet("web", 0))
	p := s.Start(both())
	p.Settle()
	defer p.HoldWatch("namespaces")()
	namespaces.Delete("going")
	s.Eventually("admission knows", vt.Equal(func() bool {
		_, err := s.Client.CoreV1().Pods("going").Create(t.Context(), orphan("probe", "probe"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil
	}, true))
	sets.Edit("web", func(set *appsv1.ReplicaSet) { set.Spec.Replicas = new(int32(3)) })
	p.WaitUntilHeldBack("going/web", "the namespace is being deleted")
	if conditions, creates := sets.Get("web").Status.Conditions, count(p.Writes(), "create", "pods"); len(conditions) > 0 || creates == 0 || events(t, p) > 0 {
		t.Errorf("%d refused creates gave %d events and the conditions %v", creates, events(t, p), conditions)
	}
}

func TestOnlyAnOverlapThatAUserCanMendIsReported(t *testing.T) {
	s := newScene(t, looptest.New(t))
	p := s.Start(both())
	add := func(name, deployment string, selector map[string]string) {
		set := newSet(name, 0)
		set.Spec.Selector.MatchLabels, set.Spec.Template.Labels = selector, selector
		if deployment != "" {
			set.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: deployment, UID: types.UID(deployment), Controller: new(true)}}
		}
		s.sets.Create(set)
		s.await(name, "0 pods: 0, 0 labelled, 0 ready, 0 available")
	}
	add("adopted", "web", map[string]string{"app": "web"})
	add("next-revision", "web", map[string]string{"app": "web", "hash": "1"})
	add("same-template", "twin", map[string]string{"app": "web", "hash": "1"})
	add("front", "", map[string]string{"app": "shop", "tier": "front"})
	add("back", "", map[string]string{"app": "shop", "tier": "back"})
	add("narrower", "", map[string]string{"app": "web", "track": "canary"})
	add("wider", "", map[string]string{"app": "shop"})
	for name, rival := range map[string]string{"narrower": "adopted", "wider": "back"} {
		if message := s.WaitForEvent(name, "SelectorOverlap").Message; !strings.Contains(message, "ReplicaSet "+rival+",") {
			t.Errorf("%s is told %q", name, message)
		}
	}
	s.sets.Edit("wider", func(set *appsv1.ReplicaSet) { set.Spec.MinReadySeconds++ })
	s.await("wider", "0 pods: 0, 0 labelled, 0 ready, 0 available")
	if p.Settle(); events(t, p) != 2 {
		t.Errorf("got %d events, want 2", events(t, p))
	}
}
