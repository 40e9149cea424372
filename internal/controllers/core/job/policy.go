package job

import (
	"fmt"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// ruling is what a pod failure policy says of one pod. It is empty if no rule applies.
type ruling struct {
	action  batchv1.PodFailurePolicyAction
	message string
}

func (r ruling) ignores() bool { return r.action == batchv1.PodFailurePolicyActionIgnore }

// judge applies the first rule that matches. The API asks that unknown actions be skipped.
func judge(policy *batchv1.PodFailurePolicy, pod *v1.Pod) ruling {
	if policy == nil {
		return ruling{}
	}
	known := []batchv1.PodFailurePolicyAction{
		batchv1.PodFailurePolicyActionFailJob, batchv1.PodFailurePolicyActionFailIndex,
		batchv1.PodFailurePolicyActionIgnore, batchv1.PodFailurePolicyActionCount,
	}
	for i := range policy.Rules {
		rule := &policy.Rules[i]
		if found := evidence(rule, pod); found != "" && slices.Contains(known, rule.Action) {
			return ruling{rule.Action, fmt.Sprintf("%s matching %s rule at index %d", found, rule.Action, i)}
		}
	}
	return ruling{}
}

// evidence says what in the pod matches the rule, if anything does.
func evidence(rule *batchv1.PodFailurePolicyRule, pod *v1.Pod) string {
	if rule.OnExitCodes != nil {
		for _, c := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
			if end := c.State.Terminated; end != nil && exitMatches(rule.OnExitCodes, c.Name, end.ExitCode) {
				return fmt.Sprintf("Container %s for pod %s/%s failed with exit code %d", c.Name, pod.Namespace, pod.Name, end.ExitCode)
			}
		}
	}
	for _, c := range pod.Status.Conditions {
		if slices.Contains(rule.OnPodConditions, batchv1.PodFailurePolicyOnPodConditionsPattern{Type: c.Type, Status: c.Status}) {
			return fmt.Sprintf("Pod %s/%s has condition %s", pod.Namespace, pod.Name, c.Type)
		}
	}
	return ""
}

func exitMatches(required *batchv1.PodFailurePolicyOnExitCodesRequirement, container string, code int32) bool {
	if code == 0 || ptr.Deref(required.ContainerName, container) != container {
		return false
	}
	if slices.Contains(required.Values, code) {
		return required.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn
	}
	return required.Operator == batchv1.PodFailurePolicyOnExitCodesOpNotIn
}

// metRule returns the position of the first rule of the success policy that these indexes meet.
func metRule(job *batchv1.Job, completed indexSet) (position int, met bool) {
	if job.Spec.SuccessPolicy == nil {
		return 0, false
	}
	position = slices.IndexFunc(job.Spec.SuccessPolicy.Rules, func(rule batchv1.SuccessPolicyRule) bool {
		have, need := completed.size(), 0
		if rule.SucceededIndexes != nil {
			named := parseIndexes(*rule.SucceededIndexes, completions(job))
			have, need = completed.shared(named), named.size()
		}
		if rule.SucceededCount != nil {
			need = int(*rule.SucceededCount)
		}
		return need > 0 && have >= need
	})
	return position, position >= 0
}
