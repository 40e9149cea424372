package nodeipam

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tropopause/tropopause/internal/cidralloc"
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

// layout is the address plan that the flags describe.
type layout struct {
	clusters []netip.Prefix
	// nodeBits has the prefix length of a node's part of each cluster range.
	nodeBits []int
	services []netip.Prefix
}

func (o *options) layout() (layout, error) {
	if !strings.EqualFold(o.allocatorType, rangeAllocator) {
		return layout{}, fmt.Errorf("--cidr-allocator-type is %q: use %s, or set --allocate-node-cidrs=false if the cloud assigns the ranges",
			o.allocatorType, rangeAllocator)
	}
	clusters, clusterErr := parseFamilies("--cluster-cidr", o.clusterRanges)
	services, serviceErr := parseFamilies("--service-cluster-ip-range", o.serviceRanges)
	switch err := errors.Join(clusterErr, serviceErr); {
	case err != nil:
		return layout{}, err
	case len(clusters) == 0:
		return layout{}, errors.New("--allocate-node-cidrs needs --cluster-cidr, such as 10.244.0.0/16")
	}
	plan := layout{clusters: clusters, services: services}
	problems := []error{o.checkMaskFlags(clusters)}
	for _, cluster := range clusters {
		bits, err := o.nodeBits(cluster)
		plan.nodeBits = append(plan.nodeBits, bits)
		problems = append(problems, err)
		for _, service := range services {
			if service.Overlaps(cluster) && service.Bits() <= cluster.Bits() {
				problems = append(problems, fmt.Errorf("--service-cluster-ip-range %s covers all of --cluster-cidr %s: move one of them", service, cluster))
			}
		}
	}
	return plan, errors.Join(problems...)
}

func parseFamilies(flag, value string) ([]netip.Prefix, error) {
	var ranges []netip.Prefix
	for text := range strings.SplitSeq(value, ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		parsed, err := cidralloc.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		if slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Addr().Is4() == parsed.Addr().Is4() }) {
			return nil, fmt.Errorf("%s is %q: give at most one IPv4 range and one IPv6 range", flag, value)
		}
		ranges = append(ranges, parsed)
	}
	return ranges, nil
}

func (o *options) checkMaskFlags(clusters []netip.Prefix) error {
	switch single := len(clusters) == 1; {
	case o.maskSize != 0 && !single:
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

func (o *options) nodeBits(cluster netip.Prefix) (int, error) {
	flag, bits := "--node-cidr-mask-size-ipv6", int(cmp.Or(o.maskIPv6, 64))
	if cluster.Addr().Is4() {
		flag, bits = "--node-cidr-mask-size-ipv4", int(cmp.Or(o.maskIPv4, 24))
	}
	if o.maskSize != 0 {
		flag, bits = "--node-cidr-mask-size", int(o.maskSize)
	}
	if longest := cluster.Addr().BitLen(); bits < cluster.Bits() || bits > longest {
		return 0, fmt.Errorf("%s is %d, which does not fit --cluster-cidr %s: use %d to %d", flag, bits, cluster, cluster.Bits(), longest)
	}
	return bits, nil
}
