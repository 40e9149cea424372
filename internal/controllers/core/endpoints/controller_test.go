package endpoints

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/endpointslice"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestListsFollowPodsNodesAndServices(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.AssertFitsBuiltInRole(Controller())
	s.AssertFitsBuiltInRole(endpointslice.Controller())
	p := s.Start(bothLoops(), "--max-endpoints-per-slice=1")
	s.addPod(1)
	s.services.Create(newService("web"))
	s.addPod(2, unready)
	s.Eventually("both are listed", s.lists("p1", "p2?"))
	s.Eventually("each has a slice", vt.Equal(func() int { return len(s.allSlices()) }, 2))

	p.Settle()
	before, turned := len(p.Writes()), time.Now().Add(time.Hour).Truncate(time.Second)
	s.Pods.EditStatus("p2", func(pod *v1.Pod) {
		ready(pod)
		pod.Status.Conditions[0].LastTransitionTime.Time = turned
	})
	s.Eventually("the second is ready", s.lists("p1", "p2"))
	if p.Settle(); len(p.Writes()) != before+2 {
		t.Errorf("one pod's readiness cost %v", p.Writes()[before:])
	}
	triggers := []string{s.endpoints.Get("web").Annotations[v1.EndpointsLastChangeTriggerTime]}
	for _, slice := range s.allSlices() {
		if slice.Endpoints[0].TargetRef.Name == "p2" {
			triggers = append(triggers, slice.Annotations[v1.EndpointsLastChangeTriggerTime])
		}
	}
	if want := turned.UTC().Format(time.RFC3339); !slices.Equal(triggers, []string{want, want}) {
		t.Errorf("the trigger times are %q, want %s", triggers, want)
	}

	s.addPod(3, on("late"))
	s.WaitForEvent("web", "FailedToUpdateEndpointSlices")
	s.addNode("late")
	s.Eventually("a pod is listed once its node is known", s.lists("p1", "p2", "p3"))
	s.Pods.Edit("p1", func(pod *v1.Pod) { pod.Labels = nil })
	s.Pods.Delete("p2")
	s.Eventually("those that left are dropped", s.lists("p3"))
	s.Nodes.Edit("late", func(node *v1.Node) { node.Labels[v1.LabelTopologyZone] = "moved" })
	s.Eventually("the zone follows", vt.Equal(func() string { return *s.allSlices()[0].Endpoints[0].Zone }, "moved"))

	s.endpoints.Edit("web", func(e *v1.Endpoints) { e.Subsets = nil })
	s.slices.Delete(s.allSlices()[0].Name)
	s.Eventually("damage is undone", s.lists("p3"))
	p = p.AssertAtRest(0)

	s.services.Edit("web", func(service *v1.Service) { service.Spec.Selector = nil })
	p.AssertAtRest(0)
	s.Eventually("a Service that stops selecting keeps what it had", s.lists("p3"))
}

func TestAFlapUnderADelayedWatchAndAConflictEndsReady(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.addPod(1)
	s.addPod(2)
	s.services.Create(newService("web"))
	// When this pod's removal shows, the loops have seen every pod event before it.
	s.addPod(9, func(pod *v1.Pod) { pod.Labels["app"] = "marker" })
	s.services.Create(newService("marker", func(service *v1.Service) { service.Spec.Selector["app"] = "marker" }))
	p := s.Start(bothLoops())
	s.Eventually("both are ready", s.lists("p1", "p2", "p9"))
	p.Settle()

	releases := []func(){p.HoldWatch("endpoints"), p.HoldWatch("endpointslices")}
	s.Pods.EditStatus("p1", unready)
	s.Eventually("the first is unready", s.lists("p1?", "p2", "p9"))
	// The caches still say that both are ready, which is also how the flap ends.
	s.Pods.EditStatus("p2", unready)
	s.Pods.EditStatus("p1", ready)
	s.Pods.EditStatus("p2", ready)
	// A deletion would be two events, and the held watch lets each Service have only one write.
	s.Pods.Edit("p9", func(pod *v1.Pod) { pod.Labels = nil })
	s.Eventually("the flap is over", s.lists("p1?", "p2"))
	p.WaitForSyncs(5)
	var conflicts sync.Map
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "update" {
			if _, had := conflicts.LoadOrStore(r.Resource, true); !had {
				return http.StatusConflict
			}
		}
		return 0
	})
	for _, release := range releases {
		release()
	}
	s.Eventually("both are ready again, with no further event", s.lists("p1", "p2"))
	for _, resource := range []string{"endpoints", "endpointslices"} {
		if _, had := conflicts.Load(resource); !had {
			t.Errorf("no write to %s met the conflict", resource)
		}
	}
	if events := s.Events("web"); len(events) > 0 {
		t.Errorf("a mere conflict was reported: %v", events)
	}

	p.Stop()
	var refusals atomic.Int32
	p = s.Launch(bothLoops(), func(r looptest.Request) int {
		if r.Resource == "pods" && refusals.Add(1) <= 2 {
			return http.StatusInternalServerError
		}
		return 0
	})
	p.WaitUntilReady()
	if p.Settle(); len(p.Writes()) > 0 || refusals.Load() <= 2 {
		t.Errorf("with the pods slow to load (%d requests), it wrote %v", refusals.Load(), p.Writes())
	}
}

