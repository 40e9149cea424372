package daemonset

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func tolerantSet() *appsv1.DaemonSet {
	set := newSet()
	set.Spec.Template.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
	return set
}

func TestASetThatCannotActHoldsUpNoOther(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.Nodes.Create(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
	namespaces := vt.KindOf(t, s.Client.CoreV1().Namespaces())
	for _, name := range []string{"going", "strict"} {
		namespaces.Create(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
		set := tolerantSet()
		set.Name = name
		vt.KindOf(t, s.Client.AppsV1().DaemonSets(name)).Create(set)
	}
	namespaces.Delete("going")
	s.sets.Create(tolerantSet())
	p := s.Launch(looptest.Only(Controller), func(r looptest.Request) int {
		if r.String() == "create pods strict" {
			return http.StatusForbidden
		}
		return 0
	})
	s.await("v1 [1 1]: 1 desired, 1 updated, 0 available, 0 misscheduled")
	if message := s.WaitForEvent("strict", "FailedCreate").Message; !strings.HasPrefix(message, "Error creating: refused by the test") {
		t.Errorf("the event says %q", message)
	}
	p.WaitUntilHeldBack("going/going", "the namespace is being deleted")
	if slices.ContainsFunc(p.Writes(), func(r looptest.Request) bool { return r.Namespace == "going" }) {
		t.Errorf("it wrote to a terminating namespace: %v", p.Writes())
	}

	rival := tolerantSet()
	rival.Name = "rival"
	s.sets.Create(rival)
	s.WaitForEvent("rival", "SelectorOverlap")
	s.await("v1 v1 [1 1 1]: 1 desired, 1 updated, 0 available, 0 misscheduled")
}

func TestOneSyncHasALimit(t *testing.T) {
	s := newScene(t, looptest.New(t))
	for i := range 251 {
		s.Nodes.Create(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i)}})
	}
	s.sets.Create(tolerantSet())
	s.Start(looptest.Only(Controller))
	awaitEvents := func(want ...string) {
		t.Helper()
		s.Eventually("each sync has its event", vt.Equal(func() (got []string) {
			for _, event := range s.Events(agent) {
				summary, _, _ := strings.Cut(event.Message, ":")
				got = append(got, summary)
			}
			slices.Sort(got)
			return got
		}, want))
	}
	awaitEvents("Created 250 pods", "Created pod")
	s.sets.Edit(agent, func(set *appsv1.DaemonSet) { set.Spec.Template.Spec.NodeName = "elsewhere" })
	awaitEvents("Created 250 pods", "Created pod", "Deleted 250 pods", "Deleted pod")
}
