package serviceranges

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func cidr(uid, blocks string, deleted bool) *networkingv1.ServiceCIDR {
	c := &networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{UID: types.UID(uid)}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: strings.Fields(blocks)}}
	if deleted {
		c.DeletionTimestamp = new(metav1.Now())
	}
	return c
}

func address(ip, manager string) *networkingv1.IPAddress {
	return &networkingv1.IPAddress{ObjectMeta: metav1.ObjectMeta{Name: ip, Labels: map[string]string{networkingv1.LabelManagedBy: manager}}}
}

func TestWhichAddressesDependOnADeletedServiceCIDR(t *testing.T) {
	deleted := cidr("deleted", "10.0.0.0/24 fd00::/120", true)
	for name, test := range map[string]struct {
		ip, other          string
		otherDeleted, want bool
	}{
		"inside":                        {ip: "10.0.0.5", want: true},
		"in the second family":          {ip: "fd00::ff", want: true},
		"outside":                       {ip: "10.0.1.5"},
		"the network's":                 {ip: "10.0.0.0"},
		"the broadcast":                 {ip: "10.0.0.255"},
		"no address":                    {ip: "none"},
		"covered by a wider one":        {ip: "10.0.0.5", other: "10.0.0.0/16"},
		"covered by a narrower one":     {ip: "10.0.0.5", other: "10.0.0.0/29"},
		"the narrower one's broadcast":  {ip: "10.0.0.7", other: "10.0.0.0/29", want: true},
		"covered in the other family":   {ip: "fd00::5", other: "10.0.0.0/16", want: true},
		"covered by one that is going":  {ip: "10.0.0.5", other: "10.0.0.0/16", otherDeleted: true, want: true},
		"covered by one that is broken": {ip: "10.0.0.5", other: "10.0.0.0", want: true},
	} {
		// A list may show the deleted one as it was before.
		all := []*networkingv1.ServiceCIDR{cidr("deleted", "10.0.0.0/24 fd00::/120", false), cidr("other", test.other, test.otherDeleted)}
		if got := DependsOn(deleted, all)(address(test.ip, Allocator)); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
	if DependsOn(deleted, nil)(address("10.0.0.5", "example.com")) {
		t.Error("an address that is not the API server's counts")
	}
}

func TestLettingGoAllThatMayGoStrandsNoAddress(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		anyAddress := rapid.Map(rapid.ByteMax(31), func(last byte) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, last}) })
		var all []*networkingv1.ServiceCIDR
		for i := range rapid.IntRange(1, 4).Draw(t, "count") {
			block := netip.PrefixFrom(anyAddress.Draw(t, "base"), rapid.IntRange(27, 30).Draw(t, "bits")).Masked()
			all = append(all, cidr(fmt.Sprint(i), block.String(), rapid.Bool().Draw(t, "deleted")))
		}
		ip := anyAddress.Draw(t, "address")
		left := slices.DeleteFunc(slices.Clone(all), func(c *networkingv1.ServiceCIDR) bool {
			return c.DeletionTimestamp != nil && !DependsOn(c, all)(address(ip.String(), Allocator))
		})
		offers := func(c *networkingv1.ServiceCIDR) bool { return rangesOf(c).offer(ip) }
		if slices.ContainsFunc(all, offers) && !slices.ContainsFunc(left, offers) {
			t.Fatalf("%s is in no range", ip)
		}
	})
}
