package disruption

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/component-helpers/apps/poddisruptionbudget"

	"github.com/tropopause/tropopause/internal/workload"
)

const (
	// evictionTimeout is how long a pod whose eviction was granted counts as lost, if it is not deleted.
	evictionTimeout = 2 * time.Minute
	// successorTimeout takes its place for a pod that is no older than the eviction. That is nearly
	// always the evicted pod's replacement in a StatefulSet, but the times are only good to a second.
	successorTimeout = 5 * time.Second
)

// needsScale is true of a budget that is relative to what its pods' controllers want.
func needsScale(spec *policyv1.PodDisruptionBudgetSpec) bool {
	return spec.MaxUnavailable != nil || spec.MinAvailable != nil && spec.MinAvailable.Type == intstr.String
}

// demand is how many of the expected pods must be healthy. Percentages round up.
func demand(spec *policyv1.PodDisruptionBudgetSpec, expected int32) (int32, error) {
	field, value := "minAvailable", spec.MinAvailable
	if spec.MaxUnavailable != nil {
		field, value = "maxUnavailable", spec.MaxUnavailable
	} else if value == nil {
		return 0, nil
	}
	n, err := intstr.GetScaledValueFromIntOrPercent(value, int(expected), true)
	if err != nil {
		return 0, fmt.Errorf("spec.%s is invalid: %w", field, err)
	}
	if spec.MaxUnavailable != nil {
		return max(expected-int32(n), 0), nil
	}
	return int32(n), nil
}

func healthy(pod *v1.Pod) bool { return pod.DeletionTimestamp == nil && workload.Ready(pod) }

// verdict is what a budget should say.
type verdict struct {
	status policyv1.PodDisruptionBudgetStatus
	// notDeleted has the pods whose eviction was granted and then came to nothing.
	notDeleted []*v1.Pod
	// recheck is when time alone changes the status, or zero.
	recheck time.Duration
}

// judge takes the sum of the controllers' replicas, which counts only if needsScale is true.
func judge(budget *policyv1.PodDisruptionBudget, pods []*v1.Pod, scale int32, now time.Time) (verdict, error) {
	var v verdict
	next := budget.DeepCopy()
	status := &next.Status
	*status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation, Conditions: status.Conditions}
	if needsScale(&budget.Spec) {
		status.ExpectedPods = scale
	} else if budget.Spec.MinAvailable != nil {
		status.ExpectedPods = int32(len(pods))
	}
	var err error
	if status.DesiredHealthy, err = demand(&budget.Spec, status.ExpectedPods); err != nil {
		return verdict{}, err
	}
	for _, pod := range pods {
		if !v.awaitsDeletion(budget, status, pod, now) && healthy(pod) {
			status.CurrentHealthy++
		}
	}
	// A budget that expects nothing allows nothing, so that it is safe when its first pods come.
	if status.ExpectedPods > 0 {
		status.DisruptionsAllowed = max(status.CurrentHealthy-status.DesiredHealthy, 0)
	}
	poddisruptionbudget.UpdateDisruptionAllowedCondition(next)
	v.status = next.Status
	return v, nil
}

// awaitsDeletion carries a granted eviction over to the next status, for as long as the cache
// shows no deletion. Without that the pod would count as healthy, and be spent twice.
func (v *verdict) awaitsDeletion(budget *policyv1.PodDisruptionBudget, next *policyv1.PodDisruptionBudgetStatus, pod *v1.Pod, now time.Time) bool {
	granted, evicted := budget.Status.DisruptedPods[pod.Name]
	if !evicted || pod.DeletionTimestamp != nil {
		return false
	}
	timeout, older := successorTimeout, pod.CreationTimestamp.Before(&granted)
	if older {
		timeout = evictionTimeout
	}
	left := granted.Add(timeout).Sub(now)
	if left <= 0 {
		if older {
			v.notDeleted = append(v.notDeleted, pod)
		}
		return false
	}
	if next.DisruptedPods == nil {
		next.DisruptedPods = map[string]metav1.Time{}
	}
	next.DisruptedPods[pod.Name], v.recheck = granted, workload.Sooner(v.recheck, left)
	return true
}

// closed is the status of a budget that cannot be worked out: the last one, allowing nothing.
func closed(budget *policyv1.PodDisruptionBudget, cause error) policyv1.PodDisruptionBudgetStatus {
	status := *budget.Status.DeepCopy()
	status.DisruptionsAllowed = 0
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{
		Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse, Reason: policyv1.SyncFailedReason,
		// The server refuses a long message, and the budget would then stay open.
		Message: fmt.Sprintf("%.1024s", cause), ObservedGeneration: status.ObservedGeneration,
	})
	return status
}
