package balancer

import (
	"cmp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// placement is where a network balancer will be, with any fixed address in each subnet.
type placement struct {
	mappings []elbv2types.SubnetMapping
	// held is true if the balancer stays where it is, against the Service's wish.
	held bool
}

// fixedAddresses returns the annotation that applies to the balancer's scheme, and its items.
func (d *decider) fixedAddresses() (key string, addresses []string) {
	if b := d.seen.balancer; b == nil && d.Internal || b != nil && b.internal {
		return annotation.Prefix + "private-ipv4-addresses", d.PrivateIPs
	}
	return annotation.Prefix + "eip-allocations", d.ElasticIPs
}

// addressesOf returns a balancer's fixed addresses by subnet.
func addressesOf(b *balancer) map[string]string {
	addresses := map[string]string{}
	if b == nil {
		return addresses
	}
	for _, zone := range b.network.AvailabilityZones {
		for _, a := range zone.LoadBalancerAddresses {
			if fixed := cmp.Or(aws.ToString(a.AllocationId), aws.ToString(a.PrivateIPv4Address)); fixed != "" {
				addresses[aws.ToString(zone.SubnetId)] = fixed
			}
		}
	}
	return addresses
}

// placeNetwork sets the subnets. One that the balancer has keeps its address, and new ones
// get the annotation's other addresses in order.
func (d *decider) placeNetwork() (placement, error) {
	current, err := d.seen.currentSubnets()
	if err != nil {
		return placement{}, err
	}
	stay := func(held bool) (placement, error) {
		d.subnets = current
		return placement{held: held}, nil
	}
	wanted, err := d.wantedSubnets(current)
	if err != nil {
		return placement{}, err
	}
	moves := !sameSet(subnetIDs(wanted), subnetIDs(current))
	if moves && d.adopted {
		d.hold("the move to the subnets " + brief(subnetIDs(wanted)))
		return stay(true)
	}

	key, addresses := d.fixedAddresses()
	have, spare, fits := addressesOf(d.seen.balancer), addresses, len(addresses) == 0 || len(addresses) == len(wanted)
	if !fits && d.seen.balancer == nil {
		return placement{}, account.Invalid("%s has %d items for %d subnets (%s): give one for each", key, len(addresses), len(wanted), brief(subnetIDs(wanted)))
	}
	for _, s := range wanted {
		if slices.Contains(subnetIDs(current), s.id) && len(addresses) > 0 {
			fits = fits && slices.Contains(addresses, have[s.id])
			spare = without(spare, []string{have[s.id]})
		}
	}
	if !fits {
		d.notice(!d.adopted && len(have) > 0, "%s is not applied: it needs one address for each subnet, and a subnet's address cannot change. %s", key, replaceAdvice)
		return stay(moves)
	}

	d.subnets = wanted
	d.warnOfUncoveredZones()
	var placed placement
	for _, s := range wanted {
		address := have[s.id]
		if !slices.Contains(subnetIDs(current), s.id) && len(spare) > 0 {
			address, spare = spare[0], spare[1:]
		}
		mapping := elbv2types.SubnetMapping{SubnetId: &s.id, AllocationId: orNil(address)}
		if key == annotation.Prefix+"private-ipv4-addresses" {
			mapping.AllocationId, mapping.PrivateIPv4Address = nil, orNil(address)
		}
		placed.mappings = append(placed.mappings, mapping)
	}
	return placed, nil
}
