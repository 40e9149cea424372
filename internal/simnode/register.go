package simnode

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationapply "k8s.io/client-go/applyconfigurations/coordination/v1"
	metaapply "k8s.io/client-go/applyconfigurations/meta/v1"
	storageapply "k8s.io/client-go/applyconfigurations/storage/v1"

	"github.com/tropopause/tropopause/internal/patch"
)

// The names that k8s.io/cloud-provider also has are spelt out, so that the core
// manager's tests can use this package.
const (
	uninitializedTaint     = "node.cloudprovider.kubernetes.io/uninitialized"
	providedIPAnnotation   = "alpha.kubernetes.io/provided-node-ip"
	attachDetachAnnotation = "volumes.kubernetes.io/controller-managed-attach-detach"

	fieldManager = "simnode"
)

// register creates the Node, or takes up the one that is there. It tries until
// the API server accepts the Node or refuses it for good.
func (n *node) register(ctx context.Context) error {
	ctx, done := context.WithCancel(ctx)
	defer done()
	var err error
	repeat(ctx, nil, func(ctx context.Context) (time.Duration, error) {
		err = n.tryRegister(ctx)
		if err == nil || apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			done()
		}
		return retryInterval, err
	})
	if err != nil {
		return fmt.Errorf("registering: %w", err)
	}
	return nil
}

func (n *node) tryRegister(ctx context.Context) error {
	nodes, fresh := n.client.CoreV1().Nodes(), n.newNode()
	_, err := nodes.Create(ctx, fresh, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		n.heartbeat = time.Now()
		return err
	}
	// After a restart the taints, labels and addresses are no longer ours to set.
	n.heartbeat = time.Time{}
	existing, err := nodes.Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	annotated := existing.DeepCopy()
	for key, value := range fresh.Annotations {
		metav1.SetMetaDataAnnotation(&annotated.ObjectMeta, key, value)
	}
	if maps.Equal(existing.Annotations, annotated.Annotations) {
		return nil
	}
	_, err = patch.Merged(ctx, nodes, existing, annotated)
	return err
}

// newNode is what a kubelet with --cloud-provider=external and --node-ip registers.
func (n *node) newNode() *v1.Node {
	labels := map[string]string{
		v1.LabelHostname:          n.Name,
		v1.LabelOSStable:          "linux",
		v1.LabelArchStable:        runtime.GOARCH,
		"beta.kubernetes.io/os":   "linux",
		"beta.kubernetes.io/arch": runtime.GOARCH,
	}
	maps.Copy(labels, n.Labels)
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:        n.Name,
			Labels:      labels,
			Annotations: map[string]string{providedIPAnnotation: n.IP.String(), attachDetachAnnotation: "true"},
		},
		Spec: v1.NodeSpec{
			Taints: append(slices.Clone(n.Taints), v1.Taint{Key: uninitializedTaint, Value: "true", Effect: v1.TaintEffectNoSchedule}),
		},
		Status: v1.NodeStatus{
			Addresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: n.IP.String()}, {Type: v1.NodeHostName, Address: n.Name}},
		},
	}
	setOwnStatus(&node.Status, metav1.Now())
	return node
}

// setOwnStatus sets the parts of the status that never change on a healthy node,
// and leaves the conditions and resources of others alone.
func setOwnStatus(status *v1.NodeStatus, now metav1.Time) {
	for _, list := range []*v1.ResourceList{&status.Capacity, &status.Allocatable} {
		if *list == nil {
			*list = v1.ResourceList{}
		}
		maps.Copy(*list, v1.ResourceList{
			v1.ResourceCPU:              resource.MustParse("4"),
			v1.ResourceMemory:           resource.MustParse("16Gi"),
			v1.ResourceEphemeralStorage: resource.MustParse("100Gi"),
			v1.ResourcePods:             resource.MustParse("110"),
		})
	}
	status.NodeInfo.OperatingSystem, status.NodeInfo.Architecture = "linux", runtime.GOARCH
	status.NodeInfo.KubeletVersion, status.NodeInfo.OSImage = "v0.0.0-simulated", "Simulated"

	for _, wanted := range []v1.NodeCondition{
		{Type: v1.NodeMemoryPressure, Status: v1.ConditionFalse, Reason: "KubeletHasSufficientMemory"},
		{Type: v1.NodeDiskPressure, Status: v1.ConditionFalse, Reason: "KubeletHasNoDiskPressure"},
		{Type: v1.NodePIDPressure, Status: v1.ConditionFalse, Reason: "KubeletHasSufficientPID"},
		{Type: v1.NodeReady, Status: v1.ConditionTrue, Reason: "KubeletReady"},
	} {
		wanted.Message, wanted.LastHeartbeatTime, wanted.LastTransitionTime = "the node is simulated", now, now
		i := slices.IndexFunc(status.Conditions, func(c v1.NodeCondition) bool { return c.Type == wanted.Type })
		switch {
		case i < 0:
			status.Conditions = append(status.Conditions, wanted)
		case status.Conditions[i].Status != wanted.Status:
			status.Conditions[i] = wanted
		default:
			status.Conditions[i].LastHeartbeatTime = now
		}
	}
}

