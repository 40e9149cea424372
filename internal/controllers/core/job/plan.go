package job

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/workload"
)

// burst is the most pods that one sync treats in any one way, and that a status lists as uncounted.
const burst = 500

// plan is one step towards the end of a Job. Nothing but create may be done before the status is stored.
type plan struct {
	create []newPod
	status batchv1.JobStatus
	// dismiss lose the finalizer and are then deleted, so that they do not count as failed.
	dismiss []*v1.Pod
	// kill are deleted because the Job has failed, and count as failed themselves.
	kill []*v1.Pod
	// release lose the finalizer, as the status has all that they had to tell.
	release []*v1.Pod
	// track get the finalizer back, after a dismissal that was cut short and is no longer wanted.
	track []*v1.Pod

	// recheck is when time alone will change the plan. Zero means never.
	recheck time.Duration
	streak  streak
}

func (given situation) decide() plan {
	s := newSurvey(given)
	p := plan{status: *s.job.Status.DeepCopy(), streak: s.streak}
	// The server keeps whole seconds, and the next sync must come to the same deadline.
	stamp := metav1.NewTime(s.now).Rfc3339Copy()

	target := workload.JobCondition(&p.status, batchv1.JobSuccessCriteriaMet, batchv1.JobFailureTarget)
	if target == nil {
		s.keepTime(&p.status, stamp)
		if target = s.verdict(&p.status); target != nil {
			setCondition(&p.status, *target, stamp)
		}
	}
	switch {
	case target == nil:
		if !s.leaving {
			s.scale(&p)
		}
		if left, limited := s.timeLeft(&p.status); limited {
			p.recheck = workload.Sooner(p.recheck, left)
		}
	case target.Type == batchv1.JobFailureTarget:
		p.kill = atMost(s.active, burst)
	default:
		p.dismiss = atMost(s.active, burst)
	}
	s.count(&p, target)
	if target != nil && len(s.active)+len(s.terminating)+len(s.entries) == 0 {
		finish(&p.status, *target, stamp)
	}
	return p
}

func suspended(job *batchv1.Job) bool { return ptr.Deref(job.Spec.Suspend, false) }

// keepTime starts the Job's clock, and starts it afresh when the Job is resumed.
func (s *survey) keepTime(status *batchv1.JobStatus, now metav1.Time) {
	switch wasSuspended := workload.JobCondition(status, batchv1.JobSuspended) != nil; {
	case suspended(s.job) && !wasSuspended:
		setCondition(status, *condition(batchv1.JobSuspended, "JobSuspended", "Job suspended"), now)
	case suspended(s.job):
	case wasSuspended:
		setCondition(status, batchv1.JobCondition{Type: batchv1.JobSuspended, Status: v1.ConditionFalse, Reason: "JobResumed", Message: "Job resumed"}, now)
		status.StartTime = &now
	case status.StartTime == nil:
		status.StartTime = &now
	}
}

// timeLeft reports false if no deadline is running.
func (s *survey) timeLeft(status *batchv1.JobStatus) (time.Duration, bool) {
	limit := s.job.Spec.ActiveDeadlineSeconds
	if limit == nil || suspended(s.job) {
		return 0, false
	}
	// The server may have refused to move the start time when the Job was resumed.
	start := status.StartTime.Time
	for _, c := range status.Conditions {
		if c.Type == batchv1.JobSuspended && c.LastTransitionTime.After(start) {
			start = c.LastTransitionTime.Time
		}
	}
	return start.Add(seconds(*limit)).Sub(s.now), true
}

// finish turns the verdict into the final condition.
func finish(status *batchv1.JobStatus, target batchv1.JobCondition, now metav1.Time) {
	// A Job can end without ever being resumed, and the server wants a start before any end.
	if status.StartTime == nil {
		status.StartTime = &now
	}
	if target.Type == batchv1.JobFailureTarget {
		setCondition(status, *condition(batchv1.JobFailed, target.Reason, target.Message), now)
		return
	}
	setCondition(status, *condition(batchv1.JobComplete, target.Reason, target.Message), now)
	if status.CompletionTime = &now; now.Before(status.StartTime) {
		status.CompletionTime = status.StartTime
	}
}

func condition(kind batchv1.JobConditionType, reason, message string) *batchv1.JobCondition {
	return &batchv1.JobCondition{Type: kind, Status: v1.ConditionTrue, Reason: reason, Message: message}
}

func setCondition(status *batchv1.JobStatus, c batchv1.JobCondition, now metav1.Time) {
	c.LastProbeTime, c.LastTransitionTime = now, now
	others := slices.DeleteFunc(status.Conditions, func(old batchv1.JobCondition) bool { return old.Type == c.Type })
	others = append(others, c)
	status.Conditions = others
}

func atMost[T any](all []T, n int) []T { return all[:min(len(all), n)] }
