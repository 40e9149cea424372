package cloudmanager

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
)

// initializationPatience lets a per-node manager pull its image and start.
const initializationPatience = 3 * time.Minute

// reportUninitialized has the host loop, which must watch Nodes and write events, report
// Nodes that stay tainted in a process without the initializer. The official Azure command
// line turns that loop off, and counts on a DaemonSet that a migration removes.
func reportUninitialized(c *cloud.Cloud, initializer, host *manager.Controller) {
	selected := false
	validate, setup := initializer.Validate, host.Setup
	initializer.Validate = func() error {
		selected = true
		return validate()
	}
	host.Setup = func(ctx context.Context, loop *manager.Loop) error {
		if err := setup(ctx, loop); err != nil || selected {
			return err
		}
		klog.FromContext(ctx).Info("The loop cloud-node is off, so new Nodes stay tainted unless something else initialises them")
		watchUninitialized(c, loop)
		return nil
	}
}

type uninitializedNodes struct {
	cloud    *cloud.Cloud
	nodes    corelisters.NodeLister
	patience time.Duration
}

func watchUninitialized(c *cloud.Cloud, loop *manager.Loop) {
	nodes := loop.Informers.Core().V1().Nodes()
	u := uninitializedNodes{cloud: c, nodes: nodes.Lister(), patience: min(initializationPatience, c.SweepPeriod)}
	worker := manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "uninitialized-nodes", MaxBackoff: 5 * time.Minute, Sync: u.sync})
	manager.Watch(loop, nodes.Informer(), func(before, after *v1.Node) {
		if was, is := u.waits(before), u.waits(after); is && !was {
			worker.Add(after.Name)
		} else if was && !is {
			worker.Add(before.Name)
		}
	})
}

func (u uninitializedNodes) waits(node *v1.Node) bool {
	return u.cloud.Owns(node) && cloud.Uninitialized(node)
}

func (u uninitializedNodes) sync(_ context.Context, name string) error {
	node, _ := u.nodes.Get(name) // Nil if there is none.
	if !u.waits(node) {
		return nil
	}
	if left := u.patience - time.Since(node.CreationTimestamp.Time); left > 0 {
		return manager.Wait(left, "something else may yet initialise the Node")
	}
	return manager.Warn(node, "NodeNotInitialized", manager.Stuck(fmt.Errorf(
		"nothing has initialised node %s, and this manager's --controllers leaves out cloud-node: "+
			"turn that loop on, or check on whatever does its work, such as the DaemonSet cloud-node-manager", name)))
}
