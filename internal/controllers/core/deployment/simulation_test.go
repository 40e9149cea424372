package deployment

import (
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

// pods are those that a ReplicaSet really has, whatever its status says.
type pods struct{ starting, available, terminating int64 }

// world is a cluster in which the planner, the ReplicaSet loop, the kubelets and a user take turns.
type world struct {
	t    *rapid.T
	d    *appsv1.Deployment
	sets []*appsv1.ReplicaSet
	pods map[string]pods
}

func (w *world) decide() plan {
	s := sceneOf(w.d, w.sets)
	s.hasRunningPods = func(set *appsv1.ReplicaSet) bool { return w.pods[set.Name] != pods{} }
	return decide(s)
}

// measure returns how many pods there may be at once, and how many available ones will
// be left, whenever the ReplicaSet loop acts. A pod that no status shows yet cannot be spared.
func (w *world) measure() (most, available int64) {
	for _, set := range w.sets {
		p := w.pods[set.Name]
		most += max(size(set), p.starting+p.available)
		available += min(size(set), p.available, int64(set.Status.AvailableReplicas))
	}
	return most, available
}

// sync makes at most so many writes, as if killed then, and checks the limits after each.
func (w *world) sync(writes int) (idle bool) {
	l, p := limitsOf(w.d), w.decide()
	// A change of scale is shared out in proportion, healthy or not.
	scaled := slices.ContainsFunc(w.sets, func(set *appsv1.ReplicaSet) bool { return size(set) > 0 && l.outdated(set) })
	rollingOut := !w.d.Spec.Paused && (recreates(w.d) || !scaled)
	for _, step := range p.changes[:min(writes, len(p.changes))] {
		was := summary(w.sets)
		mostBefore, availableBefore := w.measure()
		w.sets = write(w.sets, step)
		most, available := w.measure()
		grew := size(step.after) > 0 && (step.before == nil || size(step.after) > size(step.before))
		switch {
		case size(step.after) < 0, grew && size(step.after) > l.desired:
			w.t.Fatalf("from %s to %s for %+v", was, summary(w.sets), l)
		case !rollingOut:
		case recreates(w.d):
			for name, other := range w.pods {
				if grew && name != step.after.Name && other != (pods{}) {
					w.t.Fatalf("from %s to %s while %s has %+v", was, summary(w.sets), name, other)
				}
			}
		case most > max(mostBefore, l.most):
			w.t.Fatalf("from %s to %s makes %d pods of at most %d", was, summary(w.sets), most, l.most)
		case available < min(availableBefore, l.least):
			w.t.Fatalf("from %s to %s leaves %d available of at least %d", was, summary(w.sets), available, l.least)
		}
	}
	if writes >= len(p.changes) {
		for _, set := range p.expired {
			if has := w.pods[set.Name]; has.starting+has.available > 0 {
				w.t.Fatalf("%s expired with %+v", set.Name, has)
			}
			delete(w.pods, set.Name)
		}
		w.sets = applied(w.sets, plan{expired: p.expired})
		if again := w.decide(); len(again.changes)+len(again.expired) > 0 {
			w.t.Fatalf("the plan left %s, and the next makes that %s", summary(w.sets), summary(applied(w.sets, again)))
		}
	}
	return len(p.changes)+len(p.expired) == 0
}

// reconcile is a turn of the ReplicaSet loop, which deletes unavailable pods first.
func (w *world) reconcile(i int) {
	set := w.sets[i].DeepCopy()
	p := w.pods[set.Name]
	p.terminating += max(p.starting+p.available-size(set), 0)
	p.available = min(p.available, size(set))
	p.starting = size(set) - p.available
	set.Status = appsv1.ReplicaSetStatus{ObservedGeneration: set.Generation, Replicas: int32(size(set)), AvailableReplicas: int32(p.available)}
	w.sets[i], w.pods[set.Name] = set, p
}

// advance lets some pods turn available, and some finish terminating.
func (w *world) advance(i int, some int64) {
	p := w.pods[w.sets[i].Name]
	if ready := min(some, p.starting); !isBroken(w.sets[i]) {
		p.starting, p.available = p.starting-ready, p.available+ready
	}
	p.terminating = max(p.terminating-some, 0)
	w.pods[w.sets[i].Name] = p
}

// fail makes pods unavailable. The status shows it at once: no planner can act on less.
func (w *world) fail(i int, some int64) {
	p := w.pods[w.sets[i].Name]
	failed := min(some, p.available)
	p.starting, p.available = p.starting+failed, p.available-failed
	w.pods[w.sets[i].Name] = p
	w.reconcile(i)
}

func (w *world) settle() {
	for range 500 {
		for i := range w.sets {
			w.reconcile(i)
			w.advance(i, 1000)
			w.reconcile(i)
		}
		if w.sync(1000) {
			return
		}
	}
	w.t.Fatalf("still moving at %s", summary(w.sets))
}

func anyStrategy(t *rapid.T) edit {
	if rapid.IntRange(0, 4).Draw(t, "strategy") == 4 {
		return recreating
	}
	amounts := rapid.SampledFrom([]string{"0", "1", "2", "5", "40", "1%", "25%", "50%", "100%"})
	return rolling(amounts.Draw(t, "surge"), amounts.Draw(t, "unavailable"))
}

func TestAnyRolloutKeepsToItsLimitsAndConverges(t *testing.T) {
	sizes, images := rapid.Int32Range(0, 30), rapid.SampledFrom([]string{"a", "b", "c", "broken", "broken-too"})
	proptest.Check(t, func(t *rapid.T) {
		kept := rapid.IntRange(0, 4).Draw(t, "history")
		w := &world{t: t, d: web("a", replicas(sizes.Draw(t, "replicas")), anyStrategy(t), history(int32(kept))), pods: map[string]pods{}}
		w.settle()
		image(images.Draw(t, "image"))(w.d)
		for range 200 {
			// The modulus spreads rapid's draws, which favour small numbers.
			switch turn := rapid.Uint32().Draw(t, "turn") % 31; {
			case turn < 10 || len(w.sets) == 0:
				w.sync(rapid.IntRange(1, 6).Draw(t, "writes"))
			case turn < 18:
				w.reconcile(rapid.IntRange(0, len(w.sets)-1).Draw(t, "set"))
			case turn < 24:
				w.advance(rapid.IntRange(0, len(w.sets)-1).Draw(t, "set"), rapid.Int64Range(1, 8).Draw(t, "pods"))
			case turn < 25:
				w.fail(rapid.IntRange(0, len(w.sets)-1).Draw(t, "set"), rapid.Int64Range(1, 8).Draw(t, "pods"))
			case turn < 27:
				image(images.Draw(t, "image"))(w.d)
			case turn < 28:
				replicas(sizes.Draw(t, "replicas"))(w.d)
			case turn < 29:
				anyStrategy(t)(w.d)
			case turn < 30:
				w.d.Spec.Paused = !w.d.Spec.Paused
			default:
				w.settle()
			}
		}
		w.d.Spec.Paused = false
		image(rapid.SampledFrom([]string{"a", "b", "z"}).Draw(t, "last image"))(w.d)
		w.settle()
		current, old := split(w.d, w.sets)
		if current == nil || !complete(w.d, count(w.sets, current)) || len(old) > kept {
			t.Fatalf("it ended at %s", summary(w.sets))
		}
		for i, set := range append(old, current)[1:] {
			if revision(set) <= revision(old[i]) {
				t.Fatalf("the revisions are out of order: %s", summary(w.sets))
			}
		}
	})
}
