package deployment

import (
	"fmt"
	"math"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
)

// The reasons of the Progressing condition. Kubectl and deployment tools match on them.
const (
	reasonCreated     = "NewReplicaSetCreated"
	reasonFound       = "FoundNewReplicaSet"
	reasonUpdated     = "ReplicaSetUpdated"
	reasonComplete    = "NewReplicaSetAvailable"
	reasonTimedOut    = "ProgressDeadlineExceeded"
	reasonCreateError = "ReplicaSetCreateError"
	reasonPaused      = "DeploymentPaused"
	reasonResumed     = "DeploymentResumed"
)

const progressing = appsv1.DeploymentProgressing

// judgeProgress sets the Progressing condition of next, which c edits. D is as last stored.
func judgeProgress(c conditions, d, next *appsv1.Deployment, done outcome) {
	last := c.get(progressing).Reason
	switch {
	case !hasDeadline(d):
		c.remove(progressing)
		return
	case d.Spec.Paused:
		// A pause does not excuse a rollout that has already failed.
		if last != reasonTimedOut {
			c.ensure(progressing, v1.ConditionUnknown, reasonPaused, "Deployment is paused")
		}
		return
	case last == reasonPaused:
		c.renew(progressing, v1.ConditionUnknown, reasonResumed, "Deployment is resumed")
	}

	subject := fmt.Sprintf("ReplicaSet %q", done.current)
	if done.current == "" {
		subject = fmt.Sprintf("Deployment %q", d.Name)
	}
	previous := d.Annotations[revisionAnnotation]
	newRevision := done.created || previous != "" && previous != next.Annotations[revisionAnnotation]
	deadline, running := progressDeadline(next)
	switch {
	case done.createErr != nil && last == reasonCreateError:
		// A refusal whose words differ each time must not set off a retry by rewriting the status.
	case done.createErr != nil:
		c.ensure(progressing, v1.ConditionFalse, reasonCreateError, done.createErr.Error())
	case last == reasonComplete && !newRevision && next.Status.Replicas == next.Status.UpdatedReplicas:
		// Scaling, and pods that fail later, are no rollout.
	case done.current != "" && complete(d, next.Status):
		c.ensure(progressing, v1.ConditionTrue, reasonComplete, subject+" has successfully progressed.")
	case advanced(d.Status, next.Status), done.resized && !done.created:
		c.renew(progressing, v1.ConditionTrue, reasonUpdated, subject+" is progressing.")
	case done.created:
		c.renew(progressing, v1.ConditionTrue, reasonCreated, fmt.Sprintf("Created new replica set %q", done.current))
	case done.current != "" && (newRevision || last == "" || last == reasonCreateError):
		c.renew(progressing, v1.ConditionTrue, reasonFound, fmt.Sprintf("Found new replica set %q", done.current))
	case running && c.now.After(deadline):
		c.renew(progressing, v1.ConditionFalse, reasonTimedOut, subject+" has timed out progressing.")
	}
}

// advanced reports whether there are more new, ready or available pods, or fewer old ones.
func advanced(before, after appsv1.DeploymentStatus) bool {
	return after.UpdatedReplicas > before.UpdatedReplicas ||
		after.ReadyReplicas > before.ReadyReplicas ||
		after.AvailableReplicas > before.AvailableReplicas ||
		after.Replicas-after.UpdatedReplicas < before.Replicas-before.UpdatedReplicas
}

// hasDeadline is false for the largest value, which is how the old APIs' "none" is stored.
func hasDeadline(d *appsv1.Deployment) bool {
	return d.Spec.ProgressDeadlineSeconds != nil && *d.Spec.ProgressDeadlineSeconds != math.MaxInt32
}

// progressDeadline is when a rollout that is under way fails, unless it advances.
func progressDeadline(d *appsv1.Deployment) (deadline time.Time, running bool) {
	last := conditions{list: &d.Status.Conditions}.get(progressing)
	switch last.Reason {
	case reasonCreated, reasonFound, reasonUpdated, reasonResumed:
		if hasDeadline(d) && d.DeletionTimestamp == nil {
			return last.LastUpdateTime.Add(time.Duration(*d.Spec.ProgressDeadlineSeconds) * time.Second), true
		}
	}
	return time.Time{}, false
}
