package volumebinder

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
)

// preResizeCapacity is the resizer's note of a volume's size before an expansion
// that the file system has yet to follow.
const preResizeCapacity = "volume.alpha.kubernetes.io/pre-resize-capacity"

// volumePlan is what a volume should become.
type volumePlan struct {
	phase v1.PersistentVolumePhase
	// unbind is set if the volume must give up its claim.
	unbind bool
	// reason and message explain the Failed phase.
	reason, message string
}

// planVolume takes the claim that has the name in the volume's claimRef, or nil.
func planVolume(volume *v1.PersistentVolume, claim *v1.PersistentVolumeClaim) volumePlan {
	switch {
	case volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID == "":
		return volumePlan{phase: v1.VolumeAvailable}
	case claim == nil || !holds(volume, claim):
		return planRelease(volume)
	case claim.Spec.VolumeName == "":
		// The claim's sync finishes the binding.
		return volumePlan{phase: volume.Status.Phase}
	case claim.Spec.VolumeName == volume.Name:
		return volumePlan{phase: v1.VolumeBound}
	case metav1.HasAnnotation(volume.ObjectMeta, volumehelpers.AnnDynamicallyProvisioned) &&
		volume.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimDelete:
		// It was made for a claim that has taken another volume.
		return planRelease(volume)
	}
	return volumePlan{phase: v1.VolumeAvailable, unbind: true}
}

func planRelease(volume *v1.PersistentVolume) volumePlan {
	const remedy = "so the data is kept. Remove it yourself, or set spec.persistentVolumeReclaimPolicy to Retain"
	switch policy := volume.Spec.PersistentVolumeReclaimPolicy; {
	case volume.Status.Phase == v1.VolumeFailed:
		// It stays so, with its message, until someone has looked at it.
		return volumePlan{phase: v1.VolumeFailed}
	case policy == v1.PersistentVolumeReclaimRecycle && volume.Annotations[volumehelpers.AnnMigratedTo] == "":
		return volumePlan{phase: v1.VolumeFailed, reason: "VolumeFailedRecycle", message: "This controller manager has no recycler, " + remedy}
	case policy == v1.PersistentVolumeReclaimDelete && !hasExternalDeleter(volume):
		return volumePlan{phase: v1.VolumeFailed, reason: "VolumeFailedDelete",
			message: "No external provisioner owns this volume and this controller manager deletes no storage, " + remedy}
	}
	return volumePlan{phase: v1.VolumeReleased}
}

func released(phase v1.PersistentVolumePhase) bool {
	return phase == v1.VolumeReleased || phase == v1.VolumeFailed
}

// unbound undoes the controller's part in a binding. A user's reservation stays.
func unbound(volume *v1.PersistentVolume) *v1.PersistentVolume {
	volume = volume.DeepCopy()
	if metav1.HasAnnotation(volume.ObjectMeta, volumehelpers.AnnBoundByController) {
		volume.Spec.ClaimRef = nil
		delete(volume.Annotations, volumehelpers.AnnBoundByController)
	} else {
		volume.Spec.ClaimRef.UID = ""
	}
	return volume
}

func bindCompleted(claim *v1.PersistentVolumeClaim) bool {
	return metav1.HasAnnotation(claim.ObjectMeta, volumehelpers.AnnBindCompleted)
}

// boundTo is the claim as the scheduler expects it once binding is complete.
func boundTo(claim *v1.PersistentVolumeClaim, volume string) *v1.PersistentVolumeClaim {
	claim = claim.DeepCopy()
	if claim.Spec.VolumeName != volume {
		claim.Spec.VolumeName = volume
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelpers.AnnBoundByController, "yes")
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelpers.AnnBindCompleted, "yes")
	return claim
}

// loss says why a claim that was bound no longer is, or returns no reason. The
// volume is the one that the claim names, or nil.
func loss(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) (reason, message string) {
	switch {
	case claim.Spec.VolumeName == "":
		return "ClaimLost", "The claim is marked as bound but has no spec.volumeName. Set it, or remove the annotation " + volumehelpers.AnnBindCompleted
	case volume == nil:
		return "ClaimLost", fmt.Sprintf("PersistentVolume %q no longer exists. Create it again to recover the claim", claim.Spec.VolumeName)
	case volume.Spec.ClaimRef != nil && !holds(volume, claim):
		return "ClaimMisbound", fmt.Sprintf("The spec.claimRef of PersistentVolume %q is not this claim. Correct it, or delete the claim", volume.Name)
	}
	return "", ""
}

// boundStatus sets the capacity and attributes class only as the claim becomes
// Bound. From then on they are the resizer's.
func boundStatus(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) v1.PersistentVolumeClaimStatus {
	status := claim.Status
	if status.Phase == v1.ClaimPending {
		status.CurrentVolumeAttributesClassName = volume.Spec.VolumeAttributesClassName
	}
	if status.Phase != v1.ClaimBound {
		status.Capacity = volume.Spec.Capacity
		if size, err := resource.ParseQuantity(volume.Annotations[preResizeCapacity]); err == nil {
			status.Capacity = v1.ResourceList{v1.ResourceStorage: size}
		}
	}
	status.Phase, status.AccessModes = v1.ClaimBound, volume.Spec.AccessModes
	return status
}

func unboundStatus(claim *v1.PersistentVolumeClaim, phase v1.PersistentVolumeClaimPhase) v1.PersistentVolumeClaimStatus {
	status := claim.Status
	status.Phase, status.AccessModes, status.Capacity, status.CurrentVolumeAttributesClassName = phase, nil, nil, nil
	return status
}
