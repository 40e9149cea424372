package awstest

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
)

// network keeps what moto forgets about network balancers. Its maps are by ARN.
type network struct {
	moto         handler
	balancers    map[string]*networkBalancer
	listeners    map[string]*listener
	targetGroups map[string]*targetGroup
}

type networkBalancer struct {
	name, settings       string
	hasGroups, protected bool
	dualStack            bool
	placed               []placement
	// addresses are by subnet.
	addresses map[string]*element
}

func newNetwork(moto handler) *network {
	return &network{
		moto:      moto,
		balancers: map[string]*networkBalancer{}, listeners: map[string]*listener{}, targetGroups: map[string]*targetGroup{},
	}
}

func (n *network) balancerLayer() layer {
	return layer{
		"elbv2:CreateLoadBalancer":             n.createBalancer,
		"elbv2:DescribeLoadBalancers":          after(n.describeBalancers),
		"elbv2:DeleteLoadBalancer":             n.on(n.deleteBalancer),
		"elbv2:SetSubnets":                     n.on(n.setSubnets),
		"elbv2:SetIpAddressType":               n.on(setAddressType),
		"elbv2:SetSecurityGroups":              n.on(setGroups),
		"elbv2:ModifyLoadBalancerAttributes":   n.on(modifyAttributes),
		"elbv2:DescribeLoadBalancerAttributes": addDefaults(map[string]string{"access_logs.s3.enabled": "false"}),
	}
}

// on makes a step for a call that names a balancer. moto answers for unknown ones.
func (n *network) on(serve func(*networkBalancer, *request, handler) reply) step {
	return func(r *request, next handler) reply {
		if b := n.balancers[r.get("LoadBalancerArn")]; b != nil {
			return serve(b, r, next)
		}
		return next(r)
	}
}

func (n *network) createBalancer(r *request, next handler) reply {
	for arn, b := range n.balancers {
		if b.name != r.get("Name") {
			continue
		}
		if b.settings != r.settings() {
			return r.fail("DuplicateLoadBalancerName", "Another load balancer is named %s.", b.name)
		}
		found := n.moto(r.another("elbv2:DescribeLoadBalancers", "LoadBalancerArns.member.1", arn)).result()
		n.describeBalancers(r, found)
		return r.succeed(found.find("LoadBalancers"))
	}
	b := &networkBalancer{name: r.get("Name"), settings: r.settings(), hasGroups: r.Params.Has("SecurityGroups.member.1")}
	if refusal := n.move(b, r); refusal != nil {
		return *refusal
	}
	r.Params.Set("Scheme", cmp.Or(r.get("Scheme"), "internet-facing"))
	answer := next(r)
	if answer.ok() {
		n.balancers[answer.result().text("LoadBalancers", "member", "LoadBalancerArn")] = b
		n.describeBalancers(r, answer.result())
	}
	return answer
}

// move gives a balancer the subnets, addresses and address type of a request.
func (n *network) move(b *networkBalancer, r *request) (refusal *reply) {
	mapped := r.list("SubnetMappings.member.%d.SubnetId")
	placed, refusal := place(n.moto, r, append(r.list("Subnets.member.%d"), mapped...))
	if refusal != nil {
		return refusal
	}
	if len(placed) == 0 {
		return new(r.fail("ValidationError", "At least one subnet must be specified."))
	}
	if refusal := b.setFamilies(r, placed); refusal != nil {
		return refusal
	}
	b.placed, b.addresses = placed, map[string]*element{}
	for i, subnet := range mapped {
		address := branch("member")
		for _, field := range []string{"AllocationId", "PrivateIPv4Address", "IPv6Address"} {
			if value := r.get(fmt.Sprintf("SubnetMappings.member.%d.%s", i+1, field)); value != "" {
				address.add(leaf(field, value))
				b.addresses[subnet] = address
			}
		}
	}
	return nil
}

func (b *networkBalancer) setFamilies(r *request, placed []placement) (refusal *reply) {
	dualStack := r.get("IpAddressType") == "dualstack" || b.dualStack && !r.Params.Has("IpAddressType")
	if dualStack && slices.ContainsFunc(placed, func(p placement) bool { return !p.hasIPv6 }) {
		return new(r.fail("ValidationError", "Every subnet of a dualstack load balancer must have an IPv6 range."))
	}
	b.dualStack = dualStack
	return nil
}

// setSubnets does without moto, which demands two zones.
func (n *network) setSubnets(b *networkBalancer, r *request, next handler) reply {
	if refusal := n.move(b, r); refusal != nil {
		return *refusal
	}
	if kind := r.get("IpAddressType"); kind != "" {
		next(r.another("elbv2:SetIpAddressType", "LoadBalancerArn", r.get("LoadBalancerArn"), "IpAddressType", kind))
	}
	return r.succeed(b.zones())
}

func setAddressType(b *networkBalancer, r *request, next handler) reply {
	if refusal := b.setFamilies(r, b.placed); refusal != nil {
		return *refusal
	}
	return next(r)
}

func setGroups(b *networkBalancer, r *request, next handler) reply {
	if !b.hasGroups {
		return r.fail("InvalidConfigurationRequest", "A load balancer that was made without security groups cannot have any.")
	}
	return next(r)
}

func modifyAttributes(b *networkBalancer, r *request, next handler) reply {
	answer := next(r)
	for _, attribute := range answer.result().items("Attributes") {
		if attribute.text("Key") == "deletion_protection.enabled" {
			b.protected = attribute.text("Value") == "true"
		}
	}
	return answer
}

func (n *network) deleteBalancer(b *networkBalancer, r *request, next handler) reply {
	if b.protected {
		return r.fail("OperationNotPermitted", "The load balancer %s has deletion protection.", b.name)
	}
	arn := r.get("LoadBalancerArn")
	delete(n.balancers, arn)
	maps.DeleteFunc(n.listeners, func(_ string, l *listener) bool { return l.balancer == arn })
	return next(r)
}

func (n *network) describeBalancers(r *request, result *element) {
	for _, described := range result.items("LoadBalancers") {
		arn := described.text("LoadBalancerArn")
		b := n.balancers[arn]
		described.put(b.zones())
		// As in AWS, a second balancer of one name has another address.
		described.put(leaf("DNSName", fmt.Sprintf("%s-%s.elb.%s.amazonaws.com", b.name, path.Base(arn), r.region)))
	}
}

func (b *networkBalancer) zones() *element {
	zones := branch("AvailabilityZones")
	for _, p := range b.placed {
		addresses := branch("LoadBalancerAddresses")
		if address, ok := b.addresses[p.subnet]; ok {
			addresses.add(address)
		}
		zones.add(branch("member", leaf("ZoneName", p.zone), leaf("SubnetId", p.subnet), addresses))
	}
	return zones
}
