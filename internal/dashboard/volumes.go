package dashboard

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
)

// addVolumes gives a row to each of the driver's claims, and to each of its volumes that has none.
func (d *description) addVolumes(claims []*v1.PersistentVolumeClaim, volumes []*v1.PersistentVolume, attachments []*storagev1.VolumeAttachment) {
	attached := map[string][]*storagev1.VolumeAttachment{}
	byName := func(a, b *storagev1.VolumeAttachment) int { return strings.Compare(a.Name, b.Name) }
	for _, a := range slices.SortedFunc(slices.Values(attachments), byName) {
		name := *a.Spec.Source.PersistentVolumeName
		attached[name] = append(attached[name], a)
	}
	unclaimed := map[string]*v1.PersistentVolume{}
	for _, v := range volumes {
		unclaimed[v.Name] = v
	}
	for _, c := range claims {
		row := volume{Name: qualified(c.Namespace, c.Name), Size: size(c.Spec.Resources.Requests)}
		var uses []*storagev1.VolumeAttachment
		if v := unclaimed[c.Spec.VolumeName]; v != nil && v.Spec.ClaimRef != nil && v.Spec.ClaimRef.UID == c.UID {
			delete(unclaimed, v.Name)
			row.Disk, row.Size, uses = v.Spec.CSI.VolumeHandle, size(v.Spec.Capacity), attached[v.Name]
		} else if provisioner(c) == "" {
			continue
		}
		row.state, row.Nodes = d.report("PersistentVolumeClaim", row.Name, c.UID, d.judgeClaim(c, uses)), nodesOf(uses)
		d.Volumes = append(d.Volumes, row)
	}
	for _, v := range unclaimed {
		d.Volumes = append(d.Volumes, volume{
			state: d.report("PersistentVolume", v.Name, v.UID, d.judgeUnclaimed(v, attached[v.Name])),
			Name:  v.Name, Disk: v.Spec.CSI.VolumeHandle, Size: size(v.Spec.Capacity), Nodes: nodesOf(attached[v.Name]),
		})
	}
	slices.SortFunc(d.Volumes, func(a, b volume) int { return cmp.Or(worstFirst(a.Level, b.Level), compareNames(a.Name, b.Name)) })
}

func (d *description) judgeClaim(c *v1.PersistentVolumeClaim, uses []*storagev1.VolumeAttachment) finding {
	switch c.Status.Phase {
	case v1.ClaimLost:
		return explained(levelError, "Lost", "The claim's volume, "+c.Spec.VolumeName+", is gone.", time.Time{})
	case v1.ClaimPending:
		if e := d.lastEvent(c, time.Time{}, "ProvisioningFailed"); e != nil && c.Spec.VolumeName == "" {
			return explained(levelError, "Provisioning failed", e.Message, e.FirstTimestamp.Time)
		}
		// Before that event the claim may have waited any time for its first pod.
		began := c.CreationTimestamp.Time
		if e := d.lastEvent(c, began, "Provisioning"); e != nil {
			began = e.FirstTimestamp.Time
		}
		return d.underWay("Provisioning", began, cloudPatience, "The claim is not bound, and the volume loop has reported no error.")
	}
	findings := d.judgeAttachments(uses)
	for _, condition := range c.Status.Conditions {
		switch condition.Type {
		case v1.PersistentVolumeClaimControllerResizeError, v1.PersistentVolumeClaimNodeResizeError:
			findings = append(findings, explained(levelError, "Resize failed", condition.Message, condition.LastTransitionTime.Time))
		case v1.PersistentVolumeClaimResizing, v1.PersistentVolumeClaimFileSystemResizePending:
			findings = append(findings, plain(levelBusy, "Resizing"))
		}
	}
	return worst(append(findings, plain(levelOK, "Bound")))
}

func (d *description) judgeUnclaimed(v *v1.PersistentVolume, uses []*storagev1.VolumeAttachment) finding {
	findings := d.judgeAttachments(uses)
	if e := d.lastEvent(v, d.now.Add(-recently), "VolumeFailedDelete"); e != nil {
		findings = append(findings, explained(levelError, "Deletion failed", e.Message, e.FirstTimestamp.Time))
	}
	if v.Status.Phase == v1.VolumeFailed {
		findings = append(findings, explained(levelError, "Failed", v.Status.Message, time.Time{}))
	}
	return worst(append(findings, plain(levelIdle, string(v.Status.Phase))))
}

func (d *description) judgeAttachments(attachments []*storagev1.VolumeAttachment) (findings []finding) {
	for _, a := range attachments {
		f, where := plain(levelOK, "Attached"), "Node "+a.Spec.NodeName+": "
		switch status := a.Status; {
		case a.DeletionTimestamp != nil && status.DetachError != nil:
			f = explained(levelError, "Detach failed", shorten(where+status.DetachError.Message), a.DeletionTimestamp.Time)
		case a.DeletionTimestamp != nil:
			f = d.underWay("Detaching", a.DeletionTimestamp.Time, cloudPatience, where+"the disk is still attached.")
		case status.AttachError != nil:
			f = explained(levelError, "Attach failed", shorten(where+status.AttachError.Message), status.AttachError.Time.Time)
		case !status.Attached:
			f = d.underWay("Attaching", a.CreationTimestamp.Time, cloudPatience, where+"the disk is not attached yet.")
		}
		findings = append(findings, f)
	}
	return findings
}

// worst returns the first of the worst.
func worst(findings []finding) finding {
	return slices.MinFunc(findings, func(a, b finding) int { return worstFirst(a.Level, b.Level) })
}

func nodesOf(attachments []*storagev1.VolumeAttachment) (nodes []string) {
	for _, a := range attachments {
		nodes = append(nodes, a.Spec.NodeName)
	}
	return nodes
}

func size(resources v1.ResourceList) string { return resources.Storage().String() }
