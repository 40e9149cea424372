package statefulset

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/workload"
)

// burst is the most pods that one sync creates, and the most that it deletes.
const burst = 500

// vacancy is a pod to create.
type vacancy struct {
	ordinal  int64
	revision string
}

// plan is the next step for a set's pods.
type plan struct {
	create []vacancy
	// finished pods are deleted to be made again, if they have not done this too often.
	finished []*v1.Pod
	// shrinking is set once it is the turn of the surplus pods.
	shrinking bool
	delete    []*v1.Pod
}

// decide fills vacancies, then removes the surplus, then rolls out. An ordered set takes
// one step at a time, and a parallel one all that it can. No pod is made for a blocked ordinal.
func (s *survey) decide(blocked func(ordinal int64) bool) plan {
	var p plan
	s.fill(&p, blocked)
	if s.ordered() && s.lacking(s.serving) > 0 {
		return p
	}
	if p.shrinking = len(s.surplus) > 0; p.shrinking {
		p.delete = s.shrink()
	}
	if s.rolling() && (!s.ordered() || !p.shrinking) {
		p.delete = append(p.delete, s.roll()...)
	}
	return p
}

func (s *survey) fill(p *plan, blocked func(ordinal int64) bool) {
	partition := s.partitionForNewPods()
	for ordinal := s.start; ordinal < s.end && len(p.create) < burst; ordinal++ {
		pod := s.wanted[ordinal]
		switch {
		case pod != nil:
			if workload.Finished(pod) && pod.DeletionTimestamp == nil {
				p.finished = append(p.finished, pod)
			}
		case blocked(ordinal):
		case ordinal < partition:
			p.create = append(p.create, vacancy{ordinal, s.current})
		default:
			p.create = append(p.create, vacancy{ordinal, s.update})
		}
		if s.ordered() && !s.serving(pod) {
			return
		}
	}
}

// partition is the lowest ordinal that a rollout replaces. The field counts from the start.
func (s *survey) partition() int64 {
	rolling := ptr.Deref(s.set.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
	return s.start + int64(ptr.Deref(rolling.Partition, 0))
}

// partitionForNewPods is the lowest ordinal whose next pod gets the new template.
func (s *survey) partitionForNewPods() int64 {
	if !s.rolling() || s.set.Spec.UpdateStrategy.RollingUpdate != nil {
		return s.partition()
	}
	// The server leaves the block out if the user states only the type. By stock's rule, the
	// pods that the rollout has yet to reach then come back as they were.
	return s.end - s.lacking(func(pod *v1.Pod) bool { return pod.DeletionTimestamp == nil && revisionOf(pod) == s.current })
}

// shrink needs some surplus.
func (s *survey) shrink() []*v1.Pod {
	going := func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil }
	if !s.ordered() {
		return slices.DeleteFunc(slices.Clone(s.surplus), going)
	}
	// A pod that may yet recover is given up only if it is the only one that is down.
	top, down := s.surplus[0], func(pod *v1.Pod) bool { return !s.serving(pod) }
	if going(top) || down(top) && !workload.Finished(top) && slices.ContainsFunc(s.surplus[1:], down) {
		return nil
	}
	return []*v1.Pod{top}
}

// roll picks outdated pods from the top. Finished ones are left to fill.
func (s *survey) roll() (doomed []*v1.Pod) {
	outdated := func(pod *v1.Pod) bool { return pod != nil && workload.Active(pod) && !s.updated(pod) }
	partition, limit := s.partition(), s.maxUnavailable()
	if limit == 1 {
		// Only the pods above count, so a parallel set can roll its way out of a bad template.
		for ordinal := s.end - 1; ordinal >= partition; ordinal-- {
			if pod := s.wanted[ordinal]; outdated(pod) {
				return []*v1.Pod{pod}
			} else if !s.serving(pod) {
				break
			}
		}
		return nil
	}
	spare := limit - s.lacking(s.serving)
	for _, pod := range s.all {
		if !s.wants(pod) || ordinalOf(pod) < partition || !outdated(pod) {
			continue
		}
		// One that is down already costs nothing. One that only awaits minReadySeconds is not down.
		if ready(pod) {
			if spare--; spare < 0 {
				continue
			}
		}
		doomed = append(doomed, pod)
	}
	return doomed
}

// maxUnavailable is 1 unless the server has the feature gate that stores the field.
func (s *survey) maxUnavailable() int64 {
	rolling := s.set.Spec.UpdateStrategy.RollingUpdate
	if rolling == nil || rolling.MaxUnavailable == nil {
		return 1
	}
	limit, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, int(*s.set.Spec.Replicas), false) // Nonsense gives 0.
	return max(int64(limit), 1)
}
