package balancer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

func (o *observed) targetGroup(arn string) *targetGroup {
	return first(o.targetGroups, func(g *targetGroup) bool { return g.arn == arn })
}

// attached reports whether the Service's balancer forwards to a target group. It goes by the
// name in the ARN, which a group may show for a while after the balancer has gone.
func (o *observed) attached(g *targetGroup) bool {
	return slices.ContainsFunc(g.balancers, func(arn string) bool { return strings.Contains(arn, "/"+o.name+"/") }) ||
		slices.ContainsFunc(o.listeners, func(l listener) bool { return l.targetGroup == g.arn })
}

// owns reports whether a target group was provably made for the Service. A user's own that
// is attached to the balancer is not, and neither is one that another balancer has.
func (o *observed) owns(service owner, g *targetGroup) bool {
	tags, attached := o.tags[g.arn], o.attached(g)
	switch _, marked := tags[serviceUIDTag]; {
	case !attached && len(g.balancers) > 0:
		return false
	case marked:
		return service.marks(tags)
	case attached && strings.HasPrefix(g.name, service.namePrefix()):
		return true
	case o.tags == nil:
		return attached && strings.HasPrefix(g.name, "k8s-") || service.named(g)
	}
	return service.cluster.Uses(tags) && tags[serviceNameTag] == service.service.String()
}

// decideTargetGroup returns the ARN of a port's group, or its name if it is yet to be made.
func (d *decider) decideTargetGroup(p port, shape groupShape, inUse string) (string, error) {
	fits := func(g *targetGroup) bool {
		return g != nil && g.groupShape == shape && (!d.replaceProbes || g.probe.Protocol == d.probe.Protocol && g.probe.Interval == d.probe.Interval)
	}
	g := d.seen.targetGroup(inUse)
	if !fits(g) {
		g = first(d.seen.targetGroups, func(g *targetGroup) bool { return fits(g) && d.seen.owns(d.owner, g) })
	}
	if g != nil {
		d.setProbe(g)
		if d.seen.owns(d.owner, g) {
			d.setNetworkTags(g.arn, g.name)
		}
	} else {
		names := without(append([]string{d.targetGroupName(p.number, shape, d.probe.Protocol, d.probe.Interval)}, d.spareTargetGroupNames(shape)...), d.seen.takenNames)
		if len(names) == 0 {
			return "", fmt.Errorf("every name for the target group of port %d is taken: delete the unused ones that begin with %s", p.number, d.namePrefix())
		}
		g = &targetGroup{groupShape: shape, arn: names[0], name: names[0]}
		d.createTargetGroup(g)
	}
	d.setGroupAttributes(g)
	d.setNetworkTargets(g, d.seen.targets[g.arn], d.seen.backends)
	return g.arn, nil
}

func (d *decider) createTargetGroup(g *targetGroup) {
	p := d.probe
	if d.adopted {
		p.Timeout = min(defaultTimeout(d.Kind, p.Protocol), p.Interval-1)
	}
	input := elbv2.CreateTargetGroupInput{
		Name: &g.name, Port: &g.nodePort, Protocol: elbv2types.ProtocolEnum(g.protocol), TargetType: elbv2types.TargetTypeEnumInstance,
		HealthCheckProtocol: elbv2types.ProtocolEnum(p.Protocol), HealthCheckPort: &p.Port, HealthCheckPath: orNil(p.Path),
		HealthCheckIntervalSeconds: &p.Interval, HealthCheckTimeoutSeconds: &p.Timeout, HealthyThresholdCount: &p.Healthy, UnhealthyThresholdCount: &p.Unhealthy,
		Tags: networkTags(d.balancerTags()),
	}
	if g.ipv6 {
		input.IpAddressType = elbv2types.TargetGroupIpAddressTypeEnumIpv6
	}
	d.add(step{Summary: "create target group " + g.name, New: g.text() + "; health check " + probeText(p)}, func(ctx context.Context, r *run) error {
		return r.create(g.name, func() (string, error) {
			input.VpcId = &r.VPC
			reply, err := r.Network.CreateTargetGroup(ctx, &input)
			if err != nil || len(reply.TargetGroups) == 0 {
				return "", err
			}
			// AWS answers a repeated create with the group that has the name, whoever made it.
			made := reply.TargetGroups[0]
			if len(without(made.LoadBalancerArns, []string{r.id(d.balancerARN())})) > 0 {
				return "", api.NewRetryError("another balancer's target group has the name, and AWS does not list it yet", lagRetry)
			}
			return aws.ToString(made.TargetGroupArn), nil
		})
	})
}

