package job

import (
	"fmt"
	"slices"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/internal/workload"
)

// world plays the API server and the kubelets for one Job.
type world struct {
	t    *rapid.T
	job  *batchv1.Job
	pods []*v1.Pod
	now  time.Time
	// ghosts are pods that a release has removed. The cache may go on showing them,
	// since the reply to that write has no version to wait for.
	ghosts []*v1.Pod
	// The rest is the truth, from the pods that ended while they were tracked.
	created, successes, failures int
	failuresAt                   map[int]int
}

func newWorld(t *rapid.T) *world {
	spec := fmt.Sprintf("parallelism: %d, backoffLimit: %d, ", rapid.IntRange(1, 4).Draw(t, "parallelism"), rapid.IntRange(0, 12).Draw(t, "limit"))
	spec += rapid.SampledFrom([]string{"", "podReplacementPolicy: Failed, "}).Draw(t, "replacement")
	spec += rapid.SampledFrom([]string{
		"", "completions: 5", "completions: 5, completionMode: Indexed", "completions: 5, completionMode: Indexed, backoffLimitPerIndex: 1",
	}).Draw(t, "mode")
	return &world{t: t, job: jobOf(spec, "startTime: null"), now: epoch, failuresAt: map[int]int{}}
}

// sync is cut off after so many writes, and reports how many it made.
func (w *world) sync(budget int) (writes int) {
	if workload.JobEnd(w.job) != nil {
		return 0
	}
	write := func(change func()) {
		if writes < budget {
			writes++
			change()
		}
	}
	w.now = w.now.Add(time.Hour)
	decide := func() plan { return situation{job: w.job, pods: slices.Concat(w.pods, w.ghosts), now: w.now}.decide() }
	for _, n := range decide().create {
		write(func() { w.create(n) })
	}
	p := decide()
	if !equality.Semantic.DeepEqual(p.status, w.job.Status) {
		write(func() { w.store(p.status) })
	}
	for _, pod := range p.dismiss {
		write(func() { untracked(pod) })
	}
	for _, pod := range slices.Concat(p.dismiss, p.kill) {
		write(func() { deleted(pod) })
	}
	for _, pod := range p.release {
		if !slices.Contains(w.ghosts, pod) {
			write(func() { w.release(pod) })
		}
	}
	for _, pod := range p.track {
		write(func() { pod.Finalizers = withTracking(pod, true).Finalizers })
	}
	return writes
}

func (w *world) create(n newPod) {
	w.created++
	pod := podOf(fmt.Sprint("p", w.created))
	n.prepare(pod, w.job)
	occupants := w.where(func(p *v1.Pod) bool { return workload.Active(p) || waitsForTermination(w.job) && !workload.Finished(p) })
	if len(occupants) >= int(*w.job.Spec.Parallelism) || suspended(w.job) {
		w.t.Fatalf("a pod is created beside %d others", len(occupants))
	}
	if indexed(w.job) && slices.ContainsFunc(occupants, func(p *v1.Pod) bool { return indexOf(p, w.job) == n.index }) {
		w.t.Fatalf("index %d gets a second pod", n.index)
	}
	if w.job.Spec.Completions != nil && !indexed(w.job) && w.successes+len(occupants) >= completions(w.job) {
		w.t.Fatalf("a pod is created with %d done and %d running", w.successes, len(occupants))
	}
	if w.job.Spec.BackoffLimitPerIndex != nil && n.past.counted != w.failuresAt[n.index] {
		w.t.Fatalf("index %d has failed %d times, and its pod says %d", n.index, w.failuresAt[n.index], n.past.counted)
	}
	w.pods = append(w.pods, pod)
}

