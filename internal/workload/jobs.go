package workload

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
)

// JobCondition returns the first condition that is true and has one of these types, or nil.
func JobCondition(status *batchv1.JobStatus, types ...batchv1.JobConditionType) *batchv1.JobCondition {
	for i := range status.Conditions {
		if c := &status.Conditions[i]; c.Status == v1.ConditionTrue && slices.Contains(types, c.Type) {
			return c
		}
	}
	return nil
}

// JobEnd returns the condition that says a Job is complete or has failed, or nil if it is unfinished.
func JobEnd(job *batchv1.Job) *batchv1.JobCondition {
	return JobCondition(&job.Status, batchv1.JobComplete, batchv1.JobFailed)
}
