package replicas_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
	"github.com/tropopause/tropopause/internal/workload"
)

func TestABurstOfPodsCostsOneStatusAndOneEvent(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.sets.Create(newSet("web", 25))
	p := s.Start(both())
	s.await("web", "25 pods: 25, 25 labelled, 0 ready, 0 available")
	p.Settle()
	if writes := len(p.Writes()); writes != 26 || events(t, p) != 1 {
		t.Errorf("got %d writes and %d events, want 26 and 1", writes, events(t, p))
	}
	if message := s.WaitForEvent("web", "SuccessfulCreate").Message; !strings.HasPrefix(message, "Created 25 pods: web-") || !strings.HasSuffix(message, ", and 5 more") {
		t.Errorf("the event says %q", message)
	}
}

// runsOf counts the writes to pods between one status and the next, and so in each sync.
func runsOf(writes []looptest.Request) (runs []int) {
	n := 0
	for _, write := range writes {
		if write.Resource == "pods" {
			n++
		} else if n > 0 {
			runs, n = append(runs, n), 0
		}
	}
	return runs
}

func TestOneSyncStartsSlowlyAndHasALimit(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.sets.Create(newSet("web", 628))
	// Batches of 1 to 64 make 127 pods. The next is refused, and has 64 again.
	var creates atomic.Int32
	p := s.Launch(both(), func(r looptest.Request) int {
		if r.Verb == "create" && r.Resource == "pods" {
			if n := creates.Add(1); n > 127 && n <= 127+64 {
				return http.StatusForbidden
			}
		}
		return 0
	})
	awaitStatus := func(replicas int32) {
		t.Helper()
		s.Eventually(fmt.Sprint("the set has ", replicas), vt.Equal(func() int32 { return s.sets.Get("web").Status.Replicas }, replicas))
	}
	awaitStatus(628)
	s.scale("web", 0)
	awaitStatus(0)
	if got, want := fmt.Sprint(runsOf(p.Writes())), "[127 500 1 500 128]"; got != want {
		t.Errorf("the syncs made and then deleted %s pods, want %s", got, want)
	}
}

func TestTheGatherDelayGrowsWithTheSetUpToALimit(t *testing.T) {
	for pods, want := range map[int32]time.Duration{
		0: 50 * time.Millisecond, 1000: 150 * time.Millisecond, 19500: 2 * time.Second, 1<<31 - 1: 2 * time.Second,
	} {
		if got := workload.GatherDelay(pods); got != want {
			t.Errorf("%d pods gather for %s, want %s", pods, got, want)
		}
	}
}

func TestALargeSetLetsPodChangesGather(t *testing.T) {
	s := newScene(t, looptest.New(t))
	// A set that is being deleted makes no pods, but counts them.
	large := newSet("large", 20000)
	large.Finalizers = []string{"example.com/hold"}
	large = s.sets.Create(large)
	s.sets.Delete("large")
	s.sets.EditStatus("large", func(set *appsv1.ReplicaSet) { set.Status.ObservedGeneration = set.Generation })
	p := s.Start(both())
	p.Settle()
	// Each pod comes after the loop has had the time to write a status for the one before.
	for i := range 4 {
		pod := orphan(fmt.Sprint("pod-", i), "large")
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(large, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
		s.Pods.Create(pod)
		p.Settle()
	}
	s.await("large", "4 pods: 4, 0 labelled, 0 ready, 0 available")
	if writes := p.Writes(); len(writes) > 2 {
		t.Errorf("four pods cost %v", writes)
	}
}
