// Package job runs each Job's pods until the Job succeeds or fails, and counts every pod
// exactly once.
package job

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/spf13/pflag"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/workload"
)

const kind = "Job"

// Controller declares the loop.
func Controller() manager.Controller {
	var concurrency manager.Concurrency
	return manager.Controller{
		Name:        "job-controller",
		Aliases:     []string{"job"},
		Summary:     "Runs each Job's pods until the Job succeeds or fails.",
		EventSource: "job-controller",
		Watches: []schema.GroupVersionResource{
			batchv1.SchemeGroupVersion.WithResource("jobs"),
			v1.SchemeGroupVersion.WithResource("pods"),
			v1.SchemeGroupVersion.WithResource("namespaces"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("batch", "jobs", "get"),
			access.Rule("batch", "jobs/status jobs/finalizers", "update"),
			access.Rule("", "pods", "list create patch delete"),
		},
		Flags: func(flags *pflag.FlagSet) {
			concurrency.AddFlag(flags, "concurrent-job-syncs", 5, "How many Jobs are synced at once.")
		},
		Validate: concurrency.Validate,
		Setup:    func(_ context.Context, loop *manager.Loop) error { return setup(loop, concurrency.Count()) },
	}
}

type controller struct {
	loop       *manager.Loop
	namespaces workload.Namespaces
	pods       *workload.Pods[*batchv1.Job]
	worker     *manager.Worker[cache.ObjectName]

	mu       sync.Mutex
	memories map[types.UID]memory
}

// memory is what this process knows of an unfinished Job, and no object says.
type memory struct {
	// streak outlasts the failed pods, which may be deleted.
	streak streak
	// caughtUp is set once the cache has been seen to hold all that earlier managers wrote to the Job.
	caughtUp bool
}

func setup(loop *manager.Loop, concurrency int) error {
	registerMetrics()
	owner := workload.OwnerKind[*batchv1.Job]{
		Kind:     batchv1.SchemeGroupVersion.WithKind(kind),
		Informer: loop.Informers.Batch().V1().Jobs().Informer(),
		Selector: func(job *batchv1.Job) *metav1.LabelSelector { return job.Spec.Selector },
		Get: func(ctx context.Context, namespace, name string) (*batchv1.Job, error) {
			return loop.Client.BatchV1().Jobs(namespace).Get(ctx, name, metav1.GetOptions{})
		},
	}
	pods, err := workload.NewPods(loop, owner, nil)
	pods.Spoiled, pods.Finalizer = spoiled, batchv1.JobTrackingFinalizer
	c := &controller{loop: loop, namespaces: workload.NewNamespaces(loop), pods: pods, memories: map[types.UID]memory{}}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "job", Concurrency: concurrency, Sync: c.sync})
	manager.Watch(loop, owner.Informer, c.jobChanged)
	manager.Watch(loop, loop.Informers.Core().V1().Pods().Informer(), func(before, after *v1.Pod) {
		countTracking(before, after)
		c.gather(pods.Concerned(before, after)...)
	})
	return errors.Join(err, sweepOrphans(loop, pods, concurrency))
}

// managedHere is false for a Job that names another controller.
func managedHere(job *batchv1.Job) bool {
	return ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName) == batchv1.JobControllerName
}

func (c *controller) jobChanged(before, after *batchv1.Job) {
	switch {
	case after == nil || workload.JobEnd(after) != nil:
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.memories, cmp.Or(after, before).UID)
	case !managedHere(after):
		if before == nil {
			externalJobs.WithLabelValues(*after.Spec.ManagedBy).Inc()
		}
	case before == nil || before.Generation != after.Generation:
		c.worker.Add(cache.MetaObjectToName(after))
	default:
		c.gather(cache.MetaObjectToName(after))
	}
}

func (c *controller) gather(names ...cache.ObjectName) {
	for _, name := range names {
		if job, found := c.unfinished(name); found {
			c.worker.AddAfter(name, workload.GatherDelay(job.Status.Active+job.Status.Succeeded+job.Status.Failed))
		}
	}
}

// unfinished returns the cached Job of this name, if there is work for this loop in it.
func (c *controller) unfinished(name cache.ObjectName) (*batchv1.Job, bool) {
	job, found := c.pods.Owner(name)
	return job, found && managedHere(job) && workload.JobEnd(job) == nil
}

func (c *controller) recall(job *batchv1.Job) memory {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.memories[job.UID]
}

func (c *controller) remember(job *batchv1.Job, m memory) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// The handler that forgets it may have run during the sync.
	if cached, found := c.unfinished(cache.MetaObjectToName(job)); found && cached.UID == job.UID {
		c.memories[job.UID] = m
	}
}
