package balancer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbv2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

const (
	// serviceNameTag is the official one. Security groups lack it, and have serviceTag.
	serviceNameTag = "kubernetes.io/service-name"
	serviceTag     = "tropopause.dev/service"
	// serviceUIDTag marks what we made, or were told to take over whole.
	serviceUIDTag = "tropopause.dev/service-uid"
	// userKeysTag lists the keys that came from the annotation, so that only those are removed.
	userKeysTag = "tropopause.dev/annotated-tags"
	// handedOffTag is "true" on what must never count as an orphan.
	handedOffTag   = "tropopause.dev/handed-off"
	sharedGroupTag = "tropopause.dev/shared-by-balancers-of"

	// keySeparator cannot be in a key of the annotation. ELB takes no commas in a value.
	keySeparator    = "="
	longestTagValue = 256
)

func (o owner) marks(tags account.Tags) bool {
	return o.uid != "" && tags[serviceUIDTag] == string(o.uid)
}

// userTags cannot override the cluster's.
func (r *request) userTags() account.Tags {
	tags := account.Tags{}
	maps.Copy(tags, r.Tags)
	for key := range r.cluster.NewTags() {
		delete(tags, key)
	}
	return tags
}

func (r *request) markedTags(nameTag string) account.Tags {
	tags := r.userTags()
	var recorded []string
	for _, key := range tags.Keys() {
		if len(strings.Join(recorded, keySeparator)+keySeparator+key) <= longestTagValue {
			recorded = append(recorded, key)
		}
	}
	if len(recorded) > 0 {
		tags[userKeysTag] = strings.Join(recorded, keySeparator)
	}
	maps.Copy(tags, r.cluster.NewTags())
	tags[nameTag], tags[serviceUIDTag] = r.service.String(), string(r.uid)
	return tags
}

// balancerTags are also those of target groups and listeners.
func (r *request) balancerTags() account.Tags { return r.markedTags(serviceNameTag) }

// groupTags leave our mark off for an adopted balancer, which would otherwise cease to be one.
func (d *decider) groupTags() account.Tags {
	tags := d.markedTags(serviceTag)
	if d.adopted {
		delete(tags, serviceUIDTag)
	}
	return tags
}

// tagChanges leaves alone every tag that we did not set.
func tagChanges(wanted, seen account.Tags) (set account.Tags, remove []string) {
	set = account.Tags{}
	for key, value := range wanted {
		if has, ok := seen[key]; !ok || has != value {
			set[key] = value
		}
	}
	if seen[handedOffTag] == "true" {
		set[handedOffTag] = "false"
	}
	if recorded, ok := seen[userKeysTag]; ok {
		for key := range strings.SplitSeq(recorded, keySeparator) {
			if _, present := seen[key]; present && !slices.Contains(wanted.Keys(), key) {
				remove = append(remove, key)
			}
		}
		// The record of a tag outlives the tag, in case its removal fails.
		if _, replaced := wanted[userKeysTag]; !replaced {
			remove = append(remove, userKeysTag)
		}
	}
	return set, remove
}

// taggable is a resource of one of the three APIs.
type taggable struct {
	// kind is empty for a security group.
	kind     annotation.Kind
	id, what string
}

func (p *plan) setTags(t taggable, wanted, seen account.Tags) {
	set, remove := tagChanges(wanted, seen)
	record, newRecord := set[userKeysTag]
	if newRecord && len(remove) > 0 {
		delete(set, userKeysTag)
	}
	if len(remove) > 0 {
		action := "elasticloadbalancing:RemoveTags"
		if t.kind == "" {
			action = "ec2:DeleteTags"
		}
		p.addOptional(action, step{Summary: fmt.Sprintf("remove the tags %s from %s", brief(remove), t.what), Old: pairsText(seen, remove)}, func(ctx context.Context, r *run) error {
			if err := r.untag(ctx, t, remove); err != nil || !newRecord {
				return err
			}
			return r.tag(ctx, t, account.Tags{userKeysTag: record})
		})
	}
	p.addTags(t, set, seen)
}

func (p *plan) addTags(t taggable, tags, seen account.Tags) {
	if len(tags) > 0 {
		keys := tags.Keys()
		s := step{Summary: fmt.Sprintf("set the tags %s on %s", brief(keys), t.what), Old: pairsText(seen, keys), New: pairsText(tags, keys)}
		p.add(s, func(ctx context.Context, r *run) error { return r.tag(ctx, t, tags) })
	}
}

