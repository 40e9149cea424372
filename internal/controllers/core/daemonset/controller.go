// Package daemonset runs each DaemonSet's pod on every node that suits it, and rolls out
// changes to its template.
package daemonset

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/workload"
)

const kind = "DaemonSet"

// Controller declares the loop.
func Controller() manager.Controller {
	var concurrency manager.Concurrency
	return manager.Controller{
		Name:        "daemonset-controller",
		Aliases:     []string{"daemonset"},
		Summary:     "Runs each DaemonSet's pod on every node that suits it, and rolls out changes.",
		Account:     "daemon-set-controller",
		EventSource: "daemonset-controller",
		Watches: []schema.GroupVersionResource{
			appsv1.SchemeGroupVersion.WithResource("daemonsets"),
			appsv1.SchemeGroupVersion.WithResource("controllerrevisions"),
			v1.SchemeGroupVersion.WithResource("pods"),
			v1.SchemeGroupVersion.WithResource("nodes"),
			v1.SchemeGroupVersion.WithResource("namespaces"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("apps", "daemonsets", "get"),
			access.Rule("apps", "daemonsets/status daemonsets/finalizers", "update"),
			access.Rule("apps", "controllerrevisions", "get create patch delete"),
			access.Rule("", "pods", "list create patch delete"),
		},
		Flags: func(flags *pflag.FlagSet) {
			concurrency.AddFlag(flags, "concurrent-daemonset-syncs", 2, "How many DaemonSets are synced at once.")
		},
		Validate: concurrency.Validate,
		Setup:    func(_ context.Context, loop *manager.Loop) error { return setup(loop, concurrency.Count()) },
	}
}

type controller struct {
	loop         *manager.Loop
	sets, nodes  cache.Store
	namespaces   workload.Namespaces
	pods         *workload.Pods[*appsv1.DaemonSet]
	history      *workload.History[*appsv1.DaemonSet]
	podsByNode   cacheindex.Index[*v1.Pod]
	replacements *workload.Replacements
	worker       *manager.Worker[cache.ObjectName]
}

func setup(loop *manager.Loop, concurrency int) error {
	apps, core := loop.Informers.Apps().V1(), loop.Informers.Core().V1()
	owner := workload.OwnerKind[*appsv1.DaemonSet]{
		Kind:      appsv1.SchemeGroupVersion.WithKind(kind),
		Informer:  apps.DaemonSets().Informer(),
		Selector:  func(set *appsv1.DaemonSet) *metav1.LabelSelector { return set.Spec.Selector },
		PodLabels: func(set *appsv1.DaemonSet) map[string]string { return set.Spec.Template.Labels },
		Get: func(ctx context.Context, namespace, name string) (*appsv1.DaemonSet, error) {
			return loop.Client.AppsV1().DaemonSets(namespace).Get(ctx, name, metav1.GetOptions{})
		},
	}
	pods, podsErr := workload.NewPods(loop, owner, nil)
	pods.Spoiled = spoiled
	history, historyErr := workload.NewHistory(loop, owner)
	c := &controller{
		loop: loop, sets: owner.Informer.GetStore(), nodes: core.Nodes().Informer().GetStore(), namespaces: workload.NewNamespaces(loop),
		pods: pods, history: history, replacements: workload.NewReplacements(clock.RealClock{}, workload.TargetNode, 15*time.Minute),
	}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "daemonset", Concurrency: concurrency, Sync: c.sync})

	manager.Watch(loop, owner.Informer, func(before, after *appsv1.DaemonSet) { workload.QueueOwner(c.worker, before, after) })
	manager.Watch(loop, core.Nodes().Informer(), c.nodeChanged)
	manager.Watch(loop, core.Pods().Informer(), func(before, after *v1.Pod) {
		if workload.Changed(before, after) || isDaemon(after) && workload.TargetNode(before) != workload.TargetNode(after) {
			c.gather(pods.Concerned(before, after)...)
		}
	})
	manager.Watch(loop, apps.ControllerRevisions().Informer(), func(before, after *appsv1.ControllerRevision) {
		c.gather(history.Concerned(before, after)...)
	})
	return errors.Join(podsErr, historyErr, c.podsByNode.Add(core.Pods().Informer(), "daemonset/node", func(pod *v1.Pod) []string {
		if !isDaemon(pod) {
			return nil
		}
		return []string{workload.TargetNode(pod)}
	}))
}

func isDaemon(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == kind
}

func (c *controller) gather(names ...cache.ObjectName) {
	for _, name := range names {
		if set, found := c.pods.Owner(name); found {
			c.worker.AddAfter(name, workload.GatherDelay(set.Status.DesiredNumberScheduled))
		}
	}
}

// nodeChanged wakes only the sets for which this one node's answer has changed.
func (c *controller) nodeChanged(before, after *v1.Node) {
	if before == nil || after == nil {
		for _, pod := range c.podsByNode.Get(cmp.Or(before, after).Name) {
			c.gather(c.pods.Concerned(pod, nil)...)
		}
	} else if maps.Equal(before.Labels, after.Labels) && slices.EqualFunc(before.Spec.Taints, after.Spec.Taints, sameTaint) {
		return
	}
	for _, object := range c.sets.List() {
		set := object.(*appsv1.DaemonSet)
		if p := placementOf(&set.Spec.Template.Spec); p.on(before) != p.on(after) {
			c.gather(cache.MetaObjectToName(set))
		}
	}
}

func sameTaint(a, b v1.Taint) bool { return a.MatchTaint(&b) && a.Value == b.Value }