// setProbe edits in place: a new group would take no traffic until its targets have passed.
func (d *decider) setProbe(g *targetGroup) {
	p, seen := d.probe, g.probe
	if probePort(p, g.nodePort) == probePort(seen, g.nodePort) {
		p.Port = seen.Port
	}
	reshaped := p.Protocol != seen.Protocol || p.Interval != seen.Interval
	if d.adopted {
		if p.Timeout = seen.Timeout; reshaped {
			p.Timeout = min(defaultTimeout(d.Kind, p.Protocol), p.Interval-1)
		}
		if d.Probe.Timeout != 0 && d.Probe.Timeout != p.Timeout {
			d.hold(annotation.Prefix + "healthcheck-timeout")
		}
		if !reshaped && p.Healthy == seen.Healthy && p.Unhealthy != seen.Unhealthy {
			p.Unhealthy = seen.Unhealthy
			d.hold(annotation.Prefix + "healthcheck-unhealthy-threshold")
		}
	}
	if p == seen {
		return
	}
	d.add(step{Summary: "set the health check of " + g.name, Old: probeText(seen), New: probeText(p)}, func(ctx context.Context, r *run) error {
		_, err := r.Network.ModifyTargetGroup(ctx, &elbv2.ModifyTargetGroupInput{
			TargetGroupArn: &g.arn, HealthCheckProtocol: elbv2types.ProtocolEnum(p.Protocol), HealthCheckPort: orNil(p.Port), HealthCheckPath: orNil(p.Path),
			HealthCheckIntervalSeconds: &p.Interval, HealthCheckTimeoutSeconds: orNil(p.Timeout), HealthyThresholdCount: &p.Healthy, UnhealthyThresholdCount: &p.Unhealthy,
		})
		if reshaped && account.Is(err, "InvalidConfigurationRequest", "ValidationError") {
			return fmt.Errorf("%w: %w", errProbeIsFixed, err)
		}
		return err
	})
}

func (d *decider) setGroupAttributes(g *targetGroup) {
	seen, read := d.seen.groupAttributes[g.arn]
	if off := d.seen.groupAttributesOff; off != nil && !read && g.arn != g.name {
		d.notice(false, "%starget-group-attributes cannot be checked: %v", annotation.Prefix, off)
		return
	}
	have := map[string]string{annotation.PreserveClientIP: "true", annotation.ProxyProtocolV2: "false"}
	maps.Copy(have, seen)
	var (
		keys      []string
		differing []elbv2types.TargetGroupAttribute
	)
	for _, key := range slices.Sorted(maps.Keys(d.TargetGroupAttributes)) {
		if value := d.TargetGroupAttributes[key]; value != have[key] {
			keys, differing = append(keys, key), append(differing, elbv2types.TargetGroupAttribute{Key: &key, Value: &value})
		}
	}
	if len(keys) > 0 {
		s := step{Summary: fmt.Sprintf("set %s on %s", brief(keys), g.name), Old: pairsText(have, keys), New: pairsText(d.TargetGroupAttributes, keys)}
		d.addOptional("elasticloadbalancing:ModifyTargetGroupAttributes", s, func(ctx context.Context, r *run) error {
			return errOf(r.Network.ModifyTargetGroupAttributes(ctx, &elbv2.ModifyTargetGroupAttributesInput{TargetGroupArn: new(r.id(g.arn)), Attributes: differing}))
		})
	}
}

func (p *plan) deleteTargetGroup(g *targetGroup) {
	p.add(step{Summary: "delete target group " + g.name, Old: g.text(), Destructive: true}, func(ctx context.Context, r *run) error {
		_, err := r.Network.DeleteTargetGroup(ctx, &elbv2.DeleteTargetGroupInput{TargetGroupArn: &g.arn})
		if account.Is(err, "ResourceInUse") {
			return api.NewRetryError("a listener still uses it", inUseRetry)
		}
		return unless(err, "TargetGroupNotFound")
	})
}