func (d *decider) setGroupTags(g *group) {
	d.setTags(taggable{id: g.id, what: "security group " + g.id}, d.groupTags(), g.tags)
}

// setNetworkTags takes a network balancer or a part of one.
func (d *decider) setNetworkTags(arn, what string) {
	if !d.adopted && d.seen.tags != nil {
		d.setTags(taggable{annotation.Network, arn, what}, d.balancerTags(), d.seen.tags[arn])
	}
}

// decideBalancerTags is for a balancer that exists.
func (d *decider) decideBalancerTags() {
	const key = annotation.Prefix + "additional-resource-tags"
	b := d.seen.balancer
	t, seen := taggable{b.kind, b.id, "the balancer"}, d.seen.tags[b.id]
	differing, _ := tagChanges(d.userTags(), seen)
	switch {
	case d.seen.tags == nil:
		if len(d.Tags) > 0 {
			d.notice(false, "%s cannot be compared with the balancer's tags: allow elasticloadbalancing:DescribeTags", key)
		}
		if b.kind == annotation.Classic && !maps.Equal(d.seen.lastTags, d.Tags) {
			d.add(step{Summary: "set the edited tags on the balancer", New: pairsText(d.Tags, d.userTags().Keys())}, func(ctx context.Context, r *run) error {
				err := r.tag(ctx, t, d.userTags())
				if err == nil {
					r.memory.setTags(d.uid, d.Tags)
				}
				return err
			})
		}
	case !d.adopted:
		d.setTags(t, d.balancerTags(), seen)
	case b.kind == annotation.Network:
		if len(differing) > 0 {
			d.hold(fmt.Sprintf("%s in %s", brief(differing.Keys()), key))
		}
	default:
		// The official provider adds a classic balancer's tags on every sync, as it reads them.
		for name, value := range d.Official.Tags {
			if has, ok := seen[name]; ok && has == value && differing[strings.TrimSpace(name)] != "" {
				delete(differing, strings.TrimSpace(name))
				d.hold("what follows a second = or stands beside a space in " + key)
			}
		}
		d.addTags(t, differing, seen)
	}
}

func classicTags(tags account.Tags) (list []elbtypes.Tag) {
	for _, key := range tags.Keys() {
		list = append(list, elbtypes.Tag{Key: &key, Value: new(tags[key])})
	}
	return list
}

func networkTags(tags account.Tags) (list []elbv2types.Tag) {
	for _, key := range tags.Keys() {
		list = append(list, elbv2types.Tag{Key: &key, Value: new(tags[key])})
	}
	return list
}

func (r *run) tag(ctx context.Context, t taggable, tags account.Tags) error {
	switch {
	case len(tags) == 0:
		return nil
	case t.kind == annotation.Classic:
		return errOf(r.Classic.AddTags(ctx, &elb.AddTagsInput{LoadBalancerNames: []string{t.id}, Tags: classicTags(tags)}))
	case t.kind == annotation.Network:
		return errOf(r.Network.AddTags(ctx, &elbv2.AddTagsInput{ResourceArns: []string{t.id}, Tags: networkTags(tags)}))
	}
	return errOf(r.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{t.id}, Tags: tags.EC2()}))
}

func (r *run) untag(ctx context.Context, t taggable, keys []string) error {
	var (
		classicKeys []elbtypes.TagKeyOnly
		groupKeys   []ec2types.Tag
	)
	for _, key := range keys {
		classicKeys, groupKeys = append(classicKeys, elbtypes.TagKeyOnly{Key: &key}), append(groupKeys, ec2types.Tag{Key: &key})
	}
	switch t.kind {
	case annotation.Classic:
		return errOf(r.Classic.RemoveTags(ctx, &elb.RemoveTagsInput{LoadBalancerNames: []string{t.id}, Tags: classicKeys}))
	case annotation.Network:
		return errOf(r.Network.RemoveTags(ctx, &elbv2.RemoveTagsInput{ResourceArns: []string{t.id}, TagKeys: keys}))
	}
	return errOf(r.EC2.DeleteTags(ctx, &ec2.DeleteTagsInput{Resources: []string{t.id}, Tags: groupKeys}))
}
