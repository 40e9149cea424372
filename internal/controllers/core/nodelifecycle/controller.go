// Package nodelifecycle notices nodes that have gone silent, and keeps each
// node's taints and its pods' readiness in step with its conditions.
package nodelifecycle

import (
	"context"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coordinationlisters "k8s.io/client-go/listers/coordination/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/manager"
)

// Controller declares the loop.
func Controller() manager.Controller {
	o := &options{}
	return manager.Controller{
		Name:        "node-lifecycle-controller",
		Aliases:     []string{"nodelifecycle"},
		Summary:     "Marks silent nodes Unknown and their pods not ready, and taints nodes by their conditions, within each zone's eviction limit.",
		Account:     "node-controller",
		EventSource: "node-controller",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("nodes"),
			v1.SchemeGroupVersion.WithResource("pods"),
			coordinationv1.SchemeGroupVersion.WithResource("leases"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "nodes", "get patch"),
			access.Rule("", "nodes/status pods/status", "patch"),
		},
		Flags:    o.addFlags,
		Validate: o.validate,
		Setup:    o.setup,
	}
}

// controller has a queue for each job, so that a mass failure does not keep a
// new node waiting for the loss of its taint.
type controller struct {
	*options
	loop       *manager.Loop
	nodes      corelisters.NodeLister
	leases     coordinationlisters.LeaseNamespaceLister
	liveLeases coordinationclient.LeaseInterface

	readyPodsByNode cacheindex.Index[*v1.Pod]

	heartbeats *heartbeats
	zones      *zones
	marks      *podMarks
	started    atomic.Bool

	// These are keyed by node, but for evictions, which is keyed by zone.
	silences, taints, readiness, evictions *manager.Worker[string]
}

func (o *options) setup(_ context.Context, loop *manager.Loop) error {
	registerMetrics()
	// The built-in role of the loop's account does not cover leases.
	liveLeases := loop.Reader.CoordinationV1().Leases(v1.NamespaceNodeLease)
	core, leases := loop.Informers.Core().V1(), loop.Informers.Coordination().V1().Leases()
	c := &controller{
		options:    o,
		loop:       loop,
		nodes:      core.Nodes().Lister(),
		leases:     leases.Lister().Leases(v1.NamespaceNodeLease),
		liveLeases: liveLeases,
		heartbeats: newHeartbeats(),
		zones:      &zones{},
		marks:      &podMarks{outages: map[string]*outage{}},
	}
	if err := c.readyPodsByNode.Add(core.Pods().Informer(), "nodelifecycle/ready-by-node", nodeOfReadyPod); err != nil {
		return err
	}
	newWorker := func(name string, concurrency int, sync func(context.Context, string) error) *manager.Worker[string] {
		return manager.NewWorker(loop, manager.WorkerSpec[string]{
			Name: "node_lifecycle_controller" + name, Concurrency: concurrency, MaxBackoff: 10 * time.Second, Sync: sync,
		})
	}
	c.taints = newWorker("", 8, c.syncTaints)
	c.silences = newWorker("_silences", 8, c.confirmSilence)
	c.readiness = newWorker("_pods", 8, c.markPods)
	c.evictions = newWorker("_evictions", 4, c.taintNextInZone)
	monitor := newWorker("_monitor", 1, func(ctx context.Context, _ string) error { return c.monitor(ctx) })

	manager.Watch(loop, core.Nodes().Informer(), c.nodeChanged)
	manager.Watch(loop, core.Pods().Informer(), c.podChanged)
	manager.Watch(loop, leases.Informer(), func(_, after *coordinationv1.Lease) {
		if after != nil && after.Namespace == v1.NamespaceNodeLease {
			c.heartbeats.sawLease(after, time.Now())
		}
	})
	loop.OnStart(func(ctx context.Context) error {
		c.started.Store(true)
		c.heartbeats.excuseAll(time.Now())
		return c.monitor(ctx)
	})
	loop.Every(o.monitorPeriod, func() { monitor.Add("all nodes") })
	return nil
}

func (c *controller) nodeChanged(before, after *v1.Node) {
	if after == nil {
		c.heartbeats.forget(before.Name)
		c.readiness.Add(before.Name)
		c.announce(before, "RemovingNode", "Node %s has left the cluster")
		return
	}
	c.heartbeats.sawNode(after, time.Now())
	if before == nil {
		// The lease's own event is ignored if it came first.
		if lease, err := c.leases.Get(after.Name); err == nil {
			c.heartbeats.sawLease(lease, time.Now())
		}
		c.announce(after, "RegisteredNode", "Node %s has joined the cluster")
	} else if isReady(before) && !isReady(after) {
		c.announce(after, "NodeNotReady", "Node %s status is now: NodeNotReady")
	}
	if before == nil || readyStatus(before) != readyStatus(after) {
		c.readiness.Add(after.Name)
	}
	// Unfiltered while there is a NoExecute taint, whose fate the monitor may be deciding now.
	if hasEvictionTaint(after) || reconciled(after, false, time.Now()) != nil {
		c.taints.Add(after.Name)
	}
}

// announce keeps quiet about the nodes that were there at the start.
func (c *controller) announce(node *v1.Node, reason, format string) {
	if c.started.Load() {
		c.loop.Events.Eventf(node, v1.EventTypeNormal, reason, format, node.Name)
	}
}
