package attachdetach

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
)

// volumeState is all that is known of one volume.
type volumeState struct {
	// uses are those on nodes that this loop manages.
	uses []use
	// attachments are keyed by name, and include those that others made.
	attachments map[string]*storagev1.VolumeAttachment
	// holders have the volume, or are getting or losing it.
	holders sets.Set[string]
}

func (c *cluster) volumeState(id volumeID) volumeState {
	s := volumeState{attachments: map[string]*storagev1.VolumeAttachment{}, holders: sets.New[string]()}
	pods, attachments := c.podsByInlineID.Get(id.String()), c.attachmentsBySource.Get(id.String())
	for _, pv := range c.volumesByID.Get(id.String()) {
		pods = append(pods, c.podsByClaim.Get(claimOf(pv))...)
		attachments = append(attachments, c.attachmentsBySource.Get(pv.Name)...)
	}
	for _, u := range c.demandOf(pods...).uses {
		node := u.pod.Spec.NodeName
		if u.volume.id == id && id.direct() && c.node(node) == nil {
			// The record went with the Node, and the pod may still be running.
			s.holders.Insert(node)
		}
		if u.volume.id != id || !managed(c.node(node)) {
			continue
		}
		s.uses = append(s.uses, u)
		// Its source may be another PersistentVolume for the same storage, now gone.
		if a, err := c.attachments.Get(id.attachmentName(node)); err == nil {
			attachments = append(attachments, a)
		}
	}
	for _, a := range attachments {
		s.attachments[a.Name] = a
		s.holders.Insert(a.Spec.NodeName)
	}
	for _, node := range c.nodesByAttachedID.Get(id.String()) {
		s.holders.Insert(node.Name)
	}
	return s
}

// syncVolume asks for the volume to be attached wherever it is needed and may go.
func (c *controller) syncVolume(ctx context.Context, id volumeID) error {
	if err := c.settleUnconfirmed(ctx, id); err != nil || !c.attachRequired(id.driver) {
		return err
	}
	s := c.volumeState(id)
	existing := func(u use) *storagev1.VolumeAttachment { return s.attachments[id.attachmentName(u.pod.Spec.NodeName)] }
	var errs []error
	for _, u := range s.uses {
		if a := existing(u); a != nil && !a.Status.Attached && a.Status.AttachError != nil {
			c.warnPod(u.pod, u.volume.name, fmt.Sprintf("AttachVolume.Attach failed for volume %q: %s", u.volume.name, a.Status.AttachError.Message))
		}
	}
	attach, blocked := planAttach(s.uses, s.holders)
	for _, u := range attach {
		switch {
		case id.direct() && !s.holders.Has(u.pod.Spec.NodeName):
			errs = append(errs, c.grant(ctx, u, s.uses))
		case !id.direct() && existing(u) == nil:
			errs = append(errs, c.create(ctx, u))
		}
	}
	blocked = slices.DeleteFunc(blocked, func(u use) bool {
		return existing(u) != nil || id.direct() && attachedNames(c.node(u.pod.Spec.NodeName)).Has(id.uniqueName())
	})
	// An attachment that was just made is explained on the sync that it causes.
	if len(blocked) > 0 && len(errs) == 0 {
		for _, u := range blocked {
			c.warnPod(u.pod, u.volume.name, c.explainMultiAttach(u, s))
		}
		return manager.Wait(recheck, fmt.Sprintf("a pod waits for the volume, which is on %v", sets.List(s.holders)))
	}
	return errors.Join(errs...)
}

func (c *controller) create(ctx context.Context, u use) error {
	wanted := u.volume.attachmentTo(u.pod.Spec.NodeName)
	created, err := c.loop.Client.StorageV1().VolumeAttachments().Create(ctx, wanted, metav1.CreateOptions{})
	if err != nil {
		c.unconfirmed.Store(u.volume.id, wanted.Spec.NodeName)
		if apierrors.IsAlreadyExists(err) {
			return manager.Wait(time.Second, "the attachment is not yet cached")
		}
		return manager.Warn(u.pod, reasonFailedAttach, fmt.Errorf("creating a VolumeAttachment for volume %q on node %s: %w", u.volume.name, wanted.Spec.NodeName, err))
	}
	c.loop.Wrote(ctx, created)
	klog.FromContext(ctx).Info("Asked for a volume to be attached", "node", wanted.Spec.NodeName, "attachment", wanted.Name)
	return nil
}

// settleUnconfirmed holds the volume back until the cache shows how a failed
// write ended. Otherwise a lost reply could put the volume on two nodes.
func (c *controller) settleUnconfirmed(ctx context.Context, id volumeID) error {
	node, ok := c.unconfirmed.Load(id)
	if !ok {
		return nil
	}
	if id.direct() {
		current, err := c.liveNode(ctx, node.(string))
		if err != nil {
			return err
		}
		c.unconfirmed.Delete(id)
		if !attachedNames(current).Has(id.uniqueName()) {
			return nil
		}
		c.loop.Wrote(ctx, current)
		return manager.Wait(0, "the node's entry is not yet cached")
	}
	a, err := c.liveAttachment(ctx, id.attachmentName(node.(string)))
	if err != nil {
		return err
	}
	c.unconfirmed.Delete(id)
	if a == nil {
		return nil
	}
	c.loop.Wrote(ctx, a)
	return manager.Wait(0, "the attachment is not yet cached")
}

// liveAttachment returns nil for one that does not exist.
func (c *controller) liveAttachment(ctx context.Context, name string) (*storagev1.VolumeAttachment, error) {
	a, err := live.Get(ctx, c.loop.Client.StorageV1().VolumeAttachments().Get, name)
	if err != nil {
		return nil, fmt.Errorf("reading VolumeAttachment %s: %w", name, err)
	}
	return a, nil
}
