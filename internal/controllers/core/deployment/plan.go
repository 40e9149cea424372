package deployment

import (
	"cmp"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
)

// scene is all that a plan depends on.
type scene struct {
	deployment *appsv1.Deployment
	// sets are those that the Deployment controls.
	sets           []*appsv1.ReplicaSet
	hasRunningPods func(*appsv1.ReplicaSet) bool
	nameTaken      func(name string) bool
}

// plan is all that can be done until some pod or ReplicaSet moves on.
type plan struct {
	// current names the ReplicaSet that has the Deployment's template, if there was one before the plan.
	current string
	// changes are safe to stop after any one of them.
	changes []change
	// expired are beyond the history limit.
	expired []*appsv1.ReplicaSet
	// mustBeStopped are those that the changes take to have no running pod.
	mustBeStopped []*appsv1.ReplicaSet
	// collided is set if the new ReplicaSet needs another name, and blocked if it is to get none.
	collided bool
	blocked  error
}

// change is one write. Before is nil for a create.
type change struct{ before, after *appsv1.ReplicaSet }

// draft is a plan in the making, with the ReplicaSets as its changes would leave them.
type draft struct {
	scene
	limits
	plan plan
	// latest has the Deployment's template, and may be nil. Old are the rest, by ascending revision.
	latest *slot
	old    []*slot
}

// slot holds the last version of one ReplicaSet.
type slot struct{ *appsv1.ReplicaSet }

func decide(s scene) plan {
	d := s.deployment
	w := &draft{scene: s, limits: limitsOf(d)}
	current, old := split(d, s.sets)
	for _, set := range old {
		w.old = append(w.old, &slot{set})
	}
	if current != nil {
		w.latest, w.plan.current = &slot{current}, current.Name
	}
	if d.DeletionTimestamp != nil {
		return w.plan
	}
	if current != nil {
		w.edit(w.latest, func(set *appsv1.ReplicaSet) { stamp(set, d, old) })
	}
	switch {
	case d.Spec.Paused:
		w.rescale()
	case recreates(d):
		w.recreate()
	default:
		w.rescale()
		w.roll()
	}
	if d.Spec.Paused || w.latest != nil && complete(d, count(s.sets, current)) {
		w.expire()
	}
	return w.plan
}

// edit plans a write, unless it would change nothing.
func (w *draft) edit(s *slot, edit func(*appsv1.ReplicaSet)) {
	before, after := s.ReplicaSet, *s.ReplicaSet
	after.Annotations = map[string]string{}
	maps.Copy(after.Annotations, before.Annotations)
	edit(&after)
	if size(&after) != size(before) || after.Spec.MinReadySeconds != before.Spec.MinReadySeconds {
		after.Generation++
	} else if maps.Equal(after.Annotations, before.Annotations) {
		return
	}
	s.ReplicaSet = &after
	if last := len(w.plan.changes) - 1; last >= 0 && w.plan.changes[last].after == before {
		w.plan.changes[last].after = &after
		return
	}
	w.plan.changes = append(w.plan.changes, change{before, &after})
}

// resize also records what the size was a share of, if it changes.
func (w *draft) resize(s *slot, replicas int64) {
	if s.size() != replicas {
		w.setSize(s, replicas)
	}
}

func (w *draft) setSize(s *slot, replicas int64) {
	w.edit(s, func(set *appsv1.ReplicaSet) { w.assign(set, replicas) })
}

// create plans the ReplicaSet for the Deployment's template, and reports whether it could.
func (w *draft) create(replicas int64) bool {
	d := w.deployment
	set := newReplicaSet(d, w.oldSets())
	if w.nameTaken(set.Name) {
		if outOfNames(d, w.nameTaken) {
			w.plan.blocked = &createError{name: set.Name, cause: errNamesTaken}
		} else {
			w.plan.collided = true
		}
		return false
	}
	w.assign(set, replicas)
	w.latest = &slot{set}
	w.plan.changes = append(w.plan.changes, change{after: set})
	return true
}

// expire drops the lowest revisions beyond the history limit, but none that may have pods.
func (w *draft) expire() {
	limit := w.deployment.Spec.RevisionHistoryLimit
	if limit == nil {
		return
	}
	history := slices.DeleteFunc(w.oldSets(), func(set *appsv1.ReplicaSet) bool { return set.DeletionTimestamp != nil })
	for _, set := range history[:max(len(history)-int(*limit), 0)] {
		// Recreate could not wait for the pods of a ReplicaSet that is gone.
		if emptied(set) && (!recreates(w.deployment) || !w.hasRunningPods(set)) {
			w.plan.expired = append(w.plan.expired, set)
		}
	}
}

func (w *draft) oldSets() []*appsv1.ReplicaSet {
	sets := make([]*appsv1.ReplicaSet, len(w.old))
	for i, s := range w.old {
		sets[i] = s.ReplicaSet
	}
	return sets
}

// all ends with the newest.
func (w *draft) all() []*slot {
	if w.latest == nil {
		return slices.Clone(w.old)
	}
	return slices.Concat(w.old, []*slot{w.latest})
}

func sum(slots []*slot, measure func(*slot) int64) (total int64) {
	for _, s := range slots {
		total += measure(s)
	}
	return total
}

func (s *slot) size() int64 { return size(s.ReplicaSet) }

// available leaves out pods that are about to be deleted.
func (s *slot) available() int64 { return min(s.size(), int64(s.Status.AvailableReplicas)) }

// occupied includes pods that have yet to be deleted.
func (s *slot) occupied() int64 { return max(s.size(), int64(s.Status.Replicas)) }

func size(set *appsv1.ReplicaSet) int64 {
	return int64(*cmp.Or(set.Spec.Replicas, new(int32(1))))
}

// observed reports whether the status answers to the present spec.
func observed(set *appsv1.ReplicaSet) bool { return set.Status.ObservedGeneration >= set.Generation }

func emptied(set *appsv1.ReplicaSet) bool {
	return size(set) == 0 && set.Status.Replicas == 0 && observed(set)
}

func named(name string) func(*appsv1.ReplicaSet) bool {
	return func(set *appsv1.ReplicaSet) bool { return set.Name == name }
}
