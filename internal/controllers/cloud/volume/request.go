package volume

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	reservedParameters = "csi.storage.k8s.io/"
	fsTypeParameter    = reservedParameters + "fstype"
)

func volumeName(claim *v1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

func isBlock(claim *v1.PersistentVolumeClaim) bool {
	return ptr.Deref(claim.Spec.VolumeMode, v1.PersistentVolumeFilesystem) == v1.PersistentVolumeBlock
}

// bytesOf stops at the greatest int64, where Value would wrap round.
func bytesOf(size resource.Quantity) int64 {
	if size.CmpInt64(math.MaxInt64) > 0 {
		return math.MaxInt64
	}
	return size.Value()
}

// requestFor refuses what it cannot honour, rather than hand out an empty disk
// where a user expects data or a guarantee.
func requestFor(claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass) (cloudprovider.VolumeRequest, error) {
	request := cloudprovider.VolumeRequest{
		Name:        volumeName(claim),
		Claim:       types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name},
		ClaimUID:    claim.UID,
		Bytes:       bytesOf(*claim.Spec.Resources.Requests.Storage()),
		LimitBytes:  bytesOf(*claim.Spec.Resources.Limits.Storage()),
		AccessModes: slices.Clone(claim.Spec.AccessModes),
		Block:       isBlock(claim),
		Parameters:  map[string]string{},
	}
	var problems []error
	refuse := func(applies bool, field, fix string) {
		if applies {
			problems = append(problems, fmt.Errorf("%s is not supported: %s", field, fix))
		}
	}
	refuse(claim.Spec.Selector != nil, "spec.selector", "remove it, or create a volume that matches it")
	refuse(claim.Spec.DataSource != nil || claim.Spec.DataSourceRef != nil, "spec.dataSource", "this driver makes only empty disks")
	refuse(ptr.Deref(claim.Spec.VolumeAttributesClassName, "") != "", "spec.volumeAttributesClassName", "put the settings in the StorageClass")
	for _, key := range slices.Sorted(maps.Keys(class.Parameters)) {
		if !strings.HasPrefix(key, reservedParameters) {
			request.Parameters[key] = class.Parameters[key]
		} else {
			refuse(key != fsTypeParameter, fmt.Sprintf("parameter %s of StorageClass %s", key, class.Name), "remove it")
		}
	}
	if older, given := olderFSType(class), class.Parameters[fsTypeParameter]; older != "" && given != "" && !strings.EqualFold(older, given) {
		problems = append(problems, fmt.Errorf("parameters fsType and %s of StorageClass %s differ: remove one", fsTypeParameter, class.Name))
	}
	if request.LimitBytes > 0 && request.LimitBytes < request.Bytes {
		problems = append(problems, errors.New("spec.resources.limits.storage is below the request: raise or remove it"))
	}
	return request, errors.Join(problems...)
}

// olderFSType is the parameter fsType, which counts if the provider accepts it.
func olderFSType(class *storagev1.StorageClass) string {
	for key, value := range class.Parameters {
		if strings.EqualFold(strings.TrimSpace(key), "fsType") {
			return strings.ToLower(strings.TrimSpace(value))
		}
	}
	return ""
}

// populatedElsewhere is true of a claim that a volume populator fills and binds.
func populatedElsewhere(claim *v1.PersistentVolumeClaim) bool {
	source := claim.Spec.DataSourceRef
	return source != nil && source.Kind != "PersistentVolumeClaim" && source.Kind != "VolumeSnapshot"
}

// volumeFor has the deletion finalizer whatever the policy. It comes off a Retain
// volume only once the cloud knows that the disk is to be kept.
func volumeFor(driver string, claim *v1.PersistentVolumeClaim, class *storagev1.StorageClass, disk *cloudprovider.Volume) *v1.PersistentVolume {
	volume := &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name:        volumeName(claim),
			Annotations: map[string]string{volumehelpers.AnnDynamicallyProvisioned: driver},
			Finalizers:  []string{volumehelpers.PVDeletionProtectionFinalizer},
		},
		Spec: v1.PersistentVolumeSpec{
			Capacity: v1.ResourceList{
				v1.ResourceStorage: *resource.NewQuantity(cmp.Or(disk.Bytes, claim.Spec.Resources.Requests.Storage().Value()), resource.BinarySI),
			},
			PersistentVolumeSource: v1.PersistentVolumeSource{
				CSI: &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: disk.ID, VolumeAttributes: disk.Attributes},
			},
			AccessModes:                   claim.Spec.AccessModes,
			ClaimRef:                      &v1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeReclaimPolicy: ptr.Deref(class.ReclaimPolicy, v1.PersistentVolumeReclaimDelete),
			StorageClassName:              class.Name,
			MountOptions:                  class.MountOptions,
			VolumeMode:                    claim.Spec.VolumeMode,
		},
	}
	if !isBlock(claim) {
		// The kubelet applies a pod's fsGroup only to a volume that names its filesystem.
		volume.Spec.CSI.FSType = cmp.Or(class.Parameters[fsTypeParameter], olderFSType(class), "ext4")
	}
	if disk.Region != "" {
		metav1.SetMetaDataLabel(&volume.ObjectMeta, v1.LabelTopologyRegion, disk.Region)
	}
	// The scheduler reads this label too, and splits it at double underscores.
	if zones := strings.Join(disk.Zones, "__"); zones != "" && len(validation.IsValidLabelValue(zones)) == 0 {
		metav1.SetMetaDataLabel(&volume.ObjectMeta, v1.LabelTopologyZone, zones)
	}
	key, values := v1.LabelTopologyZone, disk.Zones
	if len(values) == 0 && disk.Region != "" {
		key, values = v1.LabelTopologyRegion, []string{disk.Region}
	}
	if len(values) > 0 {
		volume.Spec.NodeAffinity = &v1.VolumeNodeAffinity{Required: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{{
			MatchExpressions: []v1.NodeSelectorRequirement{{Key: key, Operator: v1.NodeSelectorOpIn, Values: values}},
		}}}}
	}
	return volume
}
