package resourcequota

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
)

func TestWhatGoesIsFreedAtOnceAndAChargeInFlightIsKept(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.AssertFitsBuiltInRole(Controller())
	s.apply(podOf("deleted", plain), podOf("finished", plain), podOf("lasting", plain), quotaOf("q", "hard: {pods: 9, count/pods: 9}"))
	p := s.Start(withGrace(time.Hour))
	s.waitForUse("q", "pods=3 count/pods=3")
	s.chargeInVain("lasting", "q")

	pods := s.Client.CoreV1().Pods(s.namespace)
	s.must(pods.Delete(t.Context(), "deleted", metav1.DeleteOptions{}))
	s.waitForUse("q", "pods=3 count/pods=3")
	finished := looptest.Must(pods.Get(t.Context(), "finished", metav1.GetOptions{}))(t)
	finished.Status.Phase = v1.PodSucceeded
	looptest.Must(pods.UpdateStatus(t.Context(), finished, metav1.UpdateOptions{}))(t)
	s.waitForUse("q", "pods=2 count/pods=3")

	s.apply(quotaOf("q", "hard: {pods: 5, resourcequotas: 5}"))
	s.waitForUse("q", "pods=2 resourcequotas=1")
	p.AssertAtRest(0)
}

func TestAChargeForARejectedCreateIsTakenBackButNotOneThatTheCacheLacks(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.apply(podOf("first", plain), quotaOf("q", "hard: {pods: 9}"))
	p := s.Start(withGrace(200*time.Millisecond), "--resource-quota-sync-period=0")
	s.waitForUse("q", "pods=1")
	s.chargeInVain("first", "q")
	s.waitForUse("q", "pods=1")

	p.HoldWatch("pods")
	s.apply(podOf("unseen", plain))
	s.chargeInVain("first", "q")
	s.waitForUse("q", "pods=2")
	p.WaitForSyncs(3)
	s.must(s.uses("q", "pods=2"))
}

func TestAKindThatCannotBeCountedHoldsUpNoOther(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.apply(object("v1", "Secret", "s", ""), quotaOf("q", "hard: {pods: 9, secrets: 9, count/widgets.example.com: 9}"))
	p := s.Launch(looptest.Only(Controller), func(r looptest.Request) int {
		if r.Resource == "secrets" {
			return http.StatusServiceUnavailable
		}
		return 0
	})
	s.waitForUse("q", "pods=0")
	for _, words := range []string{"secrets cannot be counted", "widgets.example.com cannot be counted"} {
		s.Eventually("a warning says "+words, func() error {
			if !slices.ContainsFunc(s.Events("q"), func(e v1.Event) bool { return e.Reason == reasonFailedCount && strings.Contains(e.Message, words) }) {
				return errors.New("none does")
			}
			return nil
		})
	}
	p.Intercept(nil)
	s.apply(widgetKind)
	s.waitForUse("q", "pods=0 secrets=1 count/widgets.example.com=0")
	if slices.ContainsFunc(p.Requests(), func(r looptest.Request) bool { return r.Verb == "watch" && r.Resource == "deployments" }) {
		t.Error("it watched a kind that no quota names")
	}
}

func TestARecountSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		s.apply(podOf("p", plain), quotaOf("q", "hard: {pods: 9}"))
		q := s.quota("q")
		q.Status = v1.ResourceQuotaStatus{Hard: q.Spec.Hard, Used: amounts("pods=5")}
		looptest.Must(s.Client.CoreV1().ResourceQuotas(s.namespace).UpdateStatus(t.Context(), q, metav1.UpdateOptions{}))(t)
		return looptest.Scenario{Command: withGrace(0), Done: func() error { return s.uses("q", "pods=1") }}
	})
}
