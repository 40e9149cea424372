package awstest

import (
	"cmp"
	"strings"
)

const defaultRouteQuota = 500

// RouteQuota sets how many routes of each family a table holds, beside its local ones.
func (c *Cloud) RouteQuota(n int) {
	c.t.Helper()
	c.adjust(func(m *model) { m.routes.quota = n })
}

// routes point at interfaces, as in AWS, even if they were made with an instance's ID.
type routes struct {
	moto  handler
	fleet fleet
	quota int
}

func (s *routes) layer() layer {
	return layer{"ec2:CreateRoute": s.create, "ec2:ReplaceRoute": s.aim, "ec2:DescribeRouteTables": after(s.describe)}
}

func requestedDestination(r *request) string {
	return cmp.Or(r.get("DestinationCidrBlock"), r.get("DestinationIpv6CidrBlock"), r.get("DestinationPrefixListId"))
}

func destination(route *element) string {
	return cmp.Or(route.text("destinationCidrBlock"), route.text("destinationIpv6CidrBlock"), route.text("destinationPrefixListId"))
}

func (s *routes) create(r *request, next handler) reply {
	tables := s.moto(r.another("ec2:DescribeRouteTables", "RouteTableId.1", r.get("RouteTableId")))
	wanted, used := requestedDestination(r), 0
	if strings.Contains(r.get("DestinationCidrBlock"), ":") {
		return r.fail("InvalidParameterValue", "%s is not an IPv4 range.", wanted)
	}
	for _, route := range tables.result().items("routeTableSet", "item", "routeSet") {
		if destination(route) == wanted {
			return r.fail("RouteAlreadyExists", "The table already has a route for %s.", wanted)
		}
		if route.text("gatewayId") != "local" && strings.Contains(destination(route), ":") == strings.Contains(wanted, ":") {
			used++
		}
	}
	if used >= s.quota {
		return r.fail("RouteLimitExceeded", "The table has as many routes as it may.")
	}
	return s.aim(r, next)
}

func (s *routes) aim(r *request, next handler) reply {
	switch m := s.fleet[r.get("InstanceId")]; {
	case m == nil:
	case m.state != "running":
		return r.fail("IncorrectInstanceState", "The instance %s is %s.", r.get("InstanceId"), m.state)
	case len(m.interfaces) != 1:
		return severalInterfaces(r)
	default:
		r.Params.Del("InstanceId")
		r.Params.Set("NetworkInterfaceId", m.primary)
	}
	return next(r)
}

func (s *routes) describe(_ *request, result *element) {
	holders := s.fleet.holders()
	for _, table := range result.items("routeTableSet") {
		for _, route := range table.items("routeSet") {
			nic := route.text("networkInterfaceId")
			id, attached := holders[nic]
			if attached {
				route.put(leaf("instanceId", id))
			}
			if nic != "" && (!attached || s.fleet[id].state != "running") {
				route.put(leaf("state", "blackhole"))
			}
		}
	}
}
