package workload

import (
	"maps"
	"reflect"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Finished reports whether the pod's containers have stopped for good.
func Finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// Active reports whether the pod is neither finished nor being deleted.
func Active(pod *v1.Pod) bool { return !Finished(pod) && pod.DeletionTimestamp == nil }

// ReadySince reports whether the pod is ready, and from when. The time may be zero.
func ReadySince(pod *v1.Pod) (since time.Time, ready bool) {
	for i := range pod.Status.Conditions {
		if c := &pod.Status.Conditions[i]; c.Type == v1.PodReady && c.Status == v1.ConditionTrue {
			return c.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

// Ready reports whether the pod's Ready condition is true.
func Ready(pod *v1.Pod) bool {
	_, ready := ReadySince(pod)
	return ready
}

// Available reports whether the pod has been ready for minReadySeconds. If only time
// is lacking, left says how much.
func Available(pod *v1.Pod, minReadySeconds int32, now time.Time) (available bool, left time.Duration) {
	since, ready := ReadySince(pod)
	if !ready || minReadySeconds == 0 {
		return ready, 0
	}
	if since.IsZero() {
		return false, 0
	}
	left = max(since.Add(time.Duration(minReadySeconds)*time.Second).Sub(now), 0)
	return left == 0, left
}

// Sooner returns the shorter of two delays, of which zero means never.
func Sooner(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// Changed reports whether a change to a pod could alter its owner's actions or status.
// Either pod may be nil.
func Changed(before, after *v1.Pod) bool {
	if before == nil || after == nil {
		return true
	}
	wasSince, was := ReadySince(before)
	isSince, is := ReadySince(after)
	return was != is || !wasSince.Equal(isSince) || Finished(before) != Finished(after) ||
		(before.DeletionTimestamp == nil) != (after.DeletionTimestamp == nil) ||
		!maps.Equal(before.Labels, after.Labels) ||
		!reflect.DeepEqual(metav1.GetControllerOfNoCopy(before), metav1.GetControllerOfNoCopy(after))
}

// GatherDelay is how long an owner of so many pods lets their changes gather. A sync
// reads every pod, so a delay that grows with them keeps the cost of a burst linear.
func GatherDelay(pods int32) time.Duration {
	return min(50*time.Millisecond+time.Duration(pods)*100*time.Microsecond, 2*time.Second)
}
