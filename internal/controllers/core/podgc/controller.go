// Package podgc deletes the pods that no kubelet will finish, and terminated pods beyond a limit.
package podgc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/nodepods"
)

const (
	// quarantine is the time that a node has to register again before its pods are deleted.
	quarantine = 40 * time.Second
	// countDelay lets a burst of terminations share one count.
	countDelay = time.Second
	// serverDelay lets the API server finish deleting an unscheduled pod, which it first marks as terminating.
	serverDelay = 10 * time.Second
)

// Controller declares the loop.
func Controller() manager.Controller { return declare(quarantine, serverDelay) }

func declare(quarantine, serverDelay time.Duration) manager.Controller {
	o := &options{quarantine: quarantine, serverDelay: serverDelay}
	return manager.Controller{
		Name:    "pod-garbage-collector-controller",
		Aliases: []string{"podgc"},
		Summary: "Deletes the pods of nodes that are gone or out of service, and the oldest terminated pods beyond a limit.",
		Account: "pod-garbage-collector",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("nodes"),
			v1.SchemeGroupVersion.WithResource("pods"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "nodes", "get"),
			access.Rule("", "pods/status", "patch"),
			access.Rule("", "pods", "delete"),
		},
		Flags: func(flags *pflag.FlagSet) {
			flags.Int32Var(&o.threshold, "terminated-pod-gc-threshold", 12500,
				"How many pods that have succeeded or failed are kept. 0 or less keeps them all.")
		},
		Setup: o.setup,
	}
}

type options struct {
	threshold               int32
	quarantine, serverDelay time.Duration
}

type controller struct {
	*options
	loop           *manager.Loop
	pods           corelisters.PodLister
	nodes          corelisters.NodeLister
	podsByNode     nodepods.Index
	terminatedPods cacheindex.Index[*v1.Pod]

	// started keeps every pod from looking like an orphan while the nodes load.
	started atomic.Bool
	// orphans holds an orphan by the name of each pod in quarantine.
	orphans sync.Map
	// surplus has the terminated pods that the last count chose.
	surplus atomic.Pointer[sets.Set[types.UID]]

	collector *manager.Worker[cache.ObjectName]
	counter   *manager.Worker[string]
}

func (o *options) setup(_ context.Context, loop *manager.Loop) error {
	registerMetrics()
	core := loop.Informers.Core().V1()
	c := &controller{options: o, loop: loop, pods: core.Pods().Lister(), nodes: core.Nodes().Lister()}
	c.surplus.Store(&sets.Set[types.UID]{})
	c.collector = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "orphaned_pods_nodes", Concurrency: 8, Sync: c.sync})
	c.counter = manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "terminated_pods", Sync: c.count})
	manager.Watch(loop, core.Pods().Informer(), c.podChanged)
	manager.Watch(loop, core.Nodes().Informer(), c.nodeChanged)
	loop.OnStart(func(context.Context) error {
		c.started.Store(true)
		pods, err := c.pods.List(labels.Everything())
		if err != nil {
			return fmt.Errorf("listing the cached pods: %w", err)
		}
		for _, pod := range pods {
			c.consider(pod)
		}
		c.counter.Add("all pods")
		return nil
	})
	return errors.Join(
		c.podsByNode.Add(core.Pods().Informer()),
		c.terminatedPods.Add(core.Pods().Informer(), "podgc/terminated", func(pod *v1.Pod) []string {
			if countsAsTerminated(pod) {
				return []string{""}
			}
			return nil
		}),
	)
}

func (c *controller) podChanged(before, after *v1.Pod) {
	if !c.started.Load() {
		return
	}
	c.consider(cmp.Or(after, before))
	if countsAsTerminated(before) != countsAsTerminated(after) {
		c.counter.AddAfter("all pods", countDelay)
	}
}

func (c *controller) nodeChanged(before, after *v1.Node) {
	if !c.started.Load() || before != nil && after != nil && isOutOfService(before) == isOutOfService(after) {
		return
	}
	for _, pod := range c.podsByNode.Get(cmp.Or(after, before).Name) {
		c.consider(pod)
	}
}

// consider queues a pod that looks abandoned, or whose quarantine may be over.
func (c *controller) consider(pod *v1.Pod) {
	name := cache.MetaObjectToName(pod)
	node, _ := c.nodes.Get(pod.Spec.NodeName) // Nil if there is none.
	_, quarantined := c.orphans.Load(name)
	switch why := abandoned(pod, node); {
	case why == unscheduled && len(pod.Finalizers) == 0:
		c.collector.AddAfter(name, c.serverDelay)
	case why != none || quarantined:
		c.collector.Add(name)
	}
}

// count queues the surplus as background work, so that it never delays a failover.
func (c *controller) count(context.Context, string) error {
	if c.threshold <= 0 {
		return nil
	}
	pods, chosen := surplus(c.terminatedPods.Get(""), int(c.threshold)), sets.New[types.UID]()
	for _, pod := range pods {
		chosen.Insert(pod.UID)
	}
	c.surplus.Store(&chosen)
	for _, pod := range pods {
		c.collector.AddBackground(cache.MetaObjectToName(pod))
	}
	return nil
}
