// Package ttlafterfinished deletes a finished Job, with its pods, once its
// ttlSecondsAfterFinished have passed.
package ttlafterfinished

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	batchv1 "k8s.io/api/batch/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	batchlisters "k8s.io/client-go/listers/batch/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
)

// longestWait bounds the error of a timer, which does not follow a clock that is set.
const longestWait = time.Hour

// Controller declares the loop.
func Controller() manager.Controller {
	var concurrency manager.Concurrency
	return manager.Controller{
		Name:    "ttl-after-finished-controller",
		Aliases: []string{"ttl-after-finished"},
		Summary: "Deletes a finished Job once its ttlSecondsAfterFinished have passed.",
		Watches: []schema.GroupVersionResource{batchv1.SchemeGroupVersion.WithResource("jobs")},
		Rules:   []rbacv1.PolicyRule{access.Rule("batch", "jobs", "delete")},
		Flags: func(flags *pflag.FlagSet) {
			concurrency.AddFlag(flags, "concurrent-ttl-after-finished-syncs", 5, "How many expired Jobs are deleted at once.")
		},
		Validate: concurrency.Validate,
		Setup: func(_ context.Context, loop *manager.Loop) error {
			setup(loop, concurrency.Count())
			return nil
		},
	}
}

type controller struct {
	loop   *manager.Loop
	jobs   batchlisters.JobLister
	worker *manager.Worker[cache.ObjectName]
}

func setup(loop *manager.Loop, concurrency int) {
	registerMetrics()
	jobs := loop.Informers.Batch().V1().Jobs()
	c := &controller{loop: loop, jobs: jobs.Lister()}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "ttl_jobs_to_delete", Concurrency: concurrency, Sync: c.sync})
	manager.Watch(loop, jobs.Informer(), func(_, job *batchv1.Job) {
		if job != nil && expires(job) {
			c.worker.Add(cache.MetaObjectToName(job))
		}
	})
}

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	job, _ := c.jobs.Jobs(name.Namespace).Get(name.Name) // It fails only for a Job that is gone.
	if job == nil || !expires(job) {
		return nil
	}
	at, err := expiry(job)
	if err != nil {
		return manager.Stuck(err)
	}
	if left := time.Until(at); left > 0 {
		c.worker.AddAfter(name, min(left, longestWait))
		return nil
	}
	// The version keeps a Job whose time has been extended since it was cached.
	err = c.loop.Client.BatchV1().Jobs(job.Namespace).Delete(ctx, job.Name, metav1.DeleteOptions{
		PropagationPolicy: new(metav1.DeletePropagationForeground),
		Preconditions:     &metav1.Preconditions{UID: &job.UID, ResourceVersion: &job.ResourceVersion},
	})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("deleting the expired Job: %w", err)
	}
	klog.FromContext(ctx).V(2).Info("Deleted an expired Job")
	lateness.Observe(time.Since(at).Seconds())
	return nil
}
