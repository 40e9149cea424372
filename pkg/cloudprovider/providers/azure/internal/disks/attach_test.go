package disks

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestOnlyOurEntryOfTheDataDisksIsEverChanged(t *testing.T) {
	forEachKind(t, azuretest.Spec{Tags: map[string]string{"team": "web"}}, func(t *testing.T, s *scene, m azuretest.Machine) {
		disk := s.made(claim("a", "skuName", premiumSKU, "cachingMode", "None", "writeAcceleratorEnabled", "true"))
		s.attachByHand(s.theirs("first"), m, 0)
		s.attachByHand(s.theirs("third"), m, 2)
		before := s.Snapshot()
		same(t, "the LUN", s.attached(disk, m), "1")
		s.restart()
		same(t, "the LUN again", s.attached(strings.ToUpper(disk), m), "1")
		entry := armsim.Objects(s.Read(m.ID), dataDisksPath)[2]
		same(t, "the entry", []any{entry["name"], entry["caching"], entry["writeAcceleratorEnabled"]}, []any{"pvc-a", "None", true})

		s.check(errors.Join(s.detach(disk, m), s.detach(disk, m)))
		s.WantUnchanged(before)
		same(t, "the writes", len(s.machineWrites()), 2)
		for _, write := range s.machineWrites() {
			want := armsim.Object{"location": "eastus2"}
			armsim.Set(want, dataDisksPath, armsim.At(bodyOf(write), dataDisksPath))
			if same(t, "what was sent", bodyOf(write), want); write.IfMatch == "" || strings.Contains(string(write.Body), "ForceDetach") {
				t.Errorf("a write is unconditional or forced: %s", write.Body)
			}
		}
	})
}

func TestADiskThatAnotherDriverAttachesMeanwhileStays(t *testing.T) {
	forEachKind(t, azuretest.Spec{}, func(t *testing.T, s *scene, m azuretest.Machine) {
		ours, theirs := s.made(claim("a")), s.theirs("official")
		cutIn := sync.OnceFunc(func() { s.attachByHand(theirs, m, 0) })
		s.Hook(func(call armsim.Call) armsim.Fault {
			if call.Writes() {
				cutIn()
			}
			return armsim.Fault{}
		})
		same(t, "the LUN", s.attached(ours, m), "1")
		same(t, "the disks", s.listed(m), []string{"official", "pvc-a"})
	})
}

// burst seeds disks, and returns the steps that attach and detach them.
func (s *scene) burst(count int, m azuretest.Machine) (disks []string, attaches, detaches []func() error) {
	for i := range count {
		disk := s.theirs(fmt.Sprint("d", i))
		disks = append(disks, disk)
		attaches = append(attaches, func() error { _, err := s.attach(disk, m); return err })
		detaches = append(detaches, func() error { return s.detach(disk, m) })
	}
	return disks, attaches, detaches
}

// atMost counts the writes to machines since the last count.
func (s *scene) atMost(writes int, what string) {
	s.t.Helper()
	s.t.Logf("%s cost %d writes", what, len(s.machineWrites()))
	if len(s.machineWrites()) > writes {
		s.t.Errorf("%s should cost at most %d writes:%s", what, writes, s.machineWrites())
	}
	s.ResetCalls()
}

func atOnce(steps ...func() error) []error {
	errs := make([]error, len(steps))
	var running sync.WaitGroup
	for i, step := range steps {
		running.Go(func() { errs[i] = step() })
	}
	running.Wait()
	return errs
}

func TestABurstCostsAFewWrites(t *testing.T) {
	forEachKind(t, azuretest.Spec{Size: "Standard_D16s_v3"}, func(t *testing.T, s *scene, m azuretest.Machine) {
		s.SetBuckets(armsim.AzureBuckets()...)
		_, attaches, detaches := s.burst(32, m)
		s.check(errors.Join(atOnce(attaches...)...))
		s.atMost(4, "32 attaches")
		luns := map[string]bool{}
		for _, entry := range armsim.Objects(s.Read(m.ID), dataDisksPath) {
			luns[fmt.Sprint(entry["lun"])] = true
		}
		same(t, fmt.Sprint("the number of LUNs in ", slices.Sorted(maps.Keys(luns))), len(luns), 32)

		s.check(errors.Join(atOnce(detaches...)...))
		s.atMost(4, "32 detaches")
		same(t, "the disks", s.listed(m), nil)
	})
}

func TestAttachesAndDetachesShareAWriteButNoLUN(t *testing.T) {
	s := newScene(t)
	m := s.AddVM("web")
	disks, attaches, detaches := s.burst(2, m)
	s.attachByHand(disks[0], m, 0)
	s.check(errors.Join(s.together(m, detaches[0], attaches[1])...))
	same(t, "the writes after the first", len(s.machineWrites()[1:]), 1)
	same(t, "the disks", s.listed(m), []string{"d1"})
	same(t, "the LUN", s.attached(disks[1], m), "1")
}

