package volumebinder

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func TestMain(m *testing.M) { looptest.Main(m) }

type (
	volumeEdit = func(*v1.PersistentVolume)
	claimEdit  = func(*v1.PersistentVolumeClaim)
)

func ofClass(class string) volumeEdit {
	return func(volume *v1.PersistentVolume) { volume.Spec.StorageClassName = class }
}

func sized(size string) volumeEdit {
	return func(volume *v1.PersistentVolume) { volume.Spec.Capacity = vt.Size(size) }
}

func reclaim(policy v1.PersistentVolumeReclaimPolicy) volumeEdit {
	return func(volume *v1.PersistentVolume) { volume.Spec.PersistentVolumeReclaimPolicy = policy }
}

func annotated(key, value string) volumeEdit {
	return func(volume *v1.PersistentVolume) { metav1.SetMetaDataAnnotation(&volume.ObjectMeta, key, value) }
}

func madeBy(provisioner string) volumeEdit {
	return annotated(volumehelpers.AnnDynamicallyProvisioned, provisioner)
}

func onNFS(volume *v1.PersistentVolume) {
	volume.Spec.PersistentVolumeSource = v1.PersistentVolumeSource{NFS: &v1.NFSVolumeSource{Server: "127.0.0.1", Path: "/"}}
}

func orphaned(volume *v1.PersistentVolume) {
	volume.Spec.ClaimRef = &v1.ObjectReference{Namespace: metav1.NamespaceDefault, Name: "gone", UID: "gone"}
}

func wantsClass(class string) claimEdit {
	return func(claim *v1.PersistentVolumeClaim) { claim.Spec.StorageClassName = &class }
}

func marked(key, value string) claimEdit {
	return func(claim *v1.PersistentVolumeClaim) { metav1.SetMetaDataAnnotation(&claim.ObjectMeta, key, value) }
}

func class(name, provisioner string, mode storagev1.VolumeBindingMode) *storagev1.StorageClass {
	return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner, VolumeBindingMode: &mode}
}

// summary has a line for each volume and claim, with all that the binder writes.
func summary(c *vt.Cluster) map[string]string {
	t, lines := c.T, map[string]string{}
	add := func(kind string, meta metav1.ObjectMeta, words ...string) {
		for _, key := range slices.Sorted(maps.Keys(meta.Annotations)) {
			if key != volumehelpers.AnnDynamicallyProvisioned {
				words = append(words, strings.TrimSuffix(path.Base(key)+"="+meta.Annotations[key], "=yes"))
			}
		}
		for _, finalizer := range meta.Finalizers {
			if !strings.HasSuffix(finalizer, "-protection") {
				words = append(words, finalizer)
			}
		}
		lines[kind+" "+meta.Name] = strings.Join(strings.Fields(strings.Join(words, " ")), " ")
	}
	for _, volume := range looptest.Must(c.Client.CoreV1().PersistentVolumes().List(t.Context(), metav1.ListOptions{}))(t).Items {
		var claim string
		if ref := volume.Spec.ClaimRef; ref != nil && ref.UID == "" {
			claim = "for:" + ref.Name
		} else if ref != nil {
			claim = ref.Name
		}
		add("pv", volume.ObjectMeta, string(volume.Status.Phase), claim)
	}
	for _, claim := range looptest.Must(c.Client.CoreV1().PersistentVolumeClaims("").List(t.Context(), metav1.ListOptions{}))(t).Items {
		words := []string{string(claim.Status.Phase), claim.Spec.VolumeName}
		if claim.Status.Capacity != nil {
			words = append(words, fmt.Sprint(claim.Status.Capacity.Storage(), claim.Status.AccessModes))
		}
		if name := claim.Status.CurrentVolumeAttributesClassName; name != nil {
			words = append(words, *name)
		}
		add("pvc", claim.ObjectMeta, words...)
	}
	return lines
}

// shows checks the given lines of the summary.
func shows(c *vt.Cluster, want map[string]string) func() error {
	return vt.Equal(func() map[string]string {
		got := summary(c)
		maps.DeleteFunc(got, func(key, _ string) bool { return want[key] == "" })
		return got
	}, want)
}

func removeClaim(c *vt.Cluster, name string) {
	c.Claims.Edit(name, func(claim *v1.PersistentVolumeClaim) { claim.Finalizers = nil })
	c.Claims.Delete(name)
}

func availableVolume(c *vt.Cluster, name string, edits ...volumeEdit) {
	c.Volumes.Create(vt.Volume(name, edits...))
	c.Volumes.EditStatus(name, func(volume *v1.PersistentVolume) { volume.Status.Phase = v1.VolumeAvailable })
}
