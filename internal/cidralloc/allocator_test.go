package cidralloc_test

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/cidralloc"
	"github.com/tropopause/tropopause/internal/proptest"
)

// model answers by brute force, for pools of 256 addresses.
type model map[int][]netip.Prefix

func (m model) isFree(block netip.Prefix) bool {
	for _, ranges := range m {
		if slices.ContainsFunc(ranges, block.Overlaps) {
			return false
		}
	}
	return true
}

func (m model) hasRoom(cluster netip.Prefix, bits int) bool {
	for address := cluster.Addr(); cluster.Contains(address); address = address.Next() {
		if m.isFree(netip.PrefixFrom(address, bits).Masked()) {
			return true
		}
	}
	return false
}

func TestMixedSizesNeverOverlapAcrossRestartsAndFailOnlyWhenFull(t *testing.T) {
	clusters := []netip.Prefix{netip.MustParsePrefix("10.0.1.0/24"), netip.MustParsePrefix("fd00::100/120")}
	// These lie inside a cluster range, beside it or around it.
	nearby := rapid.Custom(func(t *rapid.T) netip.Prefix {
		octets := rapid.SampledFrom(clusters).Draw(t, "family").Addr().AsSlice()
		octets[len(octets)-2], octets[len(octets)-1] = rapid.ByteRange(1, 2).Draw(t, "high"), rapid.Byte().Draw(t, "low")
		address, _ := netip.AddrFromSlice(octets)
		return netip.PrefixFrom(address, address.BitLen()-rapid.IntRange(0, 10).Draw(t, "host bits")).Masked()
	})
	owners := rapid.IntRange(0, 15)
	proptest.Check(t, func(t *rapid.T) {
		allocator, held := cidralloc.New[int](clusters...), model{}
		t.Repeat(map[string]func(*rapid.T){
			"allocate": func(t *rapid.T) {
				owner := owners.Draw(t, "owner")
				bits := []int{rapid.IntRange(24, 32).Draw(t, "IPv4"), rapid.IntRange(120, 128).Draw(t, "IPv6")}
				got, err := allocator.Allocate(owner, bits...)
				switch {
				case len(held[owner]) > 0:
					if !slices.Equal(got, held[owner]) {
						t.Fatalf("asking again gave %v, %v; want %v", got, err, held[owner])
					}
				case !held.hasRoom(clusters[0], bits[0]) || !held.hasRoom(clusters[1], bits[1]):
					if !errors.Is(err, cidralloc.ErrExhausted) || allocator.Holds(owner) {
						t.Fatalf("with no room, got %v, %v", got, err)
					}
				case err != nil || len(got) != 2:
					t.Fatalf("with room, got %v, %v", got, err)
				default:
					for i, block := range got {
						if block != block.Masked() || block.Bits() != bits[i] || !clusters[i].Contains(block.Addr()) || !held.isFree(block) {
							t.Fatalf("got %s for a /%d, with %v held", block, bits[i], held)
						}
					}
					held[owner] = got
				}
			},
			"record": func(t *rapid.T) {
				owner := owners.Draw(t, "owner")
				held[owner] = rapid.SliceOfN(nearby, 0, 2).Draw(t, "ranges")
				allocator.Record(owner, held[owner]...)
			},
			"restart": func(t *rapid.T) {
				allocator = cidralloc.New[int](clusters...)
				for _, owner := range rapid.Permutation(slices.Sorted(maps.Keys(held))).Draw(t, "order") {
					allocator.Record(owner, held[owner]...)
				}
			},
			"release": func(t *rapid.T) {
				owner := owners.Draw(t, "owner")
				if got := allocator.Release(owner); got != (len(held[owner]) > 0) {
					t.Fatalf("releasing %v reported %t", held[owner], got)
				}
				delete(held, owner)
			},
		})
	})
}

func TestAFreedRangeIsReusedLast(t *testing.T) {
	allocator := cidralloc.New[int](netip.MustParsePrefix("10.0.0.0/22"))
	for _, want := range []string{"10.0.0.0/24", "10.0.1.0/24", "10.0.2.0/24", "10.0.3.0/24", "10.0.0.0/24"} {
		if got, err := allocator.Allocate(0, 24); err != nil || got[0].String() != want {
			t.Fatalf("got %v, %v; want %s", got, err, want)
		}
		allocator.Release(0)
	}
}

func TestAPoolMayBeOfAnySize(t *testing.T) {
	allocator := cidralloc.New[int](netip.MustParsePrefix("::/0"))
	allocator.Record(0, netip.MustParsePrefix("::/1"), netip.MustParsePrefix("8000::/128"))
	if got, err := allocator.Allocate(1, 128); err != nil || got[0].String() != "8000::1/128" {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestImpossibleSizesAreRefused(t *testing.T) {
	for _, bits := range [][]int{{15}, {33}, {-1}, {}, {24, 64}} {
		got, err := cidralloc.New[int](netip.MustParsePrefix("10.0.0.0/16")).Allocate(0, bits...)
		if err == nil || errors.Is(err, cidralloc.ErrExhausted) {
			t.Errorf("%v gave %v, %v", bits, got, err)
		}
	}
}

func TestRangesAreReadAsKubernetesReadsThem(t *testing.T) {
	for text, want := range map[string]string{
		"10.1.2.3/16":         "10.1.0.0/16",
		"010.001.0.0/16":      "10.1.0.0/16",
		"::ffff:10.1.0.0/112": "10.1.0.0/16",
		"FD00:0::/48":         "fd00::/48",
		"10.1.0.0":            "",
		"10.1.0.0/33":         "",
	} {
		if got, err := cidralloc.Parse(text); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("Parse(%q) = %s, %v; want %q", text, got, err, want)
		}
	}
}
