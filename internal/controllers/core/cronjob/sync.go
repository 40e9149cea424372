package cronjob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/workload"
)

const (
	// longestWait bounds the error of a timer, which does not follow a clock that is set.
	longestWait = 10 * time.Minute
	// cacheRecheck backs up the watch event that normally ends a wait for the cache.
	cacheRecheck = time.Second
	// pruneBurst is the most old Jobs that one sync deletes, so that they do not hold up a run.
	pruneBurst = 50
)

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	cronJob, _ := c.cronJobs.CronJobs(name.Namespace).Get(name.Name) // It fails only for one that is gone.
	if cronJob == nil {
		c.recall.forget(name)
		return nil
	} else if c.namespaces.Terminating(name.Namespace) {
		return workload.AwaitNamespace()
	}
	jobs, err := c.jobsOf(ctx, cronJob)
	if err != nil {
		return err
	}
	now := time.Now()
	p := decide(cronJob, jobs, c.recall.note(cronJob, now), now)
	if p.start != nil || len(p.prune) > 0 {
		if err := c.confirm(ctx, cronJob); err != nil {
			return err
		}
	}
	if !p.wake.IsZero() {
		c.worker.AddAfter(name, min(time.Until(p.wake), longestWait))
	}
	for _, s := range p.states {
		c.reminders.Record(cronJob, s.Reason+"/"+s.topic, s.Notice)
	}

	startErr := c.start(ctx, cronJob, p)
	// Until the status is stored, a finished Job may be the only record of its run.
	if err := c.writeStatus(ctx, cronJob, p); live.Gone(err) {
		return nil
	} else if err != nil {
		if run := p.status.LastScheduleTime; !run.Equal(cronJob.Status.LastScheduleTime) {
			c.recall.setUnstored(name, run)
		}
		return errors.Join(startErr, err)
	}
	c.recall.setUnstored(name, nil)
	return errors.Join(startErr, c.prune(ctx, cronJob, p.prune))
}

// jobsOf lists the Jobs that the CronJob controls. It asks the server for any active one that the cache lacks.
func (c *controller) jobsOf(ctx context.Context, cronJob *batchv1.CronJob) ([]*batchv1.Job, error) {
	jobs := c.jobsByOwner.Get(cronJob.Namespace + "/" + string(cronJob.UID))
	cached := sets.New[types.UID]()
	for _, job := range jobs {
		cached.Insert(job.UID)
	}
	for _, listed := range cronJob.Status.Active {
		if cached.Has(listed.UID) {
			continue
		}
		job, err := live.Get(ctx, c.loop.Client.BatchV1().Jobs(cronJob.Namespace).Get, listed.Name)
		if err != nil {
			return nil, manager.Warn(cronJob, "FailedGet", fmt.Errorf("reading the active job %s: %w", listed.Name, err))
		} else if job != nil && job.UID == listed.UID && metav1.IsControlledBy(job, cronJob) {
			jobs = append(jobs, job)
		}
	}
	return jobs, nil
}

// confirm fails unless the CronJob is as cached. It may have been suspended since, or
// given a longer history, or have had a run whose Job is already gone.
func (c *controller) confirm(ctx context.Context, cronJob *batchv1.CronJob) error {
	current, err := live.Get(ctx, c.loop.Client.BatchV1().CronJobs(cronJob.Namespace).Get, cronJob.Name)
	if err != nil {
		return fmt.Errorf("reading the CronJob: %w", err)
	} else if current == nil || current.ResourceVersion != cronJob.ResourceVersion {
		return manager.Wait(cacheRecheck, "the cached CronJob is out of date")
	}
	return nil
}

// start creates the plan's Job, if it has one, and adds it to the plan's status.
func (c *controller) start(ctx context.Context, cronJob *batchv1.CronJob, p *plan) error {
	if p.start == nil {
		return nil
	}
	for _, job := range p.replace {
		if err := c.delete(ctx, cronJob, job); err != nil {
			return err
		}
	}
	job, err := c.create(ctx, cronJob, p)
	if workload.NamespaceGone(err) {
		return workload.AwaitNamespace()
	} else if err != nil {
		return manager.Warn(cronJob, "FailedCreate", fmt.Errorf("creating job %s: %w", p.start.Name, err))
	}
	c.loop.Wrote(ctx, job)
	p.started(job)
	return nil
}

// create also succeeds if an earlier attempt did.
func (c *controller) create(ctx context.Context, cronJob *batchv1.CronJob, p *plan) (*batchv1.Job, error) {
	jobs := c.loop.Client.BatchV1().Jobs(cronJob.Namespace)
	job, err := jobs.Create(ctx, p.start, metav1.CreateOptions{})
	if err == nil {
		c.loop.Events.Eventf(cronJob, v1.EventTypeNormal, "SuccessfulCreate", "Created job %s", job.Name)
		lateness.Observe(time.Since(p.scheduled).Seconds())
	} else if apierrors.IsAlreadyExists(err) {
		if job, err = jobs.Get(ctx, p.start.Name, metav1.GetOptions{}); err == nil && !metav1.IsControlledBy(job, cronJob) {
			err = errors.New("a Job that is not this CronJob's has the name: delete it, or this run is skipped")
		}
	}
	return job, err
}

func (c *controller) writeStatus(ctx context.Context, cronJob *batchv1.CronJob, p *plan) error {
	if equality.Semantic.DeepEqual(cronJob.Status, p.status) {
		return nil
	}
	changed := cronJob.DeepCopy()
	changed.Status = p.status
	written, err := c.loop.Client.BatchV1().CronJobs(cronJob.Namespace).UpdateStatus(ctx, changed, metav1.UpdateOptions{})
	if err != nil {
		return fmt.Errorf("updating the status: %w", err)
	}
	c.loop.Wrote(ctx, written)
	for _, change := range p.changes {
		c.loop.Events.Event(cronJob, change.Type, change.Reason, change.Message)
	}
	return nil
}

// prune goes on past a Job that it cannot delete. Each deletion wakes the loop for the rest.
func (c *controller) prune(ctx context.Context, cronJob *batchv1.CronJob, jobs []*batchv1.Job) (err error) {
	for _, job := range jobs[:min(len(jobs), pruneBurst)] {
		err = cmp.Or(err, c.delete(ctx, cronJob, job))
	}
	return err
}

// delete holds only if the Job is as it was seen, and so still the CronJob's.
func (c *controller) delete(ctx context.Context, cronJob *batchv1.CronJob, job *batchv1.Job) error {
	if job.DeletionTimestamp != nil {
		return nil
	}
	err := c.loop.Client.BatchV1().Jobs(job.Namespace).Delete(ctx, job.Name, metav1.DeleteOptions{
		PropagationPolicy: new(metav1.DeletePropagationBackground),
		Preconditions:     &metav1.Preconditions{UID: &job.UID, ResourceVersion: &job.ResourceVersion},
	})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return manager.Warn(cronJob, "FailedDelete", fmt.Errorf("deleting job %s: %w", job.Name, err))
	}
	c.loop.Events.Eventf(cronJob, v1.EventTypeNormal, "SuccessfulDelete", "Deleted job %s", job.Name)
	return nil
}
