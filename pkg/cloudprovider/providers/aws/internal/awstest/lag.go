package awstest

import "strings"

// Lag keeps, while it is on, what has been created since from the product's describes: lists
// leave it out, and a call that names it is told that it does not exist.
func (c *Cloud) Lag(on bool) {
	c.t.Helper()
	c.adjust(func(m *model) {
		switch {
		case !on:
			m.lag.unseen = nil
		case m.lag.unseen == nil:
			m.lag.unseen = map[resource]string{}
		}
	})
}

// resource is an ID, ARN or name within one service.
type resource struct{ service, id string }

type lag struct {
	// unseen has the error code for each new resource. It is nil if there is no lag.
	unseen map[resource]string
}

func (l *lag) note(r *request, next handler) reply {
	answer := next(r)
	if l.unseen == nil || !answer.ok() {
		return answer
	}
	result := answer.result()
	add := func(code string, ids ...string) {
		for _, id := range ids {
			l.unseen[resource{r.service(), id}] = code
		}
	}
	switch r.Action {
	case "ec2:RunInstances":
		add("InvalidInstanceID.NotFound", append(result.find("instancesSet").texts("instanceId"), result.text("reservationId"))...)
	case "ec2:CreateNetworkInterface":
		add("InvalidNetworkInterfaceID.NotFound", result.text("networkInterface", "networkInterfaceId"))
	case "ec2:CreateRouteTable":
		add("InvalidRouteTableID.NotFound", result.text("routeTable", "routeTableId"))
	case "ec2:CreateRoute":
		add("InvalidRoute.NotFound", r.get("RouteTableId")+" "+requestedDestination(r))
	case "ec2:CreateSecurityGroup":
		add("InvalidGroup.NotFound", result.text("groupId"))
	case "ec2:CreateSubnet":
		add("InvalidSubnetID.NotFound", result.text("subnet", "subnetId"))
	case "ec2:CreateVolume":
		add("InvalidVolume.NotFound", result.text("volumeId"))
	case "elb:CreateLoadBalancer":
		add("LoadBalancerNotFound", r.get("LoadBalancerName"))
	case "elbv2:CreateLoadBalancer":
		add("LoadBalancerNotFound", r.get("Name"), result.text("LoadBalancers", "member", "LoadBalancerArn"))
	case "elbv2:CreateTargetGroup":
		add("TargetGroupNotFound", r.get("Name"), result.text("TargetGroups", "member", "TargetGroupArn"))
	case "elbv2:CreateListener":
		add("ListenerNotFound", result.text("Listeners", "member", "ListenerArn"))
	}
	return answer
}

func (l *lag) hide(r *request, next handler) reply {
	if l.unseen == nil || r.byAdmin() || r.Mutates() {
		return next(r)
	}
	code := func(id string) string { return l.unseen[resource{r.service(), id}] }
	for name := range r.Params {
		if id := r.get(name); code(id) != "" && !strings.HasPrefix(name, "Filter.") {
			return r.fail(code(id), "%s does not exist.", id)
		}
	}
	answer := next(r)
	if listed, ok := listingOf(r.Action); ok {
		answer.result().find(listed.list).prune(func(item *element) bool { return code(item.text(listed.id)) != "" })
	}
	for _, table := range answer.result().items("routeTableSet") {
		table.find("routeSet").prune(func(route *element) bool {
			return code(table.text("routeTableId")+" "+destination(route)) != ""
		})
	}
	return answer
}
