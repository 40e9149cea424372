package job

import (
	"fmt"
	"math"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// verdict returns the condition that decides the Job, or nil if it is to go on. Failure
// comes first when both apply. The messages are those that existing tools look for.
func (s *survey) verdict(status *batchv1.JobStatus) *batchv1.JobCondition {
	if reason, message := s.whyFailed(status); reason != "" {
		return condition(batchv1.JobFailureTarget, reason, message)
	}
	if position, met := metRule(s.job, s.completedIndexes); met {
		return condition(batchv1.JobSuccessCriteriaMet, batchv1.JobReasonSuccessPolicy, fmt.Sprintf("Matched rules at index %d", position))
	}
	// Without a number, the first success means that the work has run out.
	if len(s.active) == 0 && s.successes >= int(ptr.Deref(s.job.Spec.Completions, 1)) {
		return condition(batchv1.JobSuccessCriteriaMet, batchv1.JobReasonCompletionsReached, "Reached expected number of succeeded pods")
	}
	return nil
}

func (s *survey) whyFailed(status *batchv1.JobStatus) (reason, message string) {
	for _, e := range s.entries {
		if e.ruling.action == batchv1.PodFailurePolicyActionFailJob {
			return batchv1.JobReasonPodFailurePolicy, e.ruling.message
		}
	}
	left, limited := s.timeLeft(status)
	switch lost := s.failedIndexes.size(); {
	case s.outOfRetries():
		return batchv1.JobReasonBackoffLimitExceeded, "Job has reached the specified backoff limit"
	case limited && left <= 0:
		return batchv1.JobReasonDeadlineExceeded, "Job was active longer than specified deadline"
	case lost > int(ptr.Deref(s.job.Spec.MaxFailedIndexes, math.MaxInt32)):
		return batchv1.JobReasonMaxFailedIndexesExceeded, "Job has exceeded the specified maximal number of failed indexes"
	case lost > 0 && lost+s.successes >= completions(s.job):
		return batchv1.JobReasonFailedIndexes, "Job has failed indexes"
	}
	return "", ""
}

// outOfRetries holds failed pods to the backoff limit, and apart from them the restarts within pods.
func (s *survey) outOfRetries() bool {
	limit, restarted := int(ptr.Deref(s.job.Spec.BackoffLimit, math.MaxInt32)), 0
	if s.job.Spec.Template.Spec.RestartPolicy == v1.RestartPolicyOnFailure {
		for _, pod := range slices.Concat(s.active, s.terminating) {
			restarted += restarts(pod)
		}
	}
	return s.failures > limit || restarted >= max(limit, 1)
}
