package batch

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestJobsRunToTheirEnd(t *testing.T) {
	s := newScene(t, looptest.New(t))
	p := s.Start(loops)
	s.jobs.Create(jobOf("other", elsewhere))

	// The second pod fails so that a second of its backoff is left.
	s.jobs.Create(jobOf("plain", "completions: 2"))
	s.exit(s.pending("plain", ""), 0, time.Hour)
	s.exit(s.pending("plain", ""), 1, 9*time.Second)
	s.exit(s.pending("plain", ""), 0, 0)
	s.await("plain", "Complete CompletionsReached, 0 active, 2 succeeded, 1 failed; 0 of 3 tracked")
	s.WaitForEvent("plain", "Completed")

	s.jobs.Create(jobOf("indexed", `completionMode: Indexed, completions: 3, parallelism: 3, backoffLimitPerIndex: 1, podFailurePolicy: {rules: [
  {action: Ignore, onExitCodes: {operator: In, values: [2]}}, {action: FailIndex, onExitCodes: {operator: In, values: [3]}}]}`))
	for _, code := range []int32{2, 2, 1, 1} {
		s.exit(s.pending("indexed", "indexed-0-"), code, time.Hour)
	}
	s.exit(s.pending("indexed", "indexed-1-"), 0, 0)
	s.exit(s.pending("indexed", "indexed-2-"), 3, 0)
	s.await("indexed", "Failed FailedIndexes, 0 active, 1 succeeded, 3 failed; 0 of 6 tracked")
	if status := s.jobs.Get("indexed").Status; status.CompletedIndexes != "1" || *status.FailedIndexes != "0,2" {
		t.Errorf("the indexes %s are complete and %s have failed", status.CompletedIndexes, *status.FailedIndexes)
	}

	s.jobs.Create(jobOf("late", "activeDeadlineSeconds: 2"))
	s.jobs.Create(jobOf("paused", "parallelism: 2"))
	s.await("paused", "2 active, 0 succeeded, 0 failed; 2 of 2 tracked")
	s.jobs.Edit("paused", func(job *batchv1.Job) { job.Spec.Suspend = new(true) })
	s.await("paused", "Suspended JobSuspended, 0 active, 0 succeeded, 0 failed; 0 of 0 tracked")
	s.jobs.Edit("paused", func(job *batchv1.Job) { job.Spec.Suspend = new(false) })
	s.await("paused", "2 active, 0 succeeded, 0 failed; 2 of 2 tracked")
	s.WaitForEvent("paused", "Resumed")
	s.WaitForEvent("late", "DeadlineExceeded")

	s.jobs.Create(jobOf("empty", "completions: 0, suspend: true"))
	s.await("empty", "Complete CompletionsReached, 0 active, 0 succeeded, 0 failed; 0 of 0 tracked")

	// A new process must work out this backoff from the pod.
	s.jobs.Create(jobOf("waiting", ""))
	s.exit(s.pending("waiting", ""), 1, -50*time.Second)
	s.await("waiting", "0 active, 0 succeeded, 1 failed; 0 of 1 tracked")

	page := looptest.Must(p.Get("/metrics"))(t)
	for _, series := range []string{
		`jobs_finished_total{completion_mode="Indexed",reason="FailedIndexes",result="failed"}`,
		`job_finished_indexes_total{backoffLimit="perIndex",status="failed"}`, `pod_failures_handled_by_failure_policy_total{action="Ignore"}`,
		`jobs_by_external_controller_total{controller_name="example.com/other"}`,
	} {
		if !strings.Contains(page, "job_controller_"+series) {
			t.Errorf("the metrics lack %s", series)
		}
	}
	p.AssertAtRest(0)
	if other := s.jobs.Get("other"); other.Status.StartTime != nil || len(s.podsOf("other")) > 0 {
		t.Error("it ran another controller's Job")
	}
}

