package simnode

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
)

func claimsOf(pod *v1.Pod) []string {
	var claims []string
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			claims = append(claims, volume.PersistentVolumeClaim.ClaimName)
		case volume.Ephemeral != nil:
			claims = append(claims, ephemeral.VolumeClaimName(pod, &volume))
		}
	}
	return claims
}

// attachableVolumes names the pod's volumes that a controller must attach first.
func (n *node) attachableVolumes(ctx context.Context, pod *v1.Pod) ([]v1.UniqueVolumeName, error) {
	var names []v1.UniqueVolumeName
	for _, claim := range claimsOf(pod) {
		source, err := n.attachableSource(ctx, pod.Namespace, claim)
		if err != nil {
			return nil, fmt.Errorf("claim %s/%s: %w", pod.Namespace, claim, err)
		}
		if source != nil {
			names = append(names, v1.UniqueVolumeName("kubernetes.io/csi/"+source.Driver+"^"+source.VolumeHandle))
		}
	}
	return names, nil
}

// attachableSource returns nil for a volume that needs no attaching.
func (n *node) attachableSource(ctx context.Context, namespace, claimName string) (*v1.CSIPersistentVolumeSource, error) {
	claim, err := n.client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, claimName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if claim.Status.Phase != v1.ClaimBound {
		return nil, fmt.Errorf("it is %s, not Bound", claim.Status.Phase)
	}
	volume, err := n.client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil || volume.Spec.CSI == nil {
		return nil, err
	}
	driver, err := n.client.StorageV1().CSIDrivers().Get(ctx, volume.Spec.CSI.Driver, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return nil, err
	case driver.Spec.AttachRequired != nil && !*driver.Spec.AttachRequired:
		return nil, nil
	}
	return volume.Spec.CSI, nil
}

// volumesInUse tells the attach-detach controller what it must not detach: the
// volumes of every pod that has not stopped, attached yet or not.
func (n *node) volumesInUse(self *v1.Node, pods []*v1.Pod) []v1.UniqueVolumeName {
	var inUse []v1.UniqueVolumeName
	for _, pod := range pods {
		switch state := n.podStates[pod.UID]; {
		case state == nil:
		case state.volumesKnown:
			inUse = append(inUse, state.volumes...)
		case pod.Status.Phase == v1.PodRunning:
			// It started before we did, and could be using any of these.
			inUse = append(inUse, self.Status.VolumesInUse...)
		}
	}
	slices.Sort(inUse)
	return slices.Compact(inUse)
}

// mountable reports whether all are attached, and protected from a detach.
func mountable(self *v1.Node, volumes []v1.UniqueVolumeName) bool {
	for _, name := range volumes {
		attached := slices.ContainsFunc(self.Status.VolumesAttached, func(v v1.AttachedVolume) bool { return v.Name == name })
		if !attached || !slices.Contains(self.Status.VolumesInUse, name) {
			return false
		}
	}
	return true
}
