package local

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

func volumeRequest() tropopause.VolumeRequest {
	return tropopause.VolumeRequest{Name: "pvc-1", Bytes: 1 << 30, AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}, Zones: []string{"a", "b"}}
}

func TestADiskIsMadeOnceAndHeldByOneInstance(t *testing.T) {
	c, p := start(t)
	ctx, request := t.Context(), volumeRequest()
	volume := must(p.CreateVolume(ctx, "", request))(t)
	equal(t, "the volume", &tropopause.Volume{ID: volume.ID, Bytes: 1 << 30, Region: "local", Zones: []string{"a"}}, volume)
	to := func(name, zone string) tropopause.VolumeAttachment {
		return tropopause.VolumeAttachment{VolumeID: volume.ID, ProviderID: nodeOf(c.AddInstance(t, name, zone)).Spec.ProviderID}
	}
	first, second := to("first", "a"), to("second", "a")
	is(t, errOf(p.AttachVolume(ctx, to("far", "b"))), tropopause.ErrInvalidRequest, "zone")
	equal(t, "what the node is told", map[string]string{"file": "disks/pvc-1.img"}, must(p.AttachVolume(ctx, first))(t))

	writesNothing(t, c, func() {
		request.Zones = []string{"b"}
		equal(t, "created again", volume, must(p.CreateVolume(ctx, "", request))(t))
		must(p.AttachVolume(ctx, first))(t)
		is(t, p.DetachVolume(ctx, second), nil)
		equal(t, "expanded to less", 1<<30, must(p.ExpandVolume(ctx, "", tropopause.VolumeExpansion{VolumeID: volume.ID, Bytes: 1}))(t))
	})
	equal(t, "taking it from its instance", cloudapi.Conflict, cloudapi.CodeOf(errOf(p.AttachVolume(ctx, second))))
	equal(t, "deleting it while attached", cloudapi.Conflict, cloudapi.CodeOf(p.DeleteVolume(ctx, "", volume.ID)))

	for range 2 {
		is(t, p.DetachVolume(ctx, first), nil)
		is(t, p.DeleteVolume(ctx, "", volume.ID), nil)
	}
	is(t, errOf(p.AttachVolume(ctx, first)), cloudprovider.DiskNotFound)
}

func TestADiskWithNoZoneGoesWhereAnInstanceRuns(t *testing.T) {
	c, p := start(t)
	request := volumeRequest()
	request.Zones = nil
	c.SetState(t, c.AddInstance(t, "gone", "a"), cloudapi.Terminated)
	is(t, errOf(p.CreateVolume(t.Context(), "", request)), tropopause.ErrExhausted, "no zone")
	c.AddInstance(t, "node", "c")
	equal(t, "zones", []string{"c"}, must(p.CreateVolume(t.Context(), "", request))(t).Zones)
}

func TestADiskThatTheCloudCannotMakeIsRefusedByName(t *testing.T) {
	c, p := start(t)
	for want, edit := range map[string]func(*tropopause.VolumeRequest){
		"ReadWriteMany":     func(r *tropopause.VolumeRequest) { r.AccessModes = append(r.AccessModes, v1.ReadWriteMany) },
		"remove iops, type": func(r *tropopause.VolumeRequest) { r.Parameters = map[string]string{"type": "ssd", "iops": "9"} },
		"limit":             func(r *tropopause.VolumeRequest) { r.LimitBytes = 1 },
		"1 TiB":             func(r *tropopause.VolumeRequest) { r.Bytes = 1 << 50 },
	} {
		request := volumeRequest()
		edit(&request)
		is(t, errOf(p.CreateVolume(t.Context(), "", request)), tropopause.ErrInvalidRequest, want)
	}
	equal(t, "disks", nil, must(c.Admin.ListDisks(t.Context()))(t))
}

func TestAForeignDiskIsLeftAlone(t *testing.T) {
	c, p := start(t)
	ctx, node := t.Context(), nodeOf(c.AddInstance(t, "node", "a"))
	theirs := must(neighbour(p).CreateVolume(ctx, "", volumeRequest()))(t)
	installers := must(c.Admin.CreateDisk(ctx, cloudapi.DiskSpec{Name: "etcd", Zone: "a", Bytes: 1, Tags: cloudapi.Tags{clusterTag: "test"}}))(t)
	attachment := tropopause.VolumeAttachment{VolumeID: theirs.ID, ProviderID: node.Spec.ProviderID}
	must(neighbour(p).AttachVolume(ctx, attachment))(t)
	before := must(c.Admin.ListDisks(ctx))(t)

	is(t, errOf(p.CreateVolume(ctx, "", volumeRequest())), tropopause.ErrInvalidRequest, "lacks the tags")
	is(t, errOf(p.AttachVolume(ctx, attachment)), tropopause.ErrInvalidRequest, "neighbour")
	is(t, p.DetachVolume(ctx, attachment), tropopause.ErrInvalidRequest, "neighbour")
	is(t, errOf(p.ExpandVolume(ctx, "", tropopause.VolumeExpansion{VolumeID: theirs.ID, Bytes: 1 << 31})), tropopause.ErrInvalidRequest, "neighbour")
	for _, id := range []string{theirs.ID, installers.ID} {
		is(t, p.DeleteVolume(ctx, "", id), tropopause.ErrInvalidRequest, "lacks the tags")
	}
	equal(t, "disks", before, must(c.Admin.ListDisks(ctx))(t))
}
