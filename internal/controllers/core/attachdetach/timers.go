package attachdetach

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
)

// maxUnmountWait is the stock manager's.
const maxUnmountWait = 6 * time.Minute

// unmountTimers times waits for an unmount. A restart begins them again, which
// errs towards waiting. With a nil one, nothing is ever overdue.
type unmountTimers struct {
	clock clock.PassiveClock
	// byNode maps a node's name to the start of each wait, by attachment name.
	byNode sync.Map
}

func (t *unmountTimers) starts(node string) map[string]time.Time {
	value, _ := t.byNode.Load(node)
	starts, _ := value.(map[string]time.Time)
	return starts
}

// track starts the timers of a node's waiting attachments, and drops its others.
func (t *unmountTimers) track(node string, waiting []attachment) {
	if t == nil {
		return
	}
	if len(waiting) == 0 {
		t.byNode.Delete(node)
		return
	}
	earlier, starts := t.starts(node), map[string]time.Time{}
	for _, a := range waiting {
		start, running := earlier[a.Name]
		if !running {
			start = t.clock.Now()
		}
		starts[a.Name] = start
	}
	t.byNode.Store(node, starts)
}

func (t *unmountTimers) overdue(node string) sets.Set[string] {
	if t == nil {
		return nil
	}
	names := sets.New[string]()
	for name, start := range t.starts(node) {
		if t.clock.Since(start) >= maxUnmountWait {
			names.Insert(name)
		}
	}
	return names
}
