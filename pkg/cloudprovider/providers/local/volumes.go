package local

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	driverName = "local.tropopause.dev"
	// fileKey tells the node where an attached disk is, within the cloud's folder.
	fileKey = "file"
)

var _ tropopause.VolumeExpander = (*provider)(nil)

func (p *provider) VolumeDriver() string { return driverName }

func (p *provider) diskOwner() cloudapi.Tags {
	return cloudapi.Tags{clusterTag: p.clusterID, driverTag: driverName}
}

func (p *provider) observeDisk(ctx context.Context, ref cloudapi.Ref) (*cloudapi.Disk, error) {
	disk, err := found(p.cloud.GetDisk(ctx, ref))
	return disk, translate("reading disk "+ref.ID+ref.Name, err)
}

func (p *provider) CreateVolume(ctx context.Context, _ string, request tropopause.VolumeRequest) (*tropopause.Volume, error) {
	// This comes before any refusal, since a refusal promises that no disk exists.
	disk, err := p.observeDisk(ctx, cloudapi.Ref{Name: request.Name})
	switch {
	case err != nil:
		return nil, err
	case disk != nil && disk.Tags.Contain(p.diskOwner()):
		return volumeOf(disk), nil
	case disk != nil:
		return nil, invalid("disk %s has the name %s but lacks the tags of this cluster and driver; check clusterID in the cloud config", disk.ID, request.Name)
	}
	if err := checkVolumeRequest(request); err != nil {
		return nil, err
	}
	zone, err := p.chooseZone(ctx, request.Zones)
	if err != nil {
		return nil, err
	}
	tags := p.diskOwner()
	tags[claimTag], tags[claimUIDTag] = request.Claim.String(), string(request.ClaimUID)
	markCluster(tags, p.clusterUID)
	created, err := p.cloud.CreateDisk(ctx, cloudapi.DiskSpec{Name: request.Name, Zone: zone, Bytes: request.Bytes, Tags: tags})
	if err != nil {
		return nil, translate("creating disk "+request.Name, err)
	}
	return volumeOf(&created), nil
}

func checkVolumeRequest(request tropopause.VolumeRequest) error {
	for _, mode := range request.AccessModes {
		if mode != v1.ReadWriteOnce && mode != v1.ReadWriteOncePod {
			return invalid("a local disk attaches to one instance, so it cannot be %s; use ReadWriteOnce or ReadWriteOncePod", mode)
		}
	}
	if len(request.Parameters) > 0 {
		return invalid("local disks take no parameters; remove %s from the StorageClass", strings.Join(slices.Sorted(maps.Keys(request.Parameters)), ", "))
	}
	if request.LimitBytes != 0 && request.LimitBytes < request.Bytes {
		return invalid("the claim's storage limit is below its request; raise the limit")
	}
	return nil
}

// chooseZone falls back on a zone where the disk could be attached.
func (p *provider) chooseZone(ctx context.Context, acceptable []string) (string, error) {
	if len(acceptable) > 0 {
		return acceptable[0], nil
	}
	instances, err := p.cloud.ListInstances(ctx)
	if err != nil {
		return "", translate("listing instances", err)
	}
	for _, instance := range instances {
		if instance.State == cloudapi.Running && p.checkCluster(instance.Name, instance.Tags) == nil {
			return instance.Zone, nil
		}
	}
	return "", fmt.Errorf("%w: no zone has a running instance; start one", tropopause.ErrExhausted)
}

func volumeOf(disk *cloudapi.Disk) *tropopause.Volume {
	return &tropopause.Volume{ID: disk.ID, Bytes: disk.Bytes, Region: disk.Region, Zones: []string{disk.Zone}}
}

// DeleteVolume leaves the checks to the cloud, which makes them as it deletes.
func (p *provider) DeleteVolume(ctx context.Context, _, volumeID string) error {
	return translate("deleting disk "+volumeID, unlessGone(p.cloud.DeleteDisk(ctx, volumeID, p.diskOwner())))
}

// usableDisk also admits a disk that an admin made for a PersistentVolume.
func (p *provider) usableDisk(ctx context.Context, id string) (*cloudapi.Disk, error) {
	disk, err := p.observeDisk(ctx, cloudapi.Ref{ID: id})
	if err != nil {
		return nil, err
	}
	if disk == nil {
		return nil, fmt.Errorf("%s: %w", id, cloudprovider.DiskNotFound)
	}
	return disk, p.checkCluster("disk "+disk.ID, disk.Tags)
}

func (p *provider) ExpandVolume(ctx context.Context, _ string, expansion tropopause.VolumeExpansion) (int64, error) {
	disk, err := p.usableDisk(ctx, expansion.VolumeID)
	if err != nil {
		return 0, err
	}
	if disk.Bytes >= expansion.Bytes {
		return disk.Bytes, nil
	}
	grown, err := p.cloud.GrowDisk(ctx, disk.ID, expansion.Bytes)
	return grown.Bytes, translate("growing disk "+disk.ID, err)
}

func (p *provider) AttachVolume(ctx context.Context, attachment tropopause.VolumeAttachment) (map[string]string, error) {
	instanceID, err := parseProviderID(attachment.ProviderID)
	if err != nil {
		return nil, err
	}
	disk, err := p.usableDisk(ctx, attachment.VolumeID)
	if err != nil {
		return nil, err
	}
	if disk.AttachedTo != instanceID || disk.ReadOnly != attachment.ReadOnly {
		if err := p.cloud.AttachDisk(ctx, cloudapi.Attachment{DiskID: disk.ID, InstanceID: instanceID, ReadOnly: attachment.ReadOnly}); err != nil {
			return nil, translate("attaching disk "+disk.ID, err)
		}
	}
	return map[string]string{fileKey: disk.File}, nil
}

func (p *provider) DetachVolume(ctx context.Context, attachment tropopause.VolumeAttachment) error {
	instanceID, err := parseProviderID(attachment.ProviderID)
	if err != nil {
		return err
	}
	disk, err := p.observeDisk(ctx, cloudapi.Ref{ID: attachment.VolumeID})
	if err != nil {
		return err
	}
	// A read that shows no disk may be lagging, so then we ask for the detach anyway.
	if disk != nil {
		if disk.AttachedTo != instanceID {
			return nil
		}
		if err := p.checkCluster("disk "+disk.ID, disk.Tags); err != nil {
			return err
		}
	}
	return translate("detaching disk "+attachment.VolumeID, unlessGone(p.cloud.DetachDisk(ctx, attachment.VolumeID, instanceID)))
}
