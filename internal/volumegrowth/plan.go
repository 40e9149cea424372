// Package volumegrowth decides what the core manager does for a claim that asks for more room.
package volumegrowth

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	csitranslation "k8s.io/csi-translation-lib"
	"k8s.io/utils/ptr"
)

const (
	// resizerAnnotation is how a CSI resizer knows that an in-tree volume's claim is its own.
	resizerAnnotation = "volume.kubernetes.io/storage-resizer"
	// formerSizeAnnotation is on a volume whose filesystem has yet to grow. The binder gives
	// that size to a claim which binds meanwhile, so that the growth is not forgotten.
	formerSizeAnnotation = "volume.alpha.kubernetes.io/pre-resize-capacity"
)

// Plan holds edited copies, each nil if it needs no write. The volume is written first.
type Plan struct {
	Volume *v1.PersistentVolume
	Claim  *v1.PersistentVolumeClaim
	// External is set if another controller has to grow the volume.
	External bool
	// Finished is set if the writes complete the growth.
	Finished bool
}

func wantsMore(claim *v1.PersistentVolumeClaim) bool {
	return claim.Spec.Resources.Requests.Storage().Cmp(*claim.Status.Capacity.Storage()) > 0
}

// bound is true if the two point at each other. Either may be nil.
func bound(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume) bool {
	return claim != nil && volume != nil && claim.Status.Phase == v1.ClaimBound && claim.Spec.VolumeName == volume.Name &&
		volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID == claim.UID
}

// Decide plans nothing unless the two are bound to each other. Either may be nil.
func Decide(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume, now metav1.Time) (p Plan) {
	switch {
	case !bound(claim, volume):
	case volume.Spec.FlexVolume != nil:
		return decideFlex(claim, volume, now)
	case wantsMore(claim):
		p.External = true
		if driver := successor(volume); driver != "" && claim.Annotations[resizerAnnotation] != driver {
			p.Claim = claim.DeepCopy()
			metav1.SetMetaDataAnnotation(&p.Claim.ObjectMeta, resizerAnnotation, driver)
		}
	}
	return p
}

// successor names the CSI driver that took over from the volume's in-tree plugin, or returns "".
func successor(volume *v1.PersistentVolume) string {
	// Both calls fail only for a volume that has none.
	translator := csitranslation.New()
	plugin, _ := translator.GetInTreePluginNameFromSpec(volume, nil)
	driver, _ := translator.GetCSINameFromInTreeName(plugin)
	return driver
}

// decideFlex keeps the books for a FlexVolume, whose driver does all the growing on the node.
func decideFlex(claim *v1.PersistentVolumeClaim, volume *v1.PersistentVolume, now metav1.Time) (p Plan) {
	requested, size := *claim.Spec.Resources.Requests.Storage(), *volume.Spec.Capacity.Storage()
	marked := metav1.HasAnnotation(volume.ObjectMeta, formerSizeAnnotation)
	if !wantsMore(claim) {
		if marked && claim.Status.Capacity.Storage().Cmp(size) >= 0 {
			p.Volume = volume.DeepCopy()
			delete(p.Volume.Annotations, formerSizeAnnotation)
		}
		return p
	}
	tooSmall := size.Cmp(requested) < 0
	// What the kubelet has given up on is offered again only for a new size, or the two would take turns for ever.
	if awaitsNode(claim) || !tooSmall && claim.Status.AllocatedResourceStatuses[v1.ResourceStorage] == v1.PersistentVolumeClaimNodeResizeInfeasible {
		return p
	}
	if tooSmall {
		size = requested
	}
	p.Finished = ptr.Deref(volume.Spec.VolumeMode, v1.PersistentVolumeFilesystem) == v1.PersistentVolumeBlock
	if needsMark := !marked && !p.Finished; tooSmall || needsMark {
		p.Volume = volume.DeepCopy()
		p.Volume.Spec.Capacity = withStorage(p.Volume.Spec.Capacity, size)
		if needsMark {
			metav1.SetMetaDataAnnotation(&p.Volume.ObjectMeta, formerSizeAnnotation, claim.Status.Capacity.Storage().String())
		}
	}
	p.Claim = claim.DeepCopy()
	metav1.SetMetaDataAnnotation(&p.Claim.ObjectMeta, resizerAnnotation, volume.Spec.FlexVolume.Driver)
	if p.Finished {
		finish(&p.Claim.Status, size)
	} else {
		handToNode(&p.Claim.Status, size, now)
	}
	return p
}

func awaitsNode(claim *v1.PersistentVolumeClaim) bool {
	if stage, ok := claim.Status.AllocatedResourceStatuses[v1.ResourceStorage]; ok {
		return stage == v1.PersistentVolumeClaimNodeResizePending || stage == v1.PersistentVolumeClaimNodeResizeInProgress
	}
	// A 1.31 server does not store the stage.
	return slices.ContainsFunc(claim.Status.Conditions, func(c v1.PersistentVolumeClaimCondition) bool {
		return c.Type == v1.PersistentVolumeClaimFileSystemResizePending && c.Status == v1.ConditionTrue
	})
}

func handToNode(status *v1.PersistentVolumeClaimStatus, size resource.Quantity, now metav1.Time) {
	status.AllocatedResources = withStorage(status.AllocatedResources, size)
	status.AllocatedResourceStatuses = withStorage(status.AllocatedResourceStatuses, v1.PersistentVolumeClaimNodeResizePending)
	status.Conditions = append(slices.DeleteFunc(status.Conditions, isAboutResizing),
		v1.PersistentVolumeClaimCondition{Type: v1.PersistentVolumeClaimResizing, Status: v1.ConditionTrue, LastTransitionTime: now},
		v1.PersistentVolumeClaimCondition{
			Type: v1.PersistentVolumeClaimFileSystemResizePending, Status: v1.ConditionTrue, LastTransitionTime: now,
			Message: "The kubelet grows the filesystem once a pod uses the claim.",
		})
}

func finish(status *v1.PersistentVolumeClaimStatus, size resource.Quantity) {
	status.AllocatedResources = withStorage(status.AllocatedResources, size)
	status.Capacity = withStorage(status.Capacity, size)
	delete(status.AllocatedResourceStatuses, v1.ResourceStorage)
	status.Conditions = slices.DeleteFunc(status.Conditions, isAboutResizing)
}

func isAboutResizing(condition v1.PersistentVolumeClaimCondition) bool {
	return slices.Contains([]v1.PersistentVolumeClaimConditionType{
		v1.PersistentVolumeClaimResizing, v1.PersistentVolumeClaimFileSystemResizePending,
		v1.PersistentVolumeClaimControllerResizeError, v1.PersistentVolumeClaimNodeResizeError,
	}, condition.Type)
}

func withStorage[M ~map[v1.ResourceName]V, V any](values M, value V) M {
	if values == nil {
		values = M{}
	}
	values[v1.ResourceStorage] = value
	return values
}
