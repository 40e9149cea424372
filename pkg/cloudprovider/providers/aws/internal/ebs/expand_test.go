package ebs

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

const modifyCall = "ec2:ModifyVolume"

func TestADiskGrowsByOneModificationOnceTheLastHasEnded(t *testing.T) {
	r := newRig(t)
	id := r.made("db", "type: io2", "iopsPerGB: 100", "allowAutoIOPSIncreaseOnModify: true")
	succeeds(t, r.expand(id, 9))
	ends(t, r.expand(id, 65537), invalid, "at most 65536 GiB")
	r.writes(createCall)

	r.show("<modificationState>completed<", "<modificationState>modifying<")
	ends(t, r.expand(id, 20), waits)
	r.restart()
	ends(t, r.expand(id, 20), waits)
	r.show("<modificationState>completed<", "<modificationState>optimizing<")
	succeeds(t, r.expand(id, 20))
	ends(t, r.expand(id, 30), fails, "still optimizing")
	r.writes(modifyCall)

	r.showTruth()
	succeeds(t, r.await(func() error { return r.expand(id, 30) }))
	equal(t, "size and IOPS", []int32{30, 3000}, []int32{*r.volume(id).Size, *r.volume(id).Iops})
}

func TestADiskGrowsUnderTheOfficialPolicy(t *testing.T) {
	r := newRig(t)
	r.AllowOnly(iam.Official())
	id := r.made("db")
	r.show("<size>20<", "<size>10<")
	for range 3 {
		ends(t, r.expand(id, 20), waits)
		r.pass(readLag)
	}
	r.showTruth()
	succeeds(t, r.expand(id, 20))
	r.writes(createCall, modifyCall)
}

func TestARefusedModificationSaysWhetherAnotherSizeMayBeAskedFor(t *testing.T) {
	r := rigOn(t, awstest.NewPlain(t))
	id := r.made("db")
	for code, want := range map[string][]string{
		"VolumeModificationRateExceeded":      {noRoom, "four times in 24 hours"},
		"VolumeModificationSizeLimitExceeded": {noRoom},
		"InvalidParameterValue":               {invalid},
		"IncorrectModificationState":          {fails, "earlier change"},
		"InternalError":                       {fails},
	} {
		r.refuse(modifyCall, code)
		ends(t, r.expand(id, 20), want[0], want[1:]...)
	}
}

func TestGrowthIsPlannedFromTheLatestModification(t *testing.T) {
	now := time.Unix(1e9, 0)
	latest := func(state ec2types.VolumeModificationState, target int64, ago time.Duration) ec2types.VolumeModification {
		return ec2types.VolumeModification{ModificationState: state, TargetSize: number(target), StartTime: new(now.Add(-ago)), StatusMessage: new("no luck")}
	}
	v := &disk{id: "vol-1", kind: "io1", gib: 10, iops: 500}
	ends(t, errOf(planGrowth(v, latest("completed", 20, 0), 20, now)), waits)
	ends(t, errOf(planGrowth(v, latest("failed", 20, time.Minute), 20, now)), noRoom, "no luck")
	for _, m := range []ec2types.VolumeModification{{}, latest("completed", 10, 0), latest("failed", 30, 0), latest("failed", 20, time.Hour)} {
		input := must(planGrowth(v, m, 20, now))(t)
		equal(t, "size and IOPS", []*int32{number(20), nil}, []*int32{input.Size, input.Iops})
	}
	for ratio, want := range map[string]int32{"10": 0, "30": 600, "900": 1000, "many": 0} {
		v.tags = account.Tags{iopsPerGiBTag: ratio}
		equal(t, "IOPS at "+ratio, want, aws.ToInt32(must(planGrowth(v, ec2types.VolumeModification{}, 20, now))(t).Iops))
	}
}
