package volume

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
)

// claimChanged ignores the loop's own finalizer, so that it cuts no backoff short.
func (c *controller) claimChanged(before, after *v1.PersistentVolumeClaim) {
	if after == nil {
		c.abandoned.Delete(before.UID)
		c.volumeWorker.Add(cmp.Or(before.Spec.VolumeName, volumeName(before)))
	} else if c.concerns(after) && (before == nil || before.Spec.VolumeName != after.Spec.VolumeName ||
		!before.DeletionTimestamp.Equal(after.DeletionTimestamp) || !maps.Equal(before.Annotations, after.Annotations)) {
		c.claimWorker.Add(cache.MetaObjectToName(after))
	}
}

// claimResized ignores the errors that the loop writes in the status.
func (c *controller) claimResized(before, after *v1.PersistentVolumeClaim) {
	if after == nil || c.boundVolume(after) == nil {
		return
	}
	if before == nil || before.Status.Phase != after.Status.Phase || !expansionGoal(before).Equal(expansionGoal(after)) ||
		!before.Status.Capacity.Storage().Equal(*after.Status.Capacity.Storage()) {
		c.expansionWorker.Add(cache.MetaObjectToName(after))
	}
}

func (c *controller) retryClaims() {
	claims, _ := c.claims.List(labels.Everything()) // A lister's List cannot fail.
	for _, claim := range claims {
		if c.concerns(claim) {
			c.claimWorker.Add(cache.MetaObjectToName(claim))
		}
	}
}

func (c *controller) volumeChanged(before, after *v1.PersistentVolume) {
	if c.handle(after) != "" {
		c.volumeWorker.Add(after.Name)
		// The claim may have reached its cache first.
		if ref := after.Spec.ClaimRef; ref != nil && (before == nil || !equality.Semantic.DeepEqual(before.Spec.ClaimRef, ref)) {
			c.expansionWorker.Add(cache.ObjectName{Namespace: ref.Namespace, Name: ref.Name})
		}
	} else if c.handle(before) != "" && before.Spec.ClaimRef != nil {
		// A claim that lost its volume before binding needs it made again.
		c.claimWorker.Add(cache.ObjectName{Namespace: before.Spec.ClaimRef.Namespace, Name: before.Spec.ClaimRef.Name})
	}
}

// attachmentChanged ignores errors in the status, which the loop writes itself.
func (c *controller) attachmentChanged(before, after *storagev1.VolumeAttachment) {
	switch {
	case cmp.Or(after, before).Spec.Attacher != c.disks.Driver:
	case after == nil:
		c.loose.Delete(before.UID)
		if name := before.Spec.Source.PersistentVolumeName; name != nil {
			c.volumeWorker.Add(*name)
		}
	case before == nil || !before.DeletionTimestamp.Equal(after.DeletionTimestamp) || before.Status.Attached && !after.Status.Attached:
		c.attachmentWorker.Add(after.Name)
	}
}

// nodeChanged wakes the attachments that wait for an unmount, a taint or a provider ID.
func (c *controller) nodeChanged(before, after *v1.Node) {
	if before != nil && after != nil && before.Spec.ProviderID == after.Spec.ProviderID &&
		slices.Equal(before.Status.VolumesInUse, after.Status.VolumesInUse) && equality.Semantic.DeepEqual(before.Spec.Taints, after.Spec.Taints) {
		return
	}
	for _, attachment := range c.attachmentsByNode.Get(cmp.Or(after, before).Name) {
		if attachment.Spec.Attacher == c.disks.Driver && (attachment.DeletionTimestamp != nil || !attachment.Status.Attached) {
			c.attachmentWorker.Add(attachment.Name)
		}
	}
}
