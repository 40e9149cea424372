package disks

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

func in(request cloudprovider.VolumeRequest, zones ...string) cloudprovider.VolumeRequest {
	request.Zones = zones
	return request
}

func TestTheCreatingCallMarksTheDiskAndALaterOneFindsItAsItIs(t *testing.T) {
	s := newScene(t)
	want := &cloudprovider.Volume{
		ID: string(arm.Group(s.Subscription, "sim-rg").Compute("disks", "pvc-a")), Bytes: 10 * gib, Region: "eastus2", Zones: []string{"eastus2-2"},
	}
	same(t, "the disk", must(s.create(in(claim("a", "tags", "team=web"), "eastus2-2", "eastus2-1"))), want)
	same(t, "the tags that were sent", bodyOf(s.Calls().Writes()[0])["tags"], any(armsim.Object{
		"team": "web", "tropopause.dev-driver": "disk.tropopause.dev", "tropopause.dev-cluster": "prod", "tropopause.dev-cluster-uid": "uid-1",
		"tropopause.dev-volume": "pvc-a", "tropopause.dev-claim-uid": "uid-a", "kubernetes.io-created-for-pv-name": "pvc-a",
		"kubernetes.io-created-for-pvc-name": "a", "kubernetes.io-created-for-pvc-namespace": "shop",
	}))

	s.restart()
	s.ResetCalls()
	for _, again := range []cloudprovider.VolumeRequest{claim("a"), in(claim("a", "skuName", "nonsense"), "0"), claim("a", "resourceGroup", "missing")} {
		same(t, "the disk", must(s.create(again)), want)
	}
	s.WantNoWrites()
}

func TestEverySKUIsMadeAndAttachedWhereItsNodeIs(t *testing.T) {
	s := newScene(t)
	m := s.AddVM("web", azuretest.Spec{Zones: []string{"3"}, Size: "Standard_D8s_v3"})
	for _, name := range skuNames() {
		volume := must(s.create(in(claim(name, "skuName", name), "eastus2-3")))
		want := []string{"eastus2-3"}
		if strings.HasSuffix(name, "_ZRS") {
			want = nil
		}
		same(t, name, volume.Zones, want)
		s.attached(volume.ID, m)
	}
	same(t, "the disks", len(s.listed(m)), 7)
}

func TestADiskWithNoZoneSuitsEveryFaultDomain(t *testing.T) {
	s := newScene(t)
	same(t, "the zones", must(s.create(in(claim("a"), "7", "1"))).Zones, []string{"0", "1", "2", "3", "4", "7"})
	same(t, "the zones without labels", must(s.create(claim("b"))).Zones, nil)
}

func TestADiskThatItsClassPutElsewhereIsFoundAndListedWithoutTheClass(t *testing.T) {
	s := newScene(t)
	s.AddGroup("Data")
	s.SetPageSize(1)
	before := s.Snapshot()
	ids := []string{s.made(claim("a", "resourceGroup", "DATA")), s.made(claim("b", "diskName", "Chosen"))}
	same(t, "the group", arm.ID(ids[0]).NameOf("resourceGroups"), "data")

	s.restart()
	same(t, "the disks that are found", []string{s.made(claim("a")), s.made(claim("b", "diskName", "other"))}, ids)
	s.restart()
	same(t, "the disks that are listed", s.owned(), ids)
	s.check(errors.Join(s.delete(ids[0]), s.delete(ids[1])))
	s.WantUnchanged(before)
	same(t, "what is remembered", len(s.disks.places.byName), 0)
}

func TestARoleOnGroupsAloneListsThoseThatHaveBeenUsed(t *testing.T) {
	s := newScene(t)
	s.AddGroup("data")
	s.Hook(func(call armsim.Call) (fault armsim.Fault) {
		if !call.Poll && arm.ID(call.Path).NameOf("resourceGroups") == "" {
			fault = armsim.Fault{When: armsim.Before, Status: http.StatusForbidden, Code: "AuthorizationFailed"}
		}
		return fault
	})
	usual, stray := s.made(claim("a")), s.made(claim("b", "resourceGroup", "data"))
	same(t, "the disks", s.owned(), []string{usual, stray})
	same(t, "the disk without its class", s.made(claim("b")), stray)

	s.restart()
	same(t, "the disks after a restart", s.owned(), []string{usual})
	s.attached(stray, s.AddVM("web"))
	same(t, "the disks after a use", s.owned(), []string{usual, stray})

	s.Allow()
	if _, err := s.disks.ListOwnedVolumes(t.Context()); !arm.Denied(err) {
		t.Errorf("with no role, the list gives %v", err)
	}
}

func TestManyClaimsCostOneListAndOneWriteEach(t *testing.T) {
	s := newScene(t)
	var running sync.WaitGroup
	for i := range 30 {
		running.Go(func() { must(s.create(claim(fmt.Sprint(i)))) })
	}
	running.Wait()
	same(t, "writes and reads", []int{len(s.Calls().Writes()), len(s.Calls().Reads())}, []int{30, 1 + 2*30})
}

