package balancer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

func (d *decider) decideNetwork() error {
	b := d.seen.balancer
	if b != nil && b.network.State != nil && b.network.State.Code == elbv2types.LoadBalancerStateEnumFailed {
		return fmt.Errorf("AWS could not set the balancer up (%s): mend that, and delete balancer %s to have it made again", aws.ToString(b.network.State.Reason), b.name)
	}
	placed, err := d.placeNetwork()
	if err != nil {
		return err
	}
	if err := d.decideFamilies(d.obstacleToIPv6()); err != nil {
		return err
	}
	source, err := d.decideNetworkGroups()
	if err != nil {
		return err
	}
	// A rule has no tags, so it must not exist before the balancer whose tags lead to it.
	if b == nil {
		d.createNetwork(placed.mappings)
	}
	revokeStale := d.admitNetwork(source, placed)
	if b != nil {
		d.reshapeNetwork(placed.mappings)
	}
	unused, err := d.setNetworkListeners()
	if err != nil {
		return err
	}
	// A target group is the record of the ports whose rules may be stale, so it outlasts them.
	revokeStale()
	for _, g := range unused {
		d.deleteTargetGroup(g)
	}
	d.setNetworkAttributes()
	if b != nil {
		d.decideBalancerTags()
	}
	d.dropOwnGroup()
	return nil
}

func (d *decider) obstacleToIPv6() string {
	lacking := slices.DeleteFunc(slices.Clone(d.subnets), func(s subnet) bool { return s.ipv6 })
	switch b := d.seen.balancer; {
	case len(lacking) > 0:
		return "there is no IPv6 range in " + brief(subnetIDs(lacking)) + ": add one, or choose other subnets"
	case d.hasUDP():
		return "UDP ports are carried over IPv4 only: move them to another Service"
	case b != nil && len(b.groups) == 0 && (len(d.ranges) > 0 || d.ipv6Only):
		// IPv6 clients reach the Nodes from the balancer's own addresses.
		return "without a security group it could not hold IPv6 clients to the source ranges, and it cannot gain one: make a new Service"
	}
	return ""
}

// decideNetworkGroups returns the group by which the Nodes admit the balancer, if they do so
// by a group. A network balancer has groups from its creation or never.
func (d *decider) decideNetworkGroups() (source string, err error) {
	b, main := d.seen.balancer, ""
	// With unreadable tags, a dual-stack balancer of ours that has the user's groups looks
	// adopted. The official provider would have written client rules for it.
	ours := !d.adopted || d.dualStack && len(d.Groups) > 0 && sameSet(d.Groups, b.groups) && !slices.ContainsFunc(d.seen.groups, func(g *group) bool {
		return slices.ContainsFunc(g.rules, func(r rule) bool { return r.description == clientDescription+d.name })
	})
	managed := d.config.ManagedNetworkGroups || d.dualStack && ours
	if b != nil {
		own := d.seen.ownGroup(d.owner, d.Kind)
		managed = len(b.groups) > 0 && (managed || own != nil && d.marks(own.tags))
		d.groups = b.groups
	}
	if managed {
		if main, err = d.decideGroups(); err != nil {
			return "", err
		}
	} else if !sameSet(d.Groups, d.groups) && len(d.Groups) > 0 {
		d.notice(false, "%ssecurity-groups is not applied: a network balancer takes groups only if it was made with NLBSecurityGroupMode = Managed in the cloud config", annotation.Prefix)
	}
	if managed && ours && (d.dualStack || d.config.SharedNodeRule && len(d.Groups) == 0) {
		return main, nil
	}
	return "", nil
}

// admitNetwork decides the Nodes' rules.
func (d *decider) admitNetwork(source string, placed placement) (revokeStale func()) {
	if source != "" {
		return d.admitToNodes(d.ruleFrom(source), nil)
	}
	wanted := d.clientRules()
	health := d.healthRules(d.subnets)
	isHealth := func(r rule) bool { return strings.HasPrefix(r.description, healthDescription) }
	switch {
	case d.probesNeedNoRule():
		// The official provider leaves such rules. They go if the probe is now leaving their port.
		return d.admitToNodes(wanted, func(r rule) bool {
			return d.adopted && isHealth(r) && !slices.ContainsFunc(d.seen.targetGroups, func(g *targetGroup) bool {
				return d.seen.attached(g) && g.nodePort != r.from && probePort(g.probe, g.nodePort) == r.from
			})
		})
	case placed.held:
		// The official provider may have written these rules for the subnets that it ignored.
		probed := func(r rule) bool {
			return isHealth(r) && slices.ContainsFunc(health, func(h rule) bool { return h.from == r.from })
		}
		if groups, _ := d.seen.nodeGroups(d.cluster); !slices.ContainsFunc(groups, func(g *group) bool { return !slices.ContainsFunc(g.rules, probed) }) {
			return d.admitToNodes(wanted, probed)
		}
	}
	return d.admitToNodes(slices.Concat(wanted, health), nil)
}