// syncStatus writes when something of ours differs, or a heartbeat is due.
func (n *node) syncStatus(ctx context.Context, self *v1.Node, pods []*v1.Pod) error {
	wanted := self.DeepCopy()
	setOwnStatus(&wanted.Status, metav1.Now())
	wanted.Status.VolumesInUse = n.volumesInUse(self, pods)
	sameConditions := slices.EqualFunc(self.Status.Conditions, wanted.Status.Conditions, func(a, b v1.NodeCondition) bool { return a.Status == b.Status })
	if sameConditions && slices.Equal(self.Status.VolumesInUse, wanted.Status.VolumesInUse) && time.Since(n.heartbeat) < n.StatusInterval {
		return nil
	}
	// A conflict is returned too, so that a heartbeat that is due waits to try again.
	if _, err := patch.Locked(ctx, n.client.CoreV1().Nodes(), self, wanted, "status"); err != nil {
		return fmt.Errorf("posting the Node's status: %w", err)
	}
	n.heartbeat = time.Now()
	return nil
}

func (n *node) renewLease(ctx context.Context) (time.Duration, error) {
	self := n.self()
	if self == nil {
		return n.LeaseInterval, nil
	}
	lease := coordinationapply.Lease(n.Name, v1.NamespaceNodeLease).
		WithOwnerReferences(ownedBy(self)).
		WithSpec(coordinationapply.LeaseSpec().
			WithHolderIdentity(n.Name).
			WithLeaseDurationSeconds(int32(max(4*n.LeaseInterval/time.Second, 1))).
			WithRenewTime(metav1.NowMicro()))
	if _, err := n.client.CoordinationV1().Leases(v1.NamespaceNodeLease).Apply(ctx, lease, metav1.ApplyOptions{FieldManager: fieldManager, Force: true}); err != nil {
		return n.LeaseInterval, fmt.Errorf("renewing the lease: %w", err)
	}
	return n.LeaseInterval, nil
}

// syncCSINode waits for the zone, as a topology key that the Node has no label
// for would fail provisioning.
func (n *node) syncCSINode(ctx context.Context, self *v1.Node) error {
	if n.CSIDriver == "" || self.Labels[v1.LabelTopologyZone] == "" || n.csiNodeFor == self.UID {
		return nil
	}
	csiNode := storageapply.CSINode(n.Name).
		WithOwnerReferences(ownedBy(self)).
		WithSpec(storageapply.CSINodeSpec().WithDrivers(
			storageapply.CSINodeDriver().WithName(n.CSIDriver).WithNodeID(n.Name).WithTopologyKeys(v1.LabelTopologyZone)))
	if _, err := n.client.StorageV1().CSINodes().Apply(ctx, csiNode, metav1.ApplyOptions{FieldManager: fieldManager, Force: true}); err != nil {
		return fmt.Errorf("registering the CSI driver: %w", err)
	}
	n.csiNodeFor = self.UID
	return nil
}

func ownedBy(self *v1.Node) *metaapply.OwnerReferenceApplyConfiguration {
	return metaapply.OwnerReference().WithAPIVersion("v1").WithKind("Node").WithName(self.Name).WithUID(self.UID)
}
