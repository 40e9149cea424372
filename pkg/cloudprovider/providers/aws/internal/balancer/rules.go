package balancer

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

const anyProtocol = "-1"

// traffic is what EC2 tells two rules apart by.
type traffic struct {
	protocol string
	// from and to are ports, or an ICMP type and code.
	from, to int32
	// One of these is the source.
	cidr, group, prefixList string
}

// rule is an ingress rule with one source. EC2 merges them in its answers.
type rule struct {
	traffic
	description string
	// groupOwner is the account of a source group. A revoke must repeat it.
	groupOwner string
}

func portRule(protocol string, port int32, cidr, description string) rule {
	return rule{traffic: traffic{protocol: protocol, from: port, to: port, cidr: cidr}, description: description}
}

func groupRule(group, description string) rule {
	return rule{traffic: traffic{protocol: anyProtocol, group: group}, description: description}
}

// mtuRule admits the message that a packet was too big.
func mtuRule(cidr, description string) rule {
	if strings.Contains(cidr, ":") {
		return rule{traffic: traffic{protocol: "icmpv6", from: 2, to: 0, cidr: cidr}, description: description}
	}
	return rule{traffic: traffic{protocol: "icmp", from: 3, to: 4, cidr: cidr}, description: description}
}

func (t traffic) String() string {
	what := fmt.Sprintf("%s/%d", t.protocol, t.from)
	if t.protocol == anyProtocol {
		what = "all traffic"
	}
	return what + " from " + t.cidr + t.group + t.prefixList
}

func admits(rules []rule, t traffic) bool {
	return slices.ContainsFunc(rules, func(r rule) bool { return r.traffic == t })
}

// lacking returns the rules of a whose traffic b does not have, each once.
func lacking(a, b []rule) (missing []rule) {
	for _, r := range a {
		if !admits(b, r.traffic) && !admits(missing, r.traffic) {
			missing = append(missing, r)
		}
	}
	return missing
}

func rulesOf(permissions []ec2types.IpPermission) (rules []rule) {
	for _, p := range permissions {
		base := rule{traffic: traffic{protocol: strings.ToLower(aws.ToString(p.IpProtocol))}}
		if name, numbered := map[string]string{"1": "icmp", "6": "tcp", "17": "udp", "58": "icmpv6"}[base.protocol]; numbered {
			base.protocol = name
		}
		if base.protocol != anyProtocol {
			base.from, base.to = aws.ToInt32(p.FromPort), aws.ToInt32(p.ToPort)
		}
		add := func(cidr, group, groupOwner, prefixList, description *string) {
			r := base
			r.cidr, r.group, r.prefixList = aws.ToString(cidr), aws.ToString(group), aws.ToString(prefixList)
			r.groupOwner, r.description = aws.ToString(groupOwner), aws.ToString(description)
			rules = append(rules, r)
		}
		for _, source := range p.IpRanges {
			add(source.CidrIp, nil, nil, nil, source.Description)
		}
		for _, source := range p.Ipv6Ranges {
			add(source.CidrIpv6, nil, nil, nil, source.Description)
		}
		for _, source := range p.UserIdGroupPairs {
			add(nil, source.GroupId, source.UserId, nil, source.Description)
		}
		for _, source := range p.PrefixListIds {
			add(nil, nil, nil, source.PrefixListId, source.Description)
		}
	}
	return rules
}

