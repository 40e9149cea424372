package awstest

import "slices"

// placement is where a balancer is in one zone.
type placement struct {
	subnet, zone string
	hasIPv6      bool
}

// place looks up a balancer's subnets, and refuses unknown ones and two in one zone.
func place(moto handler, r *request, subnets []string) (placed []placement, refusal *reply) {
	for _, id := range subnets {
		subnet := moto(r.another("ec2:DescribeSubnets", "SubnetId.1", id)).result().find("subnetSet", "item")
		if subnet == nil {
			return nil, new(r.fail("SubnetNotFound", "The subnet %s does not exist.", id))
		}
		zone := subnet.text("availabilityZone")
		if slices.ContainsFunc(placed, func(p placement) bool { return p.zone == zone }) {
			return nil, new(r.fail("InvalidConfigurationRequest", "A load balancer can have only one subnet in %s.", zone))
		}
		placed = append(placed, placement{subnet: id, zone: zone, hasIPv6: len(subnet.items("ipv6CidrBlockAssociationSet")) > 0})
	}
	return placed, nil
}

// mendRangeStates replaces the Python text that moto gives as an IPv6 range's state. It lists
// only ranges that are associated.
func mendRangeStates(_ *request, result *element) {
	for _, subnet := range result.items("subnetSet") {
		for _, association := range subnet.items("ipv6CidrBlockAssociationSet") {
			association.put(branch("ipv6CidrBlockState", leaf("state", "associated")))
		}
	}
}
