package pvcprotection

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/podclaims"
)

const finalizer = "kubernetes.io/pvc-protection"

// unprotected is true of a claim that admission did not give the finalizer.
func unprotected(claim *v1.PersistentVolumeClaim) bool {
	return claim.DeletionTimestamp == nil && !slices.Contains(claim.Finalizers, finalizer)
}

// held is true of a deleted claim that still has the finalizer.
func held(claim *v1.PersistentVolumeClaim) bool {
	return claim.DeletionTimestamp != nil && slices.Contains(claim.Finalizers, finalizer)
}

// uses reports whether the pod keeps the claim from going. A pod with no node
// does not, since nothing starts a pod whose claim is deleted.
func uses(pod *v1.Pod, claim *v1.PersistentVolumeClaim) bool {
	return pod.Spec.NodeName != "" && slices.ContainsFunc(podclaims.Of(pod), func(reference podclaims.Reference) bool {
		// A pod that is deleted in the foreground waits for the claims that it owns,
		// so they must not wait for it.
		return reference.Means(pod, claim) && (!reference.Ephemeral || !shutDown(pod))
	})
}

// shutDown is true of a deleted pod that only finalizers keep.
func shutDown(pod *v1.Pod) bool {
	return pod.DeletionTimestamp != nil && pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds == 0
}
