package cronjob

import (
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

// past is what this process knows of a CronJob, and no object shows. A restart loses it.
type past struct {
	// edited is when the schedule became what it is, or zero if it has never been seen to differ.
	// So moving a nightly run from one o'clock to two does not start it at noon.
	edited time.Time
	// unstored is the time of a run that the status should have and does not, or nil. Its
	// Job may go at any moment, and would then be made again.
	unstored *metav1.Time
}

// recall holds each CronJob's past.
type recall struct {
	mu   sync.Mutex
	seen map[cache.ObjectName]edition
}

type edition struct {
	cronJob        types.UID
	schedule, zone string
	past
}

// note takes the CronJob as it is now.
func (r *recall) note(cronJob *batchv1.CronJob, now time.Time) past {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := cache.MetaObjectToName(cronJob)
	last := r.seen[name]
	current := edition{cronJob.UID, cronJob.Spec.Schedule, ptr.Deref(cronJob.Spec.TimeZone, ""), last.past}
	if current.cronJob != last.cronJob {
		current.past = past{}
	} else if current != last {
		current.edited = now
	}
	r.seen[name] = current
	return current.past
}

// setUnstored follows note.
func (r *recall) setUnstored(name cache.ObjectName, run *metav1.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	current := r.seen[name]
	current.unstored = run
	r.seen[name] = current
}

func (r *recall) forget(name cache.ObjectName) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.seen, name)
}
