package volumebinder

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	csitranslation "k8s.io/csi-translation-lib"
)

func inTree(provisioner string) bool { return strings.HasPrefix(provisioner, "kubernetes.io/") }

// successor names the CSI driver that took over from an in-tree plugin, or returns "".
func successor(provisioner string) string {
	if translator := csitranslation.New(); inTree(provisioner) && translator.IsMigratableIntreePluginByName(provisioner) {
		driver, _ := translator.GetCSINameFromInTreeName(provisioner) // It fails only for what is not migratable.
		return driver
	}
	return ""
}

// externalProvisioner names who serves a class with this provisioner, or returns
// "" if nobody can.
func externalProvisioner(provisioner string) string {
	if inTree(provisioner) {
		return successor(provisioner)
	}
	return provisioner
}

func hasExternalDeleter(volume *v1.PersistentVolume) bool {
	return volume.Spec.CSI != nil || volume.Annotations[volumehelpers.AnnMigratedTo] != "" ||
		externalProvisioner(volume.Annotations[volumehelpers.AnnDynamicallyProvisioned]) != ""
}

// markMigration tells a CSI provisioner that an in-tree plugin's object is now its own.
func markMigration(annotations map[string]string, provisioner string) {
	if driver := successor(provisioner); driver != "" {
		annotations[volumehelpers.AnnMigratedTo] = driver
	} else {
		delete(annotations, volumehelpers.AnnMigratedTo)
	}
}

// migratedClaim returns the claim itself if it needs no change.
func migratedClaim(claim *v1.PersistentVolumeClaim) *v1.PersistentVolumeClaim {
	provisioner := cmp.Or(claim.Annotations[volumehelpers.AnnStorageProvisioner], claim.Annotations[volumehelpers.AnnBetaStorageProvisioner])
	if provisioner == "" || claim.Annotations[volumehelpers.AnnMigratedTo] == successor(provisioner) {
		return claim
	}
	claim = claim.DeepCopy()
	markMigration(claim.Annotations, provisioner)
	return claim
}

// migratedVolume returns the volume itself if it needs no change.
func migratedVolume(volume *v1.PersistentVolume) *v1.PersistentVolume {
	provisioner := volume.Annotations[volumehelpers.AnnDynamicallyProvisioned]
	finalizers := deletionFinalizers(volume, provisioner)
	if provisioner == "" || volume.Annotations[volumehelpers.AnnMigratedTo] == successor(provisioner) && slices.Equal(finalizers, volume.Finalizers) {
		return volume
	}
	volume = volume.DeepCopy()
	markMigration(volume.Annotations, provisioner)
	volume.Finalizers = finalizers
	return volume
}

// deletionFinalizers leaves an in-tree volume with only the finalizer of whoever
// must delete its storage, so that the object never goes before the data does.
func deletionFinalizers(volume *v1.PersistentVolume, provisioner string) []string {
	const ours, external = volumehelpers.PVDeletionInTreeProtectionFinalizer, volumehelpers.PVDeletionProtectionFinalizer
	if !inTree(provisioner) {
		return volume.Finalizers
	}
	migrated := successor(provisioner) != ""
	guard := !migrated && volume.Spec.PersistentVolumeReclaimPolicy == v1.PersistentVolumeReclaimDelete
	finalizers := slices.DeleteFunc(slices.Clone(volume.Finalizers), func(finalizer string) bool {
		return finalizer == ours && !guard || finalizer == external && !migrated
	})
	if guard && volume.DeletionTimestamp == nil && !slices.Contains(finalizers, ours) {
		finalizers = append(finalizers, ours)
	}
	return finalizers
}
