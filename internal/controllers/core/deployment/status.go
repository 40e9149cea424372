package deployment

import (
	"cmp"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// outcome is what came of a plan.
type outcome struct {
	// sets are as last read or written, and current names the one with the Deployment's template.
	sets    []*appsv1.ReplicaSet
	current string

	created, resized, collided bool
	createErr                  error
}

// describe returns the Deployment with its new status and revision. It shares the rest with d.
func describe(d *appsv1.Deployment, done outcome, now time.Time) *appsv1.Deployment {
	now = now.Truncate(time.Second)
	var current *appsv1.ReplicaSet
	if i := slices.IndexFunc(done.sets, named(done.current)); i >= 0 {
		current = done.sets[i]
	}
	next := *d
	if current != nil && revision(current) > 0 {
		next.Annotations = maps.Clone(d.Annotations)
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, revisionAnnotation, current.Annotations[revisionAnnotation])
	}
	next.Status = count(done.sets, current)
	next.Status.ObservedGeneration = d.Generation
	next.Status.CollisionCount = d.Status.CollisionCount
	if done.collided {
		next.Status.CollisionCount = new(collisions(d) + 1)
	}

	next.Status.Conditions = slices.Clone(d.Status.Conditions)
	c := conditions{&next.Status.Conditions, now}
	if int64(next.Status.AvailableReplicas) >= limitsOf(d).least {
		c.ensure(appsv1.DeploymentAvailable, v1.ConditionTrue, "MinimumReplicasAvailable", "Deployment has minimum availability.")
	} else {
		c.ensure(appsv1.DeploymentAvailable, v1.ConditionFalse, "MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
	}
	if d.DeletionTimestamp == nil {
		judgeProgress(c, d, &next, done)
	}
	if failure := replicaFailure(done.sets, current); failure != nil {
		c.ensure(appsv1.DeploymentReplicaFailure, failure.Status, failure.Reason, failure.Message)
	} else {
		c.remove(appsv1.DeploymentReplicaFailure)
	}
	return &next
}

// count fills in the numbers of pods. Current may be nil.
func count(sets []*appsv1.ReplicaSet, current *appsv1.ReplicaSet) appsv1.DeploymentStatus {
	var status appsv1.DeploymentStatus
	var wanted int64
	for _, set := range sets {
		wanted += size(set)
		status.Replicas += set.Status.Replicas
		status.ReadyReplicas += set.Status.ReadyReplicas
		status.AvailableReplicas += set.Status.AvailableReplicas
		// One feature gate decides whether the server stores this field, for both kinds.
		if terminating := set.Status.TerminatingReplicas; terminating != nil {
			status.TerminatingReplicas = new(*cmp.Or(status.TerminatingReplicas, new(int32)) + *terminating)
		}
	}
	if current != nil {
		status.UpdatedReplicas = current.Status.Replicas
	}
	status.UnavailableReplicas = max(int32(wanted)-status.AvailableReplicas, 0)
	return status
}

// complete reports whether all the wanted pods are new and available, and no other is left.
func complete(d *appsv1.Deployment, status appsv1.DeploymentStatus) bool {
	return int64(status.Replicas) == limitsOf(d).desired && status.UpdatedReplicas == status.Replicas && status.AvailableReplicas == status.Replicas
}

// replicaFailure prefers the current ReplicaSet's failure, and then the newest's.
func replicaFailure(sets []*appsv1.ReplicaSet, current *appsv1.ReplicaSet) *appsv1.ReplicaSetCondition {
	sets = slices.SortedFunc(slices.Values(sets), func(a, b *appsv1.ReplicaSet) int {
		return cmp.Or(cmp.Compare(revision(b), revision(a)), cmp.Compare(a.Name, b.Name))
	})
	if current != nil {
		sets = slices.Insert(sets, 0, current)
	}
	for _, set := range sets {
		for i, condition := range set.Status.Conditions {
			if condition.Type == appsv1.ReplicaSetReplicaFailure {
				return &set.Status.Conditions[i]
			}
		}
	}
	return nil
}

// onlyCountsMoved reports whether next is a step on the way, which nobody waits for.
func onlyCountsMoved(d, next *appsv1.Deployment) bool {
	return next.Status.ObservedGeneration == d.Status.ObservedGeneration &&
		next.Annotations[revisionAnnotation] == d.Annotations[revisionAnnotation] &&
		collisions(next) == collisions(d) &&
		!complete(d, next.Status) &&
		slices.EqualFunc(next.Status.Conditions, d.Status.Conditions, func(a, b appsv1.DeploymentCondition) bool {
			return a.Type == b.Type && a.Status == b.Status && a.Reason == b.Reason
		})
}

// conditions edits a Deployment's, and leaves those of other controllers alone.
type conditions struct {
	list *[]appsv1.DeploymentCondition
	now  time.Time
}

// get returns the zero value if there is none.
func (c conditions) get(kind appsv1.DeploymentConditionType) appsv1.DeploymentCondition {
	for _, condition := range *c.list {
		if condition.Type == kind {
			return condition
		}
	}
	return appsv1.DeploymentCondition{}
}

// ensure leaves a condition that already says this as it is.
func (c conditions) ensure(kind appsv1.DeploymentConditionType, status v1.ConditionStatus, reason, message string) {
	if last := c.get(kind); last.Status != status || last.Reason != reason || last.Message != message {
		c.renew(kind, status, reason, message)
	}
}

// renew puts the condition last, where scripts written for the stock manager look for it.
func (c conditions) renew(kind appsv1.DeploymentConditionType, status v1.ConditionStatus, reason, message string) {
	now := metav1.NewTime(c.now)
	next := appsv1.DeploymentCondition{Type: kind, Status: status, Reason: reason, Message: message, LastUpdateTime: now, LastTransitionTime: now}
	if last := c.get(kind); last.Status == status {
		next.LastTransitionTime = last.LastTransitionTime
	}
	c.remove(kind)
	*c.list = append(*c.list, next)
}

func (c conditions) remove(kind appsv1.DeploymentConditionType) {
	*c.list = slices.DeleteFunc(*c.list, func(condition appsv1.DeploymentCondition) bool { return condition.Type == kind })
}
