package statefulset

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/workload"
)

// versions names the revisions that matter to a set.
type versions struct {
	// current is the one from before the rollout, and update the one that it leads to.
	current, update string
	// equivalent holds every revision that means the set's template.
	equivalent sets.Set[string]
}

// survey is all that a set's decisions about pods rest on. Its size is that of the pods
// that exist, whatever spec.replicas asks for.
type survey struct {
	set *appsv1.StatefulSet
	versions
	now time.Time
	// The set wants the ordinals from start up to, but not including, end.
	start, end int64
	wanted     map[int64]*v1.Pod
	// surplus has the pods outside that range, the highest first.
	surplus []*v1.Pod
	all     []*v1.Pod
}

// newSurvey takes members only.
func newSurvey(set *appsv1.StatefulSet, v versions, pods []*v1.Pod, now time.Time) *survey {
	s := &survey{set: set, versions: v, now: now, wanted: map[int64]*v1.Pod{}, all: slices.Clone(pods)}
	s.start = int64(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	s.end = s.start + int64(*set.Spec.Replicas)
	slices.SortFunc(s.all, func(a, b *v1.Pod) int { return cmp.Compare(ordinalOf(b), ordinalOf(a)) })
	for _, pod := range s.all {
		if s.wants(pod) {
			s.wanted[ordinalOf(pod)] = pod
		} else {
			s.surplus = append(s.surplus, pod)
		}
	}
	return s
}

func (s *survey) wants(pod *v1.Pod) bool {
	ordinal := ordinalOf(pod)
	return s.start <= ordinal && ordinal < s.end
}

func (s *survey) ordered() bool {
	return s.set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
}

func (s *survey) rolling() bool {
	return s.set.Spec.UpdateStrategy.Type == appsv1.RollingUpdateStatefulSetStrategyType
}

func (s *survey) updated(pod *v1.Pod) bool { return s.equivalent.Has(revisionOf(pod)) }

func ready(pod *v1.Pod) bool { return pod.Status.Phase == v1.PodRunning && workload.Ready(pod) }

func (s *survey) available(pod *v1.Pod) bool {
	available, _ := workload.Available(pod, s.set.Spec.MinReadySeconds, s.now)
	return available && ready(pod)
}

// serving is true of a pod that holds no other back. The pod may be nil.
func (s *survey) serving(pod *v1.Pod) bool {
	return pod != nil && pod.DeletionTimestamp == nil && s.available(pod)
}

// lacking counts the wanted ordinals that have no pod which passes the test.
func (s *survey) lacking(test func(*v1.Pod) bool) int64 {
	n := s.end - s.start
	for _, pod := range s.wanted {
		if test(pod) {
			n--
		}
	}
	return n
}

// status also says when time alone will make a pod available, or zero.
func (s *survey) status() (status appsv1.StatefulSetStatus, recheck time.Duration) {
	status = appsv1.StatefulSetStatus{
		ObservedGeneration: s.set.Generation, CurrentRevision: s.current, UpdateRevision: s.update,
		CollisionCount: new(ptr.Deref(s.set.Status.CollisionCount, 0)), Conditions: s.set.Status.Conditions,
	}
	// Surplus pods have no say: those above a partition would otherwise end it for those below.
	if s.rolling() && s.lacking(func(pod *v1.Pod) bool { return s.updated(pod) && ready(pod) && pod.DeletionTimestamp == nil }) == 0 {
		status.CurrentRevision = s.update
	}
	for _, pod := range s.all {
		status.Replicas++
		if ready(pod) {
			status.ReadyReplicas++
			_, left := workload.Available(pod, s.set.Spec.MinReadySeconds, s.now)
			recheck = workload.Sooner(recheck, left)
		}
		if s.available(pod) {
			status.AvailableReplicas++
		}
		if pod.DeletionTimestamp != nil {
			continue
		}
		if s.updated(pod) {
			status.UpdatedReplicas++
		}
		if revisionOf(pod) == status.CurrentRevision || s.updated(pod) && status.CurrentRevision == s.update {
			status.CurrentReplicas++
		}
	}
	return status, recheck
}

// inUse names the revisions that must outlast the history limit.
func (s *survey) inUse() sets.Set[string] {
	names := sets.New(s.current, s.update)
	for _, pod := range s.all {
		names.Insert(revisionOf(pod))
	}
	return names
}
