package disks

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

const (
	driverTag     = "tropopause.dev-driver"
	clusterTag    = "tropopause.dev-cluster"
	clusterUIDTag = "tropopause.dev-cluster-uid"
	// volumeTag holds the request's name, which the disk's own need not be.
	volumeTag   = "tropopause.dev-volume"
	claimUIDTag = "tropopause.dev-claim-uid"
	retainedTag = "tropopause.dev-retained"
	cachingTag  = "tropopause.dev-caching"

	// These are the official driver's too.
	createdFor        = "kubernetes.io-created-for-"
	claimNameTag      = createdFor + "pvc-name"
	claimNamespaceTag = createdFor + "pvc-namespace"
	volumeNameTag     = createdFor + "pv-name"
	acceleratorTag    = "writeacceleratorenabled"
)

// cluster is the owner of disks. Its uid is empty if the manager may not read it.
type cluster struct{ name, uid string }

// marks are the tags that the creating call gives a disk.
func (c cluster) marks(request cloudprovider.VolumeRequest) arm.Tags {
	tags := arm.Tags{
		driverTag: new(Driver), clusterTag: new(c.nameAsTag()), volumeTag: &request.Name, claimUIDTag: new(string(request.ClaimUID)),
		claimNameTag: &request.Claim.Name, claimNamespaceTag: &request.Claim.Namespace, volumeNameTag: &request.Name,
	}
	if c.uid != "" {
		tags[clusterUIDTag] = &c.uid
	}
	return tags
}

func (c cluster) nameAsTag() string { return fmt.Sprintf("%.*s", arm.LongestTagValue, c.name) }

// madeFor returns the name of the request that the driver made the disk for, in any cluster, or "".
func (v *disk) madeFor() string {
	if arm.Tag(v.tags, driverTag) != Driver || v.copied {
		return ""
	}
	return arm.Tag(v.tags, volumeTag)
}

func (v *disk) retained() bool { return arm.Tag(v.tags, retainedTag) != "" }

func (c cluster) checkNotForeign(v *disk) error {
	if uid := arm.Tag(v.tags, clusterUIDTag); uid != "" && c.uid != "" && uid != c.uid {
		return invalid("disk %s is another cluster's: if it is this one's now, set its tag %s to %s", v.name(), clusterUIDTag, c.uid)
	}
	return nil
}

// checkMade refuses a disk that lacks this cluster's marks. The name counts only where a UID is missing.
func (c cluster) checkMade(v *disk) error {
	if err := c.checkNotForeign(v); err != nil {
		return err
	}
	if v.madeFor() == "" || !c.hasUIDOn(v) && arm.Tag(v.tags, clusterTag) != c.nameAsTag() {
		return invalid("disk %s lacks the tags that %s gives the disks of cluster %s, so it is left alone", v.name(), Driver, c.name)
	}
	return nil
}

func (c cluster) hasUIDOn(v *disk) bool {
	return c.uid != "" && arm.Tag(v.tags, clusterUIDTag) == c.uid
}

// ListOwnedVolumes returns the disks that were made for a claim of this very cluster. Its
// error is arm.Denied if the role may not list the disks of the cluster's own group.
func (d *Disks) ListOwnedVolumes(ctx context.Context) (owned []cloudprovider.Owned, err error) {
	owner := d.cluster("")
	if owner.uid == "" {
		return nil, nil
	}
	all, err := d.list(ctx)
	for _, v := range all {
		claimUID := arm.Tag(v.tags, claimUIDTag)
		if !owner.hasUIDOn(v) || v.madeFor() == "" || claimUID == "" || v.resource.State == "Deleting" {
			continue
		}
		o := cloudprovider.Owned{
			Kind: cloudprovider.OwnedVolume, ID: string(v.id), Retained: v.retained(), OwnerUID: types.UID(claimUID),
			Owner:   types.NamespacedName{Namespace: arm.Tag(v.tags, claimNamespaceTag), Name: arm.Tag(v.tags, claimNameTag)},
			Proof:   "the tags " + clusterUIDTag + ", " + driverTag + " and " + claimUIDTag,
			Created: arm.Value(arm.Value(v.resource.Value.Properties).TimeCreated),
		}
		for _, holder := range v.holders {
			o.AttachedTo = append(o.AttachedTo, providerScheme+string(holder))
		}
		owned = append(owned, o)
	}
	return owned, err
}

// RetainVolume has nothing to do for a disk that is gone or not ours: neither is listed.
func (d *Disks) RetainVolume(ctx context.Context, clusterName, volumeID string) error {
	if !isCompute(volumeID, "disks") {
		return nil
	}
	return arm.Retry(ctx, func() error {
		v, err := d.read(ctx, volumeID)
		if v == nil {
			return err
		}
		if ours := d.cluster(clusterName).checkMade(v) == nil; !ours || v.retained() {
			return nil
		}
		if err := v.checkSettled(); err != nil {
			return err
		}
		// The tags that are sent replace all.
		tags := maps.Clone(v.tags)
		arm.SetTag(&tags, retainedTag, "true")
		stored, err := arm.Patch[armcompute.Disk](ctx, d.client, v.id, v.resource.ETag, armcompute.DiskUpdate{Tags: tags})
		if err != nil || !diskOf(stored).retained() {
			return cmp.Or(err, later("Azure does not show the new tag of disk %s yet", v.name()))
		}
		return nil
	})
}
