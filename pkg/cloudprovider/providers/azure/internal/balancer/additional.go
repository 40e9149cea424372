package balancer

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/setting"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/firewall"
)

// Nothing in Azure ties an additional address to its Service, and one edit can take both the
// annotation and the status. So the write that opens such addresses lists them in a tag of the
// security group.

func (r *request) recordKey() string { return arm.TagPrefix + "addresses-" + string(r.service.UID) }

func (r *request) recorded(group *arm.Resource[securityGroup]) []netip.Addr {
	return r.recordedIn(arm.Value(arm.Value(group).Value).Tags)
}

func (r *request) recordedIn(tags arm.Tags) (addresses []netip.Addr) {
	for _, item := range setting.Items(arm.Tag(tags, r.recordKey())) {
		if address, err := netip.ParseAddr(item); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// record keeps an address until a claim has closed it. It records what the tags have room for.
func (d *decider) record(tags *arm.Tags, claims []firewall.Claim) {
	addresses := d.recordedIn(*tags)
	for _, claim := range claims {
		addresses = without(addresses, claim.Addresses)
	}
	if len(d.targets) > 0 {
		addresses = slices.Concat(d.additional(), without(addresses, d.additional()))
	}
	var value string
	for _, address := range addresses {
		if longer := strings.TrimPrefix(value+","+address.String(), ","); len(longer) <= longestTag {
			value = longer
		}
	}
	if arm.DeleteTag(*tags, d.recordKey()); value != "" && len(*tags) < roomForMarks {
		arm.SetTag(tags, d.recordKey(), value)
	}
}

// additional leaves out addresses that are on our balancers, whose rules their Services decide.
func (d *decider) additional() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(d.AdditionalIPs), func(address netip.Addr) bool {
		_, f := d.frontendAt(address)
		return f != nil
	})
}
