package balancer

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// defaultTLSPolicy is what the API gives a new listener. One that turns to TLS must name a policy.
const defaultTLSPolicy = "ELBSecurityPolicy-2016-08"

func (l listener) String() string { return fmt.Sprintf("%s/%d", l.protocol, l.port) }

// listenerFor returns a port's listener, less its target group, and the shape of that group.
func (d *decider) listenerFor(s *annotation.Settings, p port) (listener, groupShape) {
	l, shape := listener{port: p.number, protocol: p.protocol}, groupShape{p.nodePort, p.protocol, d.dualStack && d.ipv6Only}
	if endsTLS(s, p) {
		l.protocol, l.certificate, l.policy = "TLS", s.Certificate, s.TLSPolicy
		if s.BackendProtocol == "ssl" {
			shape.protocol = "TLS"
		}
	}
	return l, shape
}

func (o *observed) listenerOn(port int32) (listener, bool) {
	i := slices.IndexFunc(o.listeners, func(l listener) bool { return l.port == port })
	if i < 0 {
		return listener{}, false
	}
	return o.listeners[i], true
}

// setNetworkListeners fills a target group before a listener forwards to it. It returns the
// Service's target groups that no listener will use.
func (d *decider) setNetworkListeners() (unused []*targetGroup, err error) {
	settings := d.reading(func(p port) bool {
		ours, ourShape := d.listenerFor(&d.Settings, p)
		official, officialShape := d.listenerFor(&d.Official, p)
		seen, _ := d.seen.listenerOn(p.number)
		g := d.seen.targetGroup(seen.targetGroup)
		return (ours != official || ourShape != officialShape) && seen.protocol == official.protocol && g != nil && g.groupShape == officialShape
	})
	stale := slices.DeleteFunc(slices.Clone(d.seen.listeners), func(l listener) bool {
		return slices.ContainsFunc(d.ports, func(p port) bool { return p.number == l.port })
	})
	var used []string
	for _, p := range d.ports {
		wanted, shape := d.listenerFor(settings, p)
		seen, exists := d.seen.listenerOn(p.number)
		if !exists && len(stale) > 0 {
			// Moving a listener costs one call, and needs no room under the quota.
			seen, exists, stale = stale[0], true, stale[1:]
		}
		if wanted.targetGroup, err = d.decideTargetGroup(p, shape, seen.targetGroup); err != nil {
			return nil, err
		}
		used = append(used, wanted.targetGroup)
		if !exists {
			s := step{Summary: "add the listener " + wanted.String(), New: d.seen.listenerText(wanted)}
			d.add(s, func(ctx context.Context, r *run) error { return d.createListener(ctx, r, wanted) })
			continue
		}
		d.setNetworkTags(seen.arn, "the listener "+seen.String())
		if wanted.arn = seen.arn; wanted.protocol == "TLS" && seen.protocol == "TLS" {
			wanted.policy = cmp.Or(wanted.policy, seen.policy)
		} else if wanted.protocol == "TLS" {
			wanted.policy = cmp.Or(wanted.policy, defaultTLSPolicy)
		}
		if wanted != seen {
			d.changeListener(seen, wanted)
		}
	}
	for _, l := range stale {
		s := step{Summary: "remove the listener " + l.String(), Old: d.seen.listenerText(l), Destructive: true}
		d.add(s, func(ctx context.Context, r *run) error { return r.deleteListener(ctx, l) })
	}
	return slices.DeleteFunc(slices.Clone(d.seen.targetGroups), func(g *targetGroup) bool {
		// One that the official provider left behind stays until the Service goes.
		return slices.Contains(used, g.arn) || !d.seen.owns(d.owner, g) || d.adopted && !d.seen.attached(g) && !d.marks(d.seen.tags[g.arn])
	}), nil
}

func (l listener) certificates() []elbv2types.Certificate {
	if l.certificate == "" {
		return nil
	}
	return []elbv2types.Certificate{{CertificateArn: &l.certificate}}
}

func (r *run) forwardTo(targetGroup string) []elbv2types.Action {
	return []elbv2types.Action{{Type: elbv2types.ActionTypeEnumForward, TargetGroupArn: new(r.id(targetGroup))}}
}

func (d *decider) createListener(ctx context.Context, r *run, l listener) error {
	return errOf(r.Network.CreateListener(ctx, &elbv2.CreateListenerInput{
		LoadBalancerArn: new(r.id(d.balancerARN())), Port: &l.port, Protocol: elbv2types.ProtocolEnum(l.protocol),
		Certificates: l.certificates(), SslPolicy: orNil(l.policy), DefaultActions: r.forwardTo(l.targetGroup), Tags: networkTags(d.balancerTags()),
	}))
}

func (r *run) deleteListener(ctx context.Context, l listener) error {
	return unless(errOf(r.Network.DeleteListener(ctx, &elbv2.DeleteListenerInput{ListenerArn: &l.arn})), "ListenerNotFound")
}

func (d *decider) changeListener(seen, wanted listener) {
	// Another target group takes no traffic until its targets have passed their checks.
	s := step{Summary: "update the listener " + wanted.String(), Old: d.seen.listenerText(seen), New: d.seen.listenerText(wanted), Destructive: seen.targetGroup != wanted.targetGroup}
	if seen.String() != wanted.String() {
		s.Summary, s.Destructive = fmt.Sprintf("change the listener %s to %s", seen, wanted), true
	}
	d.add(s, func(ctx context.Context, r *run) error {
		_, err := r.Network.ModifyListener(ctx, &elbv2.ModifyListenerInput{
			ListenerArn: &seen.arn, Port: &wanted.port, Protocol: elbv2types.ProtocolEnum(wanted.protocol),
			Certificates: wanted.certificates(), SslPolicy: orNil(wanted.policy), DefaultActions: r.forwardTo(wanted.targetGroup),
		})
		if !account.Is(err, "UnsupportedProtocol") {
			return err
		}
		return replace(
			func() error { return r.deleteListener(ctx, seen) },
			func() error { return d.createListener(ctx, r, wanted) },
			func() error { return d.createListener(ctx, r, seen) })
	})
}
