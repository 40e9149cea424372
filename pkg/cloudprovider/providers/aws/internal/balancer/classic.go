package balancer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

func (d *decider) decideClassic() error {
	current, err := d.seen.currentSubnets()
	if err != nil {
		return err
	}
	if d.adopted && d.seen.balancer.internal != d.Internal && len(d.Subnets) == 0 {
		// The official provider picked these for the scheme that the balancer does not have.
		d.subnets = current
	} else if d.subnets, err = d.wantedSubnets(current); err != nil {
		return err
	}
	d.warnOfUncoveredZones()
	if err := d.decideFamilies("a classic balancer has no IPv6: set " + annotation.Prefix + "type to nlb on a new Service"); err != nil {
		return err
	}
	main, err := d.decideGroups()
	if err != nil {
		return err
	}
	b, settings := d.seen.balancer, &d.Settings
	// A rule has no tags, so it must not exist before the balancer whose tags lead to it.
	if b == nil {
		d.createClassic()
	}
	revokeStale := d.admitToNodes(d.ruleFrom(main), nil)
	if b == nil {
		b = &balancer{name: d.name}
	} else {
		seen := classicListenersOf(b)
		for _, l := range seen {
			if strings.EqualFold(l.certificate, d.Certificate) {
				d.Certificate, d.Official.Certificate = l.certificate, l.certificate
			}
		}
		settings = d.reading(func(p port) bool {
			ours, official := classicListenerFor(&d.Settings, p), classicListenerFor(&d.Official, p)
			return ours != official && slices.Contains(seen, official)
		})
		if !sameSet(d.groups, b.groups) {
			d.add(d.regrouping(), func(ctx context.Context, r *run) error {
				return errOf(r.Classic.ApplySecurityGroupsToLoadBalancer(ctx, &elb.ApplySecurityGroupsToLoadBalancerInput{LoadBalancerName: &d.name, SecurityGroups: r.allIDs(d.groups)}))
			})
		}
		d.setClassicSubnets(current)
		d.setClassicListeners(settings, seen)
	}
	d.setClassicProbe(settings, b.classic.HealthCheck)
	d.setProxyPolicy(b)
	d.setTLSPolicy(settings, b)
	d.setClassicTargets(b, d.seen.backends)
	revokeStale()
	d.setClassicAttributes()
	if d.seen.balancer != nil {
		d.decideBalancerTags()
	}
	d.dropOwnGroup()
	return nil
}

func (d *decider) createClassic() {
	input := elb.CreateLoadBalancerInput{LoadBalancerName: &d.name, Subnets: subnetIDs(d.subnets), Tags: classicTags(d.balancerTags())}
	var listeners []classicListener
	for _, p := range d.ports {
		l := classicListenerFor(&d.Settings, p)
		listeners, input.Listeners = append(listeners, l), append(input.Listeners, l.forAPI())
	}
	if d.Internal {
		input.Scheme = new("internal")
	}
	d.add(step{Summary: "create classic balancer " + d.name, New: d.newBalancerText() + "; listeners " + classicListenersText(listeners...)}, func(ctx context.Context, r *run) error {
		return r.create(d.name, func() (string, error) {
			input.SecurityGroups = r.allIDs(d.groups)
			reply, err := r.Classic.CreateLoadBalancer(ctx, &input)
			if err != nil {
				return "", err
			}
			r.hostname = aws.ToString(reply.DNSName)
			r.memory.setTags(d.uid, d.Tags)
			return d.name, nil
		})
	})
}

