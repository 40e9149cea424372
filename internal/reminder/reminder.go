// Package reminder records events about states that last, such as a wait. Each is
// recorded when it is news, and again often enough that it never expires unseen.
package reminder

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/clock"
)

// interval is well inside the hour for which the API server keeps events by default.
const interval = 10 * time.Minute

// Object is what an event is about.
type Object interface {
	runtime.Object
	metav1.Object
}

// Notice is the content of an event.
type Notice struct{ Type, Reason, Message string }

// Recorder drops notices that it has recorded lately. It is safe for concurrent use.
type Recorder struct {
	events record.EventRecorder
	recent *cache.Expiring
}

type subject struct {
	object types.UID
	topic  string
}

// New returns a Recorder that passes notices on to events.
func New(events record.EventRecorder, clock clock.Clock) *Recorder {
	return &Recorder{events: events, recent: cache.NewExpiringWithClock(clock)}
}

// Record records the notice, unless it repeats the last one on this object and topic.
func (r *Recorder) Record(object Object, topic string, notice Notice) {
	key := subject{object.GetUID(), topic}
	if last, ok := r.recent.Get(key); ok && last == notice {
		return
	}
	r.recent.Set(key, notice, interval)
	r.events.Event(object, notice.Type, notice.Reason, notice.Message)
}
