package localcluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	nodeutil "k8s.io/component-helpers/node/util"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcluster/spec"
	"github.com/tropopause/tropopause/internal/realnode"
	"github.com/tropopause/tropopause/internal/simnode"
)

// A node is given up after it misses five renewals of its lease.
const (
	leaseInterval = 2 * time.Second
	nodeGrace     = 12 * time.Second
	realNodeGrace = 30 * time.Second
)

func (c *Cluster) nodeGrace() time.Duration {
	if c.spec.Spec.Nodes.Real {
		return realNodeGrace
	}
	return nodeGrace
}

func (c *Cluster) nodeNames() []string {
	names := make([]string, *c.spec.Spec.Nodes.Count)
	for i := range names {
		names[i] = "node-" + strconv.Itoa(i+1)
	}
	return names
}

func (c *Cluster) isControlPlane(node string) bool {
	return slices.Contains(c.nodeNames()[:c.spec.Spec.Nodes.ControlPlane], node)
}

// startNodes returns once each running instance has a Node.
func (c *Cluster) startNodes(ctx context.Context) error {
	wanted := c.spec.Spec.Nodes
	var specs []cloudapi.InstanceSpec
	for i, name := range c.nodeNames() {
		specs = append(specs, cloudapi.InstanceSpec{Name: name, Zone: wanted.Zones[i%len(wanted.Zones)]})
	}
	instances, err := c.cloud.EnsureInstances(specs...)
	if err != nil {
		return fmt.Errorf("create the instances: %w", err)
	}
	if err := c.deleteReplacedNodes(ctx, instances); err != nil {
		return fmt.Errorf("replace terminated instances: %w", err)
	}
	run := c.runSimulatedNode
	if wanted.Real {
		if run, err = c.prepareRealNodes(ctx, instances); err != nil {
			return fmt.Errorf("prepare the nodes: %w", err)
		}
	}
	poweredOn := time.Now()
	// Stop ends this context before it waits.
	alive := klog.NewContext(c.alive, c.logger)
	var running sync.WaitGroup
	c.onStop(func() error { running.Wait(); return nil })
	for _, instance := range instances {
		running.Go(func() {
			if err := run(alive, instance); err != nil {
				c.fail(err)
			}
		})
	}
	return c.awaitRegistration(ctx, instances, poweredOn)
}

// runSimulatedNode returns when ctx ends or the instance is terminated.
func (c *Cluster) runSimulatedNode(ctx context.Context, instance cloudapi.Instance) (err error) {
	config := simnode.Config{Name: instance.Name, IP: instance.Addresses[0], LeaseInterval: leaseInterval, CSIDriver: csiDriver}
	if c.isControlPlane(instance.Name) {
		config.Taints = []v1.Taint{{Key: realnode.ControlPlaneRole, Effect: v1.TaintEffectNoSchedule}}
	}
	if config.KubeProxy, err = c.controlPlane.Config("system:kube-proxy"); err != nil {
		return err
	}
	if config.Kubelet, err = c.controlPlane.Config("system:node:"+instance.Name, "system:nodes"); err != nil {
		return err
	}
	return c.cloud.WhileRunning(ctx, instance.ID, func(ctx context.Context) error { return simnode.Run(ctx, config) })
}

// deleteReplacedNodes deletes Nodes that outlived their instance because the
// last run ended first. The new instance of that name would keep such a Node
// Ready, and so the cloud manager would never look at it.
func (c *Cluster) deleteReplacedNodes(ctx context.Context, replacements []cloudapi.Instance) error {
	instances, err := c.Cloud.ListInstances(ctx)
	if err != nil {
		return err
	}
	nodes, err := c.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, node := range nodes.Items {
		replaced := slices.ContainsFunc(replacements, func(i cloudapi.Instance) bool { return i.Name == node.Name })
		terminated := slices.ContainsFunc(instances, func(i cloudapi.Instance) bool {
			return i.State == cloudapi.Terminated && strings.HasSuffix(node.Spec.ProviderID, "/"+i.ID)
		})
		if !replaced || !terminated {
			continue
		}
		err := c.Client.CoreV1().Nodes().Delete(ctx, node.Name, *metav1.NewPreconditionDeleteOptions(string(node.UID)))
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

func (c *Cluster) awaitRegistration(ctx context.Context, instances []cloudapi.Instance, poweredOn time.Time) error {
	realNodes := c.spec.Spec.Nodes.Real
	for _, instance := range instances {
		if instance.State != cloudapi.Running {
			c.say("%s stays %s, as the last run left it", instance.Name, instance.State)
			continue
		}
		node, err := c.awaitNode(ctx, instance.Name, "has not registered", func(node *v1.Node) error {
			// A resumed cluster has the Node long before its kubelet is back.
			_, ready := nodeutil.GetNodeCondition(&node.Status, v1.NodeReady)
			if realNodes && (ready == nil || ready.LastHeartbeatTime.Unix() < poweredOn.Unix()) {
				return errors.New("its kubelet has not reported")
			}
			return c.labelControlPlane(ctx, node)
		})
		if err != nil {
			return err
		}
		c.Registered = append(c.Registered, *node)
	}
	if realNodes {
		c.say("Kubelets have registered: %d", len(c.Registered))
	} else {
		c.say("Simulated nodes have registered: %d", len(c.Registered))
	}
	return nil
}

// labelControlPlane does what a kubelet may not do for itself.
func (c *Cluster) labelControlPlane(ctx context.Context, node *v1.Node) error {
	if _, labelled := node.Labels[realnode.ControlPlaneRole]; labelled || !c.isControlPlane(node.Name) {
		return nil
	}
	const label = `{"metadata": {"labels": {"` + realnode.ControlPlaneRole + `": ""}}}`
	_, err := c.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, []byte(label), metav1.PatchOptions{})
	return err
}

// awaitReadyNodes waits for real nodes' pod networks. Those need a range from the
// core manager, and so are not waited for if there is none.
func (c *Cluster) awaitReadyNodes(ctx context.Context) error {
	if !c.spec.Spec.Nodes.Real || c.spec.Spec.CoreManager.Implementation == spec.None {
		return nil
	}
	for _, registered := range c.Registered {
		_, err := c.awaitNode(ctx, registered.Name, "is not Ready", func(node *v1.Node) error {
			_, ready := nodeutil.GetNodeCondition(&node.Status, v1.NodeReady)
			if ready == nil {
				return errors.New("its kubelet has not reported")
			}
			if ready.Status != v1.ConditionTrue {
				return errors.New(ready.Message)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	c.say("Nodes are Ready: %d", len(c.Registered))
	return nil
}

// awaitNode returns a Node once it passes a check, which says what is missing.
func (c *Cluster) awaitNode(ctx context.Context, name, complaint string, check func(*v1.Node) error) (node *v1.Node, err error) {
	var missing error
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		if node, err = c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}); err == nil {
			err = check(node)
		}
		// A check that was cut short knows less than the one before it.
		if missing == nil || ctx.Err() == nil {
			missing = err
		}
		return err == nil, nil
	})
	switch {
	case err == nil:
		return node, nil
	case c.alive.Err() != nil:
		return nil, context.Cause(c.alive)
	}
	return nil, fmt.Errorf("%s %s: %w: %w (logs: %s)", name, complaint, missing, context.Cause(ctx), c.LogDir())
}
