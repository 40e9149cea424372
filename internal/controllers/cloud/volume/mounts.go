package volume

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// confirmIdle refuses to pull a disk that may be mounted from a running instance,
// which a stock core manager asks for after six minutes. The Node may be nil.
func (c *controller) confirmIdle(ctx context.Context, attachment *storagev1.VolumeAttachment, node *v1.Node, target cloudprovider.VolumeAttachment) error {
	if !attachment.Status.Attached {
		return nil
	}
	why := fmt.Sprintf("Node %s reports the disk as mounted, and its instance may be running: wait for the unmount, stop the instance, or give the Node the taint %s",
		attachment.Spec.NodeName, v1.TaintNodeOutOfService)
	nodeless := node == nil || node.Spec.ProviderID != target.ProviderID
	if nodeless {
		why = fmt.Sprintf("instance %s is running, and has no Node to report an unmount: stop it, or let its kubelet register again", target.ProviderID)
		node = &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: attachment.Spec.NodeName}, Spec: v1.NodeSpec{ProviderID: target.ProviderID}}
	} else if !mayBeMounted(node, attachment, v1.UniqueVolumeName("kubernetes.io/csi/"+c.disks.Driver+"^"+target.VolumeID)) {
		return nil
	}
	state := cloudprovider.InstanceUnknown
	if c.instances != nil {
		var err error
		if state, err = c.instances.State(ctx, node); err != nil {
			return fmt.Errorf("checking that instance %s is off: %w", target.ProviderID, err)
		}
	}
	// An instance that neither the cluster nor the cloud knows is gone.
	if state == cloudprovider.InstanceStopped || state == cloudprovider.InstanceTerminated || state == cloudprovider.InstanceUnknown && nodeless {
		return nil
	}
	return manager.Wait(min(10*time.Second, c.cloud.SweepPeriod), why)
}

// mayBeMounted reads volumesInUse, which also lists a volume that a new pod is waiting
// for. If the Node was Ready when the core manager withdrew the volume, the detach was
// not forced, so the entry is of that kind and waiting for it would never end.
func mayBeMounted(node *v1.Node, attachment *storagev1.VolumeAttachment, name v1.UniqueVolumeName) bool {
	if !slices.Contains(node.Status.VolumesInUse, name) {
		return false
	}
	// An operator's own taint is their word that it is safe.
	if taint := cloud.Taint(node, v1.TaintNodeOutOfService); taint != nil {
		return taint.Value == cloud.FailoverTaintValue
	}
	withdrawn := !slices.ContainsFunc(node.Status.VolumesAttached, func(v v1.AttachedVolume) bool { return v.Name == name })
	ready := cloud.Condition(node, v1.NodeReady)
	wasReady := ready.Status == v1.ConditionTrue && !attachment.DeletionTimestamp.Before(&ready.LastTransitionTime)
	return !withdrawn || !wasReady
}
