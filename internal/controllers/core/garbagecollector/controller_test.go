package garbagecollector

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/loopstatus"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manifest"
)

const (
	background = metav1.DeletePropagationBackground
	foreground = metav1.DeletePropagationForeground
	orphan     = metav1.DeletePropagationOrphan
)

func TestDependentsGoWithTheirLastOwner(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.AssertFitsBuiltInRole(Controller())
	replaced := s.secret("replaced")
	ofNamesake := s.configMap("of-namesake", ownedBy(replaced))
	s.delete(replaced, background)
	s.secret("replaced")
	owner, other := s.create(draft("v1", "Node", "", "owner")), s.secret("other")
	child, shared := s.secret("child", ownedBy(owner)), s.configMap("shared", ownedBy(owner), ownedBy(other))
	grandchild := s.configMap("grandchild", ownedBy(child))

	off := s.Start(looptest.Only(Controller), "--enable-garbage-collector=false")
	if loops := looptest.Must(off.Loops())(t); loops[0].State != loopstatus.Skipped {
		t.Errorf("turned off, the loop is %s", loops[0].State)
	}
	off.Stop()

	p := s.Start(looptest.Only(Controller), "--concurrent-gc-syncs=2")
	s.waitUntilGone(ofNamesake)
	s.must(s.intact(child, "owner"))
	s.delete(owner, background)
	s.waitUntilGone(child, grandchild)
	s.Eventually("the dangling reference is dropped", func() error { return s.intact(shared, "other") })
	p.AssertAtRest(0)
}

func TestAnInvalidReferenceIsReportedAndDeletesNothing(t *testing.T) {
	s := newScene(t, looptest.New(t))
	elsewhere := s.create(draft("v1", "Secret", "kube-public", "elsewhere"))
	misplaced := s.configMap("misplaced", ownedBy(elsewhere))
	clusterWide := s.create(draft("v1", "Node", "", "cluster-wide", ownedBy(elsewhere)))
	unknown := s.configMap("unknown", metav1.OwnerReference{APIVersion: "example.org/v1", Kind: "Nothing", Name: "n", UID: "1"})
	versionless := s.configMap("versionless", metav1.OwnerReference{APIVersion: "example.org", Kind: "Service", Name: "n", UID: "2"})
	p := s.Start(looptest.Only(Controller))

	s.WaitForEvent("versionless", reasonUnknownKind)
	s.WaitForEvent("misplaced", reasonInvalidNamespace)
	s.WaitForEvent("cluster-wide", reasonInvalidNamespace)
	s.WaitForEvent("unknown", reasonUnknownKind)
	p.Settle()
	s.must(s.intact(misplaced, "elsewhere"))

	s.delete(elsewhere, background)
	s.waitUntilGone(misplaced)
	p.Settle()
	s.must(s.intact(clusterWide, "elsewhere"), s.intact(unknown, "n"), s.intact(versionless, "n"))
}

func TestAForegroundDeletionWaitsForBlockingDependentsOnly(t *testing.T) {
	s := newScene(t, looptest.New(t))
	owner, other := s.configMap("owner"), s.configMap("other")
	child := s.secret("child", blocking(owner))
	leaf, loose := s.configMap("leaf", blocking(child)), s.configMap("loose", ownedBy(owner))
	shared := s.configMap("shared", blocking(owner), ownedBy(other))
	s.pin(leaf)
	s.pin(loose)
	one := s.configMap("one")
	two := s.secret("two", blocking(one))
	s.setOwners(one, blocking(two), blocking(one))
	p := s.Start(looptest.Only(Controller))

	s.delete(owner, foreground)
	s.delete(one, foreground)
	s.waitUntilGone(one, two)
	s.Eventually("the deletion reaches the leaves", func() error {
		return errors.Join(s.heldBy(leaf, "example.com/pin"), s.heldBy(loose, "example.com/pin"), s.intact(shared, "other"))
	})
	p.AssertAtRest(0)
	s.must(s.heldBy(owner, metav1.FinalizerDeleteDependents), s.heldBy(child, metav1.FinalizerDeleteDependents))
	s.unpin(leaf)
	s.waitUntilGone(child, owner)
}

func TestStaleCachesCauseNoLoss(t *testing.T) {
	s := newScene(t, looptest.New(t))
	first, second := s.configMap("first"), s.configMap("second")
	adopted := s.secret("adopted", ownedBy(first))
	orphaning, waiting := s.configMap("orphaning"), s.configMap("waiting")
	p := s.Start(looptest.Only(Controller))
	release := p.HoldWatch("secrets")

	ofUnseen := s.configMap("of-unseen", ownedBy(s.secret("unseen")))
	s.waitForRequest(p, "get", "unseen")

	s.setOwners(adopted, ownedBy(second))
	s.delete(first, background)
	s.waitForRequest(p, "delete", "adopted")

	spared, blocker := s.secret("spared", ownedBy(orphaning)), s.secret("blocker", blocking(waiting))
	s.delete(orphaning, orphan)
	s.delete(waiting, foreground)
	s.waitUntilGone(orphaning)
	s.waitForSetback(p, "not in the caches yet")
	s.must(s.heldBy(waiting, metav1.FinalizerDeleteDependents))

	release()
	s.waitUntilGone(waiting, blocker)
	p.Settle()
	s.must(s.intact(ofUnseen, "unseen"), s.intact(adopted, "second"), s.intact(spared))
}

