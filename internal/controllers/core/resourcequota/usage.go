package resourcequota

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	quota "k8s.io/apiserver/pkg/quota/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	volumehelper "k8s.io/component-helpers/storage/volume"
)

// total is what the objects of one resource use of one quota.
type total struct {
	// used has every name that was asked for.
	used v1.ResourceList
	// lapses is when a terminating pod next stops counting, or zero.
	lapses time.Time

	scopes   []v1.ScopedResourceSelectorRequirement
	resource schema.GroupResource
	now      time.Time
}

// tally passes over nil objects.
func tally(q *v1.ResourceQuota, r schema.GroupResource, names []v1.ResourceName, objects []metav1.Object, now time.Time) *total {
	t := &total{used: v1.ResourceList{}, scopes: scopesOf(q), resource: r, now: now}
	for _, name := range names {
		t.used[name] = number(0)
	}
	for _, object := range objects {
		t.add(object)
	}
	return t
}

func (t *total) add(object metav1.Object) {
	if object == nil || !inScopes(object, t.scopes) {
		return
	}
	var usage v1.ResourceList
	switch o := object.(type) {
	case *v1.Pod:
		usage = v1.ResourceList{}
		if end := lapse(o); !isFinished(o) && (end.IsZero() || end.After(t.now)) {
			usage = podUsage(o)
			if !end.IsZero() && (t.lapses.IsZero() || end.Before(t.lapses)) {
				t.lapses = end
			}
		}
	case *v1.Service:
		usage = serviceUsage(o)
	case *v1.PersistentVolumeClaim:
		usage = volumeClaimUsage(o)
	case *resourcev1.ResourceClaim:
		usage = resourceClaimUsage(o)
	default:
		// The oldest kinds are also counted under their bare names.
		usage = v1.ResourceList{v1.ResourceName(t.resource.String()): number(1)}
	}
	usage[v1.ResourceName(countPrefix+t.resource.String())] = number(1)
	for name, sum := range t.used {
		if amount, uses := usage[name]; uses {
			sum.Add(amount)
			t.used[name] = sum
		}
	}
}

func number(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.DecimalSI) }

func isFinished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// lapse is when a pod that is stuck terminating stops counting, so that it cannot keep out its replacement.
func lapse(pod *v1.Pod) time.Time {
	if pod.DeletionTimestamp == nil || pod.DeletionGracePeriodSeconds == nil {
		return time.Time{}
	}
	return pod.DeletionTimestamp.Add(time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second)
}

func podUsage(pod *v1.Pod) v1.ResourceList {
	sized := &v1.Pod{Spec: pod.Spec}
	infeasible := resourcehelper.IsPodResizeInfeasible(pod)
	sized.Spec.Containers = duringResize(pod.Spec.Containers, pod.Status.ContainerStatuses, infeasible, false)
	sized.Spec.InitContainers = duringResize(pod.Spec.InitContainers, pod.Status.InitContainerStatuses, infeasible, true)

	usage := v1.ResourceList{v1.ResourcePods: number(1)}
	for name, amount := range resourcehelper.PodRequests(sized, resourcehelper.PodResourcesOptions{}) {
		usage[name], usage[v1.DefaultResourceRequestsPrefix+name] = amount, amount
	}
	for name, amount := range resourcehelper.PodLimits(sized, resourcehelper.PodResourcesOptions{}) {
		usage[limitsPrefix+name] = amount
	}
	return usage
}

// duringResize gives each container the most of what it asks for and what it has. The library
// would compare the pod's sums instead, which is less than a 1.34 server charges.
func duringResize(containers []v1.Container, statuses []v1.ContainerStatus, infeasible, onlySidecars bool) []v1.Container {
	containers = slices.Clone(containers)
	for _, status := range statuses {
		i := slices.IndexFunc(containers, func(c v1.Container) bool { return c.Name == status.Name })
		if i < 0 || status.Resources == nil {
			continue
		}
		c := &containers[i]
		if onlySidecars && (c.RestartPolicy == nil || *c.RestartPolicy != v1.ContainerRestartPolicyAlways) {
			continue
		}
		if infeasible {
			c.Resources = v1.ResourceRequirements{}
		}
		c.Resources.Requests = quota.Max(c.Resources.Requests, quota.Max(status.Resources.Requests, status.AllocatedResources))
		c.Resources.Limits = quota.Max(c.Resources.Limits, status.Resources.Limits)
	}
	return containers
}

func serviceUsage(service *v1.Service) v1.ResourceList {
	usage := v1.ResourceList{v1.ResourceServices: number(1)}
	balanced := service.Spec.Type == v1.ServiceTypeLoadBalancer
	if !balanced && service.Spec.Type != v1.ServiceTypeNodePort {
		return usage
	}
	if balanced {
		usage[v1.ResourceServicesLoadBalancers] = number(1)
	}
	allocates := service.Spec.AllocateLoadBalancerNodePorts
	var nodePorts int64
	for _, port := range service.Spec.Ports {
		if port.NodePort != 0 || allocates == nil || *allocates {
			nodePorts++
		}
	}
	usage[v1.ResourceServicesNodePorts] = number(nodePorts)
	return usage
}

func volumeClaimUsage(claim *v1.PersistentVolumeClaim) v1.ResourceList {
	// A claim whose growth failed may ask for less again than it was given.
	size := quota.Max(claim.Spec.Resources.Requests, claim.Status.AllocatedResources)[v1.ResourceStorage]
	size.RoundUp(0)
	usage := v1.ResourceList{v1.ResourcePersistentVolumeClaims: number(1), v1.ResourceRequestsStorage: size}
	if class := volumehelper.GetPersistentVolumeClaimClass(claim); class != "" {
		prefix := v1.ResourceName(class + storageClassPart)
		usage[prefix+v1.ResourcePersistentVolumeClaims], usage[prefix+v1.ResourceRequestsStorage] = number(1), size
	}
	return usage
}

// resourceClaimUsage is the most devices of each class that the claim could be given.
func resourceClaimUsage(claim *resourcev1.ResourceClaim) v1.ResourceList {
	usage := v1.ResourceList{}
	for _, request := range claim.Spec.Devices.Requests {
		var most v1.ResourceList
		if exactly := request.Exactly; exactly != nil {
			most = devices(exactly.DeviceClassName, exactly.AllocationMode, exactly.Count)
		}
		for _, choice := range request.FirstAvailable {
			most = quota.Max(most, devices(choice.DeviceClassName, choice.AllocationMode, choice.Count))
		}
		usage = quota.Add(usage, most)
	}
	return usage
}

func devices(class string, mode resourcev1.DeviceAllocationMode, count int64) v1.ResourceList {
	if mode == resourcev1.DeviceAllocationModeAll {
		count = resourcev1.AllocationResultsMaxSize
	}
	return v1.ResourceList{v1.ResourceName(class + v1.ResourceClaimsPerClass): number(count)}
}
