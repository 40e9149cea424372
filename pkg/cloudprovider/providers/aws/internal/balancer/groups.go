package balancer

import (
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// mostGroups is how many security groups a balancer can have.
const mostGroups = 5

// givenGroups are those that take the place of a group of the balancer's own.
func (r *request) givenGroups() []string {
	if len(r.Groups) == 0 && r.Kind == annotation.Classic && r.config.ClassicGroup != "" {
		return []string{r.config.ClassicGroup}
	}
	return r.Groups
}

// namesGroup reports whether the user has claimed a group, which is then never deleted.
func (r *request) namesGroup(id string) bool {
	return slices.Contains(r.Groups, id) || slices.Contains(r.ExtraGroups, id) || id == r.config.ClassicGroup
}

// decideGroups sets the balancer's groups, makes those that are missing, and returns the
// one that the Nodes' rules should name.
func (d *decider) decideGroups() (main string, err error) {
	given := d.givenGroups()
	d.groups = slices.Concat(given, without(d.ExtraGroups, given))
	for _, id := range d.groups {
		// A group may come from another VPC, so one that is attached is taken as it is.
		if d.seen.group(id) == nil && (d.seen.balancer == nil || !slices.Contains(d.seen.balancer.groups, id)) {
			return "", account.Invalid("security group %.40q is not in the cluster's VPC: give ids in %ssecurity-groups, extra-security-groups or ElbSecurityGroup", id, annotation.Prefix)
		}
	}
	if len(given) > 0 {
		// As with the official provider, a group with the cluster's tag goes ahead.
		tagged := slices.IndexFunc(d.groups, func(id string) bool { g := d.seen.group(id); return g != nil && d.cluster.Uses(g.tags) })
		return d.groups[max(tagged, 0)], nil
	}
	main = d.decideOwnGroup()
	d.groups = slices.Concat([]string{main}, without(d.groups, []string{main}))
	if d.config.SharedNodeRule && !d.config.LeaveNodeGroups && !d.adopted && len(d.groups) < mostGroups {
		if d.noSharedGroup {
			d.notice(false, "the balancer has a rule of its own on the Nodes, since the IAM policy does not allow making the security group %s: allow that, or set SharedNodeRule = false", sharedGroupName(d.cluster))
			return main, nil
		}
		main = d.decideSharedGroup()
		d.groups = append(d.groups, main)
	}
	return main, nil
}

func (d *decider) decideOwnGroup() (id string) {
	own := d.seen.ownGroup(d.owner, d.Kind)
	if own == nil {
		name := d.groupName(d.Kind)
		own = &group{id: name, name: name}
		tags := d.groupTags()
		d.add(step{Summary: "create security group " + name}, func(ctx context.Context, r *run) error {
			return r.create(name, func() (string, error) { return r.createGroup(ctx, name, d.describeGroup(d.Kind), tags) })
		})
	} else if !d.adopted {
		d.setGroupTags(own)
	}

	var wanted []rule
	for _, source := range d.sources(d.dualStack) {
		for _, p := range d.ports {
			for _, protocol := range p.transports() {
				wanted = append(wanted, portRule(protocol, p.number, source, ""))
			}
		}
		wanted = append(wanted, mtuRule(source, ""))
	}
	if d.adopted && slices.ContainsFunc(own.rules, func(r rule) bool { return r.protocol == "tls" }) {
		d.hold("the correction of the rules for the protocol tls in " + own.id)
		return own.id
	}
	stale := lacking(own.rules, wanted)
	d.allow(own.id, lacking(wanted, own.rules), stale)
	d.revoke(own.id, stale)
	return own.id
}

// decideSharedGroup returns a group with no rules that our balancers all have, so that one
// rule on the Nodes admits them all. Policies that ask for the cluster's tags get them.
func (d *decider) decideSharedGroup() (id string) {
	if shared := d.seen.sharedGroup(d.cluster); shared != nil {
		return shared.id
	}
	name, tags := sharedGroupName(d.cluster), account.Tags{d.cluster.TagKey(): "shared", sharedGroupTag: d.cluster.ID}
	if d.cluster.Legacy {
		tags[account.LegacyClusterTag] = d.cluster.ID
	}
	d.add(step{Summary: "create security group " + name}, func(ctx context.Context, r *run) error {
		return r.create(name, func() (string, error) {
			id, err := r.createGroup(ctx, name, "Admits the load balancers of a Kubernetes cluster to its nodes", tags)
			if account.Denied(err) {
				return "", fmt.Errorf("%w: %w", errSharedGroupDenied, err)
			} else if !account.Is(err, "InvalidGroup.Duplicate") {
				return id, err
			}
			// Another Service's sync has just made it.
			reply, readErr := r.EC2.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{
				Filters: []ec2types.Filter{account.Filter("vpc-id", r.VPC), account.Filter("group-name", name), account.Filter("tag-key", sharedGroupTag)},
			})
			if readErr != nil || len(reply.SecurityGroups) == 0 {
				return "", err
			}
			return aws.ToString(reply.SecurityGroups[0].GroupId), nil
		})
	})
	return name
}

func (r *run) createGroup(ctx context.Context, name, description string, tags account.Tags) (id string, err error) {
	reply, err := r.EC2.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{
		GroupName: &name, Description: &description, VpcId: &r.VPC,
		TagSpecifications: []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeSecurityGroup, Tags: tags.EC2()}},
	})
	if err != nil {
		return "", err
	}
	return aws.ToString(reply.GroupId), nil
}

// dropOwnGroup deletes the group once the balancer has others in its place. One that the
// official provider left behind stays until the Service goes.
func (d *decider) dropOwnGroup() {
	own := d.seen.ownGroup(d.owner, d.Kind)
	if own != nil && !slices.Contains(d.groups, own.id) && !d.namesGroup(own.id) && (!d.adopted || slices.Contains(d.seen.balancer.groups, own.id)) {
		d.deleteGroup(d.request, own, d.seen.groups, nil)
	}
}

// deleteGroup first revokes the rules that admit the group to Nodes, unless another balancer
// has it too. Any other rule that names it is a user's, and is reported as the blocker.
func (p *plan) deleteGroup(r *request, doomed *group, all []*group, others []*balancer) {
	why := "a network interface still has it. AWS frees a deleted balancer's within minutes"
	if user := first(others, func(b *balancer) bool { return slices.Contains(b.groups, doomed.id) }); user != nil {
		why, all = "balancer "+user.name+" has it too: give that one another group", nil
	}
	var blockers []string
	for _, g := range all {
		var ours []rule
		for _, one := range g.rules {
			switch {
			case one.group != doomed.id || g == doomed:
			case !r.config.LeaveNodeGroups && one.protocol == anyProtocol && (one.description == "" || one.description == groupDescription+r.cluster.ID):
				ours = append(ours, one)
			case !slices.Contains(blockers, g.id):
				blockers = append(blockers, g.id)
			}
		}
		p.revoke(g.id, ours)
	}
	if len(blockers) > 0 {
		why = "rules in " + brief(blockers) + " name it: remove them"
	}
	p.add(step{Summary: fmt.Sprintf("delete security group %s (%s)", doomed.id, doomed.name), Destructive: true}, func(ctx context.Context, r *run) error {
		err := r.deleteGroup(ctx, doomed.id)
		if account.Is(err, "DependencyViolation") {
			return api.NewRetryError(why, inUseRetry)
		}
		return err
	})
}

func (r *run) deleteGroup(ctx context.Context, id string) error {
	return unless(errOf(r.EC2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: &id})), "InvalidGroup.NotFound")
}