func TestANameThatIsTakenIsNeverOverwritten(t *testing.T) {
	s := newScene(t)
	s.theirs("pvc-a")
	_, err := s.create(claim("a"))
	fails(t, err, cloudprovider.ErrInvalidRequest, "is taken")
	s.WantNoWrites()

	release := make(chan struct{})
	arrived, first := s.Once(http.MethodPut, "disks", armsim.Fault{When: armsim.Hang, Until: release}), make(chan error)
	go func() { _, err := s.create(claim("b", "diskName", "one")); first <- err }()
	<-arrived
	_, err = s.create(claim("c", "diskName", "One"))
	inProgress(t, err, "is being made")
	close(release)
	<-first
	s.made(claim("b", "diskName", "one"))
	_, err = s.create(claim("c", "diskName", "One"))
	fails(t, err, cloudprovider.ErrInvalidRequest, "is taken", volumeNamePlaceholder)
}

func TestAnErrorIsFinalOnlyIfNoDiskIsLeft(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault armsim.Fault
		kind  error
		left  int
	}{
		"refused":          {armsim.Fault{When: armsim.Before, Status: 400, Code: "InvalidParameter"}, cloudprovider.ErrInvalidRequest, 0},
		"against a policy": {armsim.Fault{When: armsim.Before, Status: 403, Code: "RequestDisallowedByPolicy"}, cloudprovider.ErrInvalidRequest, 0},
		"over a quota":     {armsim.Fault{When: armsim.Before, Status: 409, Code: "OperationNotAllowed", Message: "It exceeds the Quota."}, cloudprovider.ErrExhausted, 0},
		"failed late":      {armsim.Fault{When: armsim.Late, Code: "InternalDiskManagementError"}, cloudprovider.ErrExhausted, 0},
		"a bad key":        {armsim.Fault{When: armsim.Late, Code: "KeyVaultAccessForbidden"}, cloudprovider.ErrInvalidRequest, 0},
		"no answer":        {armsim.Fault{When: armsim.After, Status: 507, Code: "Lost"}, nil, 1},
		"throttled":        {armsim.Fault{When: armsim.Before, Status: 429, Code: "SubscriptionRequestsThrottled"}, nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.Once(http.MethodPut, "disks", c.fault)
			_, err := s.create(claim("a"))
			fails(t, err, c.kind, c.fault.Code)
			same(t, "the disks left", len(s.Names(s.Group.Compute("disks"))), c.left)
			s.Settle()
			s.made(claim("a"))
		})
	}
}

func TestARefusalThatHidesAnAcceptedCallIsNotFinal(t *testing.T) {
	s := newScene(t)
	s.Tune(func(b *armsim.Behaviour) { b.Unattended = time.Hour })
	s.Once(http.MethodPut, "disks", armsim.Fault{When: armsim.After})
	s.Once(http.MethodPut, "disks", armsim.Fault{When: armsim.Before, Status: http.StatusConflict, Code: "Conflict"})
	_, err := s.create(claim("a"))
	inProgress(t, err, "disk pvc-a is ")
	s.Settle()
	s.made(claim("a"))
}

func TestAFailedDiskThatCannotBeDeletedIsNotFinal(t *testing.T) {
	s := newScene(t)
	s.Once(http.MethodPut, "disks", armsim.Fault{When: armsim.Late, Code: "InvalidParameter"})
	s.Once(http.MethodDelete, "disks", armsim.Fault{When: armsim.Before, Status: http.StatusConflict, Code: "ScopeLocked"})
	_, err := s.create(claim("a"))
	fails(t, err, nil, "InvalidParameter", "ScopeLocked")
	same(t, "the state of its successor", armsim.Text(s.Get(s.made(claim("a"))), "properties.provisioningState"), "Succeeded")
}

func TestAFailedDiskThatMayHoldDataIsKept(t *testing.T) {
	s := newScene(t)
	used, retained := s.made(claim("a")), s.made(claim("b"))
	s.Change(arm.ID(used), func(body armsim.Object) {
		armsim.Set(body, "properties.LastOwnershipUpdateTime", "2001-02-03T04:05:06Z")
	})
	s.check(s.disks.RetainVolume(t.Context(), testCluster.name, retained))
	s.check(errors.Join(s.SetState(used, "Failed"), s.SetState(retained, "Failed")))
	s.ResetCalls()
	same(t, "the disks", []string{s.made(claim("a")), s.made(claim("b"))}, []string{used, retained})
	s.WantNoWrites()
}

func TestAZoneWithoutRoomIsPassedOver(t *testing.T) {
	s := newScene(t)
	s.Once(http.MethodPut, "disks", armsim.Fault{When: armsim.Before, Status: http.StatusConflict, Code: "SkuNotAvailable"})
	s.Once(http.MethodPut, "disks", armsim.Fault{When: armsim.Late, Code: "ZonalAllocationFailed"})
	same(t, "the zones", must(s.create(in(claim("a"), "eastus2-1", "eastus2-2", "eastus2-3"))).Zones, []string{"eastus2-3"})
}

