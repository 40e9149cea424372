package e2esuite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

const defaultClassAnnotation = "storageclass.kubernetes.io/is-default-class"

func (t *trial) claims() corev1.PersistentVolumeClaimInterface {
	return t.client.CoreV1().PersistentVolumeClaims(t.namespace())
}

// class returns the StorageClass to use, if its disks can be cleaned up.
func (t *trial) class(ctx context.Context) (*storagev1.StorageClass, error) {
	list, err := t.client.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	classes := slices.DeleteFunc(list.Items, func(class storagev1.StorageClass) bool {
		if t.storageClass != "" {
			return class.Name != t.storageClass
		}
		return class.Annotations[defaultClassAnnotation] != "true"
	})
	switch {
	case len(classes) == 0 && t.storageClass != "":
		return nil, fmt.Errorf("--storage-class %s does not exist: name one that kubectl get storageclasses shows", t.storageClass)
	case len(classes) == 0:
		return nil, skip("the cluster has no default StorageClass: give --storage-class")
	}
	// Of several defaults, the API server takes the newest.
	class := slices.MaxFunc(classes, func(a, b storagev1.StorageClass) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	if policy := class.ReclaimPolicy; policy != nil && *policy != v1.PersistentVolumeReclaimDelete {
		return nil, skip(fmt.Sprintf("the StorageClass %s would keep the disks: give --storage-class one whose reclaimPolicy is Delete", class.Name))
	}
	return &class, t.noFreeVolume(ctx, class.Name)
}

// noFreeVolume guards a volume that an admin has made. A claim is bound to one of those before
// any is provisioned, and the check would write to it and then have it deleted.
func (t *trial) noFreeVolume(ctx context.Context, class string) error {
	volumes, err := t.client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, volume := range volumes.Items {
		if volume.Spec.ClaimRef == nil && cmp.Or(volume.Annotations[v1.BetaStorageClassAnnotation], volume.Spec.StorageClassName) == class {
			return skip(fmt.Sprintf("a claim of the class %s could take the unclaimed PersistentVolume %s, and destroy its data: give --storage-class another", class, volume.Name))
		}
	}
	return nil
}

// newVolume makes a claim, and a pod as well, since a class may wait for one.
func (t *trial) newVolume(ctx context.Context) (volume *v1.PersistentVolume, err error) {
	class, err := t.class(ctx)
	if err != nil {
		return nil, err
	}
	_, err = create(ctx, t.claims(), &v1.PersistentVolumeClaim{ObjectMeta: t.meta(""), Spec: v1.PersistentVolumeClaimSpec{
		StorageClassName: &class.Name,
		AccessModes:      []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
		Resources:        v1.VolumeResourceRequirements{Requests: v1.ResourceList{v1.ResourceStorage: t.volumeSize.Quantity}},
	}})
	if err != nil {
		return nil, err
	}
	if err := t.startPod(ctx, v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: t.slug()}}); err != nil {
		return nil, err
	}
	err = t.await(ctx, "a claim of the class "+class.Name+" is bound", func() error {
		claim, err := t.claims().Get(ctx, t.slug(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if claim.Status.Phase != v1.ClaimBound {
			return fmt.Errorf("it is %s", claim.Status.Phase)
		}
		volume, err = t.client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		return err
	})
	return volume, err
}

func (t *trial) claimIsProvisioned(ctx context.Context) error {
	volume, err := t.newVolume(ctx)
	if err != nil {
		return err
	}
	size := volume.Spec.Capacity.Storage()
	if size.Cmp(t.volumeSize.Quantity) < 0 {
		return fmt.Errorf("the volume %s has %s, less than the claim asks for", volume.Name, size)
	}
	t.say("the volume %s has %s", volume.Name, size)
	return nil
}

func (t *trial) volumeIsAttachedAndDetached(ctx context.Context) error {
	volume, err := t.newVolume(ctx)
	if err != nil {
		return err
	}
	node, err := t.awaitPod(ctx)
	if err != nil {
		return err
	}
	if needed, err := t.needsAttaching(ctx, volume); err != nil || !needed {
		return err
	}
	attachments := t.client.StorageV1().VolumeAttachments()
	var attachment string
	err = t.await(ctx, "the volume is attached to "+node, func() error {
		list, err := attachments.List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, a := range list.Items {
			if source := a.Spec.Source.PersistentVolumeName; source != nil && *source == volume.Name && a.Spec.NodeName == node && a.Status.Attached {
				attachment = a.Name
				return nil
			}
		}
		return errors.New("no VolumeAttachment says so")
	})
	if err != nil {
		return err
	}
	if err := t.client.CoreV1().Pods(t.namespace()).Delete(ctx, t.slug(), metav1.DeleteOptions{}); err != nil {
		return err
	}
	return awaitGone(ctx, t, "VolumeAttachment", attachments, attachment)
}

func (t *trial) needsAttaching(ctx context.Context, volume *v1.PersistentVolume) (bool, error) {
	if volume.Spec.CSI != nil {
		switch driver, err := t.client.StorageV1().CSIDrivers().Get(ctx, volume.Spec.CSI.Driver, metav1.GetOptions{}); {
		case apierrors.IsNotFound(err):
			return true, nil
		case err != nil:
			return false, err
		case driver.Spec.AttachRequired == nil || *driver.Spec.AttachRequired:
			return true, nil
		}
	}
	t.say("the pod has written to the volume, which is of a kind that has no VolumeAttachment")
	return false, nil
}

func (t *trial) volumeIsExpanded(ctx context.Context) error {
	class, err := t.class(ctx)
	if err != nil {
		return err
	}
	if class.AllowVolumeExpansion == nil || !*class.AllowVolumeExpansion {
		return skip("the StorageClass " + class.Name + " does not allow expansion")
	}
	volume, err := t.newVolume(ctx)
	if err != nil {
		return err
	}
	if _, err := t.awaitPod(ctx); err != nil {
		return err
	}
	// A cloud may have rounded the first request up past twice its size.
	wanted := volume.Spec.Capacity.Storage().DeepCopy()
	wanted.Add(*volume.Spec.Capacity.Storage())
	patch := fmt.Appendf(nil, `{"spec": {"resources": {"requests": {"storage": %q}}}}`, &wanted)
	if _, err := t.claims().Patch(ctx, t.slug(), types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	return t.await(ctx, "the claim has "+wanted.String(), func() error {
		claim, err := t.claims().Get(ctx, t.slug(), metav1.GetOptions{})
		if err != nil || claim.Status.Capacity.Storage().Cmp(wanted) >= 0 {
			return err
		}
		// A kubelet that cannot grow the filesystem says so here, and in no event.
		seen := []string{"it has " + claim.Status.Capacity.Storage().String()}
		for _, condition := range claim.Status.Conditions {
			seen = append(seen, fmt.Sprintf("%s: %s", condition.Type, condition.Message))
		}
		return firstFew(seen)
	})
}

func (t *trial) volumeGoesWithItsClaim(ctx context.Context) error {
	volume, err := t.newVolume(ctx)
	if err != nil {
		return err
	}
	if _, err := remove(ctx, t.client, t.id, t.labels()); err != nil {
		return err
	}
	if err := awaitGone(ctx, t, "PersistentVolumeClaim", t.claims(), t.slug()); err != nil {
		return err
	}
	return awaitGone(ctx, t, "PersistentVolume", t.client.CoreV1().PersistentVolumes(), volume.Name)
}
