package awstest

import "slices"

// motoTimeout is the health check timeout that moto assumes, whatever the interval.
const motoTimeout = 10

type targetGroup struct{ name, protocol, settings string }

func (n *network) targetGroupLayer() layer {
	return layer{
		"elbv2:CreateTargetGroup":             n.createTargetGroup,
		"elbv2:DescribeTargetGroups":          n.describeTargetGroups,
		"elbv2:ModifyTargetGroup":             after(n.link),
		"elbv2:DescribeTargetGroupAttributes": addDefaults(map[string]string{"preserve_client_ip.enabled": "true", "proxy_protocol_v2.enabled": "false"}),
		"elbv2:DeleteTargetGroup":             after(func(r *request, _ *element) { delete(n.targetGroups, r.get("TargetGroupArn")) }),
	}
}

func (n *network) createTargetGroup(r *request, next handler) reply {
	wanted := targetGroup{name: r.get("Name"), protocol: r.get("Protocol"), settings: r.settings()}
	for arn, group := range n.targetGroups {
		if *group == wanted {
			found := n.moto(r.another("elbv2:DescribeTargetGroups", "TargetGroupArns.member.1", arn)).result()
			n.link(r, found)
			return r.succeed(found.find("TargetGroups"))
		}
	}
	if interval := r.number("HealthCheckIntervalSeconds"); interval > 0 && interval < motoTimeout && !r.Params.Has("HealthCheckTimeoutSeconds") {
		r.Params.Set("HealthCheckTimeoutSeconds", r.get("HealthCheckIntervalSeconds"))
	}
	answer := next(r)
	if answer.ok() {
		n.targetGroups[answer.result().text("TargetGroups", "member", "TargetGroupArn")] = &wanted
	}
	return answer
}

// describeTargetGroups finds a balancer's groups through its listeners.
func (n *network) describeTargetGroups(r *request, next handler) reply {
	if balancer := r.get("LoadBalancerArn"); n.balancers[balancer] != nil {
		var groups []string
		for _, l := range n.listeners {
			if l.balancer == balancer && l.targetGroup != "" && !slices.Contains(groups, l.targetGroup) {
				groups = append(groups, l.targetGroup)
			}
		}
		if len(groups) == 0 {
			return r.succeed(branch("TargetGroups"))
		}
		r.Params.Del("LoadBalancerArn")
		r.setList("TargetGroupArns.member.%d", groups)
	}
	return after(n.link)(r, next)
}

func (n *network) link(_ *request, result *element) {
	for _, described := range result.items("TargetGroups") {
		var balancers []string
		for _, l := range n.listeners {
			if l.targetGroup == described.text("TargetGroupArn") && !slices.Contains(balancers, l.balancer) {
				balancers = append(balancers, l.balancer)
			}
		}
		described.put(leaves("LoadBalancerArns", "member", balancers))
	}
}

// addDefaults reports attributes that moto leaves out until they are set.
func addDefaults(defaults map[string]string) step {
	return after(func(_ *request, result *element) {
		attributes := result.find("Attributes")
		for key, value := range defaults {
			if !slices.Contains(attributes.texts("Key"), key) {
				attributes.add(branch("member", leaf("Key", key), leaf("Value", value)))
			}
		}
	})
}
