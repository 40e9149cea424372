package volumebinder

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

// free is true of a volume that any claim may take.
func free(volume *v1.PersistentVolume) bool {
	return volume.Spec.ClaimRef == nil && volume.Status.Phase == v1.VolumeAvailable
}

// claimName needs a volume with a claimRef.
func claimName(volume *v1.PersistentVolume) cache.ObjectName {
	return cache.NewObjectName(volume.Spec.ClaimRef.Namespace, volume.Spec.ClaimRef.Name)
}

// holds reports whether the volume points at this very claim, and not just its name.
func holds(volume *v1.PersistentVolume, claim *v1.PersistentVolumeClaim) bool {
	return volumehelpers.IsVolumeBoundToClaim(volume, claim) && volume.Spec.ClaimRef.UID == claim.UID
}

// tooLate is true of a deleted claim, unless the volume, which may be nil, already
// holds it. No pod can use the claim now, and a volume that it took would be reclaimed.
func tooLate(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) bool {
	return claim.DeletionTimestamp != nil && (volume == nil || !holds(volume, claim))
}

// bestMatch returns nil if no volume suits the claim. It prefers one that already
// holds the claim, then one reserved for its name, then the fewest access modes,
// and then the smallest. With delayed binding, free volumes are the scheduler's to pick.
func bestMatch(claim *v1.PersistentVolumeClaim, volumes []*v1.PersistentVolume, delayed bool) (*v1.PersistentVolume, error) {
	ranks := map[int][]*v1.PersistentVolume{}
	for _, volume := range volumes {
		if !volumehelpers.CheckAccessModes(claim, volume) {
			continue
		}
		rank := sets.New(volume.Spec.AccessModes...).Len()
		if holds(volume, claim) {
			rank = -1
		} else if volume.Spec.ClaimRef != nil {
			rank = 0
		}
		ranks[rank] = append(ranks[rank], volume)
	}
	for _, rank := range slices.Sorted(maps.Keys(ranks)) {
		if volume, err := volumehelpers.FindMatchingVolume(claim, ranks[rank], nil, nil, delayed, true); volume != nil || err != nil {
			return volume, err
		}
	}
	return nil, nil
}

// mismatch says why a volume cannot serve a claim, or returns "". It ignores the
// claim's selector, which does not apply once one names the other.
func mismatch(volume *v1.PersistentVolume, claim *v1.PersistentVolumeClaim) string {
	attributes, wantedAttributes := ptr.Deref(volume.Spec.VolumeAttributesClassName, ""), ptr.Deref(claim.Spec.VolumeAttributesClassName, "")
	class, wantedClass := volumehelpers.GetPersistentVolumeClass(volume), volumehelpers.GetPersistentVolumeClaimClass(claim)
	size, wantedSize := volume.Spec.Capacity[v1.ResourceStorage], claim.Spec.Resources.Requests[v1.ResourceStorage]
	switch {
	case volume.DeletionTimestamp != nil:
		return "it is being deleted"
	case size.Cmp(wantedSize) < 0:
		return fmt.Sprintf("its capacity is %s and the claim requests %s", &size, &wantedSize)
	case volumehelpers.CheckVolumeModeMismatches(&claim.Spec, &volume.Spec):
		return "its volumeMode is not the claim's"
	case !volumehelpers.CheckAccessModes(claim, volume):
		return fmt.Sprintf("its accessModes are %v and the claim needs %v", volume.Spec.AccessModes, claim.Spec.AccessModes)
	case attributes != wantedAttributes:
		return fmt.Sprintf("its volumeAttributesClassName is %q and the claim's is %q", attributes, wantedAttributes)
	// A volume that is reserved for the claim may be of any class.
	case class != wantedClass && volume.Spec.ClaimRef == nil:
		return fmt.Sprintf("its storageClassName is %q and the claim's is %q", class, wantedClass)
	}
	return ""
}

func isDefault(class *storagev1.StorageClass) bool {
	return class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
		class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
}

// defaultClass picks the newest of several defaults, as admission does, or returns "".
func defaultClass(classes []*storagev1.StorageClass) string {
	defaults := slices.DeleteFunc(slices.Clone(classes), func(class *storagev1.StorageClass) bool { return !isDefault(class) })
	if len(defaults) == 0 {
		return ""
	}
	return slices.MinFunc(defaults, func(a, b *storagev1.StorageClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}).Name
}
