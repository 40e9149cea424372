package job

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	firstDelay   = 10 * time.Second
	longestDelay = 10 * time.Minute
	// longestStreak is the number of failures that reaches the longest delay.
	longestStreak = 7
	// tolerableSkew is how far ahead a node's clock may be for its times to be believed.
	tolerableSkew = time.Minute
)

// delayLeft is how much longer a new pod must wait after so many failures in a row.
func delayLeft(failures int, last, now time.Time) time.Duration {
	if failures == 0 {
		return 0
	}
	delay := min(firstDelay<<(min(failures, longestStreak)-1), longestDelay)
	return max(last.Add(delay).Sub(now), 0)
}

// streak holds a Job's latest failures since its last success. Seeing a pod twice changes
// nothing, so each sync adds all the pods, and a new process learns from those that are left.
type streak struct {
	lastSuccess time.Time
	// failures has the latest first.
	failures []failure
}

type failure struct {
	pod types.UID
	at  time.Time
}

func (s streak) with(succeeded, failed []*v1.Pod, now time.Time) streak {
	for _, pod := range succeeded {
		if at := endTime(pod, now); at.After(s.lastSuccess) {
			s.lastSuccess = at
		}
	}
	known := s.failures
	s.failures = slices.Clone(known)
	for _, pod := range failed {
		if !slices.ContainsFunc(known, func(f failure) bool { return f.pod == pod.UID }) {
			s.failures = append(s.failures, failure{pod.UID, endTime(pod, now)})
		}
	}
	s.failures = slices.DeleteFunc(s.failures, func(f failure) bool { return !f.at.After(s.lastSuccess) })
	slices.SortStableFunc(s.failures, func(a, b failure) int { return b.at.Compare(a.at) })
	s.failures = slices.Clone(atMost(s.failures, longestStreak))
	return s
}

func (s streak) delayLeft(now time.Time) time.Duration {
	if len(s.failures) == 0 {
		return 0
	}
	return delayLeft(len(s.failures), s.failures[0].at, now)
}

// endTime is the best evidence of when a pod ended, or was told to.
func endTime(pod *v1.Pod, now time.Time) time.Time {
	var unready, deleted time.Time
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodReady && c.Status == v1.ConditionFalse {
			unready = c.LastTransitionTime.Time
		}
	}
	if pod.DeletionTimestamp != nil {
		deleted = pod.DeletionTimestamp.Add(-seconds(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)))
	}
	for _, at := range []time.Time{lastExit(pod), unready, deleted} {
		if !at.IsZero() && at.Before(now.Add(tolerableSkew)) {
			return at
		}
	}
	return pod.CreationTimestamp.Time
}

// lastExit is zero while a container runs.
func lastExit(pod *v1.Pod) (last time.Time) {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c.State.Running != nil {
			return time.Time{}
		}
		if end := c.State.Terminated; end != nil && end.FinishedAt.After(last) {
			last = end.FinishedAt.Time
		}
	}
	return last
}

// seconds stops at a century, since the API allows numbers that a Duration cannot hold.
func seconds(n int64) time.Duration {
	const century = 100 * 365 * 24 * 60 * 60
	return time.Duration(min(n, century)) * time.Second
}
