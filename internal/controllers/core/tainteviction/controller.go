// Package tainteviction deletes the pods that do not tolerate their node's NoExecute taints.
package tainteviction

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/nodepods"
	"github.com/tropopause/tropopause/internal/podremoval"
)

const eventReason = "TaintManagerEviction"

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:        "taint-eviction-controller",
		Summary:     "Deletes the pods that do not tolerate their node's NoExecute taints, or whose toleration has run out.",
		Account:     "node-controller",
		EventSource: "taint-eviction-controller",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("nodes"),
			v1.SchemeGroupVersion.WithResource("pods"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "nodes", "get"),
			access.Rule("", "pods/status", "patch"),
			access.Rule("", "pods", "delete"),
		},
		Setup: setup,
	}
}

type controller struct {
	loop       *manager.Loop
	pods       corelisters.PodLister
	podsByNode nodepods.Index
	sightings  *sightings
	worker     *manager.Worker[cache.ObjectName]
}

func setup(_ context.Context, loop *manager.Loop) error {
	registerMetrics()
	core := loop.Informers.Core().V1()
	c := &controller{loop: loop, pods: core.Pods().Lister(), sightings: newSightings()}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "noexec_taint_pod", Concurrency: 8, Sync: c.sync})
	manager.Watch(loop, core.Nodes().Informer(), c.nodeChanged)
	manager.Watch(loop, core.Pods().Informer(), c.podChanged)
	return c.podsByNode.Add(core.Pods().Informer())
}

func (c *controller) nodeChanged(before, after *v1.Node) {
	name, taints := cmp.Or(after, before).Name, evictingTaints(after)
	if slices.EqualFunc(evictingTaints(before), taints, sameTaint) {
		return
	}
	c.sightings.sawTaints(name, taints, time.Now())
	for _, pod := range c.podsByNode.Get(name) {
		c.worker.Add(cache.MetaObjectToName(pod))
	}
}

func (c *controller) podChanged(before, after *v1.Pod) {
	pod := cmp.Or(after, before)
	if name := cache.MetaObjectToName(pod); len(c.sightings.taintsOf(pod.Spec.NodeName)) > 0 || c.sightings.hasPod(name) {
		c.worker.Add(name)
	}
}

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	pod, _ := c.pods.Pods(name.Namespace).Get(name.Name) // Nil if there is none.
	if pod == nil || pod.DeletionTimestamp != nil {
		c.sightings.forgetPod(name)
		return nil
	}
	taints, now := c.sightings.taintsOf(pod.Spec.NodeName), time.Now()
	if _, doomed := deadline(pod, now, taints); !doomed {
		if c.sightings.forgetPod(name) == pod.UID {
			c.loop.Events.Eventf(pod, v1.EventTypeNormal, eventReason, "Cancelling deletion of Pod %s", name)
		}
		return nil
	}
	arrived := c.sightings.sawPod(pod, now)
	due, _ := deadline(pod, arrived, taints)
	if due.After(now) {
		return manager.Wait(due.Sub(now), "the pod tolerates its node's taints until "+due.UTC().Format(time.RFC3339))
	}

	node, err := c.loop.Client.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if err != nil && !live.Gone(err) {
		return fmt.Errorf("confirming the taints of node %s: %w", pod.Spec.NodeName, err)
	}
	if liveDue, doomed := deadline(pod, arrived, dated(evictingTaints(node), taints, now)); err != nil || !doomed || liveDue.After(now) {
		return manager.Wait(5*time.Second, "the node has changed, and the cache is behind")
	}
	return c.evict(ctx, pod, due)
}

func (c *controller) evict(ctx context.Context, pod *v1.Pod, due time.Time) error {
	marked := pod.DeepCopy()
	podremoval.SetDisruptionTarget(marked, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint")
	if err := podremoval.Remove(ctx, c.loop, pod, marked, nil); live.Gone(err) {
		return nil
	} else if err != nil {
		return manager.Warn(pod, eventReason, err)
	}
	c.loop.Events.Eventf(pod, v1.EventTypeNormal, eventReason, "Marking for deletion Pod %s", klog.KObj(pod))
	klog.FromContext(ctx).Info("Evicted a pod from a tainted node", "node", pod.Spec.NodeName)
	deletionsTotal.Inc()
	deletionDelay.Observe(time.Since(due).Seconds())
	return nil
}
