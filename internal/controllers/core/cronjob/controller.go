// Package cronjob starts each CronJob's Jobs on schedule, and deletes the oldest finished ones.
package cronjob

import (
	"cmp"
	"context"

	"github.com/spf13/pflag"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	batchlisters "k8s.io/client-go/listers/batch/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/reminder"
	"github.com/tropopause/tropopause/internal/workload"
)

const kind = "CronJob"

// Controller declares the loop.
func Controller() manager.Controller {
	var concurrency manager.Concurrency
	return manager.Controller{
		Name:        "cronjob-controller",
		Aliases:     []string{"cronjob"},
		Summary:     "Starts each CronJob's Jobs on schedule, and deletes the oldest finished ones.",
		EventSource: "cronjob-controller",
		Watches: []schema.GroupVersionResource{
			batchv1.SchemeGroupVersion.WithResource("cronjobs"),
			batchv1.SchemeGroupVersion.WithResource("jobs"),
			v1.SchemeGroupVersion.WithResource("namespaces"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("batch", "cronjobs", "get"),
			access.Rule("batch", "cronjobs/status cronjobs/finalizers", "update"),
			access.Rule("batch", "jobs", "get create delete"),
		},
		Flags: func(flags *pflag.FlagSet) {
			concurrency.AddFlag(flags, "concurrent-cron-job-syncs", 5, "How many CronJobs are synced at once.")
		},
		Validate: concurrency.Validate,
		Setup:    func(_ context.Context, loop *manager.Loop) error { return setup(loop, concurrency.Count()) },
	}
}

type controller struct {
	loop        *manager.Loop
	cronJobs    batchlisters.CronJobLister
	jobsByOwner cacheindex.Index[*batchv1.Job]
	namespaces  workload.Namespaces
	reminders   *reminder.Recorder
	recall      recall
	worker      *manager.Worker[cache.ObjectName]
}

func setup(loop *manager.Loop, concurrency int) error {
	registerMetrics()
	batch := loop.Informers.Batch().V1()
	c := &controller{
		loop: loop, cronJobs: batch.CronJobs().Lister(), namespaces: workload.NewNamespaces(loop),
		reminders: reminder.New(loop.Events, clock.RealClock{}), recall: recall{seen: map[cache.ObjectName]edition{}},
	}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "cronjob", Concurrency: concurrency, Sync: c.sync})
	manager.Watch(loop, batch.CronJobs().Informer(), func(before, after *batchv1.CronJob) {
		c.worker.Add(cache.MetaObjectToName(cmp.Or(after, before)))
	})
	manager.Watch(loop, batch.Jobs().Informer(), func(before, after *batchv1.Job) {
		for _, job := range []*batchv1.Job{before, after} {
			if owner := ownerOf(job); owner != nil {
				c.worker.Add(cache.NewObjectName(job.Namespace, owner.Name))
			}
		}
	})
	return c.jobsByOwner.Add(batch.Jobs().Informer(), "cronjob/owner", func(job *batchv1.Job) []string {
		if owner := ownerOf(job); owner != nil {
			return []string{job.Namespace + "/" + string(owner.UID)}
		}
		return nil
	})
}

// ownerOf returns nil unless there is a Job, and a CronJob controls it.
func ownerOf(job *batchv1.Job) *metav1.OwnerReference {
	if job != nil {
		if owner := metav1.GetControllerOfNoCopy(job); owner != nil && owner.Kind == kind {
			return owner
		}
	}
	return nil
}
