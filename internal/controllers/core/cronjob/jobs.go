package cronjob

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/reminder"
	"github.com/tropopause/tropopause/internal/workload"
)

// takeStock brings the status in line with the Jobs, and returns those that it lists as active.
func (p *plan) takeStock(cronJob *batchv1.CronJob, jobs []*batchv1.Job, now time.Time) (active []*batchv1.Job) {
	unlisted := map[types.UID]*batchv1.Job{}
	for _, job := range jobs {
		unlisted[job.UID] = job
	}
	p.status.Active = nil
	for _, listed := range cronJob.Status.Active {
		job := unlisted[listed.UID]
		delete(unlisted, listed.UID)
		if job == nil {
			p.changes = append(p.changes, normal("MissingJob", "The active job %s is gone", listed.Name))
		} else if end := workload.JobEnd(job); end != nil {
			p.changes = append(p.changes, normal("SawCompletedJob", "Saw completed job: %s, condition: %s", job.Name, end.Type))
		} else {
			p.status.Active, active = append(p.status.Active, listed), append(active, job)
		}
	}

	for _, job := range slices.SortedFunc(slices.Values(jobs), oldestFirst) {
		end := workload.JobEnd(job)
		if done := job.Status.CompletionTime; end != nil && end.Type == batchv1.JobComplete && done != nil {
			p.status.LastSuccessfulTime = later(p.status.LastSuccessfulTime, *done)
		}
		scheduled, forgotten := unrecordedRun(cronJob, job, now)
		if forgotten {
			p.status.LastScheduleTime = later(p.status.LastScheduleTime, metav1.NewTime(scheduled))
		}
		switch {
		case end != nil || unlisted[job.UID] == nil:
		case forgotten:
			p.status.Active, active = append(p.status.Active, reference(job)), append(active, job)
		case job.DeletionTimestamp == nil:
			p.states = append(p.states, state{topic: job.Name, Notice: reminder.Notice{
				Type: v1.EventTypeWarning, Reason: "UnexpectedJob",
				Message: fmt.Sprintf("The schedule did not start job %s, so spec.concurrencyPolicy does not apply to it", job.Name),
			}})
		}
	}
	return active
}

// unrecordedRun recognises a Job that was started by a sync whose status was never stored.
func unrecordedRun(cronJob *batchv1.CronJob, job *batchv1.Job, now time.Time) (time.Time, bool) {
	scheduled, err := time.Parse(time.RFC3339, job.Annotations[batchv1.CronJobScheduledTimestampAnnotation])
	since := ptr.Deref(cronJob.Status.LastScheduleTime, cronJob.CreationTimestamp).Time
	scheduled = scheduled.Truncate(time.Second)
	return scheduled, err == nil && job.Name == jobName(cronJob, scheduled) && scheduled.After(since) && !scheduled.After(now)
}

func later(known *metav1.Time, other metav1.Time) *metav1.Time {
	if known != nil && !known.Before(&other) {
		return known
	}
	return &other
}

func reference(job *batchv1.Job) v1.ObjectReference {
	return v1.ObjectReference{
		APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "Job",
		Namespace: job.Namespace, Name: job.Name, UID: job.UID, ResourceVersion: job.ResourceVersion,
	}
}

// beyondHistory picks the finished Jobs that exceed the limits.
func beyondHistory(spec *batchv1.CronJobSpec, jobs []*batchv1.Job) (surplus []*batchv1.Job) {
	limits := map[batchv1.JobConditionType]*int32{batchv1.JobComplete: spec.SuccessfulJobsHistoryLimit, batchv1.JobFailed: spec.FailedJobsHistoryLimit}
	seen := map[batchv1.JobConditionType]int32{}
	for _, job := range slices.Backward(slices.SortedFunc(slices.Values(jobs), oldestFirst)) {
		if end := workload.JobEnd(job); end != nil && job.DeletionTimestamp == nil {
			if seen[end.Type]++; limits[end.Type] != nil && seen[end.Type] > *limits[end.Type] {
				surplus = append(surplus, job)
			}
		}
	}
	slices.Reverse(surplus)
	return surplus
}

func oldestFirst(a, b *batchv1.Job) int {
	start := func(job *batchv1.Job) time.Time { return ptr.Deref(job.Status.StartTime, job.CreationTimestamp).Time }
	return cmp.Or(start(a).Compare(start(b)), cmp.Compare(a.Name, b.Name))
}
