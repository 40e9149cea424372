package ttlafterfinished

import (
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"github.com/tropopause/tropopause/internal/workload"
)

// expires reports whether the Job's time to live is running, or has run out.
func expires(job *batchv1.Job) bool {
	return job.Spec.TTLSecondsAfterFinished != nil && job.DeletionTimestamp == nil && workload.JobEnd(job) != nil
}

// expiry is when a Job that expires is to be deleted.
func expiry(job *batchv1.Job) (time.Time, error) {
	end := workload.JobEnd(job)
	if end.LastTransitionTime.IsZero() {
		return time.Time{}, fmt.Errorf("the Job's condition %s has no lastTransitionTime to count from: set it, or delete the Job", end.Type)
	}
	return end.LastTransitionTime.Add(time.Duration(*job.Spec.TTLSecondsAfterFinished) * time.Second), nil
}
