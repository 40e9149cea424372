// Package disruption keeps the status of PodDisruptionBudgets, by which the API server
// allows or refuses an eviction, and withdraws the notice of a disruption that never came.
package disruption

import (
	"cmp"
	"context"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	policylisters "k8s.io/client-go/listers/policy/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/reminder"
	"github.com/tropopause/tropopause/internal/workload"
)

// concurrency keeps a budget whose custom API is slow from holding up the others.
const concurrency = 4

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:        "disruption-controller",
		Aliases:     []string{"disruption"},
		Summary:     "Works out how many evictions each PodDisruptionBudget allows.",
		EventSource: "controllermanager",
		Watches: []schema.GroupVersionResource{
			policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"),
			v1.SchemeGroupVersion.WithResource("pods"),
			v1.SchemeGroupVersion.WithResource("replicationcontrollers"),
			appsv1.SchemeGroupVersion.WithResource("replicasets"),
			appsv1.SchemeGroupVersion.WithResource("deployments"),
			appsv1.SchemeGroupVersion.WithResource("statefulsets"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("policy", "poddisruptionbudgets/status", "update"),
			access.Rule("", "pods/status", "patch"),
			access.Rule("", "replicationcontrollers", "get"),
			access.Rule("apps", "replicasets deployments statefulsets", "get"),
			access.Rule("*", "*/scale", "get"),
		},
		Setup: func(_ context.Context, loop *manager.Loop) error { return setup(loop) },
	}
}

type controller struct {
	loop      *manager.Loop
	budgets   policylisters.PodDisruptionBudgetLister
	pods      corelisters.PodLister
	coverage  *coverage
	owners    *owners
	reminders *reminder.Recorder
	// worker syncs budgets, and notices syncs pods.
	worker, notices *manager.Worker[cache.ObjectName]
}

func setup(loop *manager.Loop) (err error) {
	budgets, pods := loop.Informers.Policy().V1().PodDisruptionBudgets(), loop.Informers.Core().V1().Pods()
	c := &controller{
		loop: loop, budgets: budgets.Lister(), pods: pods.Lister(), coverage: newCoverage(pods.Lister()),
		reminders: reminder.New(loop.Events, clock.RealClock{}),
	}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "disruption", Concurrency: concurrency, Sync: c.sync})
	c.notices = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "stale_pod_disruption", Sync: c.withdrawNotice})
	manager.Watch(loop, budgets.Informer(), c.budgetChanged)
	manager.Watch(loop, pods.Informer(), c.podChanged)
	c.owners, err = newOwners(loop, func(namespace string, podLabels map[string]string) {
		for _, name := range c.coverage.selecting(namespace, podLabels) {
			c.worker.Add(name)
		}
	})
	return err
}

func (c *controller) budgetChanged(before, after *policyv1.PodDisruptionBudget) {
	name := cache.MetaObjectToName(cmp.Or(after, before))
	if before == nil || after == nil || before.Generation != after.Generation || !maps.Equal(before.Status.DisruptedPods, after.Status.DisruptedPods) {
		c.worker.Add(name)
	} else {
		// This is mostly our own status, which must not cut a backoff short.
		c.worker.AddBackground(name)
	}
}

func (c *controller) podChanged(before, after *v1.Pod) {
	if after != nil {
		if _, standing := noticeExpiry(after); standing {
			c.notices.Add(cache.MetaObjectToName(after))
		}
	}
	if !workload.Changed(before, after) {
		return
	}
	// Until a budget knows of a loss it allows too much, so only good news may gather.
	loss := before != nil && (after == nil || healthy(before) && !healthy(after) || !maps.Equal(before.Labels, after.Labels))
	for name, size := range c.coverage.podChanged(before, after) {
		if loss {
			c.worker.Add(name)
		} else {
			c.worker.AddAfter(name, workload.GatherDelay(int32(size)))
		}
	}
}
