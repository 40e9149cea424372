package job

import (
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	eventrecord "k8s.io/client-go/tools/record"

	"github.com/tropopause/tropopause/internal/workload"
)

// announce records what a status write has changed.
func announce(events eventrecord.EventRecorder, before, after *batchv1.Job) {
	was := workload.JobCondition(&before.Status, batchv1.JobSuspended) != nil
	if is := workload.JobCondition(&after.Status, batchv1.JobSuspended) != nil; is && !was {
		events.Event(after, v1.EventTypeNormal, "Suspended", "Job suspended")
	} else if was && !is {
		events.Event(after, v1.EventTypeNormal, "Resumed", "Job resumed")
	}

	switch end := workload.JobEnd(after); {
	case end == nil:
	case end.Type == batchv1.JobFailed:
		events.Event(after, v1.EventTypeWarning, end.Reason, end.Message)
	default:
		if needed := after.Spec.Completions; needed != nil && after.Status.Succeeded > *needed {
			events.Eventf(after, v1.EventTypeWarning, "TooManySucceededPods", "%d pods succeeded, and spec.completions is %d", after.Status.Succeeded, *needed)
		}
		events.Event(after, v1.EventTypeNormal, "Completed", "Job completed")
	}
}
