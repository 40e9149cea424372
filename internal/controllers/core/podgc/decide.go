package podgc

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/podremoval"
)

// reason is why a pod is garbage. The values label the metrics.
type reason string

const (
	none         reason = ""
	terminated   reason = "terminated"
	orphaned     reason = "orphaned"
	unscheduled  reason = "unscheduled"
	outOfService reason = "out-of-service"
)

// abandoned says why no kubelet will ever finish the pod, if none will. The node is nil if it does not exist.
func abandoned(pod *v1.Pod, node *v1.Node) reason {
	switch terminating := pod.DeletionTimestamp != nil; {
	case collected(pod):
		return none
	case pod.Spec.NodeName == "" && terminating:
		return unscheduled
	case pod.Spec.NodeName != "" && node == nil:
		return orphaned
	case terminating && isOutOfService(node):
		return outOfService
	}
	return none
}

func isOutOfService(node *v1.Node) bool {
	return node != nil &&
		slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == v1.TaintNodeOutOfService }) &&
		!slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
			return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue
		})
}

func finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// collected is true of a pod that only its finalizers keep. Deleting it again would change nothing.
func collected(pod *v1.Pod) bool {
	grace := pod.DeletionGracePeriodSeconds
	return finished(pod) && grace != nil && *grace == 0 && len(pod.Finalizers) > 0
}

// countsAsTerminated is true of the pods that the threshold limits.
func countsAsTerminated(pod *v1.Pod) bool { return pod != nil && finished(pod) && !collected(pod) }

// surplus picks the terminated pods beyond the threshold: evicted ones first, then the oldest.
// It reorders pods.
func surplus(pods []*v1.Pod, threshold int) []*v1.Pod {
	if len(pods) <= threshold {
		return nil
	}
	rank := func(pod *v1.Pod) int {
		if pod.Status.Phase == v1.PodFailed && pod.Status.Reason == "Evicted" {
			return 0
		}
		return 1
	}
	slices.SortFunc(pods, func(a, b *v1.Pod) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
			cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
	})
	return pods[:len(pods)-threshold]
}

// failed is the pod in a final phase, which controllers such as the Job's wait for.
func failed(pod *v1.Pod, why reason) *v1.Pod {
	if finished(pod) {
		return pod
	}
	pod = pod.DeepCopy()
	pod.Status.Phase, pod.Status.ObservedGeneration = v1.PodFailed, pod.Generation
	if why == orphaned {
		podremoval.SetDisruptionTarget(pod, "DeletionByPodGC", "PodGC: node no longer exists")
	}
	return pod
}
