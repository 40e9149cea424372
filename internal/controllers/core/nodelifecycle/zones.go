package nodelifecycle

import (
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// excludeLabel keeps a node out of the judgement of its zone's health.
const excludeLabel = "node.kubernetes.io/exclude-disruption"

type zoneState string

const (
	normal            zoneState = "Normal"
	partialDisruption zoneState = "PartialDisruption"
	fullDisruption    zoneState = "FullDisruption"
)

// census is one look at the nodes of a zone.
type census struct {
	size, notReady int
	// overdue counts nodes that are still Ready, but about to be asked after.
	overdue int
	// awaiting names the failed nodes that have no NoExecute taint.
	awaiting []string
	// lastTaint carries the rate limit over from an earlier leader.
	lastTaint time.Time
}

func (c *census) add(node *v1.Node, overdue bool, now time.Time) {
	if awaitsEviction(node) {
		c.awaiting = append(c.awaiting, node.Name)
	}
	for _, taint := range node.Spec.Taints {
		if at := taint.TimeAdded; isEvictionTaint(taint) && at != nil && at.After(c.lastTaint) && !at.After(now) {
			c.lastTaint = at.Time
		}
	}
	if _, excluded := node.Labels[excludeLabel]; excluded {
		return
	}
	c.size++
	if !isReady(node) {
		c.notReady++
	} else if overdue {
		c.overdue++
	}
}

type health struct{ size, notReady int }

func (c *census) confirmed() health { return health{c.size, c.notReady} }

// feared is the zone's health should every overdue node prove silent.
func (c *census) feared() health { return health{c.size, c.notReady + c.overdue} }

func (o *options) stateOf(h health) zoneState {
	switch {
	case h.size > 0 && h.notReady == h.size:
		return fullDisruption
	case h.notReady > 2 && float32(h.notReady)/float32(h.size) >= o.unhealthyShare:
		return partialDisruption
	}
	return normal
}

// rateOf is in nodes per second. A zone that is wholly down is left at the normal
// rate, since the other zones can take its pods.
func (o *options) rateOf(h health) float32 {
	switch {
	case o.stateOf(h) != partialDisruption:
		return o.rate
	case h.size > int(o.largeZone):
		return o.secondaryRate
	}
	return 0
}

func noneReady(counts map[string]*census, view func(*census) health) bool {
	var all health
	for _, count := range counts {
		all.size += view(count).size
		all.notReady += view(count).notReady
	}
	return all.size > 0 && all.notReady == all.size
}

// zones rations NoExecute taints: each zone has a line of nodes and a rate.
type zones struct {
	mu      sync.Mutex
	byKey   map[string]*zone
	allDown bool
}

type zone struct {
	state     zoneState
	rate      float32
	lastTaint time.Time
	line      []string
}

// update takes in a census of every zone, and returns those whose state changed.
func (z *zones) update(counts map[string]*census, o *options) (changed []string) {
	z.mu.Lock()
	defer z.mu.Unlock()
	for key := range z.byKey {
		if counts[key] == nil {
			delete(z.byKey, key)
			forgetZoneMetrics(key)
		}
	}
	if z.byKey == nil {
		z.byKey = map[string]*zone{}
	}
	z.allDown = noneReady(counts, (*census).confirmed)
	// Marking many nodes takes a while, and the first must not be evicted at a
	// rate that the rest will forbid.
	halt := noneReady(counts, (*census).feared)
	for key, count := range counts {
		if z.byKey[key] == nil {
			z.byKey[key] = &zone{state: normal, lastTaint: count.lastTaint}
		}
		current := z.byKey[key]
		if state := o.stateOf(count.confirmed()); state != current.state {
			current.state, changed = state, append(changed, key)
		}
		if current.rate = min(o.rateOf(count.confirmed()), o.rateOf(count.feared())); halt {
			current.rate = 0
		}
		current.line = requeued(current.line, count.awaiting)
		setZoneMetrics(key, count.confirmed())
	}
	return changed
}

// requeued keeps the order of those still waiting, and puts newcomers behind them.
func requeued(line, awaiting []string) []string {
	newcomers := sets.New(awaiting...)
	line = slices.DeleteFunc(line, func(name string) bool { return !newcomers.Has(name) })
	return append(line, sets.List(newcomers.Delete(line...))...)
}

func (z *zones) isAllDown() bool {
	z.mu.Lock()
	defer z.mu.Unlock()
	return z.allDown
}

// head returns the next node of a zone, and how long until its turn. The name is
// empty if there is none, or evictions there have stopped.
func (z *zones) head(key string, now time.Time) (name string, wait time.Duration) {
	z.mu.Lock()
	defer z.mu.Unlock()
	current := z.byKey[key]
	if current == nil || len(current.line) == 0 || current.rate == 0 {
		return "", 0
	}
	// The cap keeps a tiny rate from overflowing a Duration.
	seconds := min(1/float64(current.rate)-now.Sub(current.lastTaint).Seconds(), time.Hour.Seconds())
	return current.line[0], time.Duration(max(seconds, 0) * float64(time.Second))
}

// dismiss takes a node out of its line. The next census puts it at the back if it
// still awaits its taint.
func (z *zones) dismiss(key, name string) {
	z.with(key, func(current *zone) {
		current.line = slices.DeleteFunc(current.line, func(other string) bool { return other == name })
	})
}

// spend uses up the zone's turn.
func (z *zones) spend(key string, now time.Time) {
	z.with(key, func(current *zone) { current.lastTaint = now })
}

func (z *zones) with(key string, change func(*zone)) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if current := z.byKey[key]; current != nil {
		change(current)
	}
}