// setClassicSubnets adds before it removes, except within a zone, which takes only one subnet.
func (d *decider) setClassicSubnets(current []subnet) {
	attach := func(ctx context.Context, r *run, ids ...string) error {
		return errOf(r.Classic.AttachLoadBalancerToSubnets(ctx, &elb.AttachLoadBalancerToSubnetsInput{LoadBalancerName: &d.name, Subnets: ids}))
	}
	detach := func(ctx context.Context, r *run, ids ...string) error {
		return errOf(r.Classic.DetachLoadBalancerFromSubnets(ctx, &elb.DetachLoadBalancerFromSubnetsInput{LoadBalancerName: &d.name, Subnets: ids}))
	}
	var (
		added   []string
		swaps   [][2]string
		removed = without(subnetIDs(current), subnetIDs(d.subnets))
	)
	for _, s := range d.subnets {
		if i := slices.IndexFunc(current, func(c subnet) bool { return c.zone == s.zone }); i < 0 {
			added = append(added, s.id)
		} else if old := current[i].id; old != s.id {
			swaps, removed = append(swaps, [2]string{old, s.id}), without(removed, []string{old})
		}
	}
	if len(added) > 0 {
		d.add(step{Summary: "attach the balancer to " + brief(added), New: unlessBrief(added)}, func(ctx context.Context, r *run) error { return attach(ctx, r, added...) })
	}
	for _, swap := range swaps {
		d.add(step{Summary: fmt.Sprintf("move the balancer from %s to %s", swap[0], swap[1]), Destructive: true}, func(ctx context.Context, r *run) error {
			return replace(
				func() error { return detach(ctx, r, swap[0]) },
				func() error { return attach(ctx, r, swap[1]) },
				func() error { return attach(ctx, r, swap[0]) })
		})
	}
	if len(removed) > 0 {
		d.add(step{Summary: "detach the balancer from " + brief(removed), Old: unlessBrief(removed), Destructive: true}, func(ctx context.Context, r *run) error {
			return detach(ctx, r, removed...)
		})
	}
}

// replace is for what cannot be changed in place. If AWS refuses the new one, the old one
// is put back, so that a bad annotation takes nothing down.
func replace(removeOld, addNew, restoreOld func() error) error {
	if err := removeOld(); err != nil {
		return err
	}
	err := addNew()
	if err != nil {
		if restoreErr := restoreOld(); restoreErr != nil {
			return errors.Join(err, fmt.Errorf("restoring the old one: %w", restoreErr))
		}
	}
	return err
}

func (d *decider) setClassicProbe(settings *annotation.Settings, seen *elbtypes.HealthCheck) {
	p := d.probe
	if p.Protocol == "" {
		p.Protocol = "TCP"
		if seen != nil && d.adopted && strings.HasPrefix(aws.ToString(seen.Target), "TCP:") {
			settings = &d.Official
		}
		if settings.BackendProtocol == "https" || settings.BackendProtocol == "ssl" {
			p.Protocol = "SSL"
		}
	}
	if shared := fmt.Sprint(d.config.SharedProbePort); d.adopted && d.config.SharedProbe && p.Port == annotation.TrafficPort &&
		seen != nil && strings.HasSuffix(aws.ToString(seen.Target), ":"+shared+p.Path) {
		p.Port = shared
		d.hold(annotation.Prefix + "healthcheck-port")
	}
	where := fmt.Sprint(probePort(p, d.ports[0].nodePort), p.Path)
	if seen != nil {
		protocol, seenWhere, _ := strings.Cut(aws.ToString(seen.Target), ":")
		if strings.EqualFold(protocol, p.Protocol) && seenWhere == where && aws.ToInt32(seen.Interval) == p.Interval && aws.ToInt32(seen.Timeout) == p.Timeout &&
			aws.ToInt32(seen.HealthyThreshold) == p.Healthy && aws.ToInt32(seen.UnhealthyThreshold) == p.Unhealthy {
			return
		}
	}
	target := p.Protocol + ":" + where
	s := step{Summary: "set the health check to " + target, New: checkText(target, p.Interval, p.Timeout, p.Healthy, p.Unhealthy)}
	if seen != nil && seen.Target != nil {
		s.Old = checkText(*seen.Target, aws.ToInt32(seen.Interval), aws.ToInt32(seen.Timeout), aws.ToInt32(seen.HealthyThreshold), aws.ToInt32(seen.UnhealthyThreshold))
	}
	d.add(s, func(ctx context.Context, r *run) error {
		return errOf(r.Classic.ConfigureHealthCheck(ctx, &elb.ConfigureHealthCheckInput{LoadBalancerName: &d.name, HealthCheck: &elbtypes.HealthCheck{
			Target: &target, Interval: &p.Interval, Timeout: &p.Timeout, HealthyThreshold: &p.Healthy, UnhealthyThreshold: &p.Unhealthy,
		}}))
	})
}
