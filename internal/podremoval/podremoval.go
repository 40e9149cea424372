// Package podremoval tells a pod why it must go, and deletes it. Each write holds only if
// the pod is still exactly as the caller saw it, so a stale cache ends in a conflict.
package podremoval

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

// SetDisruptionTarget gives the pod that condition, unless it has it for this reason.
func SetDisruptionTarget(pod *v1.Pod, reason, message string) {
	wanted := v1.PodCondition{
		Type: v1.DisruptionTarget, Status: v1.ConditionTrue, Reason: reason, Message: message,
		ObservedGeneration: pod.Generation, LastTransitionTime: metav1.Now(),
	}
	conditions := pod.Status.Conditions
	i := slices.IndexFunc(conditions, func(c v1.PodCondition) bool { return c.Type == v1.DisruptionTarget })
	switch {
	case i < 0:
		conditions = append(conditions, wanted)
		pod.Status.Conditions = conditions
	case conditions[i].Status != v1.ConditionTrue:
		conditions[i] = wanted
	case conditions[i].Reason != reason:
		wanted.LastTransitionTime = conditions[i].LastTransitionTime
		conditions[i] = wanted
	}
}

// Remove stores the status of marked, an edited copy of pod, and then deletes the pod.
// A nil grace period means the pod's own.
func Remove(ctx context.Context, loop *manager.Loop, pod, marked *v1.Pod, graceSeconds *int64) error {
	core := loop.Client.CoreV1()
	if !equality.Semantic.DeepEqual(pod.Status, marked.Status) {
		written, err := patch.Locked(ctx, core.Pods(pod.Namespace), pod, marked, "status")
		if err != nil {
			return fmt.Errorf("marking pod %s for deletion: %w", klog.KObj(pod), err)
		}
		loop.Wrote(ctx, written)
		pod = written
	}
	options := &metav1.DeleteOptions{
		GracePeriodSeconds: graceSeconds,
		Preconditions:      &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion},
	}
	// The typed client discards the reply, which has the version that the cache must reach.
	deleted := &v1.Pod{}
	err := core.RESTClient().Delete().UseProtobufAsDefault().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		Body(options).Do(ctx).Into(deleted)
	if err != nil {
		return fmt.Errorf("deleting pod %s: %w", klog.KObj(pod), err)
	}
	loop.Wrote(ctx, deleted)
	return nil
}
