package local

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

func (p *provider) SetClusterUID(uid types.UID) { p.clusterUID = string(uid) }

// markCluster does nothing without a UID. The resource can then never count as an orphan.
func markCluster(tags cloudapi.Tags, clusterUID string) {
	if clusterUID != "" {
		tags[clusterUIDTag] = clusterUID
	}
}

func (p *provider) ListOwned(ctx context.Context, _ string) ([]tropopause.Owned, error) {
	balancers, err := p.cloud.ListBalancers(ctx)
	if err != nil {
		return nil, translate("listing balancers", err)
	}
	disks, err := p.cloud.ListDisks(ctx)
	if err != nil {
		return nil, translate("listing disks", err)
	}
	var owned []tropopause.Owned
	for _, balancer := range balancers {
		if o, ok := p.owner(balancer.Tags, serviceTag, serviceUIDTag); ok {
			o.Kind, o.ID, o.Created = tropopause.OwnedLoadBalancer, balancer.Name, balancer.Created
			owned = append(owned, o)
		}
	}
	for _, disk := range disks {
		if o, ok := p.owner(disk.Tags, claimTag, claimUIDTag); ok {
			o.Kind, o.ID, o.Created, o.Retained = tropopause.OwnedVolume, disk.ID, disk.Created, disk.Tags[retainedTag] != ""
			if disk.AttachedTo != "" {
				// A disk attaches only within its zone.
				o.AttachedTo = []string{providerID(&cloudapi.Instance{ID: disk.AttachedTo, InstanceSpec: cloudapi.InstanceSpec{Zone: disk.Zone}})}
			}
			owned = append(owned, o)
		}
	}
	return owned, nil
}

// owner reports false unless the tags name both this very cluster and one object in it.
func (p *provider) owner(tags cloudapi.Tags, nameTag, uidTag string) (tropopause.Owned, bool) {
	namespace, name, _ := strings.Cut(tags[nameTag], "/")
	ours := p.clusterUID != "" && tags.Contain(cloudapi.Tags{clusterTag: p.clusterID, clusterUIDTag: p.clusterUID})
	return tropopause.Owned{
		Owner:    types.NamespacedName{Namespace: namespace, Name: name},
		OwnerUID: types.UID(tags[uidTag]),
		Proof:    "the tags " + clusterUIDTag + " and " + uidTag,
	}, ours && tags[uidTag] != ""
}

// RetainVolume has nothing to do for a disk that is gone or not ours: neither is listed.
func (p *provider) RetainVolume(ctx context.Context, _, volumeID string) error {
	err := p.cloud.TagDisk(ctx, volumeID, p.diskOwner(), cloudapi.Tags{retainedTag: "true"})
	return translate("tagging disk "+volumeID, unlessGoneOrForeign(err))
}
