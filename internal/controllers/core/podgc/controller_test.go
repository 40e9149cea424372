package podgc

import (
	"net/http"
	"testing"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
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
	p.WaitUntilHeldBack("default/orphan", "may yet come back")
	s.addNode("unknown")
	s.Eventually("the node's return ends the quarantine", vt.Equal(func() int { return len(looptest.Must(p.Loops())(t)[1].Workers[0].Unsettled) }, 0))
	s.Nodes.Delete("unknown")
	p.WaitUntilHeldBack("default/orphan", "may yet come back")
	p.Settle()
	p.Stop()

	p = s.Launch(bothLoops(0), func(r looptest.Request) int {
		if r.Verb == "get" && r.Name == "unknown" {
			return http.StatusNotFound
		}
		return 0
	})
	p.WaitUntilReady()
	p.WaitUntilHeldBack("default/orphan", "confirming the state of node unknown")

	defer p.HoldWatch("nodes")()
	s.addNode("new")
	s.addPod("early", "new")
	p.WaitUntilHeldBack("default/early", "the cache is behind")
	s.taint("revived")
	s.addPod("stopping", "revived", tolerating(nil))
	looptest.Must(s.Client.CoreV1().RESTClient().Delete().Namespace("default").Resource("pods").Name("stopping").DoRaw(t.Context()))(t)
	p.WaitUntilHeldBack("default/stopping", "the cache is behind")
	s.Eventually("all stay", s.has("done Succeeded", "early Pending", "orphan Pending", "stopping Pending 30s"))
}

func TestAnUnscheduledPodIsLeftToTheServerForAWhile(t *testing.T) {
	// The server's deletion of such a pod is over in a moment. With its finalizer hidden
	// from the loop, this one looks as if that deletion had been cut short.
	waiting := func(delay time.Duration) looptest.Command {
		return func() *cobra.Command {
			return manager.NewCommand(manager.Manager{Name: "manager", Controllers: []manager.Controller{declare(time.Hour, delay)}, Trim: func(object any) {
				if pod, ok := object.(*v1.Pod); ok && pod.Name == "half-deleted" {
					pod.Finalizers = nil
				}
			}})
		}
	}
	s := scene{vt.In(t, looptest.New(t))}
	for _, name := range []string{"half-deleted", "held"} {
		s.addPod(name, "", held)
		s.Pods.Delete(name)
	}
	p := s.Start(waiting(time.Hour))
	p.Settle()
	s.Eventually("only the pod with a finalizer is taken", s.has("half-deleted Pending 0s", "held Failed 0s"))
	p.Stop()
	s.Start(waiting(50 * time.Millisecond))
	s.Eventually("the other is taken after the wait", s.has("half-deleted Failed 0s", "held Failed 0s"))
}

func TestAFailoverSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := scene{vt.In(t, env)}
		s.addNode("down", v1.TaintNodeOutOfService)
		s.addPod("db", "down", held)
		return looptest.Scenario{Command: bothLoops(time.Hour), Done: s.has("db Failed 0s DeletionByTaintManager")}
	})
}
