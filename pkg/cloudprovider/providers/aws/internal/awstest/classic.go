package awstest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// classic keeps what moto forgets about classic balancers.
type classic struct {
	moto      handler
	balancers map[string]*classicBalancer
}

type classicBalancer struct {
	settings, dnsName string
	// firstTarget is probed until a health check is configured.
	firstTarget string
	placed      []placement
	// instanceProtocols are by the listener's own port.
	instanceProtocols map[string]string
	// backendPolicies are by instance port.
	backendPolicies map[string][]string
}

func newClassic(moto handler) *classic {
	return &classic{moto: moto, balancers: map[string]*classicBalancer{}}
}

func (c *classic) layer() layer {
	return layer{
		"elb:CreateLoadBalancer":    c.create,
		"elb:DescribeLoadBalancers": after(c.describe),
		"elb:DeleteLoadBalancer":    after(func(r *request, _ *element) { delete(c.balancers, r.get("LoadBalancerName")) }),
		everyAction:                 c.use,
	}
}

func (c *classic) create(r *request, next handler) reply {
	name := r.get("LoadBalancerName")
	if b := c.balancers[name]; b != nil && b.settings == r.settings() {
		return r.succeed(leaf("DNSName", b.dnsName))
	}
	placed, refusal := place(c.moto, r, r.list("Subnets.member.%d"))
	if refusal != nil {
		return *refusal
	}
	answer := next(r)
	if answer.ok() {
		c.balancers[name] = &classicBalancer{
			settings: r.settings(), dnsName: answer.result().text("DNSName"), placed: placed,
			firstTarget:       "TCP:" + r.get("Listeners.member.1.InstancePort"),
			instanceProtocols: instanceProtocols(r), backendPolicies: map[string][]string{},
		}
	}
	return answer
}

func instanceProtocols(r *request) map[string]string {
	protocols := map[string]string{}
	for i, port := range r.list("Listeners.member.%d.LoadBalancerPort") {
		field := func(name string) string {
			return strings.ToUpper(r.get(fmt.Sprintf("Listeners.member.%d.%s", i+1, name)))
		}
		usual := "TCP"
		if strings.HasPrefix(field("Protocol"), "HTTP") {
			usual = "HTTP"
		}
		protocols[port] = cmp.Or(field("InstanceProtocol"), usual)
	}
	return protocols
}

// use serves the calls on a balancer that must exist.
func (c *classic) use(r *request, next handler) reply {
	if r.service() != "elb" || !r.Params.Has("LoadBalancerName") {
		return next(r)
	}
	b := c.balancers[r.get("LoadBalancerName")]
	if b == nil {
		return r.fail("LoadBalancerNotFound", "There is no load balancer named %s.", r.get("LoadBalancerName"))
	}
	switch r.operation() {
	case "CreateLoadBalancerListeners":
		return b.addListeners(r, next)
	case "DeleteLoadBalancerListeners":
		return b.deleteListeners(r, next)
	case "AttachLoadBalancerToSubnets":
		return c.attach(b, r, next)
	case "DetachLoadBalancerFromSubnets":
		b.placed = slices.DeleteFunc(b.placed, func(p placement) bool { return slices.Contains(r.list("Subnets.member.%d"), p.subnet) })
	case "SetLoadBalancerPoliciesForBackendServer":
		return c.setBackendPolicies(b, r)
	}
	return next(r)
}

func (b *classicBalancer) addListeners(r *request, next handler) reply {
	added := instanceProtocols(r)
	for port, protocol := range added {
		if old, ok := b.instanceProtocols[port]; ok && old != protocol {
			return r.fail("DuplicateListener", "Port %s already has another listener.", port)
		}
	}
	answer := next(r)
	if answer.ok() {
		maps.Copy(b.instanceProtocols, added)
	}
	return answer
}

// deleteListeners goes port by port. Given several, moto doubles the listeners.
func (b *classicBalancer) deleteListeners(r *request, next handler) reply {
	for _, port := range r.list("LoadBalancerPorts.member.%d") {
		if answer := next(r.another(r.Action, "LoadBalancerName", r.get("LoadBalancerName"), "LoadBalancerPorts.member.1", port)); !answer.ok() {
			return answer
		}
		delete(b.instanceProtocols, port)
	}
	return r.succeed()
}

func (c *classic) attach(b *classicBalancer, r *request, next handler) reply {
	subnets := r.list("Subnets.member.%d")
	for _, p := range b.placed {
		if !slices.Contains(subnets, p.subnet) {
			subnets = append(subnets, p.subnet)
		}
	}
	placed, refusal := place(c.moto, r, subnets)
	if refusal != nil {
		return *refusal
	}
	b.placed = placed
	return next(r)
}

func (c *classic) setBackendPolicies(b *classicBalancer, r *request) reply {
	names := r.list("PolicyNames.member.%d")
	if len(names) == 0 {
		delete(b.backendPolicies, r.get("InstancePort"))
		return r.succeed()
	}
	lookUp := r.another("elb:DescribeLoadBalancerPolicies", "LoadBalancerName", r.get("LoadBalancerName"))
	lookUp.setList("PolicyNames.member.%d", names)
	if answer := c.moto(lookUp); !answer.ok() {
		return answer
	}
	b.backendPolicies[r.get("InstancePort")] = names
	return r.succeed()
}

func (c *classic) describe(_ *request, result *element) {
	for _, described := range result.items("LoadBalancerDescriptions") {
		b := c.balancers[described.text("LoadBalancerName")]
		if b == nil {
			continue
		}
		for _, description := range described.items("ListenerDescriptions") {
			listener := description.find("Listener")
			listener.put(leaf("InstanceProtocol", b.instanceProtocols[listener.text("LoadBalancerPort")]))
		}
		if described.text("HealthCheck", "Target") == "" {
			described.put(branch("HealthCheck",
				leaf("Target", b.firstTarget), leaf("Interval", "30"), leaf("Timeout", "5"), leaf("HealthyThreshold", "10"), leaf("UnhealthyThreshold", "2")))
		}
		backends := branch("BackendServerDescriptions")
		for _, port := range slices.Sorted(maps.Keys(b.backendPolicies)) {
			backends.add(branch("member", leaf("InstancePort", port), leaves("PolicyNames", "member", b.backendPolicies[port])))
		}
		described.put(backends)
		zones := branch("AvailabilityZones")
		for _, p := range b.placed {
			zones.add(leaf("member", p.zone))
		}
		described.put(zones)
		// moto lists an instance once for each registration.
		seen := map[string]bool{}
		described.find("Instances").prune(func(instance *element) bool {
			id := instance.text("InstanceId")
			repeated := seen[id]
			seen[id] = true
			return repeated
		})
	}
}
