package nodeipam

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/tropopause/tropopause/internal/podranges"
)

const (
	rangeAllocator = "RangeAllocator"
	cloudAllocator = "CloudAllocator"

	maskFlag = "node-cidr-mask-size"
	ipv4Flag = maskFlag + "-ipv4"
	ipv6Flag = maskFlag + "-ipv6"
)

// options are the flags of the official Azure manager's loop. A mask that it accepts and
// ignores is ignored here too, so that a swap leaves new Nodes as much room as before.
type options struct {
	allocate      bool
	allocatorType string
	serviceRanges string
	maskSize      int
	masks         podranges.Masks
}

func (o *options) addFlags(fs *pflag.FlagSet) {
	fs.BoolVar(&o.allocate, "allocate-node-cidrs", false, "Give each Node its pod ranges, out of --cluster-cidr. The core manager must not do so too.")
	fs.StringVar(&o.allocatorType, "cidr-allocator-type", rangeAllocator,
		"Where the size of a Node's ranges comes from: RangeAllocator for the flags, or CloudAllocator for the cloud, which waits for the Node's provider ID.")
	fs.StringVar(&o.serviceRanges, "service-cluster-ip-range", "", "The range of Services, or one for each IP family. No Node is given any part of it.")
	fs.IntVar(&o.maskSize, maskFlag, 0, "Has no effect, as in the official Azure manager. Use its -ipv4 or -ipv6 form.")
	fs.IntVar(&o.masks.IPv4, ipv4Flag, 0, "Prefix length of a Node's IPv4 range, with RangeAllocator. 0 means 24.")
	fs.IntVar(&o.masks.IPv6, ipv6Flag, 0, "Prefix length of a Node's IPv6 range, with RangeAllocator. 0 means 64.")
}

func (o *options) asksCloud() bool { return strings.EqualFold(o.allocatorType, cloudAllocator) }

func (o *options) layout(clusterRanges string) (podranges.Layout, error) {
	layout, err := podranges.ParseLayout(clusterRanges, o.serviceRanges)
	switch {
	case o.asksCloud():
		return layout, err
	case strings.EqualFold(o.allocatorType, rangeAllocator):
		return layout, errors.Join(err, layout.Check(o.masks, "--"+ipv4Flag, "--"+ipv6Flag))
	}
	return layout, errors.Join(err, fmt.Errorf("--cidr-allocator-type is %q: use %s or %s", o.allocatorType, rangeAllocator, cloudAllocator))
}

// ignored names the masks that are set and not used.
func (o *options) ignored() (flags []string) {
	if o.maskSize != 0 {
		flags = append(flags, "--"+maskFlag)
	}
	if o.asksCloud() && o.masks.IPv4 != 0 {
		flags = append(flags, "--"+ipv4Flag)
	}
	if o.asksCloud() && o.masks.IPv6 != 0 {
		flags = append(flags, "--"+ipv6Flag)
	}
	return flags
}
