package ebs

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/storageclass"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

const minThroughput, maxThroughput = 125, 2000

// limits are those of one type of disk. A type with no maxIOPS takes no IOPS setting.
type limits struct {
	kind                         ec2types.VolumeType
	minGiB, maxGiB               int64
	minIOPS, maxIOPS, iopsPerGiB int64
}

func kinds() []limits {
	return []limits{
		{ec2types.VolumeTypeGp3, 1, 65536, 3000, 80000, 500},
		{ec2types.VolumeTypeGp2, 1, 16384, 0, 0, 0},
		{ec2types.VolumeTypeIo1, 4, 16384, 100, 64000, 50},
		{ec2types.VolumeTypeIo2, 4, 65536, 100, 256000, 1000},
		{ec2types.VolumeTypeSt1, 125, 16384, 0, 0, 0},
		{ec2types.VolumeTypeSc1, 125, 16384, 0, 0, 0},
		{ec2types.VolumeTypeStandard, 1, 1024, 0, 0, 0},
	}
}

func limitsOf(kind ec2types.VolumeType) (limits, bool) {
	for _, l := range kinds() {
		if l.kind == kind {
			return l, true
		}
	}
	return limits{}, false
}

// mostIOPS is for a disk of this size. Even the smallest may have the type's least.
func (l limits) mostIOPS(size int64) int64 { return max(l.minIOPS, min(l.maxIOPS, l.iopsPerGiB*size)) }

// number leaves out a setting that is zero.
func number(n int64) *int32 {
	if n == 0 {
		return nil
	}
	return new(int32(n))
}

// planDisk returns the call that makes a request's disk, less its zone and token, or
// else every mistake in the request.
func planDisk(cluster account.Cluster, request cloudprovider.VolumeRequest) (*ec2.CreateVolumeInput, error) {
	c, problems := parseClass(request.Parameters)
	// Advice that rests on a parameter which could not be read would mislead.
	readable := len(problems) == 0
	size := storageclass.InGiB(request.Bytes)
	input := &ec2.CreateVolumeInput{VolumeType: c.kind, Size: number(size), Throughput: number(c.throughput)}
	if l, known := limitsOf(c.kind); known && readable {
		iops, err := c.iopsFor(l, size)
		input.Iops = number(iops)
		problems = append(problems, cmp.Or(checkSize(l, size, request.LimitBytes), err), c.checkThroughput())
	}
	if c.key != "" || aws.ToBool(c.encrypted) {
		input.Encrypted = new(true)
	}
	if c.key != "" {
		input.KmsKeyId = &c.key
		if c.encrypted != nil && !*c.encrypted {
			problems = append(problems, errors.New("parameter kmsKeyId is set, but encrypted is false: remove one"))
		}
	}

	tags := ownTags(cluster, request)
	if c.keepRatio && c.iopsPerGiB > 0 {
		tags[iopsPerGiBTag] = strconv.FormatInt(c.iopsPerGiB, 10)
	}
	added, tagProblems := classTags(c.tags, request)
	maps.Copy(tags, added)
	input.TagSpecifications = []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeVolume, Tags: tags.EC2()}}

	if err := storageclass.Join(slices.Concat(problems, tagProblems, checkUse(request))...); err != nil {
		return nil, account.Invalid("%w", err)
	}
	return input, nil
}

func checkSize(l limits, size, limitBytes int64) error {
	switch {
	case size < l.minGiB || size > l.maxGiB:
		return fmt.Errorf("a disk of type %s has %d to %d GiB, not %d: change the claim's storage request, or the type", l.kind, l.minGiB, l.maxGiB, size)
	case limitBytes > 0 && size*gib > limitBytes:
		return fmt.Errorf("disks come in whole GiB, and %d GiB is over the claim's storage limit: raise or remove the limit", size)
	}
	return nil
}

func checkUse(request cloudprovider.VolumeRequest) (problems []error) {
	for _, mode := range request.AccessModes {
		if mode != v1.ReadWriteOnce && mode != v1.ReadWriteOncePod {
			problems = append(problems, fmt.Errorf("a disk attaches to one instance, so it cannot be %s: use ReadWriteOnce or ReadWriteOncePod", mode))
		}
	}
	if len(request.Zones) == 0 {
		problems = append(problems, fmt.Errorf("no Node that could use the disk has the label %s: see that the node loop has initialised them", v1.LabelTopologyZone))
	}
	return problems
}

// iopsFor returns zero to leave the choice to EC2.
func (c class) iopsFor(l limits, size int64) (int64, error) {
	switch given := c.iops > 0 || c.iopsPerGiB > 0; {
	case c.keepRatio && c.iopsPerGiB == 0:
		return 0, errors.New("parameter allowAutoIOPSIncreaseOnModify needs iopsPerGB: add that, or remove it")
	case !given && (l.kind == ec2types.VolumeTypeIo1 || l.kind == ec2types.VolumeTypeIo2):
		return 0, fmt.Errorf("type %s needs IOPS: add the parameter iops or iopsPerGB", l.kind)
	case !given:
		return 0, nil
	case l.maxIOPS == 0:
		return 0, fmt.Errorf("type %s takes neither iops nor iopsPerGB: remove the parameter, or use gp3, io1 or io2", l.kind)
	case c.iops > 0 && c.iopsPerGiB > 0:
		return 0, errors.New("parameters iops and iopsPerGB are both set: remove one")
	}
	most := l.mostIOPS(size)
	switch iops := cmp.Or(c.iops, min(c.iopsPerGiB*size, most)); {
	case iops > most:
		return 0, fmt.Errorf("parameter iops is %d, but a %d GiB disk of type %s has at most %d: lower it, or ask for more storage", iops, size, l.kind, most)
	case iops < l.minIOPS && !c.raiseIOPS:
		return 0, fmt.Errorf("the disk would have %d IOPS, but type %s has at least %d: raise iops or iopsPerGB, or set allowAutoIOPSPerGBIncrease", iops, l.kind, l.minIOPS)
	default:
		return max(iops, l.minIOPS), nil
	}
}

func (c class) checkThroughput() error {
	switch {
	case c.throughput == 0:
	case c.kind != ec2types.VolumeTypeGp3:
		return fmt.Errorf("type %s takes no throughput: remove the parameter, or use gp3", c.kind)
	case c.throughput < minThroughput || c.throughput > maxThroughput:
		return fmt.Errorf("parameter throughput is %d: use %d to %d", c.throughput, minThroughput, maxThroughput)
	}
	return nil
}
