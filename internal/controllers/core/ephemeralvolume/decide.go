package ephemeralvolume

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
)

// needsClaims is false for a nil pod. One that is being deleted gets none, since a deletion
// in the foreground waits for its claims to go.
func needsClaims(pod *v1.Pod) bool {
	return pod != nil && pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Spec.Volumes, isEphemeral)
}

func isEphemeral(volume v1.Volume) bool {
	return volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil
}

// missingClaims returns the claims to create, and an error for each name that another's claim has.
// Find returns nil for a name that is free.
func missingClaims(pod *v1.Pod, find func(name string) *v1.PersistentVolumeClaim) (missing []*v1.PersistentVolumeClaim, taken []error) {
	for _, volume := range pod.Spec.Volumes {
		if !isEphemeral(volume) {
			continue
		}
		name := ephemeral.VolumeClaimName(pod, &volume)
		if existing := find(name); existing == nil {
			missing = append(missing, claimFrom(volume.Ephemeral.VolumeClaimTemplate, pod, name))
		} else if ephemeral.VolumeIsForPod(pod, existing) != nil {
			taken = append(taken, fmt.Errorf("ephemeral volume %s needs the name %s, which a PersistentVolumeClaim that is not this pod's has: "+
				"delete that claim, or rename the pod or the volume", volume.Name, name))
		}
	}
	return missing, taken
}

func claimFrom(template *v1.PersistentVolumeClaimTemplate, pod *v1.Pod, name string) *v1.PersistentVolumeClaim {
	template = template.DeepCopy()
	return &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: name, Labels: template.Labels, Annotations: template.Annotations,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pod, v1.SchemeGroupVersion.WithKind("Pod"))},
		},
		Spec: template.Spec,
	}
}