// orNil leaves an empty value out of a request.
func orNil[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func (r *run) permissions(rules []rule) (permissions []ec2types.IpPermission) {
	for _, one := range rules {
		p, description := ec2types.IpPermission{IpProtocol: &one.protocol}, orNil(one.description)
		if one.protocol != anyProtocol {
			p.FromPort, p.ToPort = &one.from, &one.to
		}
		switch {
		case one.group != "":
			p.UserIdGroupPairs = []ec2types.UserIdGroupPair{{GroupId: new(r.id(one.group)), UserId: orNil(one.groupOwner), Description: description}}
		case one.prefixList != "":
			p.PrefixListIds = []ec2types.PrefixListId{{PrefixListId: &one.prefixList, Description: description}}
		case strings.Contains(one.cidr, ":"):
			p.Ipv6Ranges = []ec2types.Ipv6Range{{CidrIpv6: &one.cidr, Description: description}}
		default:
			p.IpRanges = []ec2types.IpRange{{CidrIp: &one.cidr, Description: description}}
		}
		permissions = append(permissions, p)
	}
	return permissions
}

// eachIfNeeded makes one call for all rules. One rule that is already as wanted fails
// that call with the given code, and each is then sent alone.
func eachIfNeeded(rules []rule, code string, call func([]rule) error) error {
	if len(rules) == 0 {
		return nil
	}
	if err := call(rules); !account.Is(err, code) || len(rules) == 1 {
		return unless(err, code)
	}
	for one := range slices.Chunk(rules, 1) {
		if err := unless(call(one), code); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) authorize(ctx context.Context, group string, rules []rule) error {
	return eachIfNeeded(rules, "InvalidPermission.Duplicate", func(rules []rule) error {
		return errOf(r.EC2.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{GroupId: new(r.id(group)), IpPermissions: r.permissions(rules)}))
	})
}

func (r *run) revoke(ctx context.Context, group string, rules []rule) error {
	return unless(eachIfNeeded(rules, "InvalidPermission.NotFound", func(rules []rule) error {
		return errOf(r.EC2.RevokeSecurityGroupIngress(ctx, &ec2.RevokeSecurityGroupIngressInput{GroupId: &group, IpPermissions: r.permissions(rules)}))
	}), "InvalidGroup.NotFound")
}

// revokeUnclaimed spares the rules that another Service's sync has seen and relies on.
func (r *run) revokeUnclaimed(ctx context.Context, group string, rules []rule) error {
	var needs []need
	for _, one := range rules {
		needs = append(needs, one.need())
	}
	return r.memory.revokeUnclaimed(ctx, r.owner.uid, needs, func(unclaimed []need) error {
		return r.revoke(ctx, group, slices.DeleteFunc(slices.Clone(rules), func(one rule) bool {
			return one.need() != "" && !slices.Contains(unclaimed, one.need()) || r.stayedPut && strings.HasPrefix(one.description, healthDescription)
		}))
	})
}

// allow adds rules. If the group is full, the stale ones go first to make room.
func (p *plan) allow(group string, rules, stale []rule) {
	if len(rules) == 0 {
		return
	}
	p.add(step{Summary: fmt.Sprintf("allow %s in security group %s", brief(rules), group), New: unlessBrief(rules)}, func(ctx context.Context, r *run) error {
		const full = "RulesPerSecurityGroupLimitExceeded"
		err := r.authorize(ctx, group, rules)
		if account.Is(err, full) && len(stale) > 0 {
			if err = r.revokeUnclaimed(ctx, group, stale); err == nil {
				err = r.authorize(ctx, group, rules)
			}
		}
		switch {
		case !account.Is(err, full):
			return err
		case rules[0].group != "":
			return fmt.Errorf("%w: remove rules from the group, or raise the quota", err)
		case rules[0].description == "":
			return fmt.Errorf("%w: give fewer source ranges or ports, or raise the quota", err)
		}
		return fmt.Errorf("%w: give fewer source ranges, or raise the quota. With NLBSecurityGroupMode = Managed, new Services need no such rules", err)
	})
}

func (p *plan) revoke(group string, rules []rule) {
	narrow := func(claimed func(need) bool) (step, bool) {
		rest := slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return r.need() != "" && claimed(r.need()) })
		return step{Summary: fmt.Sprintf("revoke %s in security group %s", brief(rest), group), Old: unlessBrief(rest), Destructive: true}, len(rest) > 0
	}
	if whole, some := narrow(func(need) bool { return false }); some {
		p.changes = append(p.changes, change{step: whole, narrow: narrow, apply: func(ctx context.Context, r *run) error {
			return r.revokeUnclaimed(ctx, group, rules)
		}})
	}
}
