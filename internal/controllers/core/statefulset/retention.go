package statefulset

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// The loop never deletes a claim. It gives the claim an owner, the set or the pod, and
// the garbage collector removes the claim after that owner.

func deletesWithSet(set *appsv1.StatefulSet) bool {
	return retentionOf(set).WhenDeleted == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

func deletesWithPod(set *appsv1.StatefulSet) bool {
	return retentionOf(set).WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType
}

func retentionOf(set *appsv1.StatefulSet) appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy {
	return ptr.Deref(set.Spec.PersistentVolumeClaimRetentionPolicy, appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
}

// tenancy is one ordinal's hold on its claims.
type tenancy struct {
	set *appsv1.StatefulSet
	// pod has no UID if it does not exist.
	pod *v1.Pod
	// surplus is set if the pod is outside the set's range, and shrinking if the turn of such pods has come.
	surplus, shrinking bool
}

// namesake returns the set or the pod if the reference has its kind and name, whatever the UID.
func (t tenancy) namesake(reference metav1.OwnerReference) metav1.Object {
	switch {
	case reference.APIVersion == appsv1.SchemeGroupVersion.String() && reference.Kind == kind && reference.Name == t.set.Name:
		return t.set
	case reference.APIVersion == v1.SchemeGroupVersion.String() && reference.Kind == "Pod" && reference.Name == t.pod.Name:
		return t.pod
	}
	return nil
}

// formerOwner describes a predecessor of the set or the pod that still owns the claim, which
// is then about to be collected. It is empty if there is none.
func (t tenancy) formerOwner(claim *v1.PersistentVolumeClaim) string {
	for _, reference := range claim.OwnerReferences {
		if namesake := t.namesake(reference); namesake != nil && namesake.GetUID() != reference.UID {
			return fmt.Sprintf("a former %s %s", reference.Kind, reference.Name)
		}
	}
	return ""
}

// owners returns the references that the policy wants on the claim. Rival is another's
// controller that keeps the policy from deleting it, or nil.
func (t tenancy) owners(claim *v1.PersistentVolumeClaim) (references []metav1.OwnerReference, rival *metav1.OwnerReference) {
	if t.formerOwner(claim) != "" {
		return claim.OwnerReferences, nil
	}
	references = slices.DeleteFunc(slices.Clone(claim.OwnerReferences), func(r metav1.OwnerReference) bool { return t.namesake(r) != nil })
	if rival = metav1.GetControllerOfNoCopy(&metav1.ObjectMeta{OwnerReferences: references}); rival != nil {
		if deletesWithSet(t.set) || deletesWithPod(t.set) {
			return references, rival
		}
		return references, nil
	}
	var owner *metav1.OwnerReference
	switch {
	case deletesWithPod(t.set) && t.surplus && (t.shrinking || metav1.IsControlledBy(claim, t.pod)):
		owner = metav1.NewControllerRef(t.pod, v1.SchemeGroupVersion.WithKind("Pod"))
	case deletesWithSet(t.set):
		owner = metav1.NewControllerRef(t.set, appsv1.SchemeGroupVersion.WithKind(kind))
	default:
		return references, nil
	}
	if len(claim.OwnerReferences) == len(references)+1 && metav1.IsControlledBy(claim, &metav1.ObjectMeta{UID: owner.UID}) {
		return claim.OwnerReferences, nil
	}
	return append(references, *owner), nil
}

// isClaimOf reports whether the claim has the name of one of the set's, for any ordinal.
func isClaimOf(set *appsv1.StatefulSet, claim *v1.PersistentVolumeClaim) (ordinal int64, is bool) {
	stem, ordinal, numbered := splitOrdinal(claim.Name)
	return ordinal, numbered && slices.ContainsFunc(claimTemplates(set), func(template *v1.PersistentVolumeClaim) bool {
		return claimName(template, set.Name) == stem
	})
}
