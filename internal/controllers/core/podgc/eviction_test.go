package podgc

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/tainteviction"
	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestEvictionFollowsTaintsAndTolerations(t *testing.T) {
	s := scene{vt.In(t, looptest.New(t))}
	s.AssertFitsBuiltInRole(tainteviction.Controller())
	hour := tolerating(new(int64(3600)))
	s.addNode("n")
	s.addNode("other")
	s.addPod("bare", "n")
	s.addPod("elsewhere", "other")
	s.addPod("forever", "n", tolerating(nil))
	s.addPod("patient", "n", hour)
	s.addPod("shortened", "n", hour)
	p := s.Start(bothLoops(time.Hour))
	s.Nodes.Edit("n", func(node *v1.Node) {
		node.Spec.Taints = []v1.Taint{{Key: "drain", Effect: v1.TaintEffectNoExecute, TimeAdded: &metav1.Time{Time: time.Now().Add(-2 * time.Hour)}}}
	})
	p.WaitUntilHeldBack("default/shortened", "tolerates")
	s.Pods.Edit("shortened", tolerating(new(int64(1))))
	s.addPod("late", "n")
	const evicted = " Pending 30s DeletionByTaintManager"
	expected := s.has("bare"+evicted, "elsewhere Pending", "forever Pending", "late"+evicted, "patient Pending", "shortened"+evicted)
	s.Eventually("those that are due are evicted", expected)
	if event := s.WaitForEvent("bare", "TaintManagerEviction"); event.Message != "Marking for deletion Pod default/bare" {
		t.Errorf("the event says %q", event.Message)
	}
	if p.Settle(); len(p.Writes()) != 6 {
		t.Errorf("three evictions took %v", p.Writes())
	}
	s.assertMetric(p, "taint_eviction_controller_pod_deletions_total")

	p = p.AssertAtRest(0)
	p.WaitUntilHeldBack("default/patient", "tolerates")
	s.taint("n")
	if event := s.WaitForEvent("patient", "TaintManagerEviction"); event.Message != "Cancelling deletion of Pod default/patient" {
		t.Errorf("the event says %q", event.Message)
	}
	s.Eventually("no other is evicted", expected)
}

func TestAStaleCacheEvictsNothing(t *testing.T) {
	s := scene{vt.In(t, looptest.New(t))}
	s.addNode("healed", "drain")
	s.addNode("n")
	s.addPod("reprieved", "n", tolerating(new(int64(0))))
	s.addPod("replaced", "n")
	p := s.Start(bothLoops(time.Hour))

	release := p.HoldWatch("nodes")
	s.taint("healed")
	s.addPod("newcomer", "healed")
	p.WaitUntilHeldBack("default/newcomer", "the cache is behind")
	release()

	defer p.HoldWatch("pods")()
	s.Pods.Edit("reprieved", tolerating(nil))
	s.Pods.Delete("replaced")
	s.addPod("replaced", "healed")
	s.taint("n", "drain")
	p.WaitUntilHeldBack("default/reprieved", "has been modified")
	p.WaitUntilHeldBack("default/replaced", "has been modified")
	s.Eventually("all stay", s.has("newcomer Pending", "replaced Pending", "reprieved Pending"))
}

func TestAPodThatIsReplacedAfterItsMarkingIsSpared(t *testing.T) {
	s := scene{vt.In(t, looptest.New(t))}
	s.addNode("n", "drain")
	s.addNode("other")
	s.addPod("web", "n")
	deleting, replaced := make(chan struct{}), make(chan struct{})
	pause := sync.OnceFunc(func() {
		close(deleting)
		select {
		case <-replaced:
		case <-t.Context().Done():
		}
	})
	p := s.Launch(bothLoops(time.Hour), func(r looptest.Request) int {
		if r.Verb == "delete" {
			pause()
		}
		return 0
	})
	s.Eventually("it is marked", s.has("web Pending DeletionByTaintManager"))
	<-deleting
	s.Pods.Delete("web")
	s.addPod("web", "other")
	close(replaced)
	p.Settle()
	s.Eventually("the namesake stays", s.has("web Pending"))
}

func TestARefusedEvictionIsReportedAndHoldsUpNoOther(t *testing.T) {
	s := scene{vt.In(t, looptest.New(t))}
	s.addNode("n", "drain")
	s.addPod("guarded", "n")
	s.addPod("plain", "n")
	p := s.Launch(bothLoops(time.Hour), func(r looptest.Request) int {
		if r.Verb == "delete" && r.Name == "guarded" {
			return http.StatusForbidden
		}
		return 0
	})
	s.Eventually("the other goes", s.has("guarded Pending DeletionByTaintManager", "plain Pending 30s DeletionByTaintManager"))
	s.Eventually("the refusal is reported", vt.Equal(func() bool {
		return slices.ContainsFunc(s.Events("guarded"), func(e v1.Event) bool {
			return e.Type == v1.EventTypeWarning && strings.Contains(e.Message, "refused by the test")
		})
	}, true))
	p.Intercept(nil)
	s.Eventually("it goes too", s.has("guarded Pending 30s DeletionByTaintManager", "plain Pending 30s DeletionByTaintManager"))
}
