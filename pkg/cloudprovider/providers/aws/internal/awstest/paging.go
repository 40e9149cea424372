package awstest

import "strconv"

// PageSize makes every paged describe give the product at most n items. Zero ends that.
func (c *Cloud) PageSize(n int) {
	c.t.Helper()
	c.adjust(func(m *model) { m.pager.size = n })
}

// everything is a page size at which moto does no paging of its own.
const everything = "100000"

// listing describes the result of a paged describe.
type listing struct {
	// list is the element that holds the items, and id the field that names one.
	list, id string
	// least and most bound the page size.
	least, most int
	// byID is a parameter that cannot be sent with a page size.
	byID string
}

func listingOf(action string) (listing, bool) {
	l, ok := map[string]listing{
		"ec2:DescribeInstances":            {"reservationSet", "reservationId", 5, 1000, "InstanceId.1"},
		"ec2:DescribeInstanceTopology":     {"instanceSet", "instanceId", 1, 100, "InstanceId.1"},
		"ec2:DescribeNetworkInterfaces":    {"networkInterfaceSet", "networkInterfaceId", 5, 1000, "NetworkInterfaceId.1"},
		"ec2:DescribeRouteTables":          {"routeTableSet", "routeTableId", 5, 100, ""},
		"ec2:DescribeSecurityGroups":       {"securityGroupInfo", "groupId", 5, 1000, "GroupId.1"},
		"ec2:DescribeSubnets":              {"subnetSet", "subnetId", 5, 1000, ""},
		"ec2:DescribeVolumes":              {"volumeSet", "volumeId", 5, 1000, "VolumeId.1"},
		"ec2:DescribeVolumesModifications": {"volumeModificationSet", "volumeId", 5, 500, ""},
		"elb:DescribeLoadBalancers":        {"LoadBalancerDescriptions", "LoadBalancerName", 1, 400, ""},
		"elbv2:DescribeLoadBalancers":      {"LoadBalancers", "LoadBalancerArn", 1, 400, ""},
		"elbv2:DescribeListeners":          {"Listeners", "ListenerArn", 1, 400, ""},
		"elbv2:DescribeTargetGroups":       {"TargetGroups", "TargetGroupArn", 1, 400, ""},
	}[action]
	return l, ok
}

// pager reads a whole list once, and hands it out in pages.
type pager struct {
	size int
	// rest has the items that each token leads to.
	rest map[string][]*element
}

func (p *pager) page(r *request, next handler) reply {
	l, paged := listingOf(r.Action)
	if !paged {
		return next(r)
	}
	sizeName, tokenName, nextName, invalid := "PageSize", "Marker", "NextMarker", "ValidationError"
	if r.service() == "ec2" {
		sizeName, tokenName, nextName, invalid = "MaxResults", "NextToken", "nextToken", "InvalidParameterValue"
	}
	size, token := r.number(sizeName), r.get(tokenName)
	items, known := p.rest[token]
	switch {
	case r.Params.Has(sizeName) && (size < l.least || size > l.most):
		return r.fail(invalid, "%s must be from %d to %d.", sizeName, l.least, l.most)
	case size > 0 && r.Params.Has(l.byID):
		return r.fail("InvalidParameterCombination", "IDs cannot be sent with %s.", sizeName)
	case token != "" && !known:
		return r.fail(invalid, "%s is not valid.", tokenName)
	case token == "":
		r.Params.Del(sizeName)
		if !r.Params.Has(l.byID) {
			r.Params.Set(sizeName, everything)
		}
		answer := next(r)
		if answer.result() == nil {
			return answer
		}
		items = answer.result().items(l.list)
	}
	if p.size > 0 && !r.byAdmin() && (size == 0 || p.size < size) {
		size = p.size
	}
	if size > 0 && r.Action == "ec2:DescribeInstances" {
		items = oneInstanceEach(items)
	}
	if size == 0 || len(items) <= size {
		return r.succeed(branch(l.list, items...))
	}
	token = "page-" + strconv.Itoa(len(p.rest))
	p.rest[token] = items[size:]
	return r.succeed(branch(l.list, items[:size]...), leaf(nextName, token))
}

// oneInstanceEach splits reservations, since a page size counts instances.
func oneInstanceEach(reservations []*element) []*element {
	var split []*element
	for _, reservation := range reservations {
		for _, instance := range reservation.items("instancesSet") {
			split = append(split, branch("item",
				leaf("reservationId", reservation.text("reservationId")),
				leaf("ownerId", reservation.text("ownerId")),
				branch("instancesSet", instance)))
		}
	}
	return split
}
