package walk

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

const (
	// walkLabel marks the namespaces that a later walk deletes.
	walkLabel = "cluster.tropopause.dev/walk"
	claimName = "data"
	mountPath = "/data"
	database  = "database"
)

// newNamespace uses a new name, so that it need not wait for the last walk's
// namespace to go.
func (w *Walk) newNamespace(ctx context.Context) error {
	namespaces := w.Client.CoreV1().Namespaces()
	earlier, err := namespaces.List(ctx, metav1.ListOptions{LabelSelector: walkLabel})
	if err != nil {
		return err
	}
	for _, old := range earlier.Items {
		if old.DeletionTimestamp != nil {
			continue
		}
		if err := namespaces.Delete(ctx, old.Name, *metav1.NewPreconditionDeleteOptions(string(old.UID))); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		w.say("deleting the last walk's namespace, %s", old.Name)
	}
	namespace, err := namespaces.Create(ctx, &v1.Namespace{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "walk-", Labels: map[string]string{walkLabel: "true"}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	w.namespace = namespace.Name
	// Pods are refused until the core manager has made their account.
	return await(ctx, func() error {
		_, err := w.Client.CoreV1().ServiceAccounts(w.namespace).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

// runPod returns the member on which the pod came to run.
func (w *Walk) runPod(ctx context.Context, name string, spec v1.PodSpec) (host member, err error) {
	pods := w.Client.CoreV1().Pods(w.namespace)
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}}, Spec: spec}
	if _, err := pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return host, err
	}
	err = await(ctx, func() error {
		pod, err := pods.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		i := slices.IndexFunc(w.members, func(m member) bool { return m.node.Name == pod.Spec.NodeName })
		if i < 0 || pod.Status.Phase != v1.PodRunning {
			return fmt.Errorf("pod %s is %s%s", name, pod.Status.Phase, w.lastEvent(ctx))
		}
		host = w.members[i]
		w.say("Pod %s/%s runs on %s at %s", w.namespace, name, pod.Spec.NodeName, pod.Status.PodIP)
		return nil
	})
	return host, err
}

// lastEvent quotes the namespace's latest event, which tends to say what a pod
// or its claim is waiting for.
func (w *Walk) lastEvent(ctx context.Context) string {
	events, err := w.Client.CoreV1().Events(w.namespace).List(ctx, metav1.ListOptions{})
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	last := slices.MaxFunc(events.Items, func(a, b v1.Event) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return fmt.Sprintf(" (last event: %s on %s: %q)", last.Reason, last.InvolvedObject.Name, last.Message)
}

func (w *Walk) attachClaim(ctx context.Context) error {
	_, err := w.Client.CoreV1().PersistentVolumeClaims(w.namespace).Create(ctx, &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: claimName},
		Spec: v1.PersistentVolumeClaimSpec{
			AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
			Resources:   v1.VolumeResourceRequirements{Requests: v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	// The page is on the volume, and says what is mounted there.
	pod := w.server(database, mountPath, "busybox grep ' "+mountPath+" ' /proc/mounts")
	pod.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: claimName, MountPath: mountPath}}
	pod.Volumes = []v1.Volume{{Name: claimName, VolumeSource: v1.VolumeSource{
		PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claimName},
	}}}
	if w.home, err = w.runPod(ctx, database, pod); err != nil {
		return err
	}
	var volume *v1.PersistentVolume
	if err := await(ctx, func() (err error) { volume, err = w.boundVolume(ctx); return err }); err != nil {
		return err
	}
	w.say("claim %s/%s is bound to %s (%s)", w.namespace, claimName, volume.Name, volume.Spec.Capacity.Storage())
	if err := await(ctx, func() error { return w.checkAttached(ctx, volume) }); err != nil || !w.real() {
		return err
	}
	return await(ctx, func() error { return w.checkMounted(ctx, volume.Spec.CSI.VolumeHandle) })
}

func (w *Walk) boundVolume(ctx context.Context) (*v1.PersistentVolume, error) {
	claim, err := w.Client.CoreV1().PersistentVolumeClaims(w.namespace).Get(ctx, claimName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if claim.Status.Phase != v1.ClaimBound {
		return nil, fmt.Errorf("the claim is %s%s", claim.Status.Phase, w.lastEvent(ctx))
	}
	return w.Client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
}

func (w *Walk) checkAttached(ctx context.Context, volume *v1.PersistentVolume) error {
	if volume.Spec.CSI == nil {
		return errors.New("the volume is not a disk of the cloud")
	}
	disk, err := w.Cloud.GetDisk(ctx, cloudapi.Ref{ID: volume.Spec.CSI.VolumeHandle})
	if err != nil {
		return err
	}
	if disk.AttachedTo != w.home.instance.ID {
		return fmt.Errorf("the cloud has not attached %s to %s%s", disk.ID, w.home.node.Name, w.lastEvent(ctx))
	}
	attachments, err := w.Client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(attachments.Items, func(a storagev1.VolumeAttachment) bool {
		source := a.Spec.Source.PersistentVolumeName
		return a.Status.Attached && source != nil && *source == volume.Name
	}) {
		return fmt.Errorf("no VolumeAttachment says that %s is attached", volume.Name)
	}
	w.say("disk %s, in zone %s, is attached to %s", disk.ID, disk.Zone, w.home.node.Name)
	return nil
}
