package vacprotection

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
)

const finalizer = "kubernetes.io/vac-protection"

// unprotected is true of a class that admission did not give the finalizer.
func unprotected(class *storagev1.VolumeAttributesClass) bool {
	return class.DeletionTimestamp == nil && !slices.Contains(class.Finalizers, finalizer)
}

// held is true of a deleted class that still has the finalizer.
func held(class *storagev1.VolumeAttributesClass) bool {
	return class.DeletionTimestamp != nil && slices.Contains(class.Finalizers, finalizer)
}

// classesOfClaim has up to three during a change: the one that the claim asks for, the one
// that it has, and the one that its driver is applying. The claim may be nil.
func classesOfClaim(claim *v1.PersistentVolumeClaim) []string {
	if claim == nil {
		return nil
	}
	var target *string
	if change := claim.Status.ModifyVolumeStatus; change != nil {
		target = &change.TargetVolumeAttributesClassName
	}
	return named(claim.Spec.VolumeAttributesClassName, claim.Status.CurrentVolumeAttributesClassName, target)
}

// classesOfVolume has one at most. The volume may be nil.
func classesOfVolume(volume *v1.PersistentVolume) []string {
	if volume == nil {
		return nil
	}
	return named(volume.Spec.VolumeAttributesClassName)
}

func named(fields ...*string) (names []string) {
	for _, field := range fields {
		if name := ptr.Deref(field, ""); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
