package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/neighbours"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	// These record what was attached, since the Node and the volume may go first.
	nodeIDAnnotation = "csi.alpha.kubernetes.io/node-id"
	handleAnnotation = "tropopause.dev/volume-handle"

	reasonAttachFailed = "FailedAttachVolume"
	reasonDetachFailed = "FailedDetachVolume"

	// maxErrorMessage is the API server's limit.
	maxErrorMessage = 1024
)

func (c *controller) syncAttachment(ctx context.Context, name string) error {
	attachment, _ := c.attachments.Get(name) // The only error is "not found".
	if attachment == nil || attachment.Spec.Attacher != c.disks.Driver {
		return nil
	}
	if attachment.DeletionTimestamp != nil {
		if !hasFinalizer(attachment, c.attacher) {
			return nil
		}
		return c.report(ctx, attachment, reasonDetachFailed, c.detach(ctx, attachment))
	}
	_, loose := c.loose.Load(attachment.UID)
	if attachment.Status.Attached && hasFinalizer(attachment, c.attacher) && !loose {
		return nil
	}
	if err := c.attach(ctx, attachment); err != nil {
		return c.report(ctx, attachment, reasonAttachFailed, err)
	}
	if loose {
		c.loose.Delete(attachment.UID)
		cloud.Repaired(ctx, c.loop, c.subject(attachment), "attachment", "Attached the disk to Node "+attachment.Spec.NodeName+" again")
	}
	return nil
}

func (c *controller) attach(ctx context.Context, attachment *storagev1.VolumeAttachment) error {
	volume := c.volumeOf(attachment)
	switch {
	case c.handle(volume) == "":
		return fmt.Errorf("the attachment names no PersistentVolume of driver %s", c.disks.Driver)
	case volume.DeletionTimestamp != nil && !hasFinalizer(volume, c.attacher):
		return manager.Stuck(fmt.Errorf("volume %s is being deleted", volume.Name))
	}
	node, _ := c.nodes.Get(attachment.Spec.NodeName)
	if !c.cloud.Owns(node) || node.Spec.ProviderID == "" {
		return fmt.Errorf("there is no initialised Node %s in the %s cloud", attachment.Spec.NodeName, c.cloud.Name())
	}
	target := cloudprovider.VolumeAttachment{
		VolumeID:   c.handle(volume),
		ProviderID: node.Spec.ProviderID,
		ReadOnly:   volume.Spec.CSI.ReadOnly || slices.Equal(volume.Spec.AccessModes, []v1.PersistentVolumeAccessMode{v1.ReadOnlyMany}),
	}
	if err := c.editVolume(ctx, volume, func(v *v1.PersistentVolume) { addFinalizer(v, c.attacher) }); err != nil {
		return err
	}
	// A Node can come back under its name as another instance.
	if earlier := c.recorded(attachment); earlier.ProviderID != "" && earlier.ProviderID != target.ProviderID {
		if err := c.confirmIdle(ctx, attachment, node, earlier); err != nil {
			return err
		}
		if err := c.disks.Detach(ctx, earlier); err != nil {
			return fmt.Errorf("detaching disk %s from the Node's earlier instance: %w", earlier.VolumeID, err)
		}
	}
	attachments := c.loop.Client.StorageV1().VolumeAttachments()
	attachment, err := edit(ctx, c.loop, attachments, attachment, func(a *storagev1.VolumeAttachment) {
		addFinalizer(a, c.attacher)
		metav1.SetMetaDataAnnotation(&a.ObjectMeta, nodeIDAnnotation, target.ProviderID)
		metav1.SetMetaDataAnnotation(&a.ObjectMeta, handleAnnotation, target.VolumeID)
	})
	if err != nil {
		return fmt.Errorf("adding the finalizer: %w", err)
	}

	device, err := c.disks.Attach(neighbours.With(ctx, c.metadataBeside(attachment)), target)
	if err != nil {
		return fmt.Errorf("attaching disk %s to Node %s: %w", target.VolumeID, node.Name, err)
	}
	klog.FromContext(ctx).Info("Attached a disk", "disk", target.VolumeID, "node", node.Name)
	if _, err := edit(ctx, c.loop, attachments, attachment, func(a *storagev1.VolumeAttachment) {
		a.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: device}
	}, "status"); err != nil {
		return fmt.Errorf("recording the attachment: %w", err)
	}
	return nil
}

