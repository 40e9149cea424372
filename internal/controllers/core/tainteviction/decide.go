package tainteviction

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

// longestToleration, a century in seconds, keeps a deadline from overflowing into the past.
const longestToleration = 100 * 365 * 24 * 60 * 60

// datedTaint has the time at which this process first saw a taint. TimeAdded will not do:
// it is optional, and comes from anyone's clock.
type datedTaint struct {
	v1.Taint
	since time.Time
}

func evictingTaints(node *v1.Node) (taints []v1.Taint) {
	if node == nil {
		return nil
	}
	for _, taint := range node.Spec.Taints {
		if taint.Effect == v1.TaintEffectNoExecute {
			taints = append(taints, taint)
		}
	}
	return taints
}

// sameTaint is false for a taint that was removed and added again, if it says when.
func sameTaint(a, b v1.Taint) bool {
	return a.Key == b.Key && a.Value == b.Value && a.TimeAdded.Equal(b.TimeAdded)
}

// dated gives each taint the date that it had among the known ones, or else now.
func dated(taints []v1.Taint, known []datedTaint, now time.Time) []datedTaint {
	result := make([]datedTaint, len(taints))
	for i, taint := range taints {
		result[i] = datedTaint{taint, now}
		for _, old := range known {
			// A node that goes back and forth between not ready and unreachable has one outage.
			if sameTaint(old.Taint, taint) || old.Key != taint.Key && isOutage(old.Taint) && isOutage(taint) {
				result[i].since = slices.MinFunc([]time.Time{result[i].since, old.since}, time.Time.Compare)
			}
		}
	}
	return result
}

func isOutage(taint v1.Taint) bool {
	return taint.Key == v1.TaintNodeNotReady || taint.Key == v1.TaintNodeUnreachable
}

// deadline is when the first taint stops being tolerated, if any does. For each taint the first
// toleration that matches counts, from when both the taint and the pod were on the node.
func deadline(pod *v1.Pod, arrived time.Time, taints []datedTaint) (due time.Time, doomed bool) {
	for _, taint := range taints {
		var seconds int64
		// Lt and Gt are honoured: a server that stores them has them turned on.
		matches := func(t v1.Toleration) bool { return t.ToleratesTaint(klog.Logger{}, &taint.Taint, true) }
		if i := slices.IndexFunc(pod.Spec.Tolerations, matches); i >= 0 {
			limit := pod.Spec.Tolerations[i].TolerationSeconds
			if limit == nil {
				continue
			}
			seconds = min(max(*limit, 0), longestToleration)
		}
		start := slices.MaxFunc([]time.Time{taint.since, arrived}, time.Time.Compare)
		if end := start.Add(time.Duration(seconds) * time.Second); !doomed || end.Before(due) {
			due, doomed = end, true
		}
	}
	return due, doomed
}