func TestOrphansLoseTheFinalizer(t *testing.T) {
	s := newScene(t, looptest.New(t))
	finalizers := func(pod string) func() []string { return func() []string { return s.Pods.Get(pod).Finalizers } }
	awaitRelease := func(pod string) {
		t.Helper()
		s.Eventually(pod+" is let go", vt.Equal(finalizers(pod), nil))
	}
	ghost := jobOf("ghost", "")
	ghost.UID = "of-nothing"
	s.addPod(ghost, "of-no-job")
	s.addPod(ghost, "of-nobody", func(pod *v1.Pod) { pod.OwnerReferences = nil })
	s.addPod(ghost, "of-nonsense", func(pod *v1.Pod) { pod.OwnerReferences[0].Name = "a/../b" })
	s.addPod(ghost, "of-another-kind", func(pod *v1.Pod) { pod.OwnerReferences[0].APIVersion = "example.com/v1" })
	s.addPod(ghost, "of-a-namesake", func(pod *v1.Pod) { pod.OwnerReferences[0].Name = "work" })
	s.jobs.Create(jobOf("work", ""))
	p := s.Start(loops)
	for _, pod := range []string{"of-no-job", "of-nobody", "of-nonsense", "of-a-namesake"} {
		awaitRelease(pod)
	}

	relabelled := s.pending("work", "")
	s.Pods.Edit(relabelled, func(pod *v1.Pod) { pod.Labels = nil })
	awaitRelease(relabelled)
	left := s.pending("work", "")
	s.await("work", "1 active, 0 succeeded, 0 failed; 1 of 1 tracked")
	looptest.Must(0, s.Client.BatchV1().Jobs("default").Delete(t.Context(), "work", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}))(t)
	awaitRelease(left)

	// A Job that the cache lacks is not gone.
	release := p.HoldWatch("jobs")
	unseen := s.jobs.Create(jobOf("unseen", elsewhere))
	p.Intercept(refusing("get jobs default/unseen", http.StatusNotFound))
	s.addPod(unseen, "of-the-unseen")
	p.WaitUntilHeldBack("default/unseen/"+string(unseen.UID), "reading the Job")
	p.Intercept(nil)
	p.WaitUntilHeldBack("default/unseen/"+string(unseen.UID), "does not show the Job")
	release()
	p.Settle()
	for _, pod := range []string{"of-the-unseen", "of-another-kind"} {
		if len(finalizers(pod)()) == 0 {
			t.Errorf("%s was let go", pod)
		}
	}
}

func TestTroubleIsReportedAndCostsNothing(t *testing.T) {
	s := newScene(t, looptest.New(t))
	var refused atomic.Value
	refused.Store("patch pods")
	p := s.Launch(loops, func(r looptest.Request) int {
		if strings.HasPrefix(r.String(), refused.Load().(string)) {
			return http.StatusServiceUnavailable
		}
		return 0
	})
	s.jobs.Create(jobOf("held", ""))
	s.exit(s.pending("held", ""), 0, 0)
	s.WaitForEvent("held", "FailedTracking")

	// The name of a create that got no answer is kept for its own index.
	refused.Store("create pods")
	s.await("held", "Complete CompletionsReached, 0 active, 1 succeeded, 0 failed; 0 of 1 tracked")
	indexed := s.jobs.Create(jobOf("indexed", "completionMode: Indexed, completions: 2, parallelism: 2"))
	s.WaitForEvent("indexed", "FailedCreate")
	s.addPod(indexed, "first", func(pod *v1.Pod) { pod.Annotations = map[string]string{batchv1.JobCompletionIndexAnnotation: "0"} })
	s.await("indexed", "1 active, 0 succeeded, 0 failed; 1 of 1 tracked")
	refused.Store("nothing")
	s.pending("indexed", "indexed-1-")

	// A deadline that has been lifted kills no pod, though the cache still has it.
	s.jobs.Create(jobOf("spared", ""))
	s.await("spared", "1 active, 0 succeeded, 0 failed; 1 of 1 tracked")
	refused.Store("update jobs/status default/spared")
	s.jobs.Edit("spared", func(job *batchv1.Job) { job.Spec.ActiveDeadlineSeconds = new(int64(0)) })
	p.WaitUntilHeldBack("default/spared", "updating the status")
	release := p.HoldWatch("jobs")
	s.jobs.Edit("spared", func(job *batchv1.Job) { job.Spec.ActiveDeadlineSeconds = nil })
	refused.Store("nothing")
	p.WaitUntilHeldBack("default/spared", "has been modified")
	release()
	p.Settle()
	s.await("spared", "1 active, 0 succeeded, 0 failed; 1 of 1 tracked")

	// A namespace loses its pods before its Jobs.
	namespaces := vt.KindOf(t, s.Client.CoreV1().Namespaces())
	namespaces.Create(&v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "going"}})
	vt.KindOf(t, s.Client.BatchV1().Jobs("going")).Create(jobOf("going", "podReplacementPolicy: Failed"))
	pod, pods := s.pending("going", ""), vt.KindOf(t, s.Client.CoreV1().Pods("going"))
	namespaces.Delete("going")
	pods.Delete(pod)
	s.Eventually("the pod goes", pods.Gone(pod))
}

