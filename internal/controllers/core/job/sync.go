package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/internal/workload"
)

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	job, found := c.unfinished(name)
	if !found {
		return nil
	}
	if mode := modeOf(job); mode != batchv1.NonIndexedCompletion && mode != batchv1.IndexedCompletion {
		return manager.Stuck(manager.Warn(job, "UnknownCompletionMode",
			fmt.Errorf("spec.completionMode is %q, which this manager does not know: upgrade it, or use NonIndexed or Indexed", mode)))
	}
	pods, err := c.pods.Claim(ctx, job)
	if err != nil {
		return err
	}
	// Pods go first from a terminating namespace, so it still needs their finalizers removed.
	terminating := c.namespaces.Terminating(name.Namespace)
	known := c.recall(job)
	s := situation{job: job, pods: pods, streak: known.streak, leaving: terminating || job.DeletionTimestamp != nil, now: time.Now()}
	p := s.decide()
	// A status from before a takeover lacks pods that have lost the finalizer since, and they would
	// run again. A dismissal may change no status, so no write would show that its reason has gone.
	if len(p.create) > 0 && !known.caughtUp || len(p.dismiss) > 0 {
		if err := c.confirm(ctx, job); err != nil {
			return err
		}
		known.caughtUp = true
	}
	known.streak = p.streak
	c.remember(job, known)
	if p.recheck > 0 {
		c.worker.AddAfter(name, p.recheck)
	}
	err = c.apply(ctx, s, p)
	countSync(job, &p, err, time.Since(s.now))
	if terminating {
		return errors.Join(err, workload.AwaitNamespace())
	}
	return err
}

// confirm fails unless the Job is as cached.
func (c *controller) confirm(ctx context.Context, job *batchv1.Job) error {
	current, err := live.Get(ctx, c.loop.Client.BatchV1().Jobs(job.Namespace).Get, job.Name)
	if err != nil {
		return fmt.Errorf("reading the Job: %w", err)
	} else if current == nil || current.ResourceVersion != job.ResourceVersion {
		return manager.Wait(time.Second, "the cached Job is out of date")
	}
	return nil
}

// apply stores the status before it lets go of any pod. So the pod is on record, and
// a verdict has been checked against the live Job before it costs a running pod.
func (c *controller) apply(ctx context.Context, s situation, p plan) error {
	job := s.job
	created, createErr := c.pods.CreateAll(ctx, job, len(p.create), func(i int) *v1.Pod {
		pod := c.pods.New(job, &job.Spec.Template)
		p.create[i].prepare(pod, job)
		return pod
	})
	countCreations(job, &p, len(created), createErr)
	if len(created) > 0 {
		s.pods = append(s.pods, created...)
		p = s.decide()
	}
	if err := c.writeStatus(ctx, job, p.status); live.Gone(err) {
		return nil
	} else if err != nil {
		return errors.Join(createErr, err)
	}

	// A dismissed pod must be as cached, or it might have just succeeded.
	dismissed, dismissErr := setTracking(ctx, c.loop, p.dismiss, false, patch.Locked)
	_, deleteErr := c.pods.DeleteAll(ctx, job, slices.Concat(dismissed, p.kill))
	released, releaseErr := setTracking(ctx, c.loop, p.release, false, patch.Merged)
	countRulings(job, released)
	_, trackErr := setTracking(ctx, c.loop, p.track, true, patch.Locked)
	return errors.Join(createErr, deleteErr, manager.Warn(job, "FailedTracking", cmp.Or(dismissErr, releaseErr, trackErr)))
}

func (c *controller) writeStatus(ctx context.Context, job *batchv1.Job, status batchv1.JobStatus) error {
	if equality.Semantic.DeepEqual(job.Status, status) {
		return nil
	}
	changed := job.DeepCopy()
	changed.Status = status
	jobs := c.loop.Client.BatchV1().Jobs(job.Namespace)
	written, err := jobs.UpdateStatus(ctx, changed, metav1.UpdateOptions{})
	// From 1.32 until the patch releases of late 2025, a server refuses the new start time of a resumed Job.
	if cause, _ := apierrors.StatusCause(err, metav1.CauseTypeFieldValueRequired); cause.Field == "status.startTime" {
		changed.Status.StartTime = job.Status.StartTime
		written, err = jobs.UpdateStatus(ctx, changed, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("updating the status: %w", err)
	}
	c.loop.Wrote(ctx, written)
	announce(c.loop.Events, job, written)
	countProgress(job, written)
	return nil
}