func TestTheCapOfASizeCostsOneRefusal(t *testing.T) {
	forEachKind(t, azuretest.Spec{}, func(t *testing.T, s *scene, m azuretest.Machine) {
		s.Tune(func(b *armsim.Behaviour) { b.OtherCodes = true })
		s.attachByHand(s.theirs("official"), m, 9)
		_, attaches, _ := s.burst(20, m)
		for _, writes := range []int{3, 1} {
			refused := slices.DeleteFunc(s.together(m, attaches...), func(err error) bool { return err == nil })
			same(t, "the refusals", len(refused), 17)
			for _, err := range refused {
				fails(t, err, cloudprovider.ErrExhausted, "Standard_D2s_v3", "no more than 4", "--max-volumes")
			}
			s.atMost(writes, "a lone write and 20 attaches")
		}
	})
}

func TestOneBadDiskFailsNoOther(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]armsim.Fault{
		"refused":     {When: armsim.Before, Status: http.StatusBadRequest, Code: "BadDisk"},
		"missing":     {When: armsim.Before, Status: http.StatusNotFound, Code: "NotFound"},
		"late":        {When: armsim.Late, Code: "AttachDisksToVMFailed"},
		"late undone": {When: armsim.LateUndone, Code: "AttachDisksToVMFailed"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			m := s.AddUniformSet("pool", 1).Machines[0]
			disks, attaches, detaches := s.burst(4, m)
			s.attachByHand(disks[3], m, 5)
			s.failOn(disks[0], fault)
			errs := s.together(m, attaches[0], attaches[1], attaches[2], detaches[3])
			fails(t, errs[0], nil, fault.Code)
			s.check(errors.Join(errs[1:]...))
			same(t, "the disks", slices.Sorted(slices.Values(s.listed(m))), []string{"d1", "d2"})
		})
	}
}

func TestAFailedAttachThatAKillLeftIsWithdrawn(t *testing.T) {
	s := newScene(t)
	m, bad, good := s.AddVM("web"), s.theirs("bad"), s.theirs("good")
	s.failOn(bad, armsim.Fault{When: armsim.Late, Code: "AttachDisksToVMFailed"})
	base := must(arm.Get[machine](t.Context(), s.Client, m.ID))
	draft := base.Draft()
	must(draft.add(must(s.disks.read(t.Context(), bad)), luns, nil))
	_, err := arm.Put(t.Context(), s.Client, m.ID, base, draft, dataDisksPath)
	fails(t, err, nil, "AttachDisksToVMFailed")

	_, err = s.attach(bad, m)
	fails(t, err, nil, "AttachDisksToVMFailed")
	s.attached(good, m)
	same(t, "the disks", s.listed(m), []string{"good"})
}

func TestADiskInUseIsNotWithdrawnFromAFailingMachine(t *testing.T) {
	s := newScene(t)
	m, disk := s.AddVM("web"), s.theirs("data")
	s.attached(disk, m)
	s.check(s.SetState(string(m.ID), "Failed"))
	s.failOn(disk, armsim.Fault{When: armsim.Late, Code: "VMExtensionProvisioningError"})
	_, err := s.attach(disk, m)
	fails(t, err, nil, "VMExtensionProvisioningError")
	same(t, "the holder", s.holder(disk), "web")
}

func TestADetachThatFailsIsRepeatedAndNeverForced(t *testing.T) {
	s := newScene(t)
	m := s.AddVM("web", azuretest.Spec{Size: "Standard_D8s_v3"})
	disks, attaches, detaches := s.burst(8, m)
	s.attached(disks[0], m)
	mend := s.Hook(func(call armsim.Call) (fault armsim.Fault) {
		if slices.ContainsFunc(sentDisks(call), func(entry armsim.Object) bool { return entry["toBeDetached"] == true }) {
			fault = armsim.Fault{When: armsim.Late, Code: "DetachFailed"}
		}
		return fault
	})
	s.ResetCalls()
	for _, err := range s.together(m, append(attaches[1:], detaches[0])...) {
		fails(t, err, nil, "DetachFailed")
	}
	same(t, "the holder", s.holder(disks[0]), "web")
	same(t, "forced writes", len(s.Calls().Where(func(call armsim.Call) bool { return strings.Contains(string(call.Body), "Force") })), 0)
	s.atMost(3, "a lone write, a round and taking it back")

	mend()
	inProgress(t, attaches[0](), "earlier detach")
	s.attached(disks[0], m)
	same(t, "the disks", s.listed(m), []string{"d0"})
}