func TestOnlyItsOwnLeftoversAreDeleted(t *testing.T) {
	s := newScene(t, looptest.New(t))
	leave := func(name string, labels map[string]string) {
		s.endpoints.Create(&v1.Endpoints{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}})
	}
	ours := map[string]string{managedByLabel: managedBy}
	leave("old", ours)
	leave("by-hand", nil)
	s.addPod(1)
	s.services.Create(newService("web"))
	for name, managedBy := range map[string]string{"of-a-namesake": "endpointslice-controller.k8s.io", "foreign": "example.com"} {
		s.slices.Create(&discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, ObjectMeta: metav1.ObjectMeta{
			Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: "web", discoveryv1.LabelManagedBy: managedBy},
		}})
	}
	p := s.Start(bothLoops())
	s.Eventually("the leftover slice goes", s.slices.Gone("of-a-namesake"))
	p.Settle()
	s.endpoints.Get("old") // It may be part of a restore.
	p.Stop()
	p = s.Start(looptest.Only(func() manager.Controller { return declare(0) }))
	s.Eventually("the leftover Endpoints go", s.endpoints.Gone("old"))

	defer p.HoldWatch("services")()
	s.services.Create(newService("unseen"))
	leave("unseen", ours)
	s.Eventually("the Service is looked up", vt.Equal(func() bool {
		return slices.ContainsFunc(p.Requests(), func(r looptest.Request) bool { return r.String() == "get services default/unseen" })
	}, true))
	p.Settle()
	s.endpoints.Get("unseen")
	s.endpoints.Get("by-hand")
	s.slices.Get("foreign")
}

func TestARefusedWriteIsReportedAndHoldsUpNothingElse(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.addPod(1)
	s.services.Create(newService("web"))
	p := s.Start(bothLoops(), "--max-endpoints-per-slice=1")
	s.Eventually("the pod is listed", s.lists("p1"))
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "create" && strings.HasPrefix(r.Resource, "endpoint") {
			return http.StatusForbidden
		}
		return 0
	})
	s.addPod(2)
	s.services.Create(newService("refused", func(service *v1.Service) { service.Spec.Selector["app"] = "none" }))
	s.WaitForEvent("refused", "FailedToCreateEndpoint")
	if event := s.WaitForEvent("web", "FailedToUpdateEndpointSlices"); !strings.Contains(event.Message, "refused by the test") {
		t.Errorf("the event lacks the server's reason: %s", event.Message)
	}
	s.Pods.EditStatus("p1", unready)
	s.Eventually("the existing slice is kept true", vt.Equal(func() bool { return *s.allSlices()[0].Endpoints[0].Conditions.Ready }, false))
	p.Intercept(nil)
	s.Eventually("it catches up", s.lists("p1?", "p2"))
}

func TestSlicesThatAdmissionDisguisesDoNotPileUp(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.alter(func(string) string { return `{"op":"add","path":"/metadata/labels","value":{}}` })
	s.services.Create(newService("web"))
	p := s.Start(looptest.Only(endpointslice.Controller))
	if event := s.WaitForEvent("web", "FailedToUpdateEndpointSlices"); !strings.Contains(event.Message, "admission changed") {
		t.Errorf("the event says %q", event.Message)
	}
	s.Eventually("it has tried three times", vt.Equal(func() bool { return len(p.Writes()) >= 6 }, true))
	if left := s.allSlices(); len(left) > 1 {
		t.Errorf("%d slices are left", len(left))
	}
}

func TestListsThatAdmissionAltersAreReportedAndNotFoughtOver(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.addPod(1)
	s.alter(func(kind string) string {
		return `{"op":"add","path":"/` + map[string]string{"Endpoints": "subsets", "EndpointSlice": "endpoints"}[kind] + `","value":[]}`
	})
	s.services.Create(newService("web"))
	p := s.Start(bothLoops(), "--max-endpoints-per-slice=1")
	for _, reason := range []string{updateFailure, "FailedToUpdateEndpointSlices"} {
		if event := s.WaitForEvent("web", reason); !strings.Contains(event.Message, "admission changed") {
			t.Errorf("%s says %q", reason, event.Message)
		}
	}
	// Each repair of this other Service takes as long as a round of the fight would.
	s.services.Create(newService("clock", func(service *v1.Service) { service.Spec.Selector["app"] = "none" }))
	for range 5 {
		s.Eventually("the other Endpoints are made", func() error {
			return s.Client.CoreV1().Endpoints(metav1.NamespaceDefault).Delete(t.Context(), "clock", metav1.DeleteOptions{})
		})
	}
	ofWeb := func(r looptest.Request) bool { return r.Verb != "create" && strings.HasPrefix(r.Name, "web") }
	writes := slices.DeleteFunc(p.Writes(), func(r looptest.Request) bool { return r.Resource == "events" || !ofWeb(r) })
	if len(writes) > 3 { // The echo of each first create may come before its answer.
		t.Errorf("it went on writing: %v", writes)
	}
	for _, slice := range s.allSlices() {
		if slice.Labels[discoveryv1.LabelServiceName] == "web" {
			t.Errorf("the emptied slice %s is left", slice.Name)
		}
	}
}

func TestPodChangesWaitForTheBatchPeriod(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.services.Create(newService("web"))
	p := s.Start(bothLoops(), "--endpoint-updates-batch-period=1h", "--endpointslice-updates-batch-period=1h")
	p.Settle()
	before := len(p.Writes())
	s.addPod(1)
	s.addPod(2)
	if p.Settle(); len(p.Writes()) > before {
		t.Errorf("it did not wait: %v", p.Writes()[before:])
	}
	s.Eventually("a change to the Service does not wait", func() error {
		s.services.Edit("web", func(service *v1.Service) { service.Annotations = map[string]string{"at": time.Now().String()} })
		return s.lists("p1", "p2")()
	})
}

func TestListingSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		s.addPod(1)
		s.services.Create(newService("web"))
		return looptest.Scenario{Command: bothLoops(), Done: func() error {
			return errors.Join(s.lists("p1")(), vt.Equal(func() int { return len(s.allSlices()) }, 1)())
		}}
	})
}
