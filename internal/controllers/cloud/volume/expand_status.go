package volume

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// preResizeAnnotation holds the size of a filesystem that has yet to grow. The binder
	// gives that size to the volume's next claim, so that the expansion is not lost.
	preResizeAnnotation = "volume.alpha.kubernetes.io/pre-resize-capacity"

	nodesTurnMessage = "The disk has grown. The kubelet grows the filesystem while a pod uses the claim"
)

func resizeStatus(claim *v1.PersistentVolumeClaim) v1.ClaimResourceStatus {
	return claim.Status.AllocatedResourceStatuses[v1.ResourceStorage]
}

// expansionGoal is the size to ask of the cloud for a bound claim. It is zero if there
// is nothing to do, or if it is the kubelet's turn.
func expansionGoal(claim *v1.PersistentVolumeClaim) resource.Quantity {
	request, allocated := *claim.Spec.Resources.Requests.Storage(), *claim.Status.AllocatedResources.Storage()
	switch resizeStatus(claim) {
	case "":
		if capacity := claim.Status.Capacity.Storage(); !capacity.IsZero() && request.Cmp(*capacity) > 0 {
			return request
		}
	case v1.PersistentVolumeClaimControllerResizeInProgress:
		// The cloud may be acting on this size, so quota must go on counting it.
		if !allocated.IsZero() {
			return allocated
		}
		return request
	case v1.PersistentVolumeClaimControllerResizeInfeasible:
		return request
	case v1.PersistentVolumeClaimNodeResizeInfeasible:
		// The kubelet has given up on this size, and tries again only when handed another.
		if !request.Equal(allocated) {
			return request
		}
	}
	return resource.Quantity{}
}

// filesystemHasGrown reports whether the volume's note of its earlier size is out of date.
func filesystemHasGrown(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) bool {
	earlier, err := resource.ParseQuantity(volume.Annotations[preResizeAnnotation])
	return err == nil && resizeStatus(claim) == "" && claim.Status.Capacity.Storage().Cmp(earlier) > 0
}

// conditions are messages by type.
type conditions map[v1.PersistentVolumeClaimConditionType]string

func markResizing(status *v1.PersistentVolumeClaimStatus, goal resource.Quantity) {
	if status.AllocatedResources == nil {
		status.AllocatedResources = v1.ResourceList{}
	}
	status.AllocatedResources[v1.ResourceStorage] = goal
	mark(status, v1.PersistentVolumeClaimControllerResizeInProgress, conditions{v1.PersistentVolumeClaimResizing: ""})
}

// markInterrupted is for an error after which the cloud may still grow the disk.
func markInterrupted(status *v1.PersistentVolumeClaimStatus, why string) {
	mark(status, v1.PersistentVolumeClaimControllerResizeInProgress,
		conditions{v1.PersistentVolumeClaimResizing: "", v1.PersistentVolumeClaimControllerResizeError: why})
}

func markInfeasible(status *v1.PersistentVolumeClaimStatus, why string) {
	mark(status, v1.PersistentVolumeClaimControllerResizeInfeasible, conditions{v1.PersistentVolumeClaimControllerResizeError: why})
}

func markNodesTurn(status *v1.PersistentVolumeClaimStatus) {
	mark(status, v1.PersistentVolumeClaimNodeResizePending, conditions{v1.PersistentVolumeClaimFileSystemResizePending: nodesTurnMessage})
}

func markResized(status *v1.PersistentVolumeClaimStatus, size resource.Quantity) {
	status.Capacity = v1.ResourceList{v1.ResourceStorage: size}
	mark(status, "", nil)
}

// mark sets the stage of an expansion and replaces its conditions. One that still
// holds keeps its time, so that marking twice changes nothing.
func mark(status *v1.PersistentVolumeClaimStatus, stage v1.ClaimResourceStatus, wanted conditions) {
	switch {
	case stage == "":
		delete(status.AllocatedResourceStatuses, v1.ResourceStorage)
	case status.AllocatedResourceStatuses == nil:
		status.AllocatedResourceStatuses = map[v1.ResourceName]v1.ClaimResourceStatus{v1.ResourceStorage: stage}
	default:
		status.AllocatedResourceStatuses[v1.ResourceStorage] = stage
	}
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c v1.PersistentVolumeClaimCondition) bool {
		switch c.Type {
		case v1.PersistentVolumeClaimResizing, v1.PersistentVolumeClaimControllerResizeError,
			v1.PersistentVolumeClaimFileSystemResizePending, v1.PersistentVolumeClaimNodeResizeError:
			message, holds := wanted[c.Type]
			return !holds || message != c.Message || c.Status != v1.ConditionTrue
		}
		return false
	})
	for _, kind := range slices.Sorted(maps.Keys(wanted)) {
		if !slices.ContainsFunc(status.Conditions, func(c v1.PersistentVolumeClaimCondition) bool { return c.Type == kind }) {
			status.Conditions = append(status.Conditions, v1.PersistentVolumeClaimCondition{
				Type: kind, Status: v1.ConditionTrue, Message: wanted[kind], LastTransitionTime: metav1.Now(),
			})
		}
	}
}
