package nodeipam

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tropopause/tropopause/internal/podranges"
)

const rangeAllocator = "RangeAllocator"

type options struct {
	allocate                     bool
	allocatorType                string
	clusterRanges, serviceRanges string
	maskSize, maskIPv4, maskIPv6 int32
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.allocate, "allocate-node-cidrs", false, "Give each node its pod ranges, out of --cluster-cidr.")
	flags.StringVar(&o.allocatorType, "cidr-allocator-type", rangeAllocator, "How pod ranges are chosen. The only choice is RangeAllocator.")
	flags.StringVar(&o.clusterRanges, "cluster-cidr", "", "The range of all pods, or one range for each IP family, with a comma between.")
	flags.StringVar(&o.serviceRanges, "service-cluster-ip-range", "", "The range of Services, or one for each IP family. No node is given any part of it.")
	flags.Int32Var(&o.maskSize, "node-cidr-mask-size", 0, "Prefix length of a node's range in a single-stack cluster. 0 means 24 for IPv4 and 64 for IPv6.")
	flags.Int32Var(&o.maskIPv4, "node-cidr-mask-size-ipv4", 0, "Prefix length of a node's IPv4 range. 0 means 24.")
	flags.Int32Var(&o.maskIPv6, "node-cidr-mask-size-ipv6", 0, "Prefix length of a node's IPv6 range. 0 means 64.")
}

func (o *options) plan() (podranges.Layout, podranges.Masks, error) {
	if !strings.EqualFold(o.allocatorType, rangeAllocator) {
		return podranges.Layout{}, podranges.Masks{}, fmt.Errorf(
			"--cidr-allocator-type is %q: use %s, or set --allocate-node-cidrs=false if the cloud assigns the ranges", o.allocatorType, rangeAllocator)
	}
	layout, err := podranges.ParseLayout(o.clusterRanges, o.serviceRanges)
	masks := podranges.Masks{IPv4: int(o.maskIPv4), IPv6: int(o.maskIPv6)}
	ipv4Flag, ipv6Flag := "--node-cidr-mask-size-ipv4", "--node-cidr-mask-size-ipv6"
	if o.maskSize != 0 {
		masks = podranges.Masks{IPv4: int(o.maskSize), IPv6: int(o.maskSize)}
		ipv4Flag, ipv6Flag = "--node-cidr-mask-size", "--node-cidr-mask-size"
	}
	return layout, masks, errors.Join(err, o.checkMaskFlags(layout.Clusters), layout.Check(masks, ipv4Flag, ipv6Flag))
}

func (o *options) checkMaskFlags(clusters []netip.Prefix) error {
	switch single := len(clusters) == 1; {
	case o.maskSize != 0 && len(clusters) > 1:
		return errors.New("--node-cidr-mask-size is for one IP family: use --node-cidr-mask-size-ipv4 and --node-cidr-mask-size-ipv6")
	case o.maskSize != 0 && (o.maskIPv4 != 0 || o.maskIPv6 != 0):
		return errors.New("--node-cidr-mask-size is set along with its -ipv4 or -ipv6 form: keep one of them")
	case single && o.maskIPv6 != 0 && clusters[0].Addr().Is4():
		return errors.New("--node-cidr-mask-size-ipv6 is set, but --cluster-cidr has no IPv6 range: add one, or drop the flag")
	case single && o.maskIPv4 != 0 && clusters[0].Addr().Is6():
		return errors.New("--node-cidr-mask-size-ipv4 is set, but --cluster-cidr has no IPv4 range: add one, or drop the flag")
	}
	return nil
}
