package job

import (
	"cmp"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/workload"
)

// situation is all that a decision rests on.
type situation struct {
	job    *batchv1.Job
	pods   []*v1.Pod
	streak streak
	// leaving is set if the Job or its namespace is being deleted.
	leaving bool
	now     time.Time
}

// outcome is how a pod has ended, as far as its Job is concerned.
type outcome int

const (
	undecided outcome = iota
	succeeded
	failed
	// void is that of a pod whose end says nothing about the Job.
	void
)

// entry is a pod that has the finalizer.
type entry struct {
	*v1.Pod
	index   int
	outcome outcome
	ruling  ruling
	// listed is set if the status names the pod as uncounted. Its outcome is then settled.
	listed bool
}

// survey is a situation with its pods sorted out.
type survey struct {
	situation
	active, terminating []*v1.Pod
	// entries are in order of creation.
	entries []entry
	// successes and failures include the pods that the status does not show yet.
	successes, failures             int
	completedIndexes, failedIndexes indexSet
	// lastTries has, for each open index with its own backoff and no active pod, the
	// failed pod from which the next takes its record.
	lastTries map[int]*entry
}

func newSurvey(given situation) *survey {
	s := &survey{situation: given}
	status := &s.job.Status
	uncounted := ptr.Deref(status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
	s.successes, s.failures = int(status.Succeeded)+len(uncounted.Succeeded), int(status.Failed)+len(uncounted.Failed)
	s.sortPods(sets.New(slices.Concat(uncounted.Succeeded, uncounted.Failed)...))
	for _, e := range s.entries {
		switch {
		case e.listed:
		case e.outcome == succeeded:
			s.successes++
		case e.outcome == failed && !e.ruling.ignores():
			s.failures++
		}
	}
	if indexed(s.job) {
		s.closeIndexes()
		s.successes = s.completedIndexes.size()
	}
	if s.job.Spec.BackoffLimitPerIndex != nil {
		s.findLastTries()
	}
	return s
}

func (s *survey) sortPods(listed sets.Set[types.UID]) {
	var won, lost []*v1.Pod
	for _, pod := range s.pods {
		if workload.Active(pod) {
			s.active = append(s.active, pod)
		} else if !workload.Finished(pod) {
			s.terminating = append(s.terminating, pod)
		}
		e := entry{Pod: pod, index: indexOf(pod, s.job), listed: listed.Has(pod.UID)}
		e.outcome = s.outcomeOf(pod, e.index)
		switch {
		case e.outcome == succeeded:
			won = append(won, pod)
		// A deleted pod with no finalizer may be one that this loop dismissed.
		case e.outcome == failed && (tracked(pod) || pod.DeletionTimestamp == nil):
			lost = append(lost, pod)
		}
		if tracked(pod) {
			if e.outcome == failed {
				e.ruling = judge(s.job.Spec.PodFailurePolicy, pod)
			}
			s.entries = append(s.entries, e)
		}
	}
	slices.SortFunc(s.entries, func(a, b entry) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	s.streak = s.streak.with(won, lost, s.now)
}

func (s *survey) outcomeOf(pod *v1.Pod, index int) outcome {
	switch {
	case workload.Active(pod):
		return undecided
	case indexed(s.job) && index == noIndex:
		return void
	case pod.Status.Phase == v1.PodSucceeded:
		return succeeded
	case s.leaving && pod.DeletionTimestamp != nil:
		return void
	case pod.Status.Phase == v1.PodFailed || !waitsForTermination(s.job):
		return failed
	}
	return undecided
}

// closeIndexes adds to the indexes that have ended. None is in both sets, and none changes sides.
func (s *survey) closeIndexes() {
	limit := s.job.Spec.BackoffLimitPerIndex
	s.completedIndexes = parseIndexes(s.job.Status.CompletedIndexes, completions(s.job))
	if limit != nil {
		s.failedIndexes = parseIndexes(ptr.Deref(s.job.Status.FailedIndexes, ""), completions(s.job))
	}
	// A listed pod has had its say, even if it went on to succeed.
	var won, lost []int
	for _, e := range s.entries {
		if e.outcome == succeeded && !e.listed && !s.failedIndexes.has(e.index) {
			won = append(won, e.index)
		}
	}
	s.completedIndexes = s.completedIndexes.with(won...)
	for _, e := range s.entries {
		if limit != nil && e.outcome == failed && !e.listed && !e.ruling.ignores() && !s.completedIndexes.has(e.index) &&
			(e.ruling.action == batchv1.PodFailurePolicyActionFailIndex || recordOf(e.Pod).counted >= int(*limit)) {
			lost = append(lost, e.index)
		}
	}
	s.failedIndexes = s.failedIndexes.with(lost...)
}

func (s *survey) isOpen(index int) bool {
	return index != noIndex && !s.completedIndexes.has(index) && !s.failedIndexes.has(index)
}

func (s *survey) findLastTries() {
	s.lastTries = map[int]*entry{}
	for i := range s.entries {
		e := &s.entries[i]
		if last := s.lastTries[e.index]; e.outcome == failed && s.isOpen(e.index) && (last == nil || e.legacy().total() >= last.legacy().total()) {
			s.lastTries[e.index] = e
		}
	}
	for _, pod := range s.active {
		delete(s.lastTries, indexOf(pod, s.job))
	}
}

// legacy is the record that a failed pod hands to the next of its index.
func (e *entry) legacy() record {
	r := recordOf(e.Pod)
	if e.ruling.ignores() {
		r.ignored++
	} else {
		r.counted++
	}
	return r
}
