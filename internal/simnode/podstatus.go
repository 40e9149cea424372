package simnode

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// setPodStatus describes a pod in the given phase. Times that are set stay, so
// doing it again changes nothing.
func setPodStatus(pod *v1.Pod, phase v1.PodPhase, host netip.Addr, addresses []netip.Addr, now metav1.Time) {
	status := &pod.Status
	status.Phase = phase
	status.HostIP, status.HostIPs = host.String(), []v1.HostIP{{IP: host.String()}}
	if status.StartTime == nil {
		status.StartTime = &now
	}
	if status.PodIP == "" && len(addresses) > 0 {
		status.PodIP = addresses[0].String()
		for _, address := range addresses {
			status.PodIPs = append(status.PodIPs, v1.PodIP{IP: address.String()})
		}
	}

	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	for _, container := range pod.Spec.InitContainers {
		containerPhase := phase
		if sidecar := container.RestartPolicy != nil && *container.RestartPolicy == v1.ContainerRestartPolicyAlways; phase == v1.PodRunning && !sidecar {
			containerPhase = v1.PodSucceeded
		}
		status.InitContainerStatuses = append(status.InitContainerStatuses, containerStatus(container, containerPhase, *status.StartTime))
	}
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, containerStatus(container, phase, *status.StartTime))
	}

	running := phase == v1.PodRunning
	ready := running
	for _, gate := range pod.Spec.ReadinessGates {
		ready = ready && hasCondition(pod, gate.ConditionType)
	}
	setCondition(status, v1.PodReadyToStartContainers, running, now)
	setCondition(status, v1.PodInitialized, running || phase == v1.PodSucceeded || len(pod.Spec.InitContainers) == 0, now)
	setCondition(status, v1.ContainersReady, running, now)
	setCondition(status, v1.PodReady, ready, now)
	setCondition(status, v1.PodScheduled, true, now)
}

func containerStatus(container v1.Container, phase v1.PodPhase, started metav1.Time) v1.ContainerStatus {
	running := phase == v1.PodRunning
	status := v1.ContainerStatus{Name: container.Name, Image: container.Image, Ready: running, Started: &running}
	switch phase {
	case v1.PodRunning:
		status.State.Running = &v1.ContainerStateRunning{StartedAt: started}
	case v1.PodSucceeded:
		status.State.Terminated = &v1.ContainerStateTerminated{Reason: "Completed", StartedAt: started}
	default:
		status.State.Waiting = &v1.ContainerStateWaiting{Reason: "ContainerCreating"}
	}
	return status
}

func hasCondition(pod *v1.Pod, kind v1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == kind && c.Status == v1.ConditionTrue
	})
}

func setCondition(status *v1.PodStatus, kind v1.PodConditionType, holds bool, now metav1.Time) {
	wanted := v1.PodCondition{Type: kind, Status: v1.ConditionFalse, LastTransitionTime: now}
	if holds {
		wanted.Status = v1.ConditionTrue
	}
	i := slices.IndexFunc(status.Conditions, func(c v1.PodCondition) bool { return c.Type == kind })
	switch {
	case i < 0:
		status.Conditions = append(status.Conditions, wanted)
	case status.Conditions[i].Status != wanted.Status:
		status.Conditions[i] = wanted
	}
}