// store holds a status to the rules of the API server.
func (w *world) store(status batchv1.JobStatus) {
	old := w.job.Status
	w.job.Status = status
	wasDecided := workload.JobCondition(&old, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet)
	failing, succeeding := workload.JobCondition(&status, batchv1.JobFailureTarget), workload.JobCondition(&status, batchv1.JobSuccessCriteriaMet)
	running := int(status.Active+*status.Terminating) + len(status.UncountedTerminatedPods.Succeeded) + len(status.UncountedTerminatedPods.Failed)
	if status.Failed < old.Failed || status.Succeeded < old.Succeeded || *status.Ready > status.Active || failing != nil && succeeding != nil ||
		wasDecided != nil && workload.JobCondition(&status, wasDecided.Type) == nil ||
		workload.JobEnd(w.job) != nil && (running > 0 || status.StartTime == nil) ||
		parseIndexes(status.CompletedIndexes, 5).shared(parseIndexes(ptr.Deref(status.FailedIndexes, ""), 5)) > 0 {
		w.t.Fatalf("the server would refuse %+v after %+v", status, old)
	}
	if failing != nil && wasDecided == nil {
		w.failures += len(w.where(w.matters))
	}
}

func (w *world) release(pod *v1.Pod) {
	if pod.DeletionTimestamp != nil && workload.Finished(pod) {
		w.ghosts, w.pods = append(w.ghosts, pod), w.where(func(p *v1.Pod) bool { return p != pod })
	} else {
		untracked(pod)
	}
}

// matters is true of a pod whose end is yet to come, and will count.
func (w *world) matters(pod *v1.Pod) bool {
	return tracked(pod) && !workload.Finished(pod) && (pod.DeletionTimestamp == nil || waitsForTermination(w.job))
}

func (w *world) undecided() bool {
	return workload.JobCondition(&w.job.Status, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet) == nil
}

// befall lets a pod exit or be deleted, and keeps the truth.
func (w *world) befall(pod *v1.Pod, change edit) {
	mattered := w.matters(pod) && (w.undecided() || workload.JobCondition(&w.job.Status, batchv1.JobSuccessCriteriaMet) != nil)
	change(pod)
	switch {
	case !mattered || w.matters(pod):
	case pod.Status.Phase == v1.PodSucceeded:
		w.successes++
	default:
		w.failures++
		w.failuresAt[indexOf(pod, w.job)]++
	}
}

func (w *world) where(keep func(*v1.Pod) bool) []*v1.Pod {
	return slices.DeleteFunc(slices.Clone(w.pods), func(p *v1.Pod) bool { return !keep(p) })
}

func (w *world) step() {
	live := w.where(func(p *v1.Pod) bool { return !workload.Finished(p) })
	switch n := rapid.IntRange(0, 9).Draw(w.t, "step"); {
	case n < 4 && len(live) > 0:
		pod, change := rapid.SampledFrom(live).Draw(w.t, "pod"), []edit{won, lost, lost, deleted}[n]
		if pod.DeletionTimestamp != nil {
			change = lost
		}
		w.befall(pod, change)
	case n == 4:
		w.ghosts = nil
	// A dismissed pod takes the record of its index with it.
	case n == 5 && w.job.Spec.BackoffLimitPerIndex == nil:
		w.job.Spec.Suspend = new(rapid.IntRange(0, 3).Draw(w.t, "suspend") == 3)
		w.job.Spec.Parallelism = new(rapid.Int32Range(1, 4).Draw(w.t, "parallelism"))
	default:
		w.sync(rapid.IntRange(1, 8).Draw(w.t, "budget"))
	}
}

func TestEveryPodCountsOnceWhereverASyncIsCutOff(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		for range 60 {
			w.step()
		}
		w.job.Spec.Suspend = nil
		for round := 0; workload.JobEnd(w.job) == nil; round++ {
			if round == 30 {
				t.Fatalf("the Job never ends: %+v", w.job.Status)
			}
			w.sync(100)
			w.ghosts = nil
			w.sync(100)
			if extra := w.sync(100) * w.sync(100) * w.sync(100); extra > 0 && len(w.ghosts) == 0 {
				t.Fatal("it goes on writing while nothing happens")
			}
			for _, pod := range w.where(func(p *v1.Pod) bool { return !workload.Finished(p) }) {
				if pod.DeletionTimestamp != nil {
					w.befall(pod, lost)
				} else {
					w.befall(pod, won)
				}
			}
		}
		if status := w.job.Status; int(status.Succeeded) != w.successes || int(status.Failed) != w.failures || len(w.where(tracked)) > 0 {
			t.Fatalf("%d succeeded, %d failed and %d are tracked, but the status is %+v", w.successes, w.failures, len(w.where(tracked)), status)
		}
	})
}