func TestAKindThatIsNotServedHoldsOnlyWhatDependsOnIt(t *testing.T) {
	s := newScene(t, looptest.New(t))
	ofHidden := s.configMap("of-hidden", ownedBy(s.secret("hidden")))
	orphaning, waiting, plain := s.configMap("orphaning"), s.configMap("waiting"), s.configMap("plain")
	spared, garbage := s.secret("spared", ownedBy(orphaning)), s.configMap("garbage", ownedBy(plain))
	p := s.Launch(patientFor(200*time.Millisecond), func(r looptest.Request) int {
		if r.Resource == "secrets" {
			return http.StatusNotFound
		}
		return 0
	})
	s.delete(orphaning, orphan)
	s.delete(waiting, foreground)
	s.delete(plain, background)

	s.waitUntilGone(garbage, waiting)
	if event := s.WaitForEvent("of-hidden", reasonFailedCollect); !strings.HasPrefix(event.Message, `reading the owner v1 Secret "hidden"`) {
		t.Errorf("the event says %q", event.Message)
	}
	if event := s.WaitForEvent("orphaning", reasonIncomplete); !strings.Contains(event.Message, "secrets cannot be listed") {
		t.Errorf("the event says %q", event.Message)
	}
	s.must(s.heldBy(orphaning, metav1.FinalizerOrphanDependents))

	p.Intercept(nil)
	s.waitUntilGone(orphaning)
	p.Settle()
	s.must(s.intact(ofHidden, "hidden"), s.intact(spared))
}

func TestAnAggregatedAPIThatIsDownHoldsOnlyOrphaning(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.must(manifest.Apply(t.Context(), s.Config, []byte(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.stores.example.com},
  spec: {group: stores.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: default, name: missing}}}`)))
	orphaning, waiting := s.configMap("orphaning"), s.configMap("waiting")
	spared, garbage := s.secret("spared", ownedBy(orphaning)), s.secret("garbage", blocking(waiting))
	s.Start(patientFor(200 * time.Millisecond))
	s.delete(orphaning, orphan)
	s.delete(waiting, foreground)
	s.waitUntilGone(garbage, waiting)
	if event := s.WaitForEvent("orphaning", reasonIncomplete); !strings.Contains(event.Message, "stores.example.com/v1 cannot be listed") {
		t.Errorf("the event says %q", event.Message)
	}
	s.must(s.heldBy(orphaning, metav1.FinalizerOrphanDependents))
	s.delete(draft("apiregistration.k8s.io/v1", "APIService", "", "v1.stores.example.com"), background)
	s.waitUntilGone(orphaning)
	s.must(s.intact(spared))
}

func TestOrphaningSparesABusyDependentAndOneThatCameAfterTheCensus(t *testing.T) {
	s := newScene(t, looptest.New(t))
	owner := s.configMap("owner")
	busy := s.secret("busy", ownedBy(owner))
	p := s.Start(looptest.Only(Controller))
	reached, resume := make(chan struct{}), make(chan struct{})
	pause := sync.OnceFunc(func() {
		close(reached)
		select {
		case <-resume:
		case <-t.Context().Done():
		}
	})
	p.Intercept(func(r looptest.Request) int {
		if r.Verb == "patch" {
			pause()
		}
		return 0
	})
	s.delete(owner, orphan)
	<-reached
	s.edit(busy, func(o thing) { o.SetLabels(map[string]string{"busy": "yes"}) })
	late := s.secret("late", ownedBy(owner))
	// Once the loop has collected this, its cache has the earlier one too.
	s.waitUntilGone(s.secret("marker", metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: "none", UID: "1"}))
	close(resume)

	s.waitUntilGone(owner)
	p.Settle()
	s.must(s.intact(busy), s.intact(late))
	s.waitForRequest(p, "get", "busy")
}

func TestPatienceWithAKindIsCountedForEachNamespace(t *testing.T) {
	s := newScene(t, looptest.New(t))
	waiting := s.configMap("waiting")
	p := s.Start(patientFor(time.Second))
	p.Intercept(func(r looptest.Request) int {
		if r.Resource == "secrets" && r.Namespace == "default" {
			return http.StatusInternalServerError
		}
		return 0
	})
	s.delete(waiting, foreground)
	s.Eventually("it goes, while the kind is listed again and again elsewhere", func() error {
		other := s.create(draft("v1", "ConfigMap", "kube-public", "other"))
		s.delete(other, foreground)
		s.waitUntilGone(other)
		return s.gone(waiting)
	})
}

func TestCustomResourcesComeAndGo(t *testing.T) {
	s := newScene(t, looptest.New(t))
	p := s.Start(looptest.Only(Controller))
	s.must(manifest.Apply(t.Context(), s.Config, []byte(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: widgets.example.com}, spec: {group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)))
	owner := s.configMap("owner")
	lasting := s.create(draft("example.com/v1", "Widget", "default", "lasting"))
	owned := s.create(draft("example.com/v1", "Widget", "default", "owned", ownedBy(owner)))
	ofWidget := s.configMap("of-widget", ownedBy(lasting))
	s.delete(owner, background)
	s.waitUntilGone(owned)
	p.Settle()
	s.must(s.intact(ofWidget, "lasting"))

	// The kind is no longer served by the time that the loop asks.
	p.Intercept(func(r looptest.Request) int {
		if r.Resource == "widgets" {
			return http.StatusNotFound
		}
		return 0
	})
	s.delete(draft("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "widgets.example.com"), background)
	s.waitUntilGone(ofWidget)
	last := s.configMap("last")
	s.delete(last, orphan)
	s.waitUntilGone(last)
}

func TestOrphaningSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		owner := s.configMap("owner")
		spared := s.secret("spared", blocking(owner))
		s.delete(owner, orphan)
		return looptest.Scenario{Command: looptest.Only(Controller), Done: func() error { return errors.Join(s.gone(owner), s.intact(spared)) }}
	})
}
