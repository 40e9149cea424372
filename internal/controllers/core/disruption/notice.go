package disruption

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/internal/workload"
)

// noticeTimeout is how long a pod may have the condition DisruptionTarget and not be deleted.
// After that, whoever set it is taken to have given up, and a Job must not blame a later failure on it.
const noticeTimeout = 2 * time.Minute

func noticeIndex(pod *v1.Pod) int {
	return slices.IndexFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.DisruptionTarget })
}

// noticeExpiry says when the pod's notice goes stale, if it has one that can.
func noticeExpiry(pod *v1.Pod) (at time.Time, standing bool) {
	i := noticeIndex(pod)
	if i < 0 || !workload.Active(pod) {
		return time.Time{}, false
	}
	notice := &pod.Status.Conditions[i]
	// A kubelet stops a pod without deleting it, and may take any time.
	return notice.LastTransitionTime.Add(noticeTimeout), notice.Status == v1.ConditionTrue && notice.Reason != v1.PodReasonTerminationByKubelet
}

func (c *controller) withdrawNotice(ctx context.Context, name cache.ObjectName) error {
	pod, err := c.pods.Pods(name.Namespace).Get(name.Name)
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return err
	}
	expiry, standing := noticeExpiry(pod)
	if !standing {
		return nil
	}
	if left := time.Until(expiry); left > 0 {
		c.notices.AddAfter(name, left)
		return nil
	}
	spared := pod.DeepCopy()
	spared.Status.Conditions[noticeIndex(pod)] = v1.PodCondition{
		Type: v1.DisruptionTarget, Status: v1.ConditionFalse, ObservedGeneration: pod.Generation, LastTransitionTime: metav1.Now(),
	}
	written, err := patch.Locked(ctx, c.loop.Client.CoreV1().Pods(pod.Namespace), pod, spared, "status")
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("resetting the condition %s: %w", v1.DisruptionTarget, err)
	}
	c.loop.Wrote(ctx, written)
	return nil
}
