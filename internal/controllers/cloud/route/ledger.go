package route

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// yieldLimit bounds how long a create waits for the deletes of other ranges.
const yieldLimit = 3 * time.Second

// ledger is what the loop knows of each range beyond the last list.
type ledger struct {
	mu      sync.Mutex
	entries map[netip.Prefix]entry
	// deleting holds the ranges with a delete that has not been tried yet.
	deleting map[netip.Prefix]bool
	failing  map[netip.Prefix]bool
}

type entry struct {
	// A list begun before changedAt or writtenAt may be out of date for the range.
	changedAt, writtenAt time.Time
	// unhandled is set from a Node's change until the sync that follows it.
	unhandled     bool
	yieldingSince time.Time
	result        result
}

// result is the last verdict on a range. The zero value means none yet.
type result struct {
	node    types.UID
	name    string
	failure string
}

func newLedger() *ledger {
	return &ledger{entries: map[netip.Prefix]entry{}, deleting: map[netip.Prefix]bool{}, failing: map[netip.Prefix]bool{}}
}

func (l *ledger) get(r netip.Prefix) entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries[r]
}

// update returns the entry as it was.
func (l *ledger) update(r netip.Prefix, change func(*entry)) entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.entries[r]
	after := before
	change(&after)
	l.entries[r] = after
	if after.result.failure != "" {
		l.failing[r] = true
	} else {
		delete(l.failing, r)
	}
	return before
}

func (l *ledger) nodeChanged(r netip.Prefix) {
	l.update(r, func(e *entry) { e.changedAt, e.unhandled = time.Now(), true })
}

func (l *ledger) wrote(r netip.Prefix) {
	l.update(r, func(e *entry) { e.writtenAt = time.Now() })
}

// prune forgets the ranges that have no Node and that a list has caught up with.
func (l *ledger) prune(listBegan time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r, e := range l.entries {
		if e.result == (result{}) && !e.unhandled && e.writtenAt.Before(listBegan) && e.changedAt.Before(listBegan) {
			delete(l.entries, r)
		}
	}
}

func (l *ledger) setDeleting(r netip.Prefix, deleting bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if deleting {
		l.deleting[r] = true
	} else {
		delete(l.deleting, r)
	}
}

// mustYield reports whether a create should wait, since deletes make room in a full table.
func (l *ledger) mustYield(r netip.Prefix) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entries[r]
	if e.yieldingSince.IsZero() {
		e.yieldingSince = time.Now()
	}
	yield := len(l.deleting) > 0 && time.Since(e.yieldingSince) < yieldLimit
	if !yield {
		e.yieldingSince = time.Time{}
	}
	l.entries[r] = e
	return yield
}

func (l *ledger) failingRanges() []netip.Prefix {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.failing))
}
