package tokensecret

import (
	v1 "k8s.io/api/core/v1"
)

// NamedBy lists every Secret that a pod refers to, in any way.
func NamedBy(pod *v1.PodSpec) (names []string) {
	for _, ref := range pod.ImagePullSecrets {
		names = append(names, ref.Name)
	}
	for _, containers := range [][]v1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			names = append(names, namedByEnvironment(containers[i].Env, containers[i].EnvFrom)...)
		}
	}
	for i := range pod.EphemeralContainers {
		names = append(names, namedByEnvironment(pod.EphemeralContainers[i].Env, pod.EphemeralContainers[i].EnvFrom)...)
	}
	for i := range pod.Volumes {
		names = append(names, namedByVolume(&pod.Volumes[i].VolumeSource)...)
	}
	return names
}

func namedByEnvironment(variables []v1.EnvVar, sources []v1.EnvFromSource) (names []string) {
	for _, variable := range variables {
		if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
			names = append(names, from.SecretKeyRef.Name)
		}
	}
	for _, source := range sources {
		if source.SecretRef != nil {
			names = append(names, source.SecretRef.Name)
		}
	}
	return names
}

func namedByVolume(volume *v1.VolumeSource) (names []string) {
	var credentials *v1.LocalObjectReference
	switch {
	case volume.Secret != nil:
		names = append(names, volume.Secret.SecretName)
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if source.Secret != nil {
				names = append(names, source.Secret.Name)
			}
		}
	case volume.AzureFile != nil:
		names = append(names, volume.AzureFile.SecretName)
	case volume.CSI != nil:
		credentials = volume.CSI.NodePublishSecretRef
	case volume.CephFS != nil:
		credentials = volume.CephFS.SecretRef
	case volume.Cinder != nil:
		credentials = volume.Cinder.SecretRef
	case volume.FlexVolume != nil:
		credentials = volume.FlexVolume.SecretRef
	case volume.ISCSI != nil:
		credentials = volume.ISCSI.SecretRef
	case volume.RBD != nil:
		credentials = volume.RBD.SecretRef
	case volume.ScaleIO != nil:
		credentials = volume.ScaleIO.SecretRef
	case volume.StorageOS != nil:
		credentials = volume.StorageOS.SecretRef
	}
	if credentials != nil {
		names = append(names, credentials.Name)
	}
	return names
}
