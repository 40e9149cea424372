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
	mu    sync.Mutex
	needs map[types.UID][]need
	// revoking has a channel for each need whose rules are being revoked, which is then closed.
	revoking map[need]chan struct{}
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
		needs: map[types.UID][]need{}, revoking: map[need]chan struct{}{},
		unseen: map[types.UID]map[string]time.Time{}, tags: map[types.UID]map[string]string{},
	}
}

// lockWhenQuiet takes the lock once none of these needs is being revoked.
func (m *memory) lockWhenQuiet(ctx context.Context, needs []need) error {
	for {
		m.mu.Lock()
		i := slices.IndexFunc(needs, func(n need) bool { return m.revoking[n] != nil })
		if i < 0 {
			return nil
		}
		done := m.revoking[needs[i]]
		m.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// claim is called before a Service's sync reads the groups, so that a rule which it sees stays.
func (m *memory) claim(ctx context.Context, uid types.UID, needs []need) error {
	if err := m.lockWhenQuiet(ctx, needs); err != nil {
		return err
	}
	defer m.mu.Unlock()
	if m.needs[uid] = needs; len(needs) == 0 {
		delete(m.needs, uid)
	}
	return nil
}

// claimedByOthers needs the lock.
func (m *memory) claimedByOthers(uid types.UID, n need) bool {
	for other, needs := range m.needs {
		if other != uid && slices.Contains(needs, n) {
			return true
		}
	}
	return false
}

func (m *memory) claimed(n need) bool { return m.claimedBeside("", n) }

func (m *memory) claimedBeside(uid types.UID, n need) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.claimedByOthers(uid, n)
}

// revokeUnclaimed calls revoke with the needs that no other Service has claimed. Claims on
// those wait until it returns.
func (m *memory) revokeUnclaimed(ctx context.Context, uid types.UID, needs []need, revoke func(unclaimed []need) error) error {
	if err := m.lockWhenQuiet(ctx, needs); err != nil {
		return err
	}
	unclaimed, done := slices.DeleteFunc(slices.Clone(needs), func(n need) bool { return n == "" || m.claimedByOthers(uid, n) }), make(chan struct{})
	for _, n := range unclaimed {
		m.revoking[n] = done
	}
	m.mu.Unlock()
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		maps.DeleteFunc(m.revoking, func(_ need, c chan struct{}) bool { return c == done })
		close(done)
	}()
	return revoke(unclaimed)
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
