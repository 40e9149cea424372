package attachdetach

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	csitranslation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"
)

const (
	uniqueNamePrefix = "kubernetes.io/csi/"
	attachmentPrefix = "csi-"
)

// volumeID identifies a piece of storage, however many objects describe it.
// The driver of a direct volume is the kubelet's plugin.
type volumeID struct{ driver, handle string }

// String is the volume's name in a Node's volumesAttached and volumesInUse.
func (id volumeID) String() string {
	if id.direct() {
		return id.driver + "/" + id.handle
	}
	return uniqueNamePrefix + id.driver + "^" + id.handle
}

func (id volumeID) uniqueName() v1.UniqueVolumeName { return v1.UniqueVolumeName(id.String()) }

// parseVolumeID fails for the names of other volume plugins.
func parseVolumeID[S ~string](name S) (volumeID, bool) {
	for _, plugin := range []string{iscsiPlugin, fcPlugin} {
		if handle, ok := strings.CutPrefix(string(name), plugin+"/"); ok {
			return volumeID{plugin, handle}, handle != ""
		}
	}
	rest, isCSI := strings.CutPrefix(string(name), uniqueNamePrefix)
	driver, handle, _ := strings.Cut(rest, "^")
	return volumeID{driver, handle}, isCSI && driver != "" && handle != ""
}

// attachmentName is the name under which the kubelet looks the attachment up.
func (id volumeID) attachmentName(node string) string {
	return fmt.Sprintf("%s%x", attachmentPrefix, sha256.Sum256([]byte(id.handle+id.driver+node)))
}

// volume is a PersistentVolume, or a volume inline in a pod. Unless it is direct,
// it is in its CSI form.
type volume struct {
	id     volumeID
	name   string
	spec   *v1.PersistentVolumeSpec
	inline bool
}

// fromPersistentVolume returns nil for a type that this loop does not attach.
func fromPersistentVolume(pv *v1.PersistentVolume) (*volume, error) {
	switch iscsi := pv.Spec.ISCSI; {
	case iscsi != nil:
		return &volume{id: iscsiID(iscsi.TargetPortal, iscsi.IQN, iscsi.Lun), name: pv.Name, spec: &pv.Spec}, nil
	case pv.Spec.FC != nil:
		return &volume{id: fcID(pv.Spec.FC), name: pv.Name, spec: &pv.Spec}, nil
	case pv.Spec.CSI == nil:
		translator := csitranslation.New()
		if !translator.IsPVMigratable(pv) {
			return nil, nil
		}
		translated, err := translator.TranslateInTreePVToCSI(klog.Logger{}, pv)
		if err != nil {
			return nil, fmt.Errorf("it cannot be translated for its CSI driver: %w", err)
		}
		pv = translated
	}
	return &volume{id: specID(&pv.Spec), name: pv.Name, spec: &pv.Spec}, nil
}

// fromInline returns nil for a type that this loop does not attach, such as an
// inline CSI volume.
func fromInline(source *v1.Volume, namespace string) (*volume, error) {
	// These have no access modes, so any number of nodes may have them.
	switch iscsi := source.ISCSI; {
	case iscsi != nil:
		return &volume{id: iscsiID(iscsi.TargetPortal, iscsi.IQN, iscsi.Lun), name: source.Name, spec: &v1.PersistentVolumeSpec{}, inline: true}, nil
	case source.FC != nil:
		return &volume{id: fcID(source.FC), name: source.Name, spec: &v1.PersistentVolumeSpec{}, inline: true}, nil
	}
	translator := csitranslation.New()
	if !translator.IsInlineMigratable(source) {
		return nil, nil
	}
	pv, err := translator.TranslateInTreeInlineVolumeToCSI(klog.Logger{}, source, namespace)
	if err != nil {
		return nil, fmt.Errorf("it cannot be translated for its CSI driver: %w", err)
	}
	return &volume{id: specID(&pv.Spec), name: source.Name, spec: &pv.Spec, inline: true}, nil
}

func specID(spec *v1.PersistentVolumeSpec) volumeID {
	return volumeID{spec.CSI.Driver, spec.CSI.VolumeHandle}
}

// singleNode is true of a volume that two nodes must never have at once.
func (v *volume) singleNode() bool {
	modes := v.spec.AccessModes
	return len(modes) > 0 && !slices.Contains(modes, v1.ReadWriteMany) && !slices.Contains(modes, v1.ReadOnlyMany)
}

func (v *volume) attachmentTo(node string) *storagev1.VolumeAttachment {
	source := storagev1.VolumeAttachmentSource{PersistentVolumeName: &v.name}
	if v.inline {
		source = storagev1.VolumeAttachmentSource{InlineVolumeSpec: v.spec}
	}
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: v.id.attachmentName(node)},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: v.id.driver, NodeName: node, Source: source},
	}
}
