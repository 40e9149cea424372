package disks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// CreateVolume looks wherever the request's disk could be, and otherwise makes it in the
// first zone that has room.
func (d *Disks) CreateVolume(ctx context.Context, clusterName string, request cloudprovider.VolumeRequest) (*cloudprovider.Volume, error) {
	owner := d.cluster(clusterName)
	p, mistakes := planDisk(d.home, owner, request)
	// Disks have no ETag, so of two claims with one diskName the second would overwrite the first.
	if _, busy := d.creating.LoadOrStore(p.id.Key(), true); busy {
		return nil, later("disk %s is being made", p.id.Name())
	}
	defer d.creating.Delete(p.id.Key())

	v, err := d.findSound(ctx, owner, request.Name, p.id)
	switch {
	case err != nil && !errors.Is(err, cloudprovider.ErrInvalidRequest):
		return nil, err
	case v == nil && cmp.Or(mistakes, err) != nil:
		return nil, cmp.Or(mistakes, err)
	case v == nil:
		if v, err = d.create(ctx, owner, request.Name, p); err != nil {
			return nil, err
		}
	}
	if err := v.checkSettled(); err != nil {
		return nil, err
	}
	return &cloudprovider.Volume{ID: string(v.id), Bytes: v.gib * gib, Region: v.region, Zones: labelsFor(v, request.Zones)}, nil
}

// findSound is findMade, but deletes a disk whose creation failed. One that failed after any
// use may hold data, and stays.
func (d *Disks) findSound(ctx context.Context, owner cluster, name string, planned arm.ID) (*disk, error) {
	v, err := d.findMade(ctx, owner, name, planned)
	if v != nil && v.resource.Failed() && v.idle() && !v.used && !v.retained() {
		return nil, d.remove(ctx, v)
	}
	return v, err
}

// findMade returns neither a disk nor an error if the request has none, and planned is free for it.
func (d *Disks) findMade(ctx context.Context, owner cluster, name string, planned arm.ID) (*disk, error) {
	if _, err := d.survey.Since(ctx, time.Time{}); err != nil {
		return nil, err
	}
	var obstacle error
	for _, id := range distinct(planned, d.home.usualID(name), d.places.of(name)) {
		r, err := arm.Find[armcompute.Disk](ctx, d.client, id)
		if err != nil && (!outOfReach(err) || id.Is(planned) && id.Within(d.home.groupID())) {
			return nil, err
		}
		var v *disk
		if r != nil {
			if v = diskOf(r); v.madeFor() == name && owner.checkNotForeign(v) == nil {
				d.noteIfStray(v)
				return v, nil
			}
		}
		switch {
		case !id.Is(planned):
		case err != nil:
			obstacle = invalid("parameter resourceGroup names a group that the manager cannot use: %w", err)
		case v != nil:
			obstacle = invalid("the name of disk %s is taken: delete that disk, or give the class a diskName with %s in it", v.id, volumeNamePlaceholder)
		}
		if v == nil && err == nil {
			d.places.forget(id)
		}
	}
	return nil, obstacle
}

func distinct(ids ...arm.ID) (kept []arm.ID) {
	for _, id := range ids {
		if id != "" && !slices.ContainsFunc(kept, id.Is) {
			kept = append(kept, id)
		}
	}
	return kept
}

func (d *Disks) create(ctx context.Context, owner cluster, name string, p plan) (v *disk, err error) {
	for _, zone := range p.zones {
		if v, err = d.createIn(ctx, owner, name, p, zone); !errors.Is(err, cloudprovider.ErrExhausted) {
			break
		}
	}
	return v, err
}

// createIn gives a final error only once a read has shown that nothing is left, since a refusal
// may be that of a repeated request whose first went through.
func (d *Disks) createIn(ctx context.Context, owner cluster, name string, p plan, zone string) (*disk, error) {
	d.notePlace(name, p.id)
	r, cause := arm.Put(ctx, d.client, p.id, nil, p.in(zone))
	switch {
	case cause == nil && !r.Failed():
		return diskOf(r), nil
	case cause == nil:
		return nil, fmt.Errorf("disk %s is in the state %s", p.id.Name(), r.State)
	case !turnedDown(cause) && !arm.FailedLate(cause) && !arm.Overtaken(cause):
		return nil, cause
	}
	v, err := d.findSound(ctx, owner, name, p.id)
	switch {
	case v != nil:
		return v, nil
	case err != nil:
		return nil, fmt.Errorf("%s; and after that: %w", cause.Error(), err)
	case arm.Overtaken(cause):
		return nil, cause
	}
	return nil, conclude(cause)
}
