// Package deployment rolls a Deployment's template out through ReplicaSets, and reports its progress.
package deployment

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/workload"
)

// Controller declares the loop.
func Controller() manager.Controller {
	var concurrency manager.Concurrency
	return manager.Controller{
		Name:        "deployment-controller",
		Aliases:     []string{"deployment"},
		Summary:     "Rolls out each Deployment's template through ReplicaSets, and reports its progress.",
		Account:     "deployment-controller",
		EventSource: "deployment-controller",
		Watches: []schema.GroupVersionResource{
			appsv1.SchemeGroupVersion.WithResource("deployments"),
			appsv1.SchemeGroupVersion.WithResource("replicasets"),
			v1.SchemeGroupVersion.WithResource("pods"),
			v1.SchemeGroupVersion.WithResource("namespaces"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("apps", "deployments", "get update"),
			access.Rule("apps", "deployments/status deployments/finalizers", "update"),
			access.Rule("apps", "replicasets", "get create patch delete"),
			access.Rule("", "pods", "list"),
		},
		Flags: func(flags *pflag.FlagSet) {
			concurrency.AddFlag(flags, "concurrent-deployment-syncs", 5, "How many Deployments are synced at once.")
		},
		Validate: concurrency.Validate,
		Setup:    func(_ context.Context, loop *manager.Loop) error { return setup(loop, concurrency.Count()) },
	}
}

type controller struct {
	loop       *manager.Loop
	worker     *manager.Worker[cache.ObjectName]
	namespaces workload.Namespaces
	sets       *workload.Family[*appsv1.Deployment, *appsv1.ReplicaSet]
	// pods is only read: they are the ReplicaSet loop's to change.
	pods *workload.Family[*appsv1.ReplicaSet, *v1.Pod]
	// memos maps a Deployment's key to its *memo.
	memos sync.Map
}

// memo is what one sync of a Deployment leaves for the next. A restart may lose it.
type memo struct {
	reportedAt time.Time
	// renamed holds the names of ReplicaSets that admission stored under another.
	renamed []string
}

func (c *controller) memo(d *appsv1.Deployment) *memo {
	m, _ := c.memos.LoadOrStore(cache.MetaObjectToName(d), &memo{})
	return m.(*memo)
}

func setup(loop *manager.Loop, concurrency int) error {
	deployments := loop.Informers.Apps().V1().Deployments().Informer()
	sets := loop.Informers.Apps().V1().ReplicaSets().Informer()
	pods := loop.Informers.Core().V1().Pods().Informer()
	apps := loop.Client.AppsV1()

	c := &controller{loop: loop, namespaces: workload.NewNamespaces(loop)}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "deployment", Concurrency: concurrency, Sync: c.sync})
	var setsErr, podsErr error
	c.sets, setsErr = workload.NewFamily(loop, workload.OwnerKind[*appsv1.Deployment]{
		Kind:      appsv1.SchemeGroupVersion.WithKind("Deployment"),
		Informer:  deployments,
		Selector:  func(d *appsv1.Deployment) *metav1.LabelSelector { return d.Spec.Selector },
		PodLabels: func(d *appsv1.Deployment) map[string]string { return d.Spec.Template.Labels },
		Get: func(ctx context.Context, namespace, name string) (*appsv1.Deployment, error) {
			return apps.Deployments(namespace).Get(ctx, name, metav1.GetOptions{})
		},
	}, workload.DependentKind[*appsv1.ReplicaSet]{
		Informer: sets,
		Client:   func(namespace string) workload.Client[*appsv1.ReplicaSet] { return apps.ReplicaSets(namespace) },
	})
	c.pods, podsErr = workload.NewFamily(loop, workload.OwnerKind[*appsv1.ReplicaSet]{
		Kind:     appsv1.SchemeGroupVersion.WithKind("ReplicaSet"),
		Informer: sets,
		Selector: func(set *appsv1.ReplicaSet) *metav1.LabelSelector { return set.Spec.Selector },
	}, workload.DependentKind[*v1.Pod]{Informer: pods})

	manager.Watch(loop, deployments, func(before, after *appsv1.Deployment) {
		if after == nil {
			after = before
		}
		c.worker.Add(cache.MetaObjectToName(after))
	})
	manager.Watch(loop, sets, func(before, after *appsv1.ReplicaSet) {
		for _, key := range c.sets.Concerned(before, after) {
			c.worker.Add(key)
		}
	})
	manager.Watch(loop, pods, c.podChanged)
	return errors.Join(setsErr, podsErr)
}

// podChanged wakes a Deployment that may be waiting for its old pods to stop. No
// ReplicaSet's status shows that, since it leaves out pods that are terminating.
func (c *controller) podChanged(before, after *v1.Pod) {
	if before == nil || workload.Finished(before) {
		return
	}
	set, owned := c.pods.ControllerOf(before)
	if !owned || after != nil && runsFor(after, set) {
		return
	}
	if d, owned := c.sets.ControllerOf(set); owned && recreates(d) {
		c.worker.AddAfter(cache.MetaObjectToName(d), workload.GatherDelay(*d.Spec.Replicas))
	}
}

func (c *controller) hasRunningPods(set *appsv1.ReplicaSet) bool {
	return slices.ContainsFunc(c.pods.Controlled(set), func(pod *v1.Pod) bool { return runsFor(pod, set) })
}

// runsFor is true of a pod that is terminating, too.
func runsFor(pod *v1.Pod, set *appsv1.ReplicaSet) bool {
	return metav1.IsControlledBy(pod, set) && !workload.Finished(pod)
}
