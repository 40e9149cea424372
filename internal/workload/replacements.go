package workload

import (
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/utils/clock"
)

// Replacements spaces the deletions of finished pods that are made again in the same
// place. Without it, a pod that a kubelet rejects would be made as fast as it can reject it.
type Replacements struct {
	clock   clock.Clock
	placeOf func(*v1.Pod) string
	longest time.Duration
	// pauses holds the last pause of each place, until it has been quiet for twice the longest.
	pauses *cache.Expiring
}

// place is new with each generation, which may have mended the fault.
type place struct {
	owner      types.UID
	generation int64
	name       string
}

type pause struct {
	length time.Duration
	end    time.Time
}

// NewReplacements allows a place's first replacement at once. The pause after each one
// doubles, from a second up to longest.
func NewReplacements(clock clock.Clock, placeOf func(*v1.Pod) string, longest time.Duration) *Replacements {
	return &Replacements{clock: clock, placeOf: placeOf, longest: longest, pauses: cache.NewExpiringWithClock(clock)}
}

// Due picks up to limit of the owner's finished pods to delete now, and begins their places'
// pauses. Retry is when the first that it passed over is due, or zero.
func (r *Replacements) Due(owner metav1.Object, finished []*v1.Pod, limit int) (due []*v1.Pod, retry time.Duration) {
	now := r.clock.Now()
	for _, pod := range finished {
		key := place{owner.GetUID(), owner.GetGeneration(), r.placeOf(pod)}
		stored, _ := r.pauses.Get(key)
		if last, _ := stored.(pause); now.Before(last.end) {
			retry = Sooner(retry, last.end.Sub(now))
		} else if len(due) < limit {
			length := min(max(2*last.length, time.Second), r.longest)
			r.pauses.Set(key, pause{length, now.Add(length)}, 2*r.longest)
			due = append(due, pod)
		}
	}
	return due, retry
}
