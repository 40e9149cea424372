package kubelettest

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corehelpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

func (k *Kubelets) syncPod(ctx context.Context, pod *v1.Pod) error {
	pods := k.client.CoreV1().Pods(pod.Namespace)
	switch {
	case pod.DeletionTimestamp != nil:
		// With no grace left, only finalizers hold the pod.
		if *pod.DeletionGracePeriodSeconds == 0 || !k.isOn(pod.Spec.NodeName) || k.applies(k.lingering, pod) {
			return nil
		}
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
		})
	case pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed:
		return nil
	case pod.Spec.NodeName == "":
		node := k.chooseNode(ctx, pod)
		if node == "" {
			return nil
		}
		return pods.Bind(ctx, &v1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}, Target: v1.ObjectReference{Kind: "Node", Name: node},
		}, metav1.CreateOptions{})
	case !k.isOn(pod.Spec.NodeName):
		return nil
	}
	running := k.running(pod)
	if equality.Semantic.DeepEqual(pod.Status, running.Status) {
		return nil
	}
	_, err := pods.UpdateStatus(ctx, running, metav1.UpdateOptions{})
	return err
}

// chooseNode picks the node that fits and has been given the fewest pods.
func (k *Kubelets) chooseNode(ctx context.Context, pod *v1.Pod) string {
	if len(pod.Spec.SchedulingGates) > 0 {
		return ""
	}
	var candidates []string
	for _, node := range k.nodes.List() {
		if node := node.(*v1.Node); fits(ctx, pod, node) {
			candidates = append(candidates, node.Name)
		}
	}
	if len(candidates) == 0 {
		return ""
	}
	slices.Sort(candidates)
	k.mu.Lock()
	defer k.mu.Unlock()
	chosen := slices.MinFunc(candidates, func(a, b string) int { return k.bound[a] - k.bound[b] })
	k.bound[chosen]++
	return chosen
}

func fits(ctx context.Context, pod *v1.Pod, node *v1.Node) bool {
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node) // A term that does not parse matches nothing.
	_, repelled := corehelpers.FindMatchingUntoleratedTaint(klog.FromContext(ctx), node.Spec.Taints, pod.Spec.Tolerations,
		func(taint *v1.Taint) bool { return taint.Effect != v1.TaintEffectPreferNoSchedule }, false)
	return matches && !repelled
}

// running is the pod as its kubelet would report it.
func (k *Kubelets) running(pod *v1.Pod) *v1.Pod {
	pod = pod.DeepCopy()
	status, ready, now := &pod.Status, !k.applies(k.unready, pod), metav1.Now()
	status.Phase = v1.PodRunning
	if status.StartTime == nil {
		status.StartTime = &now
	}
	if status.PodIP == "" {
		n := k.nextSerial()
		status.PodIP = fmt.Sprintf("10.244.%d.%d", n/250, 1+n%250)
		status.PodIPs = []v1.PodIP{{IP: status.PodIP}, {IP: fmt.Sprintf("fd00:244::%x", n)}}
	}
	status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, v1.ContainerStatus{
			Name: container.Name, Image: container.Image, Ready: ready, Started: new(true),
			State: v1.ContainerState{Running: &v1.ContainerStateRunning{StartedAt: *status.StartTime}},
		})
	}
	condition := v1.PodCondition{Type: v1.PodReady, Status: v1.ConditionFalse, LastTransitionTime: now}
	if ready {
		condition.Status = v1.ConditionTrue
	}
	switch i := slices.IndexFunc(status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady }); {
	case i < 0:
		status.Conditions = append(status.Conditions, condition)
	case status.Conditions[i].Status != condition.Status:
		status.Conditions[i] = condition
	}
	return pod
}
