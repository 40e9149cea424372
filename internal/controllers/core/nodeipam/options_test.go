package nodeipam

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestFlagsGiveALayoutOrNameTheFault(t *testing.T) {
	const v4, v6, both = "--cluster-cidr=10.0.0.0/16 ", "--cluster-cidr=fd00::/32 ", "--cluster-cidr=fd00::/48,10.0.0.0/16 "
	for args, want := range map[string]string{
		v4:                                     "{[10.0.0.0/16] []} {IPv4:0 IPv6:0}",
		v6:                                     "{[fd00::/32] []} {IPv4:0 IPv6:0}",
		both:                                   "{[fd00::/48 10.0.0.0/16] []}",
		v4 + "--node-cidr-mask-size=26":        "IPv4:26",
		v4 + "--node-cidr-mask-size-ipv4=25":   "IPv4:25",
		both + "--node-cidr-mask-size-ipv6=80": "{IPv4:0 IPv6:80}",

		"":                                       "needs --cluster-cidr",
		"--cluster-cidr=10.0.0.0":                `--cluster-cidr: "10.0.0.0" is not a range`,
		"--cluster-cidr=10.0.0.0/16,10.1.0.0/16": "at most one IPv4 range",
		"--cluster-cidr=10.0.0.0/25":             "--node-cidr-mask-size-ipv4 is 24, which does not fit --cluster-cidr 10.0.0.0/25: use 25 to 32",
		v4 + "--node-cidr-mask-size=33":          "--node-cidr-mask-size is 33",
		both + "--node-cidr-mask-size=24":        "is for one IP family",
		v4 + "--node-cidr-mask-size-ipv6=64":     "has no IPv6 range",
		v6 + "--node-cidr-mask-size-ipv4=24":     "has no IPv4 range",
		v4 + "--node-cidr-mask-size=24 --node-cidr-mask-size-ipv4=24": "keep one of them",
		v4 + "--service-cluster-ip-range=none":                        "--service-cluster-ip-range: ",
		v4 + "--service-cluster-ip-range=10.0.0.0/8":                  "covers all of --cluster-cidr",
		v4 + "--cidr-allocator-type=CloudAllocator":                   "use RangeAllocator",
	} {
		var o options
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		o.addFlags(flags)
		if err := flags.Parse(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		layout, masks, err := o.plan()
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%v %+v", layout, masks)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
}
