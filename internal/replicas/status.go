package replicas

import (
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tropopause/tropopause/internal/workload"
)

// statusOf also says when time alone will change the status, or zero.
func statusOf(set *appsv1.ReplicaSet, pods []*v1.Pod, scaleErr error, now time.Time) (status appsv1.ReplicaSetStatus, recheck time.Duration) {
	status = appsv1.ReplicaSetStatus{
		ObservedGeneration:  set.Generation,
		TerminatingReplicas: new(int32(0)),
		Conditions:          conditionsAfter(set.Status.Conditions, scaleErr, now),
	}
	fullLabels := labels.SelectorFromValidatedSet(set.Spec.Template.Labels)
	for _, pod := range pods {
		if workload.Finished(pod) {
			continue
		}
		if pod.DeletionTimestamp != nil {
			*status.TerminatingReplicas++
			continue
		}
		status.Replicas++
		if fullLabels.Matches(labels.Set(pod.Labels)) {
			status.FullyLabeledReplicas++
		}
		if workload.Ready(pod) {
			status.ReadyReplicas++
		}
		available, left := workload.Available(pod, set.Spec.MinReadySeconds, now)
		if available {
			status.AvailableReplicas++
		}
		recheck = workload.Sooner(recheck, left)
	}
	return status, recheck
}

// conditionsAfter keeps the message of a standing failure, since one such as a quota's
// differs from try to try. The events have the latest.
func conditionsAfter(conditions []appsv1.ReplicaSetCondition, scaleErr error, now time.Time) []appsv1.ReplicaSetCondition {
	isFailure := func(c appsv1.ReplicaSetCondition) bool { return c.Type == appsv1.ReplicaSetReplicaFailure }
	others := slices.DeleteFunc(slices.Clone(conditions), isFailure)
	if scaleErr == nil {
		return others
	}
	failure, failed := errors.AsType[*workload.Failure](scaleErr)
	if !failed || apierrors.IsConflict(failure) {
		return conditions
	}
	if i := slices.IndexFunc(conditions, isFailure); i >= 0 && conditions[i].Status == v1.ConditionTrue && conditions[i].Reason == failure.Reason {
		return conditions
	}
	return append(others, appsv1.ReplicaSetCondition{
		Type: appsv1.ReplicaSetReplicaFailure, Status: v1.ConditionTrue, LastTransitionTime: metav1.NewTime(now),
		Reason: failure.Reason, Message: failure.Cause.Error(),
	})
}

// sameStatus ignores terminatingReplicas unless the server keeps it, which in 1.34
// takes a feature gate.
func sameStatus(stored, wanted appsv1.ReplicaSetStatus) bool {
	if stored.TerminatingReplicas == nil {
		wanted.TerminatingReplicas = nil
	}
	return equality.Semantic.DeepEqual(stored, wanted)
}
