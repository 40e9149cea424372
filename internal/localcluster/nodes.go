package localcluster

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/simnode"
)

const (
	// A node is given up after it misses five renewals of its lease.
	leaseInterval = 2 * time.Second
	nodeGrace     = 12 * time.Second
)

// startNodes returns once each running instance has a Node.
func (c *Cluster) startNodes(ctx context.Context) error {
	wanted := c.spec.Spec.Nodes
	specs := make([]cloudapi.InstanceSpec, *wanted.Count)
	for i := range specs {
		specs[i] = cloudapi.InstanceSpec{Name: "node-" + strconv.Itoa(i+1), Zone: wanted.Zones[i%len(wanted.Zones)]}
	}
	instances, err := c.cloud.EnsureInstances(specs...)
	if err != nil {
		return fmt.Errorf("create the instances: %w", err)
	}
	if err := c.deleteReplacedNodes(ctx, instances); err != nil {
		return fmt.Errorf("replace terminated instances: %w", err)
	}
	kubeProxy, err := c.controlPlane.Config("system:kube-proxy")
	if err != nil {
		return err
	}
	// Stop ends this context before it waits.
	alive := klog.NewContext(c.alive, c.logger)
	var running sync.WaitGroup
	c.onStop(func() error { running.Wait(); return nil })
	for _, instance := range instances {
		kubelet, err := c.controlPlane.Config("system:node:"+instance.Name, "system:nodes")
		if err != nil {
			return err
		}
		config := simnode.Config{
			Name: instance.Name, IP: instance.Addresses[0], Kubelet: kubelet, KubeProxy: kubeProxy,
			LeaseInterval: leaseInterval, CSIDriver: csiDriver,
		}
		running.Go(func() {
			if err := c.cloud.WhileRunning(alive, instance.ID, func(ctx context.Context) error { return simnode.Run(ctx, config) }); err != nil {
				c.fail(err)
			}
		})
	}
	return c.awaitRegistration(ctx, instances)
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

func (c *Cluster) awaitRegistration(ctx context.Context, instances []cloudapi.Instance) error {
	for _, instance := range instances {
		if instance.State != cloudapi.Running {
			c.say("%s stays %s, as the last run left it", instance.Name, instance.State)
			continue
		}
		var node *v1.Node
		err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
			var err error
			node, err = c.Client.CoreV1().Nodes().Get(ctx, instance.Name, metav1.GetOptions{})
			return err == nil, nil
		})
		if err != nil {
			return fmt.Errorf("%s has not registered: %w (logs: %s)", instance.Name, context.Cause(ctx), c.LogDir())
		}
		c.Registered = append(c.Registered, *node)
	}
	c.say("Simulated nodes have registered: %d", len(c.Registered))
	return nil
}
