package cloud

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func size(bytes int64) string { return resource.NewQuantity(bytes, resource.BinarySI).String() }

func (j *Journal) createVolume(request cloudprovider.VolumeRequest) *cloudprovider.Volume {
	disk := &cloudprovider.Volume{ID: request.Name + " " + Unassigned, Bytes: request.Bytes, Zones: request.Zones[:min(len(request.Zones), 1)]}
	facts := []string{size(request.Bytes)}
	for _, zone := range disk.Zones {
		facts = append(facts, "in "+zone)
	}
	if len(request.Parameters) > 0 {
		facts = append(facts, "with "+labels.Set(request.Parameters).String())
	}
	j.note(v1.ObjectReference{Kind: "PersistentVolumeClaim", Namespace: request.Claim.Namespace, Name: request.Claim.Name},
		cloudprovider.Change{Summary: "create the disk " + request.Name, New: strings.Join(facts, " ")})
	return disk
}

func (j *Journal) deleteVolume(id string) {
	j.markDeleted(id)
	j.note(diskReference(id), cloudprovider.Change{Summary: "delete the disk", Destructive: true})
}

func (j *Journal) attachVolume(a cloudprovider.VolumeAttachment) map[string]string {
	j.note(diskReference(a.VolumeID), cloudprovider.Change{Summary: "attach the disk", New: a.ProviderID})
	return map[string]string{"device": Unassigned}
}

func (j *Journal) detachVolume(a cloudprovider.VolumeAttachment) {
	j.note(diskReference(a.VolumeID), cloudprovider.Change{Summary: "detach the disk", Old: a.ProviderID, Destructive: true})
}

func (j *Journal) expandVolume(id string, bytes int64) {
	j.note(diskReference(id), cloudprovider.Change{Summary: "expand the disk", New: size(bytes)})
}

func (j *Journal) retainVolume(id string) {
	j.note(diskReference(id), cloudprovider.Change{Summary: "mark the disk as one to keep"})
}

func (j *Journal) tagInstance(node *v1.Node, tags map[string]string, remove bool) {
	change := cloudprovider.Change{Summary: "tag the instance", New: labels.Set(tags).String()}
	if remove {
		change = cloudprovider.Change{Summary: "remove the instance's tags", Old: change.New}
	}
	j.note(nodeReference(node.Name), change)
}
