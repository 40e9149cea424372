package job

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/internal/workload"
)

// brood names the tracked pods of one Job, so that one live read serves them all.
// Without a UID it names a single pod that has no controller.
type brood struct {
	cache.ObjectName
	job types.UID
}

func (b brood) String() string { return b.ObjectName.String() + "/" + string(b.job) }

// broodOf reports false for a pod that is not tracked, or that another kind controls.
func broodOf(pod *v1.Pod) (brood, bool) {
	if !tracked(pod) {
		return brood{}, false
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return brood{ObjectName: cache.MetaObjectToName(pod)}, true
	}
	return brood{cache.NewObjectName(pod.Namespace, owner.Name), owner.UID}, owner.Kind == kind && owner.APIVersion == batchv1.SchemeGroupVersion.String()
}

// orphaned reports whether no sync of the Job, which is nil if there is none, will ever count the pod.
func orphaned(pod *v1.Pod, job *batchv1.Job) bool {
	switch {
	case job == nil:
		return true
	case !managedHere(job):
		return false
	case workload.JobEnd(job) != nil:
		return true
	case pod.DeletionTimestamp == nil:
		return false
	}
	// A Job neither counts nor releases a deleted pod that has lost its labels.
	selector, err := metav1.LabelSelectorAsSelector(job.Spec.Selector)
	return err != nil || selector.Empty() || !selector.Matches(labels.Set(pod.Labels))
}

// sweeper removes the finalizers that would otherwise keep pods for ever.
type sweeper struct {
	loop    *manager.Loop
	family  *workload.Pods[*batchv1.Job]
	byBrood cacheindex.Index[*v1.Pod]
}

func sweepOrphans(loop *manager.Loop, family *workload.Pods[*batchv1.Job], concurrency int) error {
	s := &sweeper{loop: loop, family: family}
	worker := manager.NewWorker(loop, manager.WorkerSpec[brood]{Name: "job_orphan_pod", Concurrency: concurrency, Sync: s.sync})
	pods := loop.Informers.Core().V1().Pods().Informer()
	manager.Watch(loop, pods, func(_, pod *v1.Pod) {
		if b, ok := broodOf(pod); ok && orphaned(pod, s.cachedJob(b)) {
			worker.Add(b)
		}
	})
	manager.Watch(loop, loop.Informers.Batch().V1().Jobs().Informer(), func(before, after *batchv1.Job) {
		if job := cmp.Or(after, before); after == nil || workload.JobEnd(after) != nil {
			worker.Add(brood{cache.MetaObjectToName(job), job.UID})
		}
	})
	return s.byBrood.Add(pods, "job/brood", func(pod *v1.Pod) []string {
		if b, ok := broodOf(pod); ok {
			return []string{b.String()}
		}
		return nil
	})
}

func (s *sweeper) cachedJob(b brood) *batchv1.Job {
	if job, found := s.family.Owner(b.ObjectName); found && job.UID == b.job {
		return job
	}
	return nil
}

func (s *sweeper) sync(ctx context.Context, b brood) error {
	pods, job := s.byBrood.Get(b.String()), s.cachedJob(b)
	if len(pods) > 0 && job == nil && b.job != "" {
		current, err := live.Get(ctx, s.loop.Client.BatchV1().Jobs(b.Namespace).Get, b.Name)
		if err != nil {
			return fmt.Errorf("reading the Job before its pods are let go: %w", err)
		} else if current != nil && current.UID == b.job {
			// The cache could skip the whole life of this Job, and then no event would come.
			return manager.Wait(time.Second, "the cache does not show the Job yet")
		}
	}
	pods = slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return !orphaned(pod, job) })
	// The lock keeps the finalizer of a pod that has been adopted since.
	if _, err := setTracking(ctx, s.loop, atMost(pods, burst), false, patch.Locked); err != nil || len(pods) <= burst {
		return err
	}
	return manager.Wait(0, "more pods remain")
}
