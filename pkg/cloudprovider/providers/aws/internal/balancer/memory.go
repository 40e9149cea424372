package balancer

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// readLag is how long a read may fail to show a new resource.
const readLag = 15 * time.Second

// memory is what this process knows and a read of AWS may not show yet. It only ever
// holds a deletion back. A restart loses it, and the sync of every Service rebuilds it.
type memory struct {
	// turn is held while a rule that Services share is revoked, and while needs change.
	turn  chan struct{}
	needs map[types.UID][]need

	mu sync.Mutex
	// unseen holds when each resource was asked for that no read has shown since.
	unseen map[types.UID]map[string]time.Time
	// tags are the last that each Service asked for, where a balancer's own may not be read.
	tags map[types.UID]map[string]string
	// ledSince is when this process took over from one whose memory is lost.
	ledSince time.Time
	// Deletions that overlap each see the other as a user of what they share.
	deletionsBegun, deletionsEnded int
}

// need stands for rules on the Nodes' groups that several Services may rely on.
type need string

func newMemory() *memory {
	return &memory{
		turn: make(chan struct{}, 1), needs: map[types.UID][]need{},
		unseen: map[types.UID]map[string]time.Time{}, tags: map[types.UID]map[string]string{},
	}
}

func (m *memory) withTurn(ctx context.Context, act func() error) error {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
		return act()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// claim is called before a Service's sync reads the groups, so that a rule which it sees stays.
func (m *memory) claim(ctx context.Context, uid types.UID, needs []need) error {
	return m.withTurn(ctx, func() error {
		if m.needs[uid] = needs; len(needs) == 0 {
			delete(m.needs, uid)
		}
		return nil
	})
}

// claimedByOthers needs the turn.
func (m *memory) claimedByOthers(uid types.UID, n need) bool {
	for other, needs := range m.needs {
		if other != uid && slices.Contains(needs, n) {
			return true
		}
	}
	return false
}

func (m *memory) expect(uid types.UID, name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unseen[uid] == nil {
		m.unseen[uid] = map[string]time.Time{}
	}
	m.unseen[uid][name] = time.Now()
}

func (m *memory) saw(uid types.UID, names ...string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range names {
		delete(m.unseen[uid], name)
	}
}

// awaited names a resource that may exist although no read shows it, or is empty.
func (m *memory) awaited(uid types.UID) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(m.unseen[uid])) {
		if time.Since(m.unseen[uid][name]) < readLag {
			return name
		}
	}
	return ""
}

func (m *memory) lead() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ledSince = time.Now()
}

func (m *memory) justTookOver() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.ledSince) < readLag
}

// lastTags takes the first tags that it is told of as applied.
func (m *memory) lastTags(uid types.UID, wanted map[string]string) map[string]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := m.tags[uid]; !known {
		m.tags[uid] = wanted
	}
	return m.tags[uid]
}

func (m *memory) setTags(uid types.UID, applied map[string]string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tags[uid] = applied
}

func (m *memory) forget(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.unseen, uid)
	delete(m.tags, uid)
}

// beginDeletion returns a function that ends it, and reports whether another overlapped it.
func (m *memory) beginDeletion() (end func() (overlapped bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	endedBefore := m.deletionsEnded
	m.deletionsBegun++
	return func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.deletionsEnded++
		return m.deletionsBegun > endedBefore+1
	}
}
