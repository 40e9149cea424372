package cidralloc

import (
	"math"
	"net/netip"
)

// pool is one cluster range, as a binary tree of its halves. Only the paths to
// held ranges exist, so cost does not depend on the size of the range.
type pool struct {
	cluster netip.Prefix
	root    *block
	// last is the address that was allocated last.
	last netip.Addr
}

// block is a range in which something is held. A nil block is wholly free.
type block struct {
	// holders counts those who hold exactly this range.
	holders int
	halves  [2]*block
	// roomAt is the shortest prefix length of which a free range lies inside.
	roomAt int
}

// hold adds delta to the holders of a range, as far as it lies in the pool.
func (p *pool) hold(r netip.Prefix, delta int) {
	if r.Overlaps(p.cluster) {
		p.root = p.root.hold(p.cluster, r, delta)
	}
}

// hold returns the block that takes the place of b, which stands for the range at.
func (b *block) hold(at, r netip.Prefix, delta int) *block {
	if b == nil {
		b = &block{}
	}
	if r.Bits() <= at.Bits() {
		b.holders += delta
	} else {
		for i, half := range split(at) {
			if half.Contains(r.Addr()) {
				b.halves[i] = b.halves[i].hold(half, r, delta)
			}
		}
	}
	switch {
	case b.holders > 0:
		b.roomAt = math.MaxInt
	case b.halves == [2]*block{}:
		return nil
	case b.halves[0] == nil || b.halves[1] == nil:
		b.roomAt = at.Bits() + 1
	default:
		b.roomAt = min(b.halves[0].roomAt, b.halves[1].roomAt)
	}
	return b
}

// next returns a free range, or the zero prefix. It goes round the pool, so that
// routes to a freed range have as long as possible to go before it is reused.
func (p *pool) next(bits int) netip.Prefix {
	if found := p.root.firstFree(p.cluster, bits, p.last); found.IsValid() {
		return found
	}
	return p.root.firstFree(p.cluster, bits, netip.Addr{})
}

// firstFree returns the lowest free range that starts above the address after.
// The zero address is below all others.
func (b *block) firstFree(at netip.Prefix, bits int, after netip.Addr) netip.Prefix {
	above := at.Addr().Compare(after) > 0
	switch {
	case b != nil && b.roomAt > bits:
		return netip.Prefix{}
	case b == nil && above:
		return netip.PrefixFrom(at.Addr(), bits)
	case at.Bits() == bits, !above && !at.Contains(after):
		return netip.Prefix{}
	}
	var halves [2]*block
	if b != nil {
		halves = b.halves
	}
	for i, half := range split(at) {
		if found := halves[i].firstFree(half, bits, after); found.IsValid() {
			return found
		}
	}
	return netip.Prefix{}
}

func split(r netip.Prefix) [2]netip.Prefix {
	octets := r.Addr().AsSlice()
	octets[r.Bits()/8] |= 0x80 >> (r.Bits() % 8)
	upper, _ := netip.AddrFromSlice(octets) // The length is that of an address.
	return [2]netip.Prefix{netip.PrefixFrom(r.Addr(), r.Bits()+1), netip.PrefixFrom(upper, r.Bits()+1)}
}