func TestADiskIsNeverTakenFromAnotherMachine(t *testing.T) {
	s := newScene(t)
	set := s.AddUniformSet("pool", 3).Machines
	plain, shared := s.made(claim("a")), s.made(claim("b", "maxShares", "2"))
	s.attached(plain, set[0])
	s.attached(shared, set[0])
	s.attached(shared, set[1])
	s.Power(set[0], "deallocated")
	s.ResetCalls()
	_, err := s.attach(plain, set[1])
	fails(t, err, nil, "attached to pool_0")
	_, err = s.attach(shared, set[2])
	fails(t, err, nil, "attached to 2 machines")
	s.check(s.detach(plain, set[1]))
	s.WantNoWrites()

	s.check(s.detach(shared, set[1]))
	same(t, "the other holder's disks", s.listed(set[0]), []string{"pvc-a", "pvc-b"})
}

func TestADiskThatCannotSuitCostsNoWrite(t *testing.T) {
	s := newScene(t)
	m := s.AddVM("web", azuretest.Spec{Zones: []string{"1"}})
	distant, foreign := s.made(in(claim("a"), "eastus2-2")), s.made(in(claim("b"), "eastus2-1"))
	s.attached(foreign, m)
	s.Change(arm.ID(foreign), func(body armsim.Object) { body["tags"].(armsim.Object)[clusterUIDTag] = "uid-2" })
	s.ResetCalls()
	for disk, phrase := range map[string]string{
		distant: "is in eastus2-2, and machine web is in eastus2-1", foreign: "another cluster's", distant + "x": "does not exist", "vol-1": "names no managed disk",
	} {
		_, err := s.attach(disk, m)
		fails(t, err, cloudprovider.ErrInvalidRequest, phrase)
	}
	fails(t, s.detach(foreign, m), cloudprovider.ErrInvalidRequest, "another cluster's")
	elsewhere := cloudprovider.VolumeAttachment{VolumeID: distant, ProviderID: "aws:///a/i-1"}
	_, err := s.disks.AttachVolume(t.Context(), elsewhere)
	fails(t, err, cloudprovider.ErrInvalidRequest, "names no Azure machine")
	s.check(errors.Join(s.disks.DetachVolume(t.Context(), elsewhere), s.detach("vol-1", m), s.detach(distant+"x", m)))
	s.WantNoWrites()
}

func TestADiskIsDetachedFromAMachineThatIsGoneOnceItSaysSo(t *testing.T) {
	forEachKind(t, azuretest.Spec{}, func(t *testing.T, s *scene, m azuretest.Machine) {
		disk := s.made(claim("a"))
		s.attached(disk, m)
		s.Tune(func(b *armsim.Behaviour) { b.SlowDiskRelease = true })
		s.DeleteMachine(m)
		s.ResetCalls()
		inProgress(t, s.detach(disk, m), "still names")
		for _, as404 := range []bool{false, true} {
			s.Tune(func(b *armsim.Behaviour) { b.SlowDiskRelease, b.GoneInstanceIs404 = false, as404 })
			s.check(s.detach(disk, m))
			_, err := s.attach(disk, m)
			fails(t, err, nil, "does not exist")
		}
		s.WantNoWrites()
	})
}

// withoutStorage hides the storage profile of every reply.
type withoutStorage struct{ client *http.Client }

func (w withoutStorage) Do(request *http.Request) (*http.Response, error) {
	reply, err := w.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	reply.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(string(body), "storageProfile", "somethingOther")))
	return reply, err
}

func TestAReplyWithoutTheMachinesDisksIsNeverWrittenBack(t *testing.T) {
	s := newScene(t)
	m, disk := s.AddVM("web"), s.theirs("data")
	options := s.ClientOptions()
	options.Transport = withoutStorage{s.HTTPClient()}
	s.use(must(arm.NewClient(s.Credential(), options)))
	s.check(s.SetState(string(m.ID), "Failed"))
	_, err := s.attach(disk, m)
	fails(t, err, nil, "lacks its disks")
	fails(t, s.detach(disk, m), nil, "lacks its disks")
	s.WantNoWrites()
}

func TestAVMWhoseUpdatesHaveNoOperationIsFollowedToo(t *testing.T) {
	s := newScene(t)
	s.Tune(func(b *armsim.Behaviour) { b.BareVMUpdates, b.Polls = true, 2 })
	m, disk := s.AddVM("web"), s.made(claim("a"))
	s.attached(disk, m)
	same(t, "the holder", s.holder(disk), "web")
	s.check(s.detach(disk, m))
	same(t, "the holder", s.holder(disk), "")
}
