// Package cidralloc divides a cluster's address ranges among owners, such as
// nodes. It never hands out a range that overlaps one already held, whatever
// that one's size and wherever it lies.
package cidralloc

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
)

// ErrExhausted means that a cluster range has no free block of the size asked for.
var ErrExhausted = errors.New("no range is free")

// Allocator is safe for concurrent use.
type Allocator[Owner comparable] struct {
	mu    sync.Mutex
	pools []*pool
	held  map[Owner][]netip.Prefix
}

// New returns an allocator of valid cluster ranges that do not overlap, usually
// one for each IP family.
func New[Owner comparable](clusters ...netip.Prefix) *Allocator[Owner] {
	a := &Allocator[Owner]{held: map[Owner][]netip.Prefix{}}
	for _, cluster := range clusters {
		a.pools = append(a.pools, &pool{cluster: cluster.Masked()})
	}
	return a
}

// Allocate gives the owner a block of each cluster range, with the prefix length
// at the same position in bits, or else nothing. An owner that holds ranges gets
// those again, so a write whose outcome is unknown can simply be repeated.
func (a *Allocator[Owner]) Allocate(owner Owner, bits ...int) ([]netip.Prefix, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if held := a.held[owner]; held != nil {
		return slices.Clone(held), nil
	}
	if len(bits) != len(a.pools) {
		return nil, fmt.Errorf("got %d prefix lengths for %d cluster ranges", len(bits), len(a.pools))
	}
	blocks := make([]netip.Prefix, len(a.pools))
	for i, p := range a.pools {
		if bits[i] < p.cluster.Bits() || bits[i] > p.cluster.Addr().BitLen() {
			return nil, fmt.Errorf("%s cannot be divided into /%d blocks", p.cluster, bits[i])
		}
		if blocks[i] = p.next(bits[i]); !blocks[i].IsValid() {
			return nil, fmt.Errorf("%w: every /%d of %s is taken", ErrExhausted, bits[i], p.cluster)
		}
	}
	for i, p := range a.pools {
		p.last = blocks[i].Addr()
	}
	a.replace(owner, blocks)
	return blocks, nil
}

// Record states what the owner really has, in place of what it held. The ranges
// may overlap others', or lie outside the cluster's. It reports whether the owner
// gave any up.
func (a *Allocator[Owner]) Record(owner Owner, ranges ...netip.Prefix) (gaveUp bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.replace(owner, ranges)
}

// Release frees what the owner holds, and reports whether there was anything.
func (a *Allocator[Owner]) Release(owner Owner) bool { return a.Record(owner) }

// Holds reports whether the owner has any range.
func (a *Allocator[Owner]) Holds(owner Owner) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.held[owner] != nil
}

func (a *Allocator[Owner]) replace(owner Owner, ranges []netip.Prefix) (gaveUp bool) {
	old := a.held[owner]
	if slices.Equal(old, ranges) {
		return false
	}
	for _, p := range a.pools {
		for _, r := range ranges {
			p.hold(r, 1)
		}
		for _, r := range old {
			p.hold(r, -1)
		}
	}
	if delete(a.held, owner); len(ranges) > 0 {
		a.held[owner] = slices.Clone(ranges)
	}
	return slices.ContainsFunc(old, func(r netip.Prefix) bool { return !slices.Contains(ranges, r) })
}