func (d *decider) addressType() elbv2types.IpAddressType {
	if d.dualStack {
		return elbv2types.IpAddressTypeDualstack
	}
	return elbv2types.IpAddressTypeIpv4
}

// balancerARN is the balancer's name until it exists.
func (d *decider) balancerARN() string {
	if d.seen.balancer != nil {
		return d.seen.balancer.id
	}
	return d.name
}

func (d *decider) createNetwork(mappings []elbv2types.SubnetMapping) {
	input := elbv2.CreateLoadBalancerInput{
		Name: &d.name, Type: elbv2types.LoadBalancerTypeEnumNetwork, Scheme: elbv2types.LoadBalancerSchemeEnumInternetFacing,
		IpAddressType: d.addressType(), SubnetMappings: mappings, Tags: networkTags(d.balancerTags()),
	}
	if d.Internal {
		input.Scheme = elbv2types.LoadBalancerSchemeEnumInternal
	}
	d.add(step{Summary: "create network balancer " + d.name, New: d.newBalancerText() + fixedAddressesText(mappings)}, func(ctx context.Context, r *run) error {
		return r.create(d.name, func() (string, error) {
			input.SecurityGroups = r.allIDs(d.groups)
			reply, err := r.Network.CreateLoadBalancer(ctx, &input)
			if err != nil || len(reply.LoadBalancers) == 0 {
				return "", err
			}
			r.hostname = aws.ToString(reply.LoadBalancers[0].DNSName)
			return aws.ToString(reply.LoadBalancers[0].LoadBalancerArn), nil
		})
	})
}

// reshapeNetwork has a balancer dual-stack only while all of its subnets are.
func (d *decider) reshapeNetwork(mappings []elbv2types.SubnetMapping) {
	b := d.seen.balancer
	setAddressType := func() {
		s := step{Summary: "make the balancer " + string(d.addressType()), Old: familiesText(b.dualStack()), New: familiesText(d.dualStack), Destructive: !d.dualStack}
		d.addOptional("elasticloadbalancing:SetIpAddressType", s, func(ctx context.Context, r *run) error {
			return errOf(r.Network.SetIpAddressType(ctx, &elbv2.SetIpAddressTypeInput{LoadBalancerArn: &b.id, IpAddressType: d.addressType()}))
		})
	}
	if !sameSet(d.groups, b.groups) {
		// The changes after this one rely on it, so a denial must stop them.
		d.add(d.regrouping(), func(ctx context.Context, r *run) error {
			return errOf(r.Network.SetSecurityGroups(ctx, &elbv2.SetSecurityGroupsInput{LoadBalancerArn: &b.id, SecurityGroups: r.allIDs(d.groups)}))
		})
	}
	if b.dualStack() && !d.dualStack {
		setAddressType()
	}
	if ids := subnetIDs(d.subnets); !sameSet(ids, b.subnets) {
		d.addOptional("elasticloadbalancing:SetSubnets", replacing("put the balancer in "+brief(ids), b.subnets, ids), func(ctx context.Context, r *run) error {
			return errOf(r.Network.SetSubnets(ctx, &elbv2.SetSubnetsInput{LoadBalancerArn: &b.id, SubnetMappings: mappings}))
		}, func(r *run) { r.stayedPut = true })
	}
	if !b.dualStack() && d.dualStack {
		setAddressType()
	}
}

func (d *decider) setNetworkAttributes() {
	wanted := map[string]string{"load_balancing.cross_zone.enabled": strconv.FormatBool(d.CrossZone)}
	if !d.AccessLog || d.LogBucket != "" {
		wanted["access_logs.s3.enabled"] = strconv.FormatBool(d.AccessLog)
	}
	if d.AccessLog && d.LogBucket != "" {
		wanted["access_logs.s3.bucket"], wanted["access_logs.s3.prefix"] = d.LogBucket, d.LogPrefix
	}
	maps.DeleteFunc(wanted, func(key, value string) bool {
		seen, reported := d.seen.networkAttributes[key]
		return seen == value || !reported && value == "false"
	})
	if len(wanted) == 0 {
		return
	}
	keys := slices.Sorted(maps.Keys(wanted))
	d.add(step{Summary: "set the balancer's " + brief(keys), Old: pairsText(d.seen.networkAttributes, keys), New: pairsText(wanted, keys)}, func(ctx context.Context, r *run) error {
		input := &elbv2.ModifyLoadBalancerAttributesInput{LoadBalancerArn: new(r.id(d.balancerARN()))}
		for _, key := range keys {
			input.Attributes = append(input.Attributes, elbv2types.LoadBalancerAttribute{Key: &key, Value: new(wanted[key])})
		}
		return errOf(r.Network.ModifyLoadBalancerAttributes(ctx, input))
	})
}
