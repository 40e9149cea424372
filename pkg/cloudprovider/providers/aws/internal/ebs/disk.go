package ebs

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

const pageSize = 500

// disk is the part of EC2's description that is used. What a reply leaves out is empty.
type disk struct {
	id, zone  string
	kind      ec2types.VolumeType
	state     ec2types.VolumeState
	gib, iops int64
	created   time.Time
	tags      account.Tags
	// copied is true of one that was made from a snapshot or another disk, and may have that one's tags.
	copied bool
	// attachments leaves out those that have ended.
	attachments []attachment
}

type attachment struct {
	instance, device string
	state            ec2types.VolumeAttachmentState
}

func newDisk(from *ec2types.Volume) *disk {
	v := &disk{
		id: aws.ToString(from.VolumeId), zone: aws.ToString(from.AvailabilityZone), kind: from.VolumeType, state: from.State,
		gib: int64(aws.ToInt32(from.Size)), iops: int64(aws.ToInt32(from.Iops)), created: aws.ToTime(from.CreateTime), tags: account.TagsOf(from.Tags),
		copied: aws.ToString(from.SnapshotId) != "" || aws.ToString(from.SourceVolumeId) != "",
	}
	for _, a := range from.Attachments {
		if a.State != ec2types.VolumeAttachmentStateDetached {
			v.attachments = append(v.attachments, attachment{aws.ToString(a.InstanceId), aws.ToString(a.Device), a.State})
		}
	}
	return v
}

// gone is true of a disk that EC2 still lists, but whose deletion cannot be undone.
func (v *disk) gone() bool {
	return v.state == ec2types.VolumeStateDeleting || v.state == ec2types.VolumeStateDeleted
}

// on returns the disk's attachment to an instance, or nil.
func (v *disk) on(instance string) *attachment {
	if i := slices.IndexFunc(v.attachments, func(a attachment) bool { return a.instance == instance }); i >= 0 {
		return &v.attachments[i]
	}
	return nil
}

// checkID also keeps the wildcards of filters out.
func checkID(id string) error {
	const longest = 64
	if rest, ok := strings.CutPrefix(id, "vol-"); !ok || rest == "" || len(id) > longest || strings.Trim(rest, "0123456789abcdef") != "" {
		return account.Invalid("%.80q is no EBS volume id: set the PersistentVolume's csi.volumeHandle to one such as vol-0123456789abcdef0", id)
	}
	return nil
}

// describe reads by filter, never by a list of ids, which one unknown id would fail.
func (d *Disks) describe(ctx context.Context, filters ...ec2types.Filter) ([]*disk, error) {
	pages := ec2.NewDescribeVolumesPaginator(d.account.EC2, &ec2.DescribeVolumesInput{Filters: filters, MaxResults: new(int32(pageSize))})
	var disks []*disk
	// Pages can overlap while disks come and go.
	seen := map[string]bool{"": true}
	err := account.Each(ctx, pages, func(page *ec2.DescribeVolumesOutput) []ec2types.Volume { return page.Volumes }, func(listed *ec2types.Volume) {
		if v := newDisk(listed); !seen[v.id] {
			seen[v.id] = true
			disks = append(disks, v)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("reading disks: %w", err)
	}
	return disks, nil
}

// read returns nil if EC2 shows no such disk, which does not prove that there is none.
func (d *Disks) read(ctx context.Context, id string) (*disk, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	found, err := d.byID.find(ctx, id)
	if len(found) == 0 {
		return nil, err
	}
	d.watches.stop(watch{missing, id, ""})
	return found[0], nil
}

// readUsable admits a disk that an admin made for a PersistentVolume, but not another cluster's.
func (d *Disks) readUsable(ctx context.Context, id string) (*disk, error) {
	v, err := d.read(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case v == nil || v.gone():
		return nil, fmt.Errorf("%s in region %s: %w", id, d.account.Region, upstream.DiskNotFound)
	}
	return v, checkNotForeign(d.account.Cluster, v)
}

// readUnlessGone returns nil only for a disk that is gone for good. Any disk was made
// before the first read that missed it, so this holds after a restart too.
func (d *Disks) readUnlessGone(ctx context.Context, id string) (*disk, error) {
	v, err := d.read(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case v == nil && d.watches.running(watch{deleted, id, ""}, d.now(), forgetAfter):
		return nil, nil
	case v == nil && d.watches.elapsed(watch{missing, id, ""}, d.now()) < d.lag:
		return nil, later(10*poll, "EC2 does not show disk %s: waiting to be sure that it is gone", id)
	case v == nil || v.gone():
		return nil, nil
	}
	return v, nil
}
