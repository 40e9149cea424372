package job

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/workload"
)

// count fills in the status's numbers. A pod that has ended takes three steps: the status
// lists it, it loses its finalizer, and it moves from the list to a counter. The last step
// waits until the cache shows the second. So at any moment, and however stale the cache,
// a pod is either new and tracked, or listed, or in a counter. Target may be nil.
func (s *survey) count(p *plan, target *batchv1.JobCondition) {
	status := &p.status
	if status.UncountedTerminatedPods == nil {
		status.UncountedTerminatedPods = &batchv1.UncountedTerminatedPods{}
	}
	lists, stillTracked := status.UncountedTerminatedPods, sets.New[types.UID]()
	for _, e := range s.entries {
		stillTracked.Insert(e.UID)
	}
	status.Succeeded += dropAllBut(&lists.Succeeded, stillTracked)
	status.Failed += dropAllBut(&lists.Failed, stillTracked)

	// Those that are listed come first, which keeps the lists within the burst too.
	for _, e := range s.entries {
		if e.listed {
			p.release = append(p.release, e.Pod)
		}
	}
	for i := range s.entries {
		if e := &s.entries[i]; !e.listed && len(p.release) < burst {
			s.enter(p, e, target)
		}
	}

	if indexed(s.job) {
		status.Succeeded, status.CompletedIndexes = int32(s.successes), s.completedIndexes.String()
		// The server lets the count of a Job that has shrunk fall only while these two are equal.
		if !ptr.Equal(s.job.Spec.Completions, s.job.Spec.Parallelism) {
			status.Succeeded = max(status.Succeeded, s.job.Status.Succeeded)
		}
	}
	if s.job.Spec.BackoffLimitPerIndex != nil {
		status.FailedIndexes = new(s.failedIndexes.String())
	}
	status.Active, status.Terminating, status.Ready = int32(len(s.active)), new(int32(len(s.terminating))), new(int32(0))
	for _, pod := range s.active {
		if workload.Ready(pod) {
			*status.Ready++
		}
	}
}

func dropAllBut(list *[]types.UID, kept sets.Set[types.UID]) (dropped int32) {
	before := len(*list)
	*list = slices.DeleteFunc(*list, func(pod types.UID) bool { return !kept.Has(pod) })
	return int32(before - len(*list))
}

// enter takes the first two steps for one pod, if its time has come.
func (s *survey) enter(p *plan, e *entry, target *batchv1.JobCondition) {
	outcome, ruling := e.outcome, e.ruling
	switch {
	case target == nil:
		// Only a last try knows the record of its index, so it stays until it has a successor.
		if outcome == undecided || s.lastTries[e.index] == e {
			return
		}
	case outcome != undecided:
	case target.Type == batchv1.JobSuccessCriteriaMet && workload.Active(e.Pod):
		return // It is dismissed.
	case target.Type == batchv1.JobFailureTarget && (e.index != noIndex || !indexed(s.job)):
		outcome, ruling = failed, judge(s.job.Spec.PodFailurePolicy, e.Pod)
	}

	lists := p.status.UncountedTerminatedPods
	switch {
	case outcome == succeeded && !indexed(s.job):
		lists.Succeeded = append(lists.Succeeded, e.UID)
	case outcome == failed && !ruling.ignores():
		lists.Failed = append(lists.Failed, e.UID)
	}
	p.release = append(p.release, e.Pod)
}
