package cronjob

import (
	"errors"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/reminder"
)

const (
	// manyMissed is how many runs may be skipped without a warning.
	manyMissed = 100
	// news is how long a run that missed its deadline is worth a warning.
	news = 10 * time.Minute
)

// plan is what a CronJob needs now.
type plan struct {
	// status holds the Jobs as they are, without the one to start.
	status batchv1.CronJobStatus
	// replace must be deleted before start is created.
	replace []*batchv1.Job
	start   *batchv1.Job
	// scheduled is the time for which start is.
	scheduled time.Time
	// prune may be deleted once the status is stored.
	prune []*batchv1.Job

	// changes are recorded once the status is stored, and states for as long as they last.
	changes []reminder.Notice
	states  []state
	// wake is when time alone will change the plan. Zero means never.
	wake time.Time
}

// state is a notice that lasts. Its topic tells it from others with the same reason.
type state struct {
	reminder.Notice
	topic string
}

// decide takes all the Jobs that the CronJob controls. Any other that its status lists is gone.
// No run is started for a time before the schedule was edited.
func decide(cronJob *batchv1.CronJob, jobs []*batchv1.Job, known past, now time.Time) *plan {
	p := &plan{status: *cronJob.Status.DeepCopy()}
	if known.unstored != nil {
		p.status.LastScheduleTime = later(p.status.LastScheduleTime, *known.unstored)
	}
	active := p.takeStock(cronJob, jobs, now)
	if cronJob.DeletionTimestamp != nil {
		return p
	}
	p.prune = beyondHistory(&cronJob.Spec, jobs)

	s, err := parseSchedule(&cronJob.Spec)
	switch _, badZone := errors.AsType[zoneError](err); {
	case badZone:
		p.warn("UnknownTimeZone", err.Error())
	case ptr.Deref(cronJob.Spec.Suspend, false):
	case err != nil:
		p.warn("UnparseableSchedule", err.Error())
	default:
		if namesZone(cronJob.Spec.Schedule) {
			p.warn("UnsupportedSchedule", "spec.schedule names a time zone, which is no longer supported: move it to spec.timeZone")
		}
		p.follow(s, cronJob, active, known.edited, now)
	}
	return p
}

// follow starts the latest run that is due, if it may. Any before that one are skipped.
func (p *plan) follow(s schedule, cronJob *batchv1.CronJob, active []*batchv1.Job, edited, now time.Time) {
	previous := p.status.LastScheduleTime
	since := ptr.Deref(previous, cronJob.CreationTimestamp).Time
	due, next := s.around(since, now)
	if p.wake = next; due.IsZero() && next.IsZero() {
		p.warn("InvalidSchedule", "spec.schedule names no time that will come: check its day and month")
	}
	// An interval can be shorter than the minute that a name stands for.
	if !due.After(edited) || previous != nil && jobName(cronJob, due) == jobName(cronJob, previous.Time) {
		return
	}
	if limit := cronJob.Spec.StartingDeadlineSeconds; limit != nil {
		grace := time.Duration(min(*limit, int64(memory/time.Second))) * time.Second
		if late := now.Sub(due) - grace; late >= 0 {
			if late < news {
				p.warn("MissSchedule", fmt.Sprintf("Skipped the run of %s, which did not start within spec.startingDeadlineSeconds", s.format(due)))
			}
			return
		}
		if oldest := now.Add(-grace); since.Before(oldest) {
			since = oldest
		}
	}
	switch policy := cronJob.Spec.ConcurrencyPolicy; {
	case policy == batchv1.ForbidConcurrent && len(active) > 0:
		p.states = append(p.states, state{Notice: normal("JobAlreadyActive", "The run of %s waits for job %s, as spec.concurrencyPolicy is Forbid", s.format(due), active[0].Name)})
		return
	case policy == batchv1.ReplaceConcurrent:
		p.replace = active
	}
	if s.moreThan(manyMissed, since, now) {
		p.warn("TooManyMissedTimes", fmt.Sprintf("More than %d runs were missed, and only the latest is started: "+
			"check the clocks, or set spec.startingDeadlineSeconds", manyMissed))
	}
	p.start, p.scheduled = newJob(cronJob, due, s.format(due)), due
}

// started records the run in the status, in place of those that it replaced.
func (p *plan) started(job *batchv1.Job) {
	if len(p.replace) > 0 {
		p.status.Active = nil
	}
	p.status.Active, p.status.LastScheduleTime = append(p.status.Active, reference(job)), new(metav1.NewTime(p.scheduled))
}

func (s schedule) format(t time.Time) string { return t.In(s.zone).Format(time.RFC3339) }

// jobName is the same for every attempt at one run, so the server refuses a second Job for it.
func jobName(cronJob *batchv1.CronJob, scheduled time.Time) string {
	return fmt.Sprintf("%s-%d", cronJob.Name, scheduled.Unix()/60)
}

func newJob(cronJob *batchv1.CronJob, scheduled time.Time, formatted string) *batchv1.Job {
	template := cronJob.Spec.JobTemplate.DeepCopy()
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cronJob.Namespace, Name: jobName(cronJob, scheduled), Labels: template.Labels, Annotations: template.Annotations,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(cronJob, batchv1.SchemeGroupVersion.WithKind(kind))},
		},
		Spec: template.Spec,
	}
	metav1.SetMetaDataAnnotation(&job.ObjectMeta, batchv1.CronJobScheduledTimestampAnnotation, formatted)
	return job
}

func (p *plan) warn(reason, message string) {
	p.states = append(p.states, state{Notice: reminder.Notice{Type: v1.EventTypeWarning, Reason: reason, Message: message}})
}

func normal(reason, format string, args ...any) reminder.Notice {
	return reminder.Notice{Type: v1.EventTypeNormal, Reason: reason, Message: fmt.Sprintf(format, args...)}
}
