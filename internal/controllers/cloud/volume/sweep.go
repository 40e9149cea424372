package volume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// sweep finds disks that were detached behind the cluster's back, and retained ones
// that lack the mark which keeps them from becoming orphans.
func (c *controller) sweep(ctx context.Context, _ struct{}) error {
	// Read first, so that an attachment made during the list is not taken for drift.
	attachments, _ := c.attachments.List(labels.Everything()) // A lister's List cannot fail.
	attachments = slices.DeleteFunc(attachments, func(a *storagev1.VolumeAttachment) bool {
		return a.Spec.Attacher != c.disks.Driver || !a.Status.Attached || a.DeletionTimestamp != nil
	})
	volumes, _ := c.volumes.List(labels.Everything())
	volumes = slices.DeleteFunc(volumes, func(volume *v1.PersistentVolume) bool { return c.handle(volume) == "" })
	if len(volumes) == 0 {
		return nil
	}
	owned, err := c.cloud.ListOwned(ctx)
	if err != nil {
		return fmt.Errorf("listing disks: %w", err)
	}
	disks := map[string]cloudprovider.Owned{}
	for _, resource := range owned {
		if resource.Kind == cloudprovider.OwnedVolume {
			disks[strings.ToLower(resource.ID)] = resource
		}
	}
	for _, attachment := range attachments {
		node, _ := c.nodes.Get(attachment.Spec.NodeName)
		disk, listed := disks[strings.ToLower(c.recorded(attachment).VolumeID)]
		if listed && c.cloud.Owns(node) && !mayHold(disk, node) {
			c.loose.Store(attachment.UID, true)
			c.attachmentWorker.AddBackground(attachment.Name)
		}
	}
	var failures []error
	for _, volume := range volumes {
		disk, listed := disks[strings.ToLower(c.handle(volume))]
		// With the finalizer on, the volume's own sync is about to set the mark.
		if listed && !disk.Retained && volume.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimRetain && !hasFinalizer(volume, deletionFinalizer) {
			failures = append(failures, c.retain(ctx, volume))
		}
	}
	return errors.Join(failures...)
}

// mayHold goes by the last part of provider IDs, since a Node's may have another form
// than the provider's own. A false match costs no repair: the disk is then attached to
// another instance, from which it would never be taken.
func mayHold(disk cloudprovider.Owned, node *v1.Node) bool {
	// Azure also writes an instance as SET_ID, and in any letter case.
	last := func(id string) string { return strings.ToLower(id[strings.LastIndexAny(id, "/_")+1:]) }
	return slices.ContainsFunc(disk.AttachedTo, func(id string) bool { return last(id) == last(node.Spec.ProviderID) })
}
