// Package volumetest sets the scene for tests of the core manager's volume loops.
package volumetest

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Driver is the CSI driver of every volume that Volume returns.
const Driver = "disks.example.com"

// Size is a capacity or a request.
func Size(quantity string) v1.ResourceList {
	return v1.ResourceList{v1.ResourceStorage: resource.MustParse(quantity)}
}

// Volume is a 1Gi ReadWriteOnce CSI volume, whose handle is its name after "h-".
func Volume(name string, edits ...func(*v1.PersistentVolume)) *v1.PersistentVolume {
	return edited(edits, &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1.PersistentVolumeSpec{
			Capacity:               Size("1Gi"),
			AccessModes:            []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
			PersistentVolumeSource: v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: Driver, VolumeHandle: "h-" + name}},
		},
	})
}

// Claim is one in the default namespace that a plain Volume suits.
func Claim(name string, edits ...func(*v1.PersistentVolumeClaim)) *v1.PersistentVolumeClaim {
	return edited(edits, &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault},
		Spec: v1.PersistentVolumeClaimSpec{
			AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
			Resources:   v1.VolumeResourceRequirements{Requests: Size("1Gi")},
		},
	})
}

// For points a volume at a claim: at its name only, if the claim has no UID.
func For(claim *v1.PersistentVolumeClaim) func(*v1.PersistentVolume) {
	return func(volume *v1.PersistentVolume) {
		volume.Spec.ClaimRef = &v1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
	}
}

// Naming points a claim at a volume.
func Naming(volume string) func(*v1.PersistentVolumeClaim) {
	return func(claim *v1.PersistentVolumeClaim) { claim.Spec.VolumeName = volume }
}

// Pod is one in the default namespace. Its volumes are named a, b and so on.
func Pod(name, node string, sources ...v1.VolumeSource) *v1.Pod {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault},
		Spec:       v1.PodSpec{NodeName: node, Containers: []v1.Container{{Name: "main", Image: "none"}}},
	}
	for i, source := range sources {
		pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: string(rune('a' + i)), VolumeSource: source})
	}
	return pod
}

// Using is a pod volume that names a claim.
func Using(claim string) v1.VolumeSource {
	return v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
}

// Ephemeral is a generic ephemeral volume.
func Ephemeral() v1.VolumeSource {
	return v1.VolumeSource{Ephemeral: &v1.EphemeralVolumeSource{VolumeClaimTemplate: &v1.PersistentVolumeClaimTemplate{Spec: Claim("").Spec}}}
}

// OwnedBy makes a claim the pod's own.
func OwnedBy(pod *v1.Pod) func(*v1.PersistentVolumeClaim) {
	return func(claim *v1.PersistentVolumeClaim) {
		claim.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(pod, v1.SchemeGroupVersion.WithKind("Pod"))}
	}
}

func edited[T any](edits []func(T), object T) T {
	for _, edit := range edits {
		edit(object)
	}
	return object
}
