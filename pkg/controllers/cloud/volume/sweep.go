package volume

import (
	"context"
	"fmt"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// sweep finds disks that were detached behind the cluster's back.
func (c *controller) sweep(ctx context.Context, _ struct{}) error {
	// Read first, so that an attachment made during the list is not taken for drift.
	attachments, _ := c.attachments.List(labels.Everything()) // A lister's List cannot fail.
	attachments = slices.DeleteFunc(attachments, func(a *storagev1.VolumeAttachment) bool {
		return a.Spec.Attacher != c.disks.Driver || !a.Status.Attached || a.DeletionTimestamp != nil
	})
	if len(attachments) == 0 {
		return nil
	}
	owned, err := c.cloud.ListOwned(ctx)
	if err != nil {
		return fmt.Errorf("listing disks: %w", err)
	}
	disks := map[string]cloudprovider.Owned{}
	for _, resource := range owned {
		if resource.Kind == cloudprovider.OwnedVolume {
			disks[resource.ID] = resource
		}
	}
	for _, attachment := range attachments {
		node, _ := c.nodes.Get(attachment.Spec.NodeName)
		disk, listed := disks[c.recorded(attachment).VolumeID]
		if listed && c.cloud.Owns(node) && !slices.Contains(disk.AttachedTo, node.Spec.ProviderID) {
			c.loose.Store(attachment.UID, true)
			c.attachmentWorker.AddBackground(attachment.Name)
		}
	}
	return nil
}
