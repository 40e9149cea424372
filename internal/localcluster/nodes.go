package localcluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudproviderapi "k8s.io/cloud-provider/api"
	nodeutil "k8s.io/component-helpers/node/util"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/simnode"
)

// instanceAnnotation ties a Node to its instance, even where no cloud manager gives it a provider ID.
const instanceAnnotation = clusterspec.GroupName + "/instance-id"

// A node is given up after it misses five renewals of its lease.
const (
	leaseInterval = 2 * time.Second
	nodeGrace     = 12 * time.Second
	realNodeGrace = 30 * time.Second
)

func (c *Cluster) nodeGrace() time.Duration {
	if c.sandboxed() {
		return realNodeGrace
	}
	return nodeGrace
}

func (b *boot) startSimulatedNode() (err error) {
	c, name := b.cluster, b.shape.Name
	config := simnode.Config{Name: name, IP: b.machine.Addresses[0], InSandbox: c.sandboxed(), LeaseInterval: leaseInterval, CSIDriver: csiDriver}
	for _, taint := range b.shape.Setup.Taints {
		config.Taints = append(config.Taints, v1.Taint{Key: taint.Key, Value: taint.Value, Effect: v1.TaintEffect(taint.Effect)})
	}
	if config.KubeProxy, err = c.controlPlane.Config("system:kube-proxy"); err != nil {
		return err
	}
	if config.Kubelet, err = c.controlPlane.Config("system:node:"+name, "system:nodes"); err != nil {
		return err
	}
	giveBack := func() error { return nil }
	if c.sandboxed() {
		if giveBack, err = network().Borrow(config.IP); err != nil {
			return err
		}
	}
	b.keep(func(ctx context.Context) error { return errors.Join(simnode.Run(ctx, config), giveBack()) })
	return nil
}

func (b *boot) awaitRegistration(ctx context.Context) error {
	return b.cluster.awaitNode(ctx, b.shape.Name, func(node *v1.Node) error {
		// A resumed cluster has the Node long before its kubelet is back.
		_, ready := nodeutil.GetNodeCondition(&node.Status, v1.NodeReady)
		if b.real != nil && (ready == nil || ready.LastHeartbeatTime.Unix() < b.began.Unix()) {
			return errors.New("its kubelet has not reported")
		}
		b.update(func(s *instanceState) { s.node = node })
		if node.Annotations[instanceAnnotation] == b.machine.ID {
			return nil
		}
		// A kubelet may not give itself every label.
		metadata := map[string]any{"annotations": map[string]string{instanceAnnotation: b.machine.ID}}
		if labels := b.shape.Setup.Labels; len(labels) > 0 {
			metadata["labels"] = labels
		}
		return b.cluster.patchNode(ctx, node.Name, map[string]any{"metadata": metadata})
	})
}

func (c *Cluster) patchNode(ctx context.Context, name string, patch map[string]any) error {
	encoded, err := json.Marshal(patch)
	if err == nil {
		_, err = c.Client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, encoded, metav1.PatchOptions{})
	}
	return err
}

// deleteEarlierNode deletes a Node that has outlived its instance. The new instance
// of that name would keep it Ready, and so the cloud manager would never look at it.
func (in *instance) deleteEarlierNode(ctx context.Context) error {
	node, err := in.cluster.Client.CoreV1().Nodes().Get(ctx, in.shape.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	if id := instanceOf(node); id == "" || id == in.machine.ID {
		return nil
	}
	return in.cluster.deleteIfTerminated(ctx, node)
}

// deleteDepartedNodes deletes the Nodes of instances that have left the spec and are terminated.
func (c *Cluster) deleteDepartedNodes(ctx context.Context) error {
	nodes, err := c.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, node := range nodes.Items {
		if _, wanted := c.target().shapeOf(node.Name); !wanted && node.Annotations[instanceAnnotation] != "" {
			err = errors.Join(err, c.deleteIfTerminated(ctx, &node))
		}
	}
	return err
}

// instanceOf returns "" for a Node that names no instance.
func instanceOf(node *v1.Node) string {
	if id := node.Annotations[instanceAnnotation]; id != "" || !strings.HasPrefix(node.Spec.ProviderID, "local://") {
		return id
	}
	return path.Base(node.Spec.ProviderID)
}

func (c *Cluster) deleteIfTerminated(ctx context.Context, node *v1.Node) error {
	machine, err := c.Cloud.GetInstance(ctx, cloudapi.Ref{ID: instanceOf(node)})
	if cloudapi.CodeOf(err) == cloudapi.NotFound {
		return nil
	} else if err != nil || machine.State != cloudapi.Terminated || machine.Name != node.Name {
		return err
	}
	err = c.Client.CoreV1().Nodes().Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID)))
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// runs reports whether some part of the control plane was given that manager.
func (c *Cluster) runs(manager string) bool {
	return slices.ContainsFunc(c.members(), func(m *member) bool { return m.keeper(manager) != nil })
}

// awaitPodNetworks waits for real nodes to be Ready. They need a range from the core manager for that.
func (c *Cluster) awaitPodNetworks(ctx context.Context) error {
	if !c.sandboxed() || !c.runs(shape.CoreManager) {
		return nil
	}
	if err := c.awaitUsable(ctx, c.all(), false); err != nil {
		return err
	}
	say(c.progress, "The nodes are Ready")
	return nil
}

// awaitUsable waits until the Nodes of those instances that are up are Ready, and initialised if that is asked for.
func (c *Cluster) awaitUsable(ctx context.Context, instances []*instance, initialised bool) error {
	ctx, cancel := c.patiently(ctx)
	defer cancel()
	for _, in := range instances {
		if in.hosted() {
			continue
		}
		err := await(ctx, func() error {
			if in.state().phase == off {
				return nil
			}
			node, err := c.Client.CoreV1().Nodes().Get(ctx, in.shape.Name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			return checkUsable(node, initialised, !in.shape.Setup.Real || c.runs(shape.CoreManager))
		})
		if err != nil {
			return fmt.Errorf("%s is not ready: %w (logs: %s)", in.shape.Name, err, c.LogDir())
		}
	}
	return nil
}

func checkUsable(node *v1.Node, initialised, ready bool) error {
	_, condition := nodeutil.GetNodeCondition(&node.Status, v1.NodeReady)
	_, network := nodeutil.GetNodeCondition(&node.Status, v1.NodeNetworkUnavailable)
	switch {
	case initialised && slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == cloudproviderapi.TaintExternalCloudProvider }):
		return errors.New("the cloud manager has not initialised it")
	case !ready:
	case condition == nil:
		return errors.New("its kubelet has not reported")
	case condition.Status != v1.ConditionTrue:
		return errors.New(condition.Message)
	case initialised && len(node.Spec.PodCIDRs) > 0 && network != nil && network.Status == v1.ConditionTrue:
		return errors.New("its pods have no route")
	}
	return nil
}

// awaitNode waits for a Node to pass a check, which says what is missing.
func (c *Cluster) awaitNode(ctx context.Context, name string, check func(*v1.Node) error) error {
	return await(ctx, func() error {
		node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return check(node)
	})
}