// metadataBeside returns that of the Node's other attachments, whatever their driver.
func (c *controller) metadataBeside(attachment *storagev1.VolumeAttachment) (metadata []map[string]string) {
	for _, other := range c.attachmentsByNode.Get(attachment.Spec.NodeName) {
		if other.Name != attachment.Name {
			metadata = append(metadata, other.Status.AttachmentMetadata)
		}
	}
	return metadata
}

func (c *controller) detach(ctx context.Context, attachment *storagev1.VolumeAttachment) error {
	target := c.recorded(attachment)
	// A cache could lack a mount, or still show a taint that permits the detach.
	node, err := c.liveNode(ctx, attachment.Spec.NodeName)
	if err != nil {
		return err
	}
	if node != nil {
		target.ProviderID = cmp.Or(target.ProviderID, node.Spec.ProviderID)
	}
	if target.VolumeID == "" || target.ProviderID == "" {
		return manager.Stuck(fmt.Errorf("the disk or the instance is unknown: set the annotations %s and %s", handleAnnotation, nodeIDAnnotation))
	}
	if err := c.confirmIdle(ctx, attachment, node, target); err != nil {
		return err
	}
	if err := c.disks.Detach(ctx, target); err != nil {
		return fmt.Errorf("detaching disk %s from Node %s: %w", target.VolumeID, attachment.Spec.NodeName, err)
	}
	klog.FromContext(ctx).Info("Detached a disk", "disk", target.VolumeID, "node", attachment.Spec.NodeName)
	_, err = edit(ctx, c.loop, c.loop.Client.StorageV1().VolumeAttachments(), attachment, func(a *storagev1.VolumeAttachment) { removeFinalizer(a, c.attacher) })
	if err != nil && !live.Gone(err) {
		return fmt.Errorf("removing the finalizer: %w", err)
	}
	return nil
}

func (c *controller) recorded(attachment *storagev1.VolumeAttachment) cloudprovider.VolumeAttachment {
	return cloudprovider.VolumeAttachment{
		VolumeID:   cmp.Or(attachment.Annotations[handleAnnotation], c.handle(c.volumeOf(attachment))),
		ProviderID: attachment.Annotations[nodeIDAnnotation],
	}
}

func (c *controller) volumeOf(attachment *storagev1.VolumeAttachment) *v1.PersistentVolume {
	name := attachment.Spec.Source.PersistentVolumeName
	if name == nil {
		return nil
	}
	volume, _ := c.volumes.Get(*name) // The only error is "not found".
	return volume
}

// subject is where a user will look for an attachment's events: its claim.
func (c *controller) subject(attachment *storagev1.VolumeAttachment) runtime.Object {
	if volume := c.volumeOf(attachment); volume != nil && volume.Spec.ClaimRef != nil {
		return volume.Spec.ClaimRef
	}
	return attachment
}

// report puts a failure in the attachment's status, from where it reaches the pod's events.
func (c *controller) report(ctx context.Context, attachment *storagev1.VolumeAttachment, reason string, err error) error {
	if err == nil || apierrors.IsConflict(err) || cloud.Delayed(err) && !cloud.Throttled(err) || ctx.Err() != nil {
		return err
	}
	reported := attachment.DeepCopy()
	slot := &reported.Status.AttachError
	if reason == reasonDetachFailed {
		slot = &reported.Status.DetachError
	}
	message := strings.ToValidUTF8(err.Error()[:min(len(err.Error()), maxErrorMessage)], "")
	err = manager.Warn(c.subject(attachment), reason, err)
	if *slot != nil && (*slot).Message == message {
		return err
	}
	*slot = &storagev1.VolumeError{Time: metav1.Now(), Message: message}
	written, writeErr := patch.Merged(ctx, c.loop.Client.StorageV1().VolumeAttachments(), attachment, reported, "status")
	if writeErr == nil {
		c.loop.Wrote(ctx, written)
	}
	return errors.Join(err, writeErr)
}
