package attachdetach

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

// A direct volume is one that the kubelet connects to by itself. It has no
// VolumeAttachment: its entry in a Node's status.volumesAttached is both the
// kubelet's leave to mount it and the only record of which node has it.
const (
	iscsiPlugin = "kubernetes.io/iscsi"
	fcPlugin    = "kubernetes.io/fc"
)

func (id volumeID) direct() bool { return id.driver == iscsiPlugin || id.driver == fcPlugin }

func iscsiID(portal, iqn string, lun int32) volumeID {
	return volumeID{iscsiPlugin, fmt.Sprintf("%s:%s:%d", portal, iqn, lun)}
}

func fcID(source *v1.FCVolumeSource) volumeID {
	if len(source.TargetWWNs) > 0 && source.Lun != nil {
		return volumeID{fcPlugin, fmt.Sprintf("[%s]:%d", strings.Join(source.TargetWWNs, " "), *source.Lun)}
	}
	return volumeID{fcPlugin, "[" + strings.Join(source.WWIDs, " ") + "]"}
}

// directAttachments gives a node's direct volumes the form of attachments, so that
// the same rules release them.
func (c *cluster) directAttachments(node *v1.Node) (attachments []attachment) {
	if node == nil {
		return nil
	}
	for _, entry := range node.Status.VolumesAttached {
		id, ok := parseVolumeID(entry.Name)
		if !ok || !id.direct() {
			continue
		}
		a := attachment{VolumeAttachment: (&volume{id: id, name: id.handle}).attachmentTo(node.Name), id: id}
		a.Status.Attached = true
		// Otherwise it has no known claim, and any that cannot be followed may be its own.
		if pvs := c.volumesByID.Get(id.String()); len(pvs) == 1 {
			a.Spec.Source.PersistentVolumeName, a.claim = new(pvs[0].Name), claimOf(pvs[0])
		}
		attachments = append(attachments, a)
	}
	return attachments
}

// grant lists a direct volume on the node of the pod that needs it.
func (c *controller) grant(ctx context.Context, u use, uses []use) error {
	id, node := u.volume.id, c.node(u.pod.Spec.NodeName)
	if !managed(node) || attachedNames(node).Has(id.uniqueName()) {
		return nil
	}
	s := nodeState{node: node}
	s.demand.uses = slices.DeleteFunc(slices.Clone(uses), func(other use) bool { return other.pod.Spec.NodeName != node.Name })
	attached := append(slices.Clone(node.Status.VolumesAttached), v1.AttachedVolume{Name: id.uniqueName()})
	if err := c.report(ctx, s, nodePlan{attached: attached, added: []volumeID{id}}); err != nil {
		c.unconfirmed.Store(id, node.Name)
		return err
	}
	klog.FromContext(ctx).Info("Let a node connect to a volume", "node", node.Name)
	return nil
}
