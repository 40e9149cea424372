package balancer

import (
	"cmp"
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// ListOwnedBalancers has one entry for each Service that has a mark with this cluster's UID.
func (b *Balancers) ListOwnedBalancers(ctx context.Context, cluster string) ([]cloudprovider.Owned, error) {
	seen, err := b.readBalancers(ctx, cluster)
	if err != nil {
		return nil, err
	}
	home, err := b.publicIPs.get(ctx, arm.Group(b.settings.Network.Subscription, b.settings.ResourceGroup).Network("publicIPAddresses"))
	if err != nil {
		return nil, err
	}
	elsewhere, err := b.allPublicIPs(ctx)
	if err != nil {
		return nil, err
	}
	byUID := map[types.UID]cloudprovider.Owned{}
	note := func(m mark, bearer string) {
		// The oldest mark tells the age.
		if known, found := byUID[m.uid]; m.clusterUID == "" || m.clusterUID != b.cluster.UID() || found && !m.made.Before(known.Created) {
			return
		}
		byUID[m.uid] = cloudprovider.Owned{
			Kind: cloudprovider.OwnedLoadBalancer, ID: upstream.DefaultLoadBalancerName(&v1.Service{ObjectMeta: metav1.ObjectMeta{UID: m.uid}}),
			Owner: m.service, OwnerUID: m.uid, Created: m.made,
			Proof: "the cluster's UID in the tag " + markPrefix + string(m.uid) + " of " + bearer,
		}
	}
	for _, internal := range []bool{false, true} {
		for _, m := range marksIn(seen.layout(internal).model.Tags) {
			note(m, "the balancer "+seen.sides[internal].id.Name())
		}
	}
	for _, ip := range slices.Concat(home, elsewhere) {
		// Without the official tag, a user has taken the address over.
		for _, m := range marksIn(ip.Value.Tags) {
			if slices.Contains(users(ip.Value.Tags), m.service.String()) {
				note(m, "the public IP "+ip.ID.Name())
			}
		}
	}
	return slices.SortedFunc(maps.Values(byUID), func(a, b cloudprovider.Owned) int { return cmp.Compare(a.ID, b.ID) }), nil
}