func TestAMissingGroupIsFinalOnlyIfTheClassNamesIt(t *testing.T) {
	s := newScene(t)
	_, err := s.create(claim("a", "resourceGroup", "missing"))
	fails(t, err, cloudprovider.ErrInvalidRequest, "parameter resourceGroup", "ResourceGroupNotFound")
	s.Settings.ResourceGroup = "mistyped"
	s.restart()
	_, err = s.create(claim("a"))
	fails(t, err, nil, "ResourceGroupNotFound")
	s.WantNoWrites()
}

func TestOnlyAnUnattachedDiskWithOurMarksIsDeleted(t *testing.T) {
	s := newScene(t)
	retag := func(name, key string, value any) string {
		disk := s.made(claim(name))
		s.Change(arm.ID(disk), func(body armsim.Object) {
			if body["tags"].(armsim.Object)[key] = value; value == nil {
				delete(body["tags"].(armsim.Object), key)
			}
		})
		return disk
	}
	ours, m := s.made(claim("ours")), s.AddVM("web")
	s.attached(ours, m)
	copied := s.Seed(s.Group.Compute("disks", "backup"), armsim.Object{
		"tags": s.Get(ours)["tags"], "properties": armsim.Object{"creationData": armsim.Object{"createOption": "Copy", "sourceResourceId": ours}},
	})
	untagged, foreign, otherDriver := s.theirs("etcd"), retag("foreign", clusterUIDTag, "uid-2"), retag("official", driverTag, nil)
	withoutUID := retag("older", clusterUIDTag, nil)
	s.ResetCalls()

	fails(t, s.delete(ours), nil, "is attached to web")
	fails(t, s.delete(foreign), cloudprovider.ErrInvalidRequest, "another cluster's", clusterUIDTag)
	for _, disk := range []string{untagged, otherDriver, string(copied)} {
		fails(t, s.delete(disk), cloudprovider.ErrInvalidRequest, "lacks the tags", "Retain")
	}
	fails(t, s.disks.DeleteVolume(t.Context(), "staging", withoutUID), cloudprovider.ErrInvalidRequest, "lacks the tags")
	for _, handle := range []string{"vol-1", string(m.ID), ours + "/../etcd", ours + "?x=y"} {
		fails(t, s.delete(handle), cloudprovider.ErrInvalidRequest, "names no managed disk")
	}
	for _, disk := range []string{untagged, foreign, "vol-1"} {
		s.check(s.disks.RetainVolume(t.Context(), testCluster.name, disk))
	}
	same(t, "the disks that are listed", s.owned(), []string{ours})
	s.disks.SetClusterUID("")
	fails(t, s.delete(foreign), nil, "kube-system")
	s.WantNoWrites()

	s.restart()
	s.check(s.detach(ours, m))
	s.check(errors.Join(s.delete(strings.ToUpper(ours)), s.delete(ours), s.delete(withoutUID)))
	same(t, "the disks left", s.Names(s.Group.Compute("disks")), []string{"backup", "etcd", "pvc-foreign", "pvc-official"})
}

func TestNeitherAnErrorNorAnEmptyReplyIsTakenForADeletion(t *testing.T) {
	s := newScene(t)
	disk := s.made(claim("a"))
	s.Once(http.MethodGet, "disks", armsim.Fault{When: armsim.Before, Status: http.StatusNotFound, Code: "SubscriptionNotFound"})
	fails(t, s.delete(disk), nil, "SubscriptionNotFound")
	s.Once(http.MethodDelete, "disks", armsim.Fault{When: armsim.Before, Status: http.StatusNotFound, Code: "NotFound"})
	inProgress(t, s.delete(disk), "is being deleted")
}

func TestTheInventoryTellsOwnerHolderAndRetention(t *testing.T) {
	s := newScene(t)
	m, disk := s.AddUniformSet("pool", 4).Machines[3], s.made(claim("a", "tags", "team=web"))
	s.attached(disk, m)
	s.ResetCalls()
	for range 2 {
		s.check(s.disks.RetainVolume(t.Context(), testCluster.name, disk))
	}
	same(t, "the writes", len(s.Calls().Writes()), 1)
	same(t, "the class's tag", armsim.Text(s.Get(disk), "tags.team"), "web")
	same(t, "the inventory", must(s.disks.ListOwnedVolumes(t.Context())), []cloudprovider.Owned{{
		Kind: cloudprovider.OwnedVolume, ID: disk, Owner: types.NamespacedName{Namespace: "shop", Name: "a"}, OwnerUID: "uid-a",
		Retained: true, AttachedTo: []string{m.ProviderID()},
		Proof:   "the tags tropopause.dev-cluster-uid, tropopause.dev-driver and tropopause.dev-claim-uid",
		Created: must(time.Parse(time.RFC3339, armsim.Text(s.Get(disk), "properties.timeCreated"))),
	}})
}
