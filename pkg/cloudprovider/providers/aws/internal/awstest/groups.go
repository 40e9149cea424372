package awstest

import (
	"slices"
	"sync"
)

// HoldGroup keeps a security group from being deleted, as a lingering interface does.
func (c *Cloud) HoldGroup(id string) (release func()) {
	c.t.Helper()
	c.adjust(func(m *model) { m.groups.holds[id]++ })
	return sync.OnceFunc(func() { c.adjust(func(m *model) { m.groups.holds[id]-- }) })
}

// groups cannot be deleted while they are in use.
type groups struct {
	moto  handler
	holds map[string]int
}

func (g *groups) layer() layer { return layer{"ec2:DeleteSecurityGroup": g.delete} }

func (g *groups) delete(r *request, next handler) reply {
	if id := r.get("GroupId"); g.holds[id] > 0 || g.namedByRule(r, id) || g.onBalancer(r, id) {
		return r.fail("DependencyViolation", "resource %s has a dependent object", id)
	}
	return next(r)
}

func (g *groups) namedByRule(r *request, id string) bool {
	naming := g.moto(r.another("ec2:DescribeSecurityGroups", "Filter.1.Name", "ip-permission.group-id", "Filter.1.Value.1", id))
	return slices.ContainsFunc(naming.result().find("securityGroupInfo").texts("groupId"), func(other string) bool { return other != id })
}

func (g *groups) onBalancer(r *request, id string) bool {
	for _, action := range []string{"elb:DescribeLoadBalancers", "elbv2:DescribeLoadBalancers"} {
		listed, _ := listingOf(action)
		for _, balancer := range g.moto(r.another(action, "PageSize", everything)).result().items(listed.list) {
			if slices.Contains(balancer.find("SecurityGroups").texts(), id) {
				return true
			}
		}
	}
	return false
}
