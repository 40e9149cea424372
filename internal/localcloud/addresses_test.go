package localcloud

import (
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/proptest"
)

func TestThePoolGivesEachAddressOnceUntilItIsFull(t *testing.T) {
	block := netip.MustParsePrefix("127.9.0.252/30")
	const usable = 3 // All but the one that ends in 255.
	proptest.Check(t, func(t *rapid.T) {
		pool := newAddressPool(block)
		var held []netip.Addr
		t.Repeat(map[string]func(*rapid.T){
			"allocate": func(t *rapid.T) {
				address, err := pool.allocate()
				if len(held) == usable && cloudapi.CodeOf(err) == cloudapi.Exhausted {
					return
				}
				if err != nil || len(held) == usable || !block.Contains(address) || slices.Contains(held, address) {
					t.Fatalf("got %s, %v while holding %v", address, err, held)
				}
				held = append(held, address)
			},
			"release": func(t *rapid.T) {
				if i := rapid.IntRange(0, usable).Draw(t, "index"); i < len(held) {
					pool.release(held[i])
					held = slices.Delete(held, i, i+1)
				}
			},
			"restart": func(*rapid.T) {
				pool = newAddressPool(block)
				pool.reserve(held...)
			},
		})
	})
}
