package manager

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/reference"

	"github.com/tropopause/tropopause/internal/extension"
)

// rehearsedTries is how often a key may fail or wait in a rehearsal. What it waits for may be
// another loop's work.
const rehearsedTries = 3

// rehearsal stands in for time and for events. What would happen after a delay happens once
// all else is done.
type rehearsal struct {
	extension.Rehearsal
	loops    []*Loop
	watchers []*watcher
	// loadedAt has the versions of the provider's own first writes, which came in a list and in no event.
	loadedAt map[schema.GroupResource]string

	mu        sync.Mutex
	deferred  []func()
	unsettled map[rehearsedKey]*rehearsedSetback
	warnings  []extension.Remark
}

type rehearsedKey struct{ queue, key string }

type rehearsedSetback struct {
	remark           extension.Remark
	tries, conflicts int
	retry            func()
}

// watcher is how far one handler has got.
type watcher struct {
	informer cache.SharedIndexInformer
	version  atomic.Value
}

// follow returns what a handler calls when it has dealt with an object. It is for Setup.
func (r *rehearsal) follow(informer cache.SharedIndexInformer) (handled func(metav1.Object)) {
	if r == nil {
		return func(metav1.Object) {}
	}
	w := &watcher{informer: informer}
	r.watchers = append(r.watchers, w)
	return func(object metav1.Object) { w.version.Store(object.GetResourceVersion()) }
}

func (r *rehearsal) delivered(informer cache.SharedIndexInformer, version string) bool {
	return !slices.ContainsFunc(r.watchers, func(w *watcher) bool { return w.informer == informer && w.version.Load() != version })
}

func (r *rehearsal) postpone(resume func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deferred = append(r.deferred, resume)
}

func (r *rehearsal) takeDeferred() (deferred []func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	deferred, r.deferred = r.deferred, nil
	return deferred
}

// settle keeps a sync's error, and reports whether the key gets another turn.
func (r *rehearsal) settle(loop *Loop, key rehearsedKey, err error, retry func()) (again bool) {
	var result outcome
	result.add(err)
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		delete(r.unsettled, key)
		return false
	} else if r.unsettled[key] == nil {
		r.unsettled[key] = &rehearsedSetback{retry: retry}
	}
	s := r.unsettled[key]
	s.remark = extension.Remark{Loop: loop.controller.Name, Key: key.key, Err: err, Waits: result.String() == "wait"}
	if len(result.warnings) > 0 {
		s.remark.Object, s.remark.Reason = referenceTo(result.warnings[0].object), result.warnings[0].reason
	}
	if result.conflict {
		s.conflicts++
		return s.conflicts <= maxQuietConflicts
	}
	s.tries++
	return s.tries < rehearsedTries
}

func (r *rehearsal) lastTurns() (turns []func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.unsettled {
		turns = append(turns, s.retry)
	}
	return turns
}

func (r *rehearsal) remarks() (unsettled, warnings []extension.Remark) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.unsettled {
		unsettled = append(unsettled, s.remark)
	}
	return unsettled, r.warnings
}

func referenceTo(object runtime.Object) *v1.ObjectReference {
	ref, _ := reference.GetReference(scheme.Scheme, object) // Nil for a kind that is not known.
	return ref
}

// rehearsedEvents keeps a loop's warnings.
type rehearsedEvents struct {
	*rehearsal
	loop string
}

func (e rehearsedEvents) Event(object runtime.Object, eventType, reason, message string) {
	if eventType != v1.EventTypeWarning {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.warnings = append(e.warnings, extension.Remark{Loop: e.loop, Object: referenceTo(object), Reason: reason, Err: errors.New(message)})
}

func (e rehearsedEvents) Eventf(object runtime.Object, eventType, reason, format string, args ...any) {
	e.Event(object, eventType, reason, fmt.Sprintf(format, args...))
}

func (e rehearsedEvents) AnnotatedEventf(object runtime.Object, _ map[string]string, eventType, reason, format string, args ...any) {
	e.Eventf(object, eventType, reason, format, args...)
}
