package nodelifecycle

import (
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	nodeutil "k8s.io/component-helpers/node/util"
)

func condition(node *v1.Node, conditionType v1.NodeConditionType) *v1.NodeCondition {
	_, found := nodeutil.GetNodeCondition(&node.Status, conditionType)
	return found
}

// readyStatus is empty for a node that has no Ready condition.
func readyStatus(node *v1.Node) v1.ConditionStatus {
	if ready := condition(node, v1.NodeReady); ready != nil {
		return ready.Status
	}
	return ""
}

func isReady(node *v1.Node) bool { return readyStatus(node) == v1.ConditionTrue }

// failureTaint is the key of the taints that the Ready condition calls for, if any.
func failureTaint(node *v1.Node) string {
	switch readyStatus(node) {
	case v1.ConditionFalse:
		return v1.TaintNodeNotReady
	case v1.ConditionUnknown:
		return v1.TaintNodeUnreachable
	}
	return ""
}

func isFailureKey(key string) bool {
	return key == v1.TaintNodeNotReady || key == v1.TaintNodeUnreachable
}

func isEvictionTaint(taint v1.Taint) bool {
	return taint.Effect == v1.TaintEffectNoExecute && isFailureKey(taint.Key)
}

func hasEvictionTaint(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, isEvictionTaint)
}

// awaitsEviction is true of a failed node whose turn in its zone has yet to come.
func awaitsEviction(node *v1.Node) bool { return failureTaint(node) != "" && !hasEvictionTaint(node) }

// schedulingTaints says, for each NoSchedule taint that the loop owns, whether
// the node should have it.
func schedulingTaints(node *v1.Node) map[string]bool {
	holds := func(conditionType v1.NodeConditionType) bool {
		found := condition(node, conditionType)
		return found != nil && found.Status == v1.ConditionTrue
	}
	return map[string]bool{
		v1.TaintNodeNotReady:           readyStatus(node) == v1.ConditionFalse,
		v1.TaintNodeUnreachable:        readyStatus(node) == v1.ConditionUnknown,
		v1.TaintNodeMemoryPressure:     holds(v1.NodeMemoryPressure),
		v1.TaintNodeDiskPressure:       holds(v1.NodeDiskPressure),
		v1.TaintNodePIDPressure:        holds(v1.NodePIDPressure),
		v1.TaintNodeNetworkUnavailable: holds(v1.NodeNetworkUnavailable),
		v1.TaintNodeUnschedulable:      node.Spec.Unschedulable,
	}
}

// wantedTaints may remove or rename a NoExecute taint, but never adds the first:
// that is rationed by zone. AllDown says that no zone has a ready node.
func wantedTaints(node *v1.Node, allDown bool, now time.Time) []v1.Taint {
	scheduling := schedulingTaints(node)
	var taints []v1.Taint
	has := func(key string, effect v1.TaintEffect) bool {
		return slices.ContainsFunc(taints, func(t v1.Taint) bool { return t.Key == key && t.Effect == effect })
	}
	for _, taint := range node.Spec.Taints {
		if wanted, ours := scheduling[taint.Key]; ours && !wanted && taint.Effect == v1.TaintEffectNoSchedule {
			continue
		}
		if isEvictionTaint(taint) && readyStatus(node) != "" {
			if taint.Key = failureTaint(node); taint.Key == "" || allDown || has(taint.Key, taint.Effect) {
				continue
			}
		}
		taints = append(taints, taint)
	}
	for _, key := range slices.Sorted(maps.Keys(scheduling)) {
		if scheduling[key] && !has(key, v1.TaintEffectNoSchedule) {
			taints = append(taints, v1.Taint{Key: key, Effect: v1.TaintEffectNoSchedule, TimeAdded: &metav1.Time{Time: now}})
		}
	}
	return taints
}

// staleLabels returns the values that the beta forms of the OS and architecture
// labels lack. Old selectors still use them.
func staleLabels(node *v1.Node) map[string]string {
	stale := map[string]string{}
	for _, stable := range []string{v1.LabelOSStable, v1.LabelArchStable} {
		value, set := node.Labels[stable]
		if beta, found := node.Labels["beta."+stable]; set && (!found || beta != value) {
			stale["beta."+stable] = value
		}
	}
	return stale
}

// reconciled returns the node with the taints and labels that it should have, or
// nil if it has them.
func reconciled(node *v1.Node, allDown bool, now time.Time) *v1.Node {
	taints, labels := wantedTaints(node, allDown, now), staleLabels(node)
	if len(labels) == 0 && slices.Equal(taints, node.Spec.Taints) {
		return nil
	}
	node = node.DeepCopy()
	node.Spec.Taints = taints
	maps.Copy(node.Labels, labels)
	return node
}

// kubeletConditions are those that nobody can vouch for once the kubelet is silent.
func kubeletConditions() []v1.NodeConditionType {
	return []v1.NodeConditionType{v1.NodeReady, v1.NodeMemoryPressure, v1.NodeDiskPressure, v1.NodePIDPressure}
}

func isMarkedSilent(node *v1.Node) bool {
	return !slices.ContainsFunc(kubeletConditions(), func(conditionType v1.NodeConditionType) bool {
		found := condition(node, conditionType)
		return found == nil || found.Status != v1.ConditionUnknown
	})
}

// markedSilent returns the node with its kubelet's conditions Unknown.
func markedSilent(node *v1.Node, now time.Time) *v1.Node {
	node = node.DeepCopy()
	for _, conditionType := range kubeletConditions() {
		switch found := condition(node, conditionType); {
		case found == nil:
			node.Status.Conditions = append(node.Status.Conditions, v1.NodeCondition{
				Type:               conditionType,
				Status:             v1.ConditionUnknown,
				Reason:             "NodeStatusNeverUpdated",
				Message:            "Kubelet never posted node status.",
				LastHeartbeatTime:  node.CreationTimestamp,
				LastTransitionTime: metav1.NewTime(now),
			})
		case found.Status != v1.ConditionUnknown:
			found.Status, found.LastTransitionTime = v1.ConditionUnknown, metav1.NewTime(now)
			found.Reason, found.Message = "NodeStatusUnknown", "Kubelet stopped posting node status."
		}
	}
	return node
}

// podReadiness returns the pod's Ready condition if it is true.
func podReadiness(pod *v1.Pod) *v1.PodCondition {
	for i, c := range pod.Status.Conditions {
		if c.Type == v1.PodReady && c.Status == v1.ConditionTrue {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// readinessInDoubt is true of a ready pod on a failed node, unless a kubelet that
// still reports has found the pod ready since. Both times are then by its clock.
func readinessInDoubt(pod *v1.Pod, node *v1.Node) bool {
	podReady := podReadiness(pod)
	if podReady == nil || failureTaint(node) == "" {
		return false
	}
	nodeReady := condition(node, v1.NodeReady)
	return nodeReady.Status == v1.ConditionUnknown || nodeReady.LastTransitionTime.IsZero() ||
		!podReady.LastTransitionTime.After(nodeReady.LastTransitionTime.Time)
}
