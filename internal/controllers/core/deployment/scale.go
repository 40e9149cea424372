package deployment

import (
	"cmp"
	"math"
	"slices"
)

// rescale follows a change to spec.replicas without advancing the rollout. It is
// all that a paused Deployment does.
func (w *draft) rescale() {
	all, paused := w.all(), w.deployment.Spec.Paused
	active := slices.DeleteFunc(slices.Clone(all), func(s *slot) bool { return s.size() == 0 })
	scaled := slices.ContainsFunc(active, func(s *slot) bool { return w.outdated(s.ReplicaSet) })
	switch {
	case len(all) == 0, !scaled && !paused:
	case len(active) == 0:
		w.resize(all[len(all)-1], w.desired)
	case len(active) == 1:
		if scaled || active[0].size() != w.desired {
			w.setSize(active[0], w.desired)
		}
	default:
		if !recreates(w.deployment) && !w.saturated() {
			w.share(active)
		}
		if w.saturated() {
			for _, s := range w.old {
				w.resize(s, 0)
			}
		}
	}
}

// saturated reports whether the new ReplicaSet serves the whole Deployment alone.
func (w *draft) saturated() bool {
	return w.latest != nil && !w.outdated(w.latest.ReplicaSet) && w.latest.size() == w.desired && w.latest.available() == w.desired
}

// share divides the Deployment's replicas and surge among ReplicaSets, given oldest
// first, in the proportions that they have now.
func (w *draft) share(active []*slot) {
	total, target := sum(active, (*slot).size), w.most
	if w.desired == 0 {
		target = 0
	}
	left := target - total
	// Of two of one size, the newer gains first and the older loses first.
	if left > 0 {
		slices.Reverse(active)
	}
	slices.SortStableFunc(active, func(a, b *slot) int { return cmp.Compare(b.size(), a.size()) })

	sizes := make([]int64, len(active))
	for i, s := range active {
		// Going by each one's own record, a share that was written before a kill is not scaled twice.
		whole, _ := number(s.Annotations[mostAnnotation])
		fair := math.Round(float64(s.size()) * float64(target) / float64(cmp.Or(whole, total)))
		step := int64(min(max(fair-float64(s.size()), float64(min(left, 0))), float64(max(left, 0))))
		sizes[i] = s.size() + step
		left -= step
	}
	for i, s := range active {
		// What rounding leaves over goes to the largest.
		step := max(left, -sizes[i])
		left -= step
		// However large the surge, no template needs more pods than the Deployment.
		w.setSize(s, min(sizes[i]+step, w.desired))
	}
}
