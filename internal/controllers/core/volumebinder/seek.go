package volumebinder

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/reminder"
)

// maxPodsNamed bounds the length of an event.
const maxPodsNamed = 5

// seek finds a volume for a claim that names none, or asks for one to be made.
func (b *binder) seek(ctx context.Context, claim *v1.PersistentVolumeClaim) error {
	delayed, err := volumehelpers.IsDelayBindingMode(claim, b.classes)
	if err != nil {
		return err
	}
	class := volumehelpers.GetPersistentVolumeClaimClass(claim)
	reserved := b.volumesByClaim.Get(cache.MetaObjectToName(claim).String())
	candidates := reserved
	if !delayed {
		candidates = slices.Concat(reserved, b.freeVolumesByClass.Get(class))
	}
	volume, err := bestMatch(claim, candidates, delayed)
	switch {
	case err != nil:
		return b.keepPending(ctx, claim, warning("FailedBinding", "The claim's spec.selector is invalid: %v", err))
	case tooLate(claim, volume):
		return nil
	case volume != nil:
		return b.bind(ctx, claim, volume)
	}
	b.explainUnfit(claim, reserved)

	if assigned, err := b.assignDefaultClass(ctx, claim); assigned || err != nil {
		return err
	}
	switch {
	case delayed && !volumehelpers.IsDelayBindingProvisioning(claim):
		return b.keepPending(ctx, claim, b.consumerNotice(claim))
	case class == "":
		return b.keepPending(ctx, claim, normal("FailedBinding", "No PersistentVolume matches the claim, and it has no storage class to provision one"))
	}
	return b.handOff(ctx, claim, class)
}

// explainUnfit reports volumes that are meant for the claim and cannot serve it.
func (b *binder) explainUnfit(claim *v1.PersistentVolumeClaim, reserved []*v1.PersistentVolume) {
	for _, volume := range reserved {
		if why := mismatch(volume, claim); why != "" && volumehelpers.IsVolumeBoundToClaim(volume, claim) {
			b.reminders.Record(claim, volume.Name, mismatchNotice(volume, why))
			b.reminders.Record(volume, "", mismatchNotice(volume, why))
		}
	}
}

// assignDefaultClass serves a claim that was made while there was no default.
func (b *binder) assignDefaultClass(ctx context.Context, claim *v1.PersistentVolumeClaim) (assigned bool, err error) {
	if volumehelpers.PersistentVolumeClaimHasClass(claim) {
		return false, nil
	}
	classes, err := b.classes.List(labels.Everything())
	class := defaultClass(classes)
	if class == "" {
		return false, err
	}
	claim = claim.DeepCopy()
	claim.Spec.StorageClassName = &class
	b.metrics.defaultings.Add(1)
	if _, err := b.updateClaim(ctx, claim); err != nil {
		b.metrics.failedDefaultings.Add(1)
		return false, err
	}
	klog.FromContext(ctx).Info("Gave a claim the default storage class", "class", class)
	return true, nil
}

func (b *binder) consumerNotice(claim *v1.PersistentVolumeClaim) reminder.Notice {
	var pods []string
	for _, pod := range b.podsByClaim.Get(cache.MetaObjectToName(claim)) {
		if pod.Spec.NodeName == "" && pod.Status.Phase == v1.PodPending {
			pods = append(pods, pod.Name)
		}
	}
	if len(pods) == 0 {
		return normal("WaitForFirstConsumer", "The claim is bound once the scheduler places a pod that uses it")
	}
	slices.Sort(pods)
	return normal("WaitForPodScheduled", "Waiting for the scheduler to place a pod that uses the claim: %s", strings.Join(pods[:min(len(pods), maxPodsNamed)], ", "))
}

// handOff sets the annotations that an external provisioner watches for.
func (b *binder) handOff(ctx context.Context, claim *v1.PersistentVolumeClaim, className string) error {
	class, err := orNil(b.classes.Get(className))
	if err != nil {
		return err
	}
	if class == nil {
		return b.keepPending(ctx, claim, warning("ProvisioningFailed", "StorageClass %q not found. Create it, or a PersistentVolume of that class", className))
	}
	provisioner := externalProvisioner(class.Provisioner)
	if provisioner == "" {
		return b.keepPending(ctx, claim, warning("ProvisioningFailed",
			"StorageClass %q has the provisioner %s, which makes no volumes here. Create a matching PersistentVolume, or use a class with a CSI driver", className, class.Provisioner))
	}
	if claim.Annotations[volumehelpers.AnnStorageProvisioner] != provisioner {
		claim = claim.DeepCopy()
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelpers.AnnStorageProvisioner, provisioner)
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelpers.AnnBetaStorageProvisioner, provisioner)
		if claim, err = b.updateClaim(ctx, migratedClaim(claim)); err != nil {
			return err
		}
		klog.FromContext(ctx).Info("Handed a claim to its provisioner", "provisioner", provisioner)
	}
	return b.keepPending(ctx, claim, normal("ExternalProvisioning", "Waiting for the external provisioner %q to create a volume. If none comes, check that it is running", provisioner))
}
