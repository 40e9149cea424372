package manager

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"
)

// maxOverrun is how long work may outlive its context before it counts as hung.
const maxOverrun = 30 * time.Second

// turn is the record of one sync in flight. Its context carries it.
type turn struct {
	mu      sync.Mutex
	steps   map[*step]struct{}
	written writes
}

type step struct {
	name    string
	started time.Time
	timeout time.Duration
}

type turnKey struct{}

func newTurn() *turn { return &turn{steps: map[*step]struct{}{}} }

// Step runs part of a sync, such as a call to a cloud, under its own deadline.
// The name shows in /debug/loops meanwhile, and in /livez if the step goes on
// long after its context has ended.
func Step(ctx context.Context, name string, timeout time.Duration, run func(context.Context) error) error {
	if t, ok := ctx.Value(turnKey{}).(*turn); ok {
		defer t.begin(name, timeout)()
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return run(ctx)
}

func (t *turn) begin(name string, timeout time.Duration) (end func()) {
	s := &step{name: name, started: time.Now(), timeout: timeout}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.steps[s] = struct{}{}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.steps, s)
	}
}

// describe names the latest step, or one that is hung.
func (t *turn) describe() (description string, hung bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var shown *step
	for s := range t.steps {
		overrun := time.Since(s.started) > s.timeout+min(s.timeout, maxOverrun)
		if shown == nil || overrun && !hung || overrun == hung && s.started.After(shown.started) {
			shown, hung = s, overrun
		}
	}
	if shown == nil {
		return "between steps", false
	}
	return fmt.Sprintf("in %s for %s of %s", shown.name, time.Since(shown.started).Round(time.Millisecond), shown.timeout), hung
}

// writes holds, for each cache, the newest resource version that a sync wrote.
type writes map[cache.Store]string

func (t *turn) wrote(store cache.Store, version string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.written == nil {
		t.written = writes{}
	}
	if last, ok := t.written[store]; !ok || older(last, version) {
		t.written[store] = version
	}
}

// cached reports whether every cache has caught up with the writes.
func (w writes) cached() bool {
	for store, version := range w {
		if older(store.LastStoreSyncResourceVersion(), version) {
			return false
		}
	}
	return true
}

// older is false for versions that cannot be compared, so that they block nothing.
func older(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}
