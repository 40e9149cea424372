package cronjob

import (
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

// edits remembers when each schedule was changed, so that moving a nightly run from one
// o'clock to two does not start it at noon. No object has that time, so a restart loses it.
type edits struct {
	mu   sync.Mutex
	seen map[cache.ObjectName]edition
}

type edition struct {
	cronJob        types.UID
	schedule, zone string
	since          time.Time
}

// note returns when the schedule became what it is, or zero if it has never been seen to differ.
func (e *edits) note(cronJob *batchv1.CronJob, now time.Time) time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	name := cache.MetaObjectToName(cronJob)
	last := e.seen[name]
	current := edition{cronJob.UID, cronJob.Spec.Schedule, ptr.Deref(cronJob.Spec.TimeZone, ""), last.since}
	if current.cronJob != last.cronJob {
		current.since = time.Time{}
	} else if current != last {
		current.since = now
	}
	e.seen[name] = current
	return current.since
}

func (e *edits) forget(name cache.ObjectName) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.seen, name)
}
