package balancer

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

var balancerName = regexp.MustCompile(`^a[0-9a-f]{31}$`)

// piece is a balancer, a target group or a security group, with its tags.
type piece struct {
	taggable
	tags account.Tags
}

// readPieces returns the VPC's security groups, the given balancers, and the target groups
// whose names have the prefix. If ELB's tags may not be read, it returns only the first.
func (b *Balancers) readPieces(ctx context.Context, balancers []*balancer, targetGroupPrefix string) (pieces []piece, err error) {
	began, seen := time.Now(), &observed{}
	if seen.groups, err = b.groups.Since(ctx, began); err != nil {
		return nil, err
	}
	for _, g := range seen.groups {
		pieces = append(pieces, piece{taggable{id: g.id, what: "security group " + g.id}, g.tags})
	}
	if err := b.observeTargetGroups(ctx, seen, began); err != nil {
		return nil, err
	}
	ids := map[annotation.Kind][]string{}
	for _, listed := range balancers {
		ids[listed.kind] = append(ids[listed.kind], listed.id)
	}
	for _, g := range seen.targetGroups {
		if strings.HasPrefix(g.name, targetGroupPrefix) {
			ids[annotation.Network] = append(ids[annotation.Network], g.arn)
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(ids)) {
		tags, err := b.readTags(ctx, kind, ids[kind])
		if err != nil {
			return nil, err
		}
		for _, id := range slices.Sorted(maps.Keys(tags)) {
			pieces = append(pieces, piece{taggable{kind, id, id}, tags[id]})
		}
	}
	return pieces, nil
}

// ListOwnedBalancers has one entry for each Service of which any piece has this cluster's UID.
func (b *Balancers) ListOwnedBalancers(ctx context.Context) ([]cloudprovider.Owned, error) {
	balancers, err := b.listBalancers(ctx)
	if err != nil {
		return nil, err
	}
	balancers = slices.DeleteFunc(balancers, func(b *balancer) bool { return !balancerName.MatchString(b.name) })
	pieces, err := b.readPieces(ctx, balancers, "k8s-")
	if err != nil {
		return nil, err
	}
	if len(balancers) > 0 && !slices.ContainsFunc(pieces, func(p piece) bool {
		return slices.ContainsFunc(balancers, func(listed *balancer) bool { return listed.id == p.id })
	}) {
		cloudprovider.Notify(ctx, cloudprovider.Notice{Message: "the balancers' tags could not be read: allow elasticloadbalancing:DescribeTags"})
	}
	var (
		byUID     = map[types.UID]cloudprovider.Owned{}
		handedOff []types.UID
		// Of all the pieces, AWS tells the age of a balancer alone.
		created = map[string]time.Time{}
	)
	for _, listed := range balancers {
		created[listed.name] = aws.ToTime(cmp.Or(listed.classic.CreatedTime, listed.network.CreatedTime))
	}
	for _, p := range pieces {
		uid := types.UID(p.tags[serviceUIDTag])
		if uid == "" || !b.account.Cluster.Made(p.tags) {
			continue
		} else if p.tags[handedOffTag] == "true" {
			handedOff = append(handedOff, uid)
		}
		namespace, name, _ := strings.Cut(cmp.Or(p.tags[serviceNameTag], p.tags[serviceTag]), "/")
		id := upstream.DefaultLoadBalancerName(&v1.Service{ObjectMeta: metav1.ObjectMeta{UID: uid}})
		byUID[uid] = cloudprovider.Owned{
			Kind: cloudprovider.OwnedLoadBalancer, ID: id, Created: created[id], Proof: "the tags " + account.ClusterUIDTag + " and " + serviceUIDTag,
			Owner: types.NamespacedName{Namespace: namespace, Name: name}, OwnerUID: uid,
		}
	}
	maps.DeleteFunc(byUID, func(uid types.UID, _ cloudprovider.Owned) bool { return slices.Contains(handedOff, uid) })
	return slices.SortedFunc(maps.Values(byUID), func(a, b cloudprovider.Owned) int { return cmp.Compare(a.ID, b.ID) }), nil
}
