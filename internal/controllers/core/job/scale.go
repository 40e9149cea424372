package job

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/workload"
)

// scale plans the pods of a Job that is to go on.
func (s *survey) scale(p *plan) {
	wanted := s.wanted()
	kept, surplus := s.choose(wanted)
	p.dismiss = atMost(surplus, burst)
	for _, pod := range kept {
		if !tracked(pod) && len(p.track) < burst {
			p.track = append(p.track, pod)
		}
	}
	if len(surplus) > 0 {
		return
	}
	occupants := kept
	if waitsForTermination(s.job) {
		occupants = slices.Concat(kept, s.terminating)
	}
	room := min(wanted-len(occupants), burst)
	if room <= 0 {
		return
	}
	if s.job.Spec.BackoffLimitPerIndex == nil {
		if p.recheck = s.streak.delayLeft(s.now); p.recheck > 0 {
			return
		}
	}
	if indexed(s.job) {
		s.fillIndexes(p, occupants, room)
	} else {
		p.create = slices.Repeat([]newPod{{index: noIndex}}, room)
	}
}

// wanted is how many pods should be active.
func (s *survey) wanted() int {
	parallelism := int(ptr.Deref(s.job.Spec.Parallelism, 1))
	switch {
	case suspended(s.job):
		return 0
	case s.job.Spec.Completions != nil:
		return max(min(parallelism, completions(s.job)-s.successes), 0)
	case s.successes > 0:
		// The work has run out, and each pod is left to finish its share.
		return len(s.active)
	}
	return parallelism
}

// choose keeps the active pods that have come furthest, and at most one for each open index.
func (s *survey) choose(wanted int) (kept, surplus []*v1.Pod) {
	taken := map[int]bool{}
	for _, pod := range slices.SortedFunc(slices.Values(s.active), furthestFirst) {
		index := indexOf(pod, s.job)
		if len(kept) == wanted || indexed(s.job) && (taken[index] || !s.isOpen(index)) {
			surplus = append(surplus, pod)
		} else {
			kept, taken[index] = append(kept, pod), true
		}
	}
	return kept, surplus
}

func furthestFirst(a, b *v1.Pod) int {
	if order := cmp.Compare(progress(b), progress(a)); order != 0 {
		return order
	}
	aSince, _ := workload.ReadySince(a)
	bSince, _ := workload.ReadySince(b)
	return cmp.Or(aSince.Compare(bSince), cmp.Compare(restarts(a), restarts(b)),
		a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

func progress(pod *v1.Pod) int {
	switch {
	case !tracked(pod):
		return 0 // Its dismissal has begun.
	case pod.Spec.NodeName == "":
		return 1
	case pod.Status.Phase != v1.PodRunning:
		return 2
	case !workload.Ready(pod):
		return 3
	}
	return 4
}

// fillIndexes gives the room to the lowest indexes that need a pod. One that is backing off keeps its place.
func (s *survey) fillIndexes(p *plan, occupants []*v1.Pod, room int) {
	var occupied []int
	for _, pod := range occupants {
		if index := indexOf(pod, s.job); index != noIndex {
			occupied = append(occupied, index)
		}
	}
	for index := range s.completedIndexes.union(s.failedIndexes).with(occupied...).missing(completions(s.job)) {
		if last := s.lastTries[index]; last == nil {
			p.create = append(p.create, newPod{index: index})
		} else if left := delayLeft(last.legacy().total(), endTime(last.Pod, s.now), s.now); left > 0 {
			p.recheck = workload.Sooner(p.recheck, left)
		} else {
			p.create = append(p.create, newPod{index, last.legacy()})
		}
		if room--; room == 0 {
			return
		}
	}
}
