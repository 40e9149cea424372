package autoscaler

import (
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/types"
)

// longestPeriod is the most that the API allows a scaling policy.
const longestPeriod = 30 * time.Minute

// entry is a replica count, or a change to one, at a time.
type entry struct {
	at       time.Time
	replicas int32
}

// history is what this process remembers of one autoscaler and its target.
type history struct {
	uid    types.UID
	target autoscalingv2.CrossVersionObjectReference

	// found is the count at first sight. It stands in for the recommendations of before then.
	found entry
	// unknownChange is when the target was last scaled before then, by an amount that is lost.
	unknownChange time.Time

	recommendations []entry
	changes         []entry
	lastScaled      time.Time
	// unconfirmed is a change whose write failed, and so may or may not have happened.
	unconfirmed *resize
}

type resize struct {
	at       time.Time
	from, to int32
}

func newHistory(a *autoscaler, current int32, now time.Time) *history {
	h := &history{uid: a.UID, target: a.Spec.ScaleTargetRef, found: entry{now, current}}
	switch last := a.Status.LastScaleTime; {
	case len(a.Status.Conditions) > 0 && a.Status.DesiredReplicas != current:
		// A manager may have been killed between scaling and saying so.
		h.unknownChange = now
	case last != nil && last.After(now):
		h.unknownChange = now
	case last != nil:
		h.unknownChange = last.Time
	}
	return h
}

// recommend keeps a recommendation for as long as a window can reach it.
func (h *history) recommend(e entry, window time.Duration) {
	h.recommendations = dropOlder(h.recommendations, e.at.Add(-window))
	h.recommendations = append(h.recommendations, e)
}

func (h *history) resized(r resize) {
	h.changes = dropOlder(h.changes, r.at.Add(-longestPeriod))
	h.changes = append(h.changes, entry{r.at, r.to - r.from})
	h.lastScaled = r.at
}

// confirm settles a failed write by what the target now shows.
func (h *history) confirm(current int32) {
	if h.unconfirmed != nil && h.unconfirmed.to == current {
		h.resized(*h.unconfirmed)
	}
	h.unconfirmed = nil
}

// netChange is what the loop has added to the count since a time, less what it has taken.
func (h *history) netChange(since time.Time) (net float64) {
	for _, change := range h.changes {
		if change.at.After(since) {
			net += float64(change.replicas)
		}
	}
	return net
}

func dropOlder(entries []entry, limit time.Time) []entry {
	return slices.DeleteFunc(entries, func(e entry) bool { return !e.at.After(limit) })
}
