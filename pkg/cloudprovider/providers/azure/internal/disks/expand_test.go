package disks

import (
	"net/http"
	"testing"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestADiskGrowsInUseAndNeverShrinks(t *testing.T) {
	s := newScene(t)
	disk := s.made(claim("a"))
	s.attached(disk, s.AddVM("web"))
	s.ResetCalls()
	for _, size := range []int64{4096, 4096, 20} {
		same(t, "the size", must(s.expand(disk, size)), 4096)
	}
	_, err := s.expand(disk, 1<<32+5000)
	fails(t, err, cloudprovider.ErrInvalidRequest, "at most 32767Gi")
	writes := s.Calls().Writes()
	same(t, "the writes", len(writes), 1)
	same(t, "what was sent", string(writes[0].Body), `{"properties":{"diskSizeGB":4096}}`)
}

func TestSomeDisksGrowOnlyOnceNoRunningMachineHasThem(t *testing.T) {
	s := newScene(t)
	m := s.AddVM("web")
	plain, shared, ultra := s.made(claim("a")), s.made(claim("b", "maxShares", "2")), s.made(claim("c", "skuName", ultraSKU))
	for _, disk := range []string{plain, shared, ultra} {
		s.attached(disk, m)
	}
	s.ResetCalls()
	_, err := s.expand(plain, 4097)
	fails(t, err, cloudprovider.ErrInvalidRequest, "past 4096 GiB", "stop the pods")
	_, err = s.expand(shared, 11)
	fails(t, err, cloudprovider.ErrInvalidRequest, "is shared", "stop the pods")
	s.WantNoWrites()
	same(t, "an Ultra disk", must(s.expand(ultra, 4097)), 4097)

	s.check(s.detach(plain, m))
	same(t, "a detached disk", must(s.expand(plain, 4097)), 4097)
	s.attached(plain, m)
	same(t, "a disk that is large already", must(s.expand(plain, 5000)), 5000)
	s.Power(m, "deallocated")
	same(t, "a deallocated machine's disk", must(s.expand(shared, 11)), 11)
}

func TestASizeIsNotBelievedUntilItsOperationHasSucceeded(t *testing.T) {
	s := newScene(t)
	disk := s.made(claim("a"))
	s.Once(http.MethodPatch, "disks", armsim.Fault{When: armsim.Before, Status: http.StatusConflict, Code: "QuotaExceeded"})
	_, err := s.expand(disk, 20)
	fails(t, err, cloudprovider.ErrExhausted, "QuotaExceeded")

	s.Once(http.MethodPatch, "disks", armsim.Fault{When: armsim.Late, Code: "Broke"})
	_, err = s.expand(disk, 20)
	fails(t, err, nil, "Broke")
	s.ResetCalls()
	same(t, "the size", must(s.expand(disk, 20)), 20)
	same(t, "the writes", len(s.Calls().Writes()), 1)

	s.check(s.SetState(disk, "Updating"))
	_, err = s.expand(disk, 20)
	inProgress(t, err, "is updating")
}
