package awstest

import (
	"cmp"
	"slices"
)

// listener is a network balancer's. moto can change only its port and target group.
type listener struct {
	balancer, port, protocol string
	certificate, policy      string
	targetGroup              string
}

func (n *network) listenerLayer() layer {
	return layer{
		"elbv2:CreateListener":    n.on(n.createListener),
		"elbv2:ModifyListener":    n.modifyListener,
		"elbv2:DescribeListeners": after(n.describeListeners),
		"elbv2:DeleteListener":    after(func(r *request, _ *element) { delete(n.listeners, r.get("ListenerArn")) }),
	}
}

// edited returns the listener with what the request sets.
func (l listener) edited(r *request) listener {
	l.port, l.protocol = cmp.Or(r.get("Port"), l.port), cmp.Or(r.get("Protocol"), l.protocol)
	l.targetGroup = cmp.Or(
		r.get("DefaultActions.member.1.TargetGroupArn"),
		r.get("DefaultActions.member.1.ForwardConfig.TargetGroups.member.1.TargetGroupArn"),
		l.targetGroup)
	if l.secure() {
		l.policy = cmp.Or(l.policy, "ELBSecurityPolicy-2016-08")
	} else {
		l.certificate, l.policy = "", ""
	}
	l.certificate = cmp.Or(r.get("Certificates.member.1.CertificateArn"), l.certificate)
	l.policy = cmp.Or(r.get("SslPolicy"), l.policy)
	return l
}

func (l listener) secure() bool { return l.protocol == "TLS" || l.protocol == "HTTPS" }

// checkListener refuses what cannot become the listener with that ARN.
func (n *network) checkListener(r *request, arn string, l listener) (refusal *reply) {
	for otherARN, other := range n.listeners {
		if otherARN != arn && other.balancer == l.balancer && other.port == l.port {
			return new(r.fail("DuplicateListener", "Port %s already has a listener.", l.port))
		}
	}
	suitable, restricted := map[string][]string{
		"TCP": {"TCP", "TCP_UDP"}, "TLS": {"TCP", "TLS"}, "UDP": {"UDP", "TCP_UDP"}, "TCP_UDP": {"TCP_UDP"},
	}[l.protocol]
	switch group := n.targetGroups[l.targetGroup]; {
	case l.secure() && l.certificate == "":
		return new(r.fail("ValidationError", "A %s listener needs a certificate.", l.protocol))
	case !l.secure() && l.certificate+l.policy != "":
		return new(r.fail("ValidationError", "A %s listener can have no certificate or security policy.", l.protocol))
	case l.targetGroup == "":
	case group == nil:
		return new(r.fail("TargetGroupNotFound", "The target group %s does not exist.", l.targetGroup))
	case restricted && !slices.Contains(suitable, group.protocol):
		return new(r.fail("IncompatibleProtocols", "A %s listener cannot forward to a %s target group.", l.protocol, group.protocol))
	}
	return nil
}

func (n *network) createListener(_ *networkBalancer, r *request, next handler) reply {
	wanted := listener{balancer: r.get("LoadBalancerArn")}.edited(r)
	for arn, l := range n.listeners {
		if *l == wanted {
			found := n.moto(r.another("elbv2:DescribeListeners", "ListenerArns.member.1", arn)).result()
			n.describeListeners(r, found)
			return r.succeed(found.find("Listeners"))
		}
	}
	if refusal := n.checkListener(r, "", wanted); refusal != nil {
		return *refusal
	}
	return n.keepListener(r, next(r), wanted)
}

func (n *network) modifyListener(r *request, next handler) reply {
	arn := r.get("ListenerArn")
	l := n.listeners[arn]
	if l == nil {
		return next(r)
	}
	wanted := l.edited(r)
	if refusal := n.checkListener(r, arn, wanted); refusal != nil {
		return *refusal
	}
	r.drop("Protocol")
	r.drop("Certificates")
	return n.keepListener(r, next(r), wanted)
}

func (n *network) keepListener(r *request, answer reply, l listener) reply {
	if answer.ok() {
		n.listeners[answer.result().text("Listeners", "member", "ListenerArn")] = &l
		n.describeListeners(r, answer.result())
	}
	return answer
}

func (n *network) describeListeners(_ *request, result *element) {
	for _, described := range result.items("Listeners") {
		l := n.listeners[described.text("ListenerArn")]
		described.put(leaf("Protocol", l.protocol))
		described.remove("Certificates")
		described.remove("SslPolicy")
		if l.secure() {
			described.add(branch("Certificates", branch("member", leaf("CertificateArn", l.certificate))))
			described.add(leaf("SslPolicy", l.policy))
		}
	}
}
