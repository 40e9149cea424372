package coremanager

import (
	"hash/maphash"
	"reflect"
	"sync/atomic"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/workload"
)

// trimmer cuts Pods, Nodes and ConfigMaps down to what the loops read. It may see an object twice,
// so it replaces maps and slices and never writes to one: another pod may share it.
type trimmer struct {
	// recent holds the last pod of each owner, by a hash of its UID. The pods of one owner
	// tend to arrive together, and a collision costs only memory.
	recent [1024]atomic.Pointer[v1.Pod]
	seed   maphash.Seed
}

func newTrimmer() *trimmer { return &trimmer{seed: maphash.MakeSeed()} }

func (t *trimmer) trim(object any) {
	switch o := object.(type) {
	case *v1.Node:
		o.Status = v1.NodeStatus{
			Allocatable: o.Status.Allocatable, Conditions: o.Status.Conditions,
			VolumesInUse: o.Status.VolumesInUse, VolumesAttached: o.Status.VolumesAttached,
		}
	case *v1.ConfigMap:
		if o.Name != "kube-root-ca.crt" {
			o.Annotations, o.Data, o.BinaryData = nil, nil, nil
		}
	case *batchv1.Job:
		if workload.JobEnd(o) != nil {
			o.Spec.Template = v1.PodTemplateSpec{}
		}
	case *v1.Pod:
		o.Annotations = trimPodAnnotations(o.Annotations)
		o.Spec, o.Status = trimPodSpec(&o.Spec), trimPodStatus(&o.Status)
		if owner := metav1.GetControllerOfNoCopy(o); owner != nil {
			last := &t.recent[maphash.String(t.seed, string(owner.UID))%uint64(len(t.recent))]
			if sibling := last.Load(); sibling != nil {
				shareWithSibling(o, sibling)
			}
			last.Store(new(*o))
		}
	}
}

func trimPodAnnotations(all map[string]string) (kept map[string]string) {
	for _, key := range []string{
		v1.PodDeletionCost, v1.MirrorPodAnnotationKey,
		batchv1.JobCompletionIndexAnnotation, batchv1.JobIndexFailureCountAnnotation, batchv1.JobIndexIgnoredFailureCountAnnotation,
	} {
		if value, ok := all[key]; ok {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[key] = value
		}
	}
	return kept
}

func trimPodSpec(spec *v1.PodSpec) v1.PodSpec {
	return v1.PodSpec{
		NodeName:              spec.NodeName,
		Hostname:              spec.Hostname,
		Subdomain:             spec.Subdomain,
		HostNetwork:           spec.HostNetwork,
		Tolerations:           spec.Tolerations,
		Affinity:              spec.Affinity,
		PriorityClassName:     spec.PriorityClassName,
		ActiveDeadlineSeconds: spec.ActiveDeadlineSeconds,
		RestartPolicy:         spec.RestartPolicy,
		Overhead:              spec.Overhead,
		Resources:             spec.Resources,
		ResourceClaims:        spec.ResourceClaims,
		Volumes:               trimVolumes(spec.Volumes),
		InitContainers:        each(spec.InitContainers, trimContainer),
		Containers:            each(spec.Containers, trimContainer),
	}
}

// trimVolumes drops the kinds that are known to concern only the kubelet.
func trimVolumes(all []v1.Volume) (kept []v1.Volume) {
	for _, v := range all {
		if v.Projected == nil && v.ConfigMap == nil && v.Secret == nil && v.DownwardAPI == nil &&
			v.EmptyDir == nil && v.HostPath == nil && v.Image == nil {
			kept = append(kept, v)
		}
	}
	return kept
}

func trimContainer(c *v1.Container) v1.Container {
	return v1.Container{Name: c.Name, Ports: c.Ports, Resources: c.Resources, RestartPolicy: c.RestartPolicy}
}

func trimPodStatus(status *v1.PodStatus) v1.PodStatus {
	finished := status.Phase == v1.PodSucceeded || status.Phase == v1.PodFailed
	trimContainerStatus := func(c *v1.ContainerStatus) v1.ContainerStatus { return trimContainerStatus(c, finished) }
	return v1.PodStatus{
		ObservedGeneration:         status.ObservedGeneration,
		Phase:                      status.Phase,
		Reason:                     status.Reason,
		Conditions:                 each(status.Conditions, func(c *v1.PodCondition) v1.PodCondition { return *c }),
		PodIP:                      status.PodIP,
		PodIPs:                     status.PodIPs,
		StartTime:                  status.StartTime,
		QOSClass:                   status.QOSClass,
		AllocatedResources:         status.AllocatedResources,
		Resources:                  status.Resources,
		ResourceClaimStatuses:      status.ResourceClaimStatuses,
		InitContainerStatuses:      each(status.InitContainerStatuses, trimContainerStatus),
		ContainerStatuses:          each(status.ContainerStatuses, trimContainerStatus),
		EphemeralContainerStatuses: each(status.EphemeralContainerStatuses, trimContainerStatus),
	}
}

// trimContainerStatus keeps which state a container is in but not since when, so that
// the statuses of healthy siblings are equal. A Job's backoff needs the times of a finished pod.
func trimContainerStatus(c *v1.ContainerStatus, podFinished bool) v1.ContainerStatus {
	kept := v1.ContainerStatus{
		Name: c.Name, Ready: c.Ready, RestartCount: c.RestartCount,
		Resources: c.Resources, AllocatedResources: c.AllocatedResources,
	}
	if c.State.Waiting != nil {
		kept.State.Waiting = &v1.ContainerStateWaiting{}
	}
	if c.State.Running != nil {
		kept.State.Running = &v1.ContainerStateRunning{}
	}
	if c.State.Terminated != nil {
		kept.State.Terminated = &v1.ContainerStateTerminated{ExitCode: c.State.Terminated.ExitCode}
		if podFinished {
			kept.State.Terminated.FinishedAt = c.State.Terminated.FinishedAt
		}
	}
	return kept
}

// each maps a slice to a new one, with none of the spare capacity that decoding leaves.
func each[T any](all []T, trim func(*T) T) []T {
	if len(all) == 0 {
		return nil
	}
	kept := make([]T, len(all))
	for i := range all {
		kept[i] = trim(&all[i])
	}
	return kept
}

// shareWithSibling keeps one copy of what the pods of one template have in common.
func shareWithSibling(pod, sibling *v1.Pod) {
	share(&pod.Namespace, &sibling.Namespace)
	share(&pod.GenerateName, &sibling.GenerateName)
	share(&pod.Labels, &sibling.Labels)
	share(&pod.OwnerReferences, &sibling.OwnerReferences)
	share(&pod.Spec.Tolerations, &sibling.Spec.Tolerations)
	share(&pod.Spec.Affinity, &sibling.Spec.Affinity)
	share(&pod.Spec.InitContainers, &sibling.Spec.InitContainers)
	share(&pod.Spec.Containers, &sibling.Spec.Containers)
	share(&pod.Status.InitContainerStatuses, &sibling.Status.InitContainerStatuses)
	share(&pod.Status.ContainerStatuses, &sibling.Status.ContainerStatuses)
}

func share[T any](own, theirs *T) {
	if reflect.DeepEqual(own, theirs) {
		*own = *theirs
	}
}
