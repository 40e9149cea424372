package deployment

import "slices"

// roll takes a rolling update as far as its limits allow.
func (w *draft) roll() {
	// The create comes first, so that a refusal costs no old pod.
	if w.latest == nil && !w.create(w.room()) {
		return
	}
	w.resize(w.latest, min(w.latest.size(), w.desired))
	w.shrinkOld()
	w.resize(w.latest, max(w.latest.size(), w.room()))
}

// room is how large the new ReplicaSet may be beside the old pods.
func (w *draft) room() int64 { return min(max(w.most-sum(w.old, (*slot).occupied), 0), w.desired) }

// shrinkOld keeps as many old replicas as the new ones fall short of the minimum.
// It keeps unhealthy ones up to that number too: they may yet recover, while the
// new template may be no better.
func (w *draft) shrinkOld() {
	if slices.ContainsFunc(w.all(), (*slot).mayOverstate) {
		return
	}
	excess := sum(w.old, (*slot).size) - max(w.least-w.latest.available(), 0)
	cuts := make([]int64, len(w.old))
	cutDownTo := func(floor func(*slot) int64) {
		for i, s := range w.old {
			cut := max(min(s.size()-cuts[i]-floor(s), excess), 0)
			cuts[i] += cut
			excess -= cut
		}
	}
	cutDownTo((*slot).available)
	cutDownTo(func(*slot) int64 { return 0 })
	for i, s := range w.old {
		w.resize(s, s.size()-cuts[i])
	}
}

// mayOverstate reports whether pods are counted as available by a status from before the
// last change, which may have raised minReadySeconds or followed a scale-down.
func (s *slot) mayOverstate() bool {
	return s.available() > 0 && !observed(s.ReplicaSet) && s.DeletionTimestamp == nil
}

// recreate starts new pods only when every old one has stopped.
func (w *draft) recreate() {
	for _, s := range w.old {
		w.resize(s, 0)
	}
	if s := w.latest; s != nil && s.size() > 0 && (s.size() > w.desired || w.outdated(s.ReplicaSet)) {
		w.setSize(s, min(s.size(), w.desired))
	}
	if slices.ContainsFunc(w.old, func(s *slot) bool { return !emptied(s.ReplicaSet) || w.hasRunningPods(s.ReplicaSet) }) {
		return
	}
	starting := w.latest == nil || w.latest.size() == 0
	if w.latest == nil && !w.create(w.desired) {
		return
	}
	w.resize(w.latest, w.desired)
	if starting && w.desired > 0 {
		w.plan.mustBeStopped = w.oldSets()
	}
}