func TestAStaleCacheDoublesNothing(t *testing.T) {
	s := newScene(t, looptest.New(t))
	work := s.jobs.Create(jobOf("work", "completions: 2, parallelism: 0"))
	s.addPod(work, "done")
	s.exit("done", 0, 0)
	s.Pods.Delete("done")
	proceed := make(chan struct{})
	p := s.Launch(loops, func(r looptest.Request) int {
		if r.Verb == "patch" && r.Resource == "pods" {
			<-proceed
		}
		return 0
	})
	p.WaitUntilReady()
	release := p.HoldWatch("pods")
	close(proceed)
	s.Eventually("the pod goes", s.Pods.Gone("done"))
	s.jobs.Edit("work", func(job *batchv1.Job) { job.Spec.Parallelism = new(int32(2)) })
	s.pending("work", "")
	s.jobs.Edit("work", func(job *batchv1.Job) { job.Spec.Parallelism = new(int32(3)) })
	p.WaitForSyncs(3)
	release()
	s.await("work", "1 active, 1 succeeded, 0 failed; 1 of 1 tracked")
	if created := count(p.Writes(), "create pods"); created != 1 {
		t.Errorf("it created %d pods", created)
	}
}

func TestAStaleJobStartsAndStopsNoPod(t *testing.T) {
	s := newScene(t, looptest.New(t))
	s.addPod(s.jobs.Create(jobOf("inherited", "")), "only")
	s.jobs.Create(jobOf("resumed", ""))
	p := s.Start(loops)
	for _, name := range []string{"inherited", "resumed"} {
		s.await(name, "1 active, 0 succeeded, 0 failed; 1 of 1 tracked")
	}
	p.Settle()
	p.Intercept(refusing("patch pods", http.StatusServiceUnavailable))
	s.jobs.Edit("resumed", func(job *batchv1.Job) { job.Spec.Parallelism = new(int32(0)) })
	s.WaitForEvent("resumed", "FailedTracking")
	release := p.HoldWatch("jobs")
	s.jobs.Edit("resumed", func(job *batchv1.Job) { job.Spec.Parallelism = new(int32(1)) })

	// The manager before counted the pod, and only the cache of pods shows its work.
	s.complete("inherited", 0)
	s.Pods.Edit("only", func(pod *v1.Pod) { pod.Finalizers = nil })
	s.exit("only", 0, 0)
	for _, name := range []string{"inherited", "resumed"} {
		p.WaitUntilHeldBack("default/"+name, "out of date")
	}
	p.Intercept(nil)
	release()
	p.Settle()
	if writes := p.Writes(); count(writes, "create pods") != 1 || count(writes, "delete pods") > 0 {
		t.Errorf("it wrote %v", writes)
	}
}

func TestAKillLosesNoCount(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newScene(t, env)
		// Only its finalizer keeps this pod, and its successor must learn of the failure.
		work := s.jobs.Create(jobOf("work", "completionMode: Indexed, completions: 1, backoffLimitPerIndex: 1"))
		s.addPod(work, "lost", func(pod *v1.Pod) { pod.Annotations = map[string]string{batchv1.JobCompletionIndexAnnotation: "0"} })
		s.exit("lost", 1, time.Hour)
		s.Pods.Delete("lost")
		return looptest.Scenario{Command: loops, Done: func() error {
			if err := s.has("work", "1 active, 0 succeeded, 1 failed; 1 of 1 tracked")(); err != nil {
				return err
			}
			return vt.Equal(func() string { return s.podsOf("work")[0].Annotations[batchv1.JobIndexFailureCountAnnotation] }, "1")()
		}}
	})
}
