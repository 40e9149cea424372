package balancer

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/phrase"
	"github.com/tropopause/tropopause/internal/setting"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/firewall"
)

// Nothing in Azure ties an additional address to its Service, and one edit can take both the
// annotation and the status. So the write that opens such addresses lists them in a tag of the
// security group.

func (r *request) recordKey() string { return "tropopause.dev-addresses-" + string(r.service.UID) }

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
	setRecord(tags, d.recordKey(), phrase.Each(addresses))
}

func setRecord(tags *arm.Tags, key string, items []string) {
	var value string
	for _, item := range items {
		if longer := strings.TrimPrefix(value+","+item, ","); len(longer) <= arm.LongestTagValue {
			value = longer
		}
	}
	if arm.DeleteTag(*tags, key); value != "" && len(*tags) < roomForMarks {
		arm.SetTag(tags, key, value)
	}
}

func (r *request) dropRecords(tags arm.Tags) (dropped bool) {
	dropped = arm.DeleteTag(tags, r.recordKey())
	return arm.DeleteTag(tags, r.nodesKey()) || dropped
}

// Without a floating IP, a Service's rules name the Nodes. Once the cluster is gone, only
// another such tag tells those from the Nodes of a cluster that shares the group.

func (r *request) nodesKey() string { return "tropopause.dev-nodes-" + string(r.service.UID) }

func (r *request) recordedNodes(tags arm.Tags, rules *firewall.Group) []netip.Addr {
	var ranges []netip.Prefix
	for _, item := range setting.Items(arm.Tag(tags, r.nodesKey())) {
		if parsed, err := netip.ParsePrefix(item); err == nil {
			ranges = append(ranges, parsed)
		}
	}
	return rules.AddressesIn(ranges)
}

// recordNodes lists, as the fewest ranges, the Nodes on which a node port of the Service is open.
func (d *decider) recordNodes(tags *arm.Tags, rules *firewall.Group) {
	var ranges []netip.Prefix
	if _, back := d.ports(); d.NoFloatingIP && len(d.targets) > 0 {
		for _, address := range slices.Concat(d.recordedNodes(*tags, rules), d.seen.nodes.Wanted, d.seen.nodes.Tolerated) {
			if slices.ContainsFunc(rules.PortsOf(address), func(port firewall.Port) bool { return slices.Contains(back, port) }) {
				ranges = append(ranges, netip.PrefixFrom(address, address.BitLen()))
			}
		}
	}
	setRecord(tags, d.nodesKey(), phrase.Each(firewall.Merge(ranges)))
}

// additional leaves out addresses that are on our balancers, whose rules their Services decide.
func (d *decider) additional() []netip.Addr {
	return slices.DeleteFunc(slices.Clone(d.AdditionalIPs), func(address netip.Addr) bool {
		_, f := d.frontendAt(address)
		return f != nil
	})
}
