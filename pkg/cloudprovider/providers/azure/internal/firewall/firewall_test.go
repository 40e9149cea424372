package firewall

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

var address = netip.MustParseAddr("192.0.2.1")

func foreign(name string, priority int32) *armnetwork.SecurityRule {
	return &armnetwork.SecurityRule{Name: &name, Properties: &armnetwork.SecurityRulePropertiesFormat{Priority: &priority}}
}

func open(stored []*armnetwork.SecurityRule, claim Claim) ([]*armnetwork.SecurityRule, error) {
	g := Read(stored)
	claim.Addresses = []netip.Addr{address}
	g.Apply(Access{Tags: []string{Internet}}, claim)
	return g.Rules()
}

func TestNamesHaveTheOfficialHashes(t *testing.T) {
	for hash, s := range map[string]shape{
		"d39272f7f57ed937951650d93992ad77": shapes(Access{Tags: []string{Internet}}, []Port{{"Tcp", 80}}, false)[0],
		"556f7044ec033071ec0dfcf7cd85bc93": shapes(Access{Tags: []string{Internet}}, []Port{{"Tcp", 80}, {"Tcp", 443}}, false)[0],
		"b5ae07e8a4177ea2d37162cdf2badf8b": {protocol: "Tcp", sources: either(new("foo"), []*string{new("bar")}), ports: []string{"443"}},
	} {
		if got := s.name(false); got != "k8s-azure-lb_allow_IPv4_"+hash {
			t.Errorf("%+v is named %s", s, got)
		}
	}
}

func TestNewRulesTakeFreePrioritiesFromEachEnd(t *testing.T) {
	rules, err := open([]*armnetwork.SecurityRule{foreign("a", 500), foreign("b", 4095)}, Claim{Open: []Port{{"Tcp", 80}}, Deny: true})
	var got []int32
	for _, r := range rules {
		got = append(got, *r.Properties.Priority)
	}
	if want := []int32{500, 4095, 501, 4094}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestARuleThatHasNoPlaceIsAnError(t *testing.T) {
	var full []*armnetwork.SecurityRule
	for priority := int32(firstPriority); priority <= lastPriority; priority++ {
		full = append(full, foreign(fmt.Sprint(priority), priority))
	}
	if _, err := open(full, Claim{Open: []Port{{"Tcp", 80}}}); !errors.Is(err, cloudprovider.ErrExhausted) {
		t.Errorf("a full group gives %v", err)
	}
	if _, err := open([]*armnetwork.SecurityRule{foreign("k8s-azure-lb_deny-all_IPv4", 100)}, Claim{Deny: true}); !strings.Contains(fmt.Sprint(err), "is not managed") {
		t.Errorf("a user's rule of our name gives %v", err)
	}
}

func TestMergedRangesCoverTheSameWithTheFewest(t *testing.T) {
	at := func(last int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(last)}) }
	proptest.Check(t, func(t *rapid.T) {
		ranges := rapid.SliceOf(rapid.Custom(func(t *rapid.T) netip.Prefix {
			return netip.PrefixFrom(at(rapid.IntRange(0, 15).Draw(t, "address")), rapid.IntRange(29, 32).Draw(t, "bits")).Masked()
		})).Draw(t, "ranges")
		merged := Merge(ranges)
		for last := range 17 {
			has := func(r netip.Prefix) bool { return r.Contains(at(last)) }
			if slices.ContainsFunc(ranges, has) != slices.ContainsFunc(merged, has) {
				t.Fatalf("%v and %v differ at %s", ranges, merged, at(last))
			}
		}
		for i := 1; i < len(merged); i++ {
			a, b := merged[i-1], merged[i]
			if a.Overlaps(b) || a.Bits() == b.Bits() && netip.PrefixFrom(a.Addr(), a.Bits()-1).Contains(b.Addr()) {
				t.Fatalf("%s and %s could be one", a, b)
			}
		}
	})
}

// Four owners have a port each, on addresses that they share.
func TestAClaimHoldsAndDisturbsNoOther(t *testing.T) {
	accesses := []Access{{}, {Tags: []string{Internet}}, {Tags: []string{"Storage"}, Ranges: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fd00::/8")}}}
	addresses := []netip.Addr{address, address.Next(), netip.MustParseAddr("2001:db8::1")}
	proptest.Check(t, func(t *rapid.T) {
		var rules []*armnetwork.SecurityRule
		// The first claim opens all ports in one rule, which must then be split.
		wanted := map[Port]Access{}
		apply := func(access Access, ports ...Port) {
			g := Read(rules)
			g.Apply(access, Claim{Addresses: addresses, Open: ports})
			var err error
			if rules, err = g.Rules(); err != nil {
				t.Fatal(err)
			}
			for _, port := range ports {
				wanted[port] = access
			}
		}
		all := []Port{{"Tcp", 80}, {"Tcp", 443}, {"Tcp", 8080}, {"Udp", 80}}
		apply(accesses[1], all...)
		for range rapid.IntRange(1, 8).Draw(t, "claims") {
			apply(rapid.SampledFrom(accesses).Draw(t, "access"), rapid.SampledFrom(all).Draw(t, "port"))
			for port, access := range wanted {
				g := Read(rules)
				if g.Apply(access, Claim{Addresses: addresses, Open: []Port{port}}); len(g.Changes()) > 0 {
					t.Fatalf("%v needs %v", port, g.Changes())
				}
			}
		}
		if apply(Access{}, all...); len(rules) > 0 {
			t.Fatalf("%d rules are left", len(rules))
		}
	})
}

func TestOnlyANarrowerSourceIsDestructive(t *testing.T) {
	access := func(source string) Access {
		if r, err := netip.ParsePrefix(source); err == nil {
			return Access{Ranges: []netip.Prefix{r}}
		}
		return Access{Tags: []string{source}}
	}
	for edit, destructive := range map[[2]string]bool{
		{"198.51.100.0/25", "198.51.100.0/24"}: false, {"198.51.100.0/24", "198.51.100.0/25"}: true,
		{"198.51.100.0/24", Internet}: false, {Internet, "198.51.100.0/24"}: true,
		{Internet, "0.0.0.0/0"}: false, {"10.0.0.0/8", Internet}: true, {"AzureCloud", "AzureFrontDoor.Backend"}: true,
	} {
		g, claim := Read(nil), Claim{Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, Open: []Port{{"Tcp", 80}}}
		g.Apply(access(edit[0]), claim)
		g.Apply(access(edit[1]), claim)
		if got := g.Changes()[1]; got.Destructive != destructive || got.Old != "TCP/80 from "+edit[0] || got.New != "TCP/80 from "+edit[1] {
			t.Errorf("%v gives %+v", edit, got)
		}
	}
}
