package ebs

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/internal/storageclass"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

// EC2 allows a disk four modifications a day, and counts one that changes nothing or
// fails. So the same is not asked for again within this time.
const modifyAgainAfter = time.Hour

// ExpandVolume returns once the new size is usable, which is while EC2 still optimises.
func (d *Disks) ExpandVolume(ctx context.Context, _ string, expansion cloudprovider.VolumeExpansion) (int64, error) {
	v, err := d.readUsable(ctx, expansion.VolumeID)
	if err != nil {
		return 0, err
	}
	latest, err := d.latestModification(ctx, v.id)
	if err != nil {
		return 0, err
	}
	size := storageclass.InGiB(expansion.Bytes)
	input, err := planGrowth(v, latest, size, d.now())
	switch {
	case err != nil:
		return 0, err
	case input == nil:
		return v.gib * gib, nil
	}
	if asked := (watch{modified, v.id, strconv.FormatInt(size, 10)}); !d.watches.running(asked, d.now(), modifyAgainAfter) {
		if err := d.modify(ctx, input); err != nil {
			return 0, err
		}
		d.watches.restart(asked, d.now())
	}
	return 0, growing(v.id)
}

func growing(id string) error { return later(2*poll, "disk %s is growing", id) }

// latestModification is empty if there is none, and if they may not be read. The disk's
// own size then tells when it has grown.
func (d *Disks) latestModification(ctx context.Context, id string) (latest ec2types.VolumeModification, err error) {
	var all []ec2types.VolumeModification
	err = d.account.Optional(ctx, "ec2:DescribeVolumesModifications", func(ctx context.Context) (err error) {
		pages := ec2.NewDescribeVolumesModificationsPaginator(d.account.EC2, &ec2.DescribeVolumesModificationsInput{
			Filters: []ec2types.Filter{account.Filter("volume-id", id)},
		})
		all, err = account.All(ctx, pages, func(page *ec2.DescribeVolumesModificationsOutput) []ec2types.VolumeModification {
			return page.VolumesModifications
		})
		return err
	})
	if err != nil && !account.Off(err) && !account.Is(err, "InvalidVolumeModification.NotFound") {
		return latest, fmt.Errorf("reading the modifications of disk %s: %w", id, err)
	}
	for _, m := range all {
		if !aws.ToTime(m.StartTime).Before(aws.ToTime(latest.StartTime)) {
			latest = m
		}
	}
	return latest, nil
}

// planGrowth returns neither a call nor an error for a disk that is big enough.
func planGrowth(v *disk, latest ec2types.VolumeModification, size int64, now time.Time) (*ec2.ModifyVolumeInput, error) {
	state, target := latest.ModificationState, int64(aws.ToInt32(latest.TargetSize))
	failed := state == ec2types.VolumeModificationStateFailed
	l, known := limitsOf(v.kind)
	if !known {
		// EC2 is the judge of a type that is newer than this table.
		l.maxGiB = 1<<31 - 1
	}
	switch {
	case state == ec2types.VolumeModificationStateModifying && target >= size && int64(aws.ToInt32(latest.OriginalSize)) < size:
		return nil, growing(v.id)
	case v.gib >= size:
		return nil, nil
	case size > l.maxGiB:
		return nil, account.Invalid("a disk of type %s has at most %d GiB, not %d: lower the claim's storage request", v.kind, l.maxGiB, size)
	case target >= size && !failed:
		return nil, growing(v.id)
	case state == ec2types.VolumeModificationStateModifying || state == ec2types.VolumeModificationStateOptimizing:
		return nil, fmt.Errorf("EC2 is still %s disk %s after an earlier change, which can take hours: the expansion follows it", state, v.id)
	case failed && target == size && now.Sub(aws.ToTime(latest.StartTime)) < modifyAgainAfter:
		return nil, exhausted(fmt.Errorf("EC2 failed to grow disk %s, and is asked again in an hour: %s", v.id, aws.ToString(latest.StatusMessage)))
	}
	input := &ec2.ModifyVolumeInput{VolumeId: &v.id, Size: number(size)}
	if ratio, err := strconv.ParseInt(v.tags[iopsPerGiBTag], 10, 32); err == nil {
		if iops := min(ratio*size, l.mostIOPS(size)); iops > v.iops {
			input.Iops = number(iops)
		}
	}
	return input, nil
}

func (d *Disks) modify(ctx context.Context, input *ec2.ModifyVolumeInput) error {
	reply, err := d.account.EC2.ModifyVolume(ctx, input, once)
	switch id := *input.VolumeId; {
	case err == nil && reply.VolumeModification == nil:
		return account.ErrEmptyReply
	case err == nil:
		return nil
	case account.Is(err, "IncorrectModificationState"):
		return fmt.Errorf("EC2 has not finished an earlier change to disk %s, which can take hours: the expansion follows it", id)
	case account.Is(err, "VolumeModificationRateExceeded"):
		return exhausted(fmt.Errorf("disk %s may be changed four times in 24 hours, so the expansion waits: %w", id, err))
	case account.Is(err, "VolumeModificationSizeLimitExceeded", "InsufficientVolumeCapacity"):
		return exhausted(err)
	}
	return invalidIfRefused(err)
}
