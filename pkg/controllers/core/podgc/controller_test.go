package podgc

import (
	"net/http"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestAbandonedAndSurplusPodsAreCollected(t *testing.T) {
	s := scene{vt.In(t, looptest.New(t))}
	s.AssertFitsBuiltInRole(Controller())
	s.addNode("doomed")
	s.addNode("down", "drain")
	s.addNode("up")
	s.addPod("failover", "down", held)
	s.addPod("orphan", "doomed", held)
	s.addPod("pending", "")
	s.addPod("tolerant", "down", tolerating(nil))
	s.addPod("unscheduled", "", held)
	p := s.Start(bothLoops(50*time.Millisecond), "--terminated-pod-gc-threshold=1")
	s.WaitForEvent("failover", "TaintManagerEviction")

	s.Pods.Delete("unscheduled")
	s.Nodes.Delete("doomed")
	s.taint("down", v1.TaintNodeOutOfService)
	expected := []string{
		"failover Failed 0s DeletionByTaintManager", "orphan Failed 0s DeletionByPodGC", "pending Pending", "tolerant Pending", "unscheduled Failed 0s",
	}
	s.Eventually("the abandoned have failed", s.has(expected...))
	for _, name := range []string{"z1", "z2", "z3"} {
		s.addPod(name, "up")
	}
	s.Pods.EditStatus("z3", func(pod *v1.Pod) { pod.Status.Phase, pod.Status.Reason = v1.PodFailed, "Evicted" })
	s.Pods.EditStatus("z1", func(pod *v1.Pod) { pod.Status.Phase = v1.PodSucceeded })
	s.Pods.EditStatus("z2", func(pod *v1.Pod) { pod.Status.Phase = v1.PodSucceeded })
	s.Eventually("the newest that was not evicted stays", s.has(append(expected, "z2 Succeeded")...))
	p.Settle()
	for _, why := range []reason{terminated, orphaned, unscheduled, outOfService} {
		s.assertMetric(p, `pod_gc_collector_force_delete_pods_total{namespace="default",reason="`+string(why)+`"}`)
	}
	p.AssertAtRest(0)
}

func TestNothingIsCollectedOnDoubt(t *testing.T) {
	s := scene{vt.In(t, looptest.New(t))}
	s.addNode("revived", v1.TaintNodeOutOfService)
	s.addPod("done", "revived", tolerating(nil))
	s.Pods.EditStatus("done", func(pod *v1.Pod) { pod.Status.Phase = v1.PodSucceeded })
	s.addPod("orphan", "unknown")
	p := s.Start(bothLoops(time.Hour), "--terminated-pod-gc-threshold=0")
	s.waitUntilHeldBack(p, "orphan", "may yet come back")
	p.Settle()
	p.Stop()

	p = s.Launch(bothLoops(0), func(r looptest.Request) int {
		if r.Verb == "get" && r.Name == "unknown" {
			return http.StatusNotFound
		}
		return 0
	})
	p.WaitUntilReady()
	s.waitUntilHeldBack(p, "orphan", "confirming the state of node unknown")

	defer p.HoldWatch("nodes")()
	s.addNode("new")
	s.addPod("early", "new")
	s.waitUntilHeldBack(p, "early", "the cache is behind")
	s.taint("revived")
	s.addPod("stopping", "revived", tolerating(nil))
	looptest.Must(s.Client.CoreV1().RESTClient().Delete().Namespace("default").Resource("pods").Name("stopping").DoRaw(t.Context()))(t)
	s.waitUntilHeldBack(p, "stopping", "the cache is behind")
	s.Eventually("all stay", s.has("done Succeeded", "early Pending", "orphan Pending", "stopping Pending 30s"))
}

func TestAFailoverSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := scene{vt.In(t, env)}
		s.addNode("down", v1.TaintNodeOutOfService)
		s.addPod("db", "down", held)
		return looptest.Scenario{Command: bothLoops(time.Hour), Done: s.has("db Failed 0s DeletionByTaintManager")}
	})
}
