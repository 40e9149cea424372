package ebs

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/providerid"
)

const (
	// The cluster's tag alone proves nothing: installers put it on etcd's disks too.
	driverTag = "tropopause.dev/driver"
	// nameTag holds the request's name, by which a creation is found again.
	nameTag = "tropopause.dev/volume"
	// claimTag is NAMESPACE/NAME, cut to fit. The created-for tags have both whole.
	claimTag    = "tropopause.dev/claim"
	claimUIDTag = "tropopause.dev/claim-uid"
	retainedTag = "tropopause.dev/retained"
	// iopsPerGiBTag is on a disk whose IOPS grow with it.
	iopsPerGiBTag = "tropopause.dev/iops-per-gib"

	claimNameTag      = "kubernetes.io/created-for/pvc/name"
	claimNamespaceTag = "kubernetes.io/created-for/pvc/namespace"
	volumeNameTag     = "kubernetes.io/created-for/pv/name"
)

// ownTags are those of a new disk, before the StorageClass adds any.
func ownTags(cluster account.Cluster, request cloudprovider.VolumeRequest) account.Tags {
	fit := func(value string) string { return fmt.Sprintf("%.*s", maxTagValue, value) }
	tags := cluster.NewTags()
	tags[driverTag], tags[nameTag] = Driver, request.Name
	tags[claimTag], tags[claimUIDTag] = fit(request.Claim.String()), string(request.ClaimUID)
	tags[claimNamespaceTag], tags[claimNameTag], tags[volumeNameTag] = request.Claim.Namespace, request.Claim.Name, request.Name
	tags["Name"] = fit(cluster.ID + "-dynamic-" + request.Name)
	return tags
}

// checkNotForeign refuses a disk that is tagged for another cluster, even one of our ID.
func checkNotForeign(cluster account.Cluster, v *disk) error {
	if uid := v.tags[account.ClusterUIDTag]; uid != "" && cluster.UID != "" && uid != cluster.UID {
		return account.Invalid("disk %s is another cluster's: if it is this one's now, set its tag %s to %s", v.id, account.ClusterUIDTag, cluster.UID)
	}
	keys := v.tags.Keys()
	i := slices.IndexFunc(keys, func(key string) bool {
		return key == account.LegacyClusterTag || strings.HasPrefix(key, account.ClusterTagPrefix)
	})
	if i >= 0 && !cluster.Uses(v.tags) {
		return account.Invalid("disk %s is another cluster's by its tag %s: if this one may use it, add the tag %s", v.id, keys[i], cluster.TagKey())
	}
	return nil
}

// checkMade refuses a disk that CreateVolume did not make: one that lacks its tags, or is a copy.
func checkMade(cluster account.Cluster, v *disk) error {
	if err := checkNotForeign(cluster, v); err != nil {
		return err
	}
	if v.tags[driverTag] != Driver || v.tags[nameTag] == "" || !cluster.Uses(v.tags) {
		return account.Invalid("disk %s lacks the tags that %s gives the disks of cluster %s, so it is left alone", v.id, Driver, cluster.ID)
	}
	if v.copied {
		return account.Invalid("disk %s is a copy, and %s makes only empty disks, so it is left alone", v.id, Driver)
	}
	return nil
}

// ListOwnedVolumes returns the disks that were made for a claim of this very cluster.
func (d *Disks) ListOwnedVolumes(ctx context.Context) ([]cloudprovider.Owned, error) {
	cluster := d.account.Cluster
	if cluster.UID == "" {
		return nil, nil
	}
	disks, err := d.describe(ctx, account.Filter("tag:"+account.ClusterUIDTag, cluster.UID), account.Filter("tag:"+driverTag, Driver))
	if err != nil {
		return nil, err
	}
	var owned []cloudprovider.Owned
	for _, v := range disks {
		if v.gone() || !cluster.Made(v.tags) || checkMade(cluster, v) != nil || v.tags[claimUIDTag] == "" {
			continue
		}
		o := cloudprovider.Owned{
			Kind: cloudprovider.OwnedVolume, ID: v.id, Retained: v.tags[retainedTag] != "",
			Created: v.created, Proof: "the tags " + account.ClusterUIDTag + ", " + driverTag + " and " + claimUIDTag,
			Owner: types.NamespacedName{Namespace: v.tags[claimNamespaceTag], Name: v.tags[claimNameTag]}, OwnerUID: types.UID(v.tags[claimUIDTag]),
		}
		for _, a := range v.attachments {
			if a.state != ec2types.VolumeAttachmentStateDetaching {
				// A disk attaches only within its zone.
				o.AttachedTo = append(o.AttachedTo, providerid.Of(v.zone, a.instance))
			}
		}
		owned = append(owned, o)
	}
	return owned, nil
}

// RetainVolume has nothing to do for a disk that is gone or not ours: neither is listed.
func (d *Disks) RetainVolume(ctx context.Context, _, volumeID string) error {
	v, err := d.readUnlessGone(ctx, volumeID)
	if v == nil {
		return err
	}
	if ours := checkMade(d.account.Cluster, v) == nil; !ours || v.tags[retainedTag] != "" {
		return nil
	}
	if _, err := d.account.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{v.id}, Tags: account.Tags{retainedTag: "true"}.EC2()}); err != nil {
		return fmt.Errorf("tagging disk %s: %w", v.id, err)
	}
	if v, err = d.read(ctx, volumeID); err == nil && (v == nil || v.tags[retainedTag] == "") {
		return later(poll, "EC2 does not show the new tag of disk %s yet", volumeID)
	}
	return err
}
