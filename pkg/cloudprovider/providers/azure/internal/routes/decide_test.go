package routes

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestNamesAreTheOfficialOnes(t *testing.T) {
	for cidr, want := range map[string]string{"10.244.5.0/24": "n1____102445024", "fd00:10:244:1::/64": "n1____fd0010244164"} {
		if got := nameFor("n1", netip.MustParsePrefix(cidr)); got != want {
			t.Errorf("%s is named %s, want %s", cidr, got, want)
		}
	}
}

func TestNamesFitDifferAndProveOwnership(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		node := strings.Repeat("n", rapid.IntRange(1, 252).Draw(t, "length"))
		cidr := rapid.SampledFrom([]string{"10.244.5.0/24", "fd00:1111:2222:3333:4444:5555:6666:7700/120"}).Draw(t, "range")
		destination := netip.MustParsePrefix(cidr)
		name := nameFor(node+"a", destination)
		fits := len(node+"a"+suffixFor(cidr)) <= 80
		if owner := nodeIn(name, cidr, destination); len(name) > 80 || name == nameFor(node+"b", destination) || owner == "" || (owner == node+"a") != fits {
			t.Fatalf("%s is for %q", name, owner)
		}
	})
}

func TestAChangeSettlesAndTouchesOnlyItsOwnRoute(t *testing.T) {
	ranges := []string{"10.244.1.0/24", "10.244.10.0/24", "fd00:244:0:1::/64", "10.0.0.0/8", "AzureCloud"}
	proptest.Check(t, func(t *rapid.T) {
		table := &armnetwork.RouteTable{Properties: &armnetwork.RouteTablePropertiesFormat{}}
		for i, cidr := range ranges {
			name := rapid.SampledFrom([]string{"", "n1" + suffixFor(cidr), "N10" + suffixFor(cidr), fmt.Sprint("n1____other", i), fmt.Sprint("n", i+1)}).Draw(t, cidr)
			if name != "" {
				table.Properties.Routes = append(table.Properties.Routes, &armnetwork.Route{Name: &name, Properties: &armnetwork.RoutePropertiesFormat{
					AddressPrefix: &cidr, NextHopType: new(armnetwork.RouteNextHopTypeVirtualAppliance), NextHopIPAddress: new("10.0.0.99"),
				}})
			}
		}
		w := wish{"n1", netip.MustParsePrefix(rapid.SampledFrom(ranges[:3]).Draw(t, "wanted")), netip.MustParseAddr("10.0.0.4")}
		split := func() (mine, others []entry) {
			for _, route := range routesIn(table) {
				if e := entryOf(route); e.destination == w.destination {
					mine = append(mine, e)
				} else {
					others = append(others, e)
				}
			}
			return mine, others
		}
		was, others := split()
		name := "n1" + suffixFor(w.destination.String())
		blocked := len(was) == 1 && was[0].name != name && was[0].name != "n1"
		changed, err := w.addTo(table, 10)
		want := []entry{{name, w.destination, w.hop, "n1"}}
		if blocked {
			want = was
		}
		if is, rest := split(); (err != nil) != blocked || changed == blocked || !slices.Equal(is, want) || !slices.Equal(rest, others) {
			t.Fatalf("%v became %v, and %v became %v: %v", was, is, others, rest, err)
		}
		if again, _ := w.addTo(table, 10); again {
			t.Fatal("a second pass changes the table")
		}
		removed := legacyRoutes{}.removeFrom(table, w.node, w.destination)
		if is, rest := split(); removed == blocked || (len(is) == 1) != blocked || !slices.Equal(rest, others) {
			t.Fatalf("removing leaves %v and %v", is, rest)
		}
	})
}
