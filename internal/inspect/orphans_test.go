package inspect_test

import (
	"context"
	"path"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/inspecttest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/volumetest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// estate is what a cloud holds after some years.
type estate struct{ lostBalancer, lostDisk, liveBalancer, liveDisk string }

// abandon also leaves a retained disk and an installer's, which are nobody's to delete.
func (s *scene) abandon() estate {
	s.AddNode("a")
	s.addClass("deleted", v1.PersistentVolumeReclaimDelete)
	s.addClass("retained", v1.PersistentVolumeReclaimRetain)
	lost, live := s.AddService("lost"), s.AddService("live")
	claims := []*v1.PersistentVolumeClaim{s.addClaim("lost", "deleted"), s.addClaim("retained", "retained"), s.addClaim("live", "deleted")}
	s.settle(s.Serves("lost"), s.Serves("live"), s.hasDisks(3))
	e := estate{"svc-" + string(lost.UID), s.diskOf(claims[0]), "svc-" + string(live.UID), s.diskOf(claims[2])}
	s.DeleteService("lost")
	s.EditService("lost", func(service *v1.Service) { service.Finalizers = nil })
	for _, claim := range claims[:2] {
		s.api.Claims.Delete(claim.Name)
		s.api.Volumes.Edit(volumeOf(claim), func(v *v1.PersistentVolume) { v.Finalizers = nil })
		s.api.Volumes.Delete(volumeOf(claim))
	}
	looptest.Must(s.Cloud.Admin.CreateDisk(s.T.Context(), cloudapi.DiskSpec{Name: "etcd", Zone: clt.Zone, Bytes: 1, Tags: cloudapi.Tags{"tropopause.dev/cluster": cloudtest.ClusterID}}))(s.T)
	return e
}

func (s *scene) holds(balancers, disks int) {
	s.T.Helper()
	s.Check(clt.Same([]int{len(s.Balancers()), len(s.Disks())}, []int{balancers, disks}))
}

func TestOrphansAreListedWithProofAndDeletedOnlyAfterAYes(t *testing.T) {
	s := newScene(t)
	s.says(s.Ask("orphans"), 0, "has no orphans")
	e := s.abandon()
	inspecttest.Same(t, "orphans", s.Orphans(), e.lostBalancer, e.lostDisk)
	table := s.Ask("orphans")
	s.says(table, 2, "default/lost", "tropopause.dev/cluster-uid", "has 2 orphans")
	if strings.Contains(table.Stdout, "unknown") {
		t.Errorf("an age is missing: %s", table)
	}
	for _, answer := range []string{"", "no\n", "y\n"} {
		result, _ := s.Tell(answer, "orphans", "--delete")
		s.says(result, 2, "Delete 2 orphans for good? Type yes", "Nothing was deleted")
	}
	s.holds(2, 4)

	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Fail, Operations: []cloudapi.Operation{cloudapi.OpDeleteDisk}})
	result, _ := s.Tell(" Yes\r\n", "orphans", "--delete")
	s.says(result, 1, "Deleted LoadBalancer "+e.lostBalancer, "Kept Volume "+e.lostDisk, "1 orphan could not be deleted")
	s.Cloud.Heal(t)
	result, _ = s.Tell("", "orphans", "--delete", "--yes", "-o=json")
	s.says(result, 0, `"deleted": true`)
	s.holds(1, 3)
}

// answerer acts while the question is being asked.
type answerer func()

func (a answerer) Read(buffer []byte) (int, error) {
	a()
	return copy(buffer, "yes\n"), nil
}

func TestADiskThatIsWantedByTheTimeOfTheYesIsKept(t *testing.T) {
	s := newScene(t)
	e := s.abandon()
	s.Inspector.Run = func(_ string, args ...string) inspecttest.Result {
		return execute(t, s.Command(), answerer(func() {
			s.api.Volumes.Create(volumetest.Volume("rescued", func(v *v1.PersistentVolume) { v.Spec.CSI.VolumeHandle = e.lostDisk }))
		}), args...)
	}
	result, _ := s.Tell("", "orphans", "--delete")
	s.says(result, 0, "Kept Volume "+e.lostDisk+": the API server shows that it is wanted")
	s.holds(1, 4)
}

func TestATeardownTakesAllThatAClusterOwnedButOnlyOnceItIsGone(t *testing.T) {
	s := newScene(t)
	e := s.abandon()
	uid := string(looptest.Must(s.Client.CoreV1().Namespaces().Get(t.Context(), metav1.NamespaceSystem, metav1.GetOptions{}))(t).UID)
	result, _ := s.Tell("", "orphans", "--teardown="+uid, "--delete", "--yes")
	s.says(result, 1, "is not gone")

	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	inspecttest.Same(t, "another cluster's", s.Orphans("--kubeconfig=", "--teardown=00000000-0000-0000-0000-000000000000"))
	inspecttest.Same(t, "orphans", s.Orphans("--kubeconfig=", "--teardown="+strings.ToUpper(uid)), e.lostBalancer, e.lostDisk, e.liveBalancer, e.liveDisk)
	result, _ = s.Tell("yes\n", "orphans", "--kubeconfig=", "--teardown="+uid, "--delete")
	s.says(result, 2, "Type "+uid, "Nothing was deleted")
	s.holds(2, 4)
	result, _ = s.Tell(uid+"\n", "orphans", "--kubeconfig=", "--teardown="+uid, "--delete")
	s.says(result, 0, "Deleted Volume "+e.liveDisk)
	s.holds(0, 2)
}

func TestAProviderWithNoInventoryProvesNoOrphan(t *testing.T) {
	s := newScene(t)
	s.Wrap = func(p clt.Provider) upstream.Interface { return clt.AsStandard(p) }
	s.says(s.Ask("orphans"), 1, "cannot list what it made")
}

func TestADiskThatIsMarkedAsRetainedByTheTimeOfTheYesIsKept(t *testing.T) {
	s := newScene(t)
	e := s.abandon()
	s.Inspector.Run = func(_ string, args ...string) inspecttest.Result {
		return execute(t, s.Command(), answerer(func() {
			s.Check(s.Cloud.Admin.TagDisk(t.Context(), e.lostDisk, nil, cloudapi.Tags{"tropopause.dev/retained": "true"}))
		}), args...)
	}
	result, _ := s.Tell("", "orphans", "--delete")
	s.says(result, 0, "Kept Volume "+e.lostDisk+": the cloud no longer shows it as an orphan")
	s.holds(1, 4)
}

func TestAnAdministratorDeletesOrphansWithoutTheLoopsAccount(t *testing.T) {
	s := newScene(t)
	s.abandon()
	s.becomeAdmin()
	result, requests := s.Tell("", "orphans", "--delete", "--yes", "--service-account-prefix=uninstalled-")
	s.says(result, 0, "Deleted Volume", "Deleted LoadBalancer")
	for _, r := range requests {
		if strings.HasPrefix(r.Resource, "serviceaccounts") {
			t.Errorf("it made the request %s", r)
		}
	}
}

func TestATeardownDoesNotTakeYesForAClusterWhoseInstancesRun(t *testing.T) {
	s := newScene(t)
	e := s.abandon()
	instance := path.Base(s.Node("a").Spec.ProviderID)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	uid := string(looptest.Must(s.Client.CoreV1().Namespaces().Get(t.Context(), metav1.NamespaceSystem, metav1.GetOptions{}))(t).UID)
	tearDown := func() inspecttest.Result {
		result, _ := s.Tell("", "orphans", "--kubeconfig=", "--teardown="+uid, "--delete", "--yes")
		return result
	}
	s.says(tearDown(), 1, "may not be gone", "1 running instance", s.Node("a").Spec.ProviderID, "leave out --yes")
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Fail, Operations: []cloudapi.Operation{cloudapi.OpListInstances}})
	attachment := cloudapi.Attachment{DiskID: e.liveDisk, InstanceID: instance}
	s.Check(s.Cloud.Admin.AttachDisk(t.Context(), attachment))
	s.says(tearDown(), 1, "may not be gone", "1 disk attached, such as "+e.liveDisk)
	s.Check(s.Cloud.Admin.DetachDisk(t.Context(), e.liveDisk, instance))
	s.Cloud.Heal(t)
	s.holds(2, 4)

	// The instances of a successor are no sign of life.
	if result := s.Ask("orphans", "--teardown=00000000-0000-0000-0000-000000000000"); result.Code != 0 || strings.Contains(result.Stdout, "may not be gone") {
		t.Error(result)
	}
	s.Cloud.SetState(t, cloudapi.Instance{ID: instance}, cloudapi.Terminated)
	s.says(tearDown(), 0, "Deleted Volume")
	s.holds(0, 2)
}

// partial may not list one kind, and would make a repair as it lists the other.
type partial struct {
	clt.Provider
	t *testing.T
}

func (p partial) ListOwned(ctx context.Context, _ string) ([]cloudprovider.Owned, error) {
	if !cloudprovider.Foreseen(ctx, cloudprovider.Resource{}, cloudprovider.Change{}) {
		p.t.Error("the provider was let make a repair")
	}
	cloudprovider.Notify(ctx, cloudprovider.Notice{Message: "disks could not be listed"})
	return nil, nil
}

func TestAKindThatCouldNotBeListedIsNoCleanBill(t *testing.T) {
	s := newScene(t)
	s.Wrap = func(p clt.Provider) upstream.Interface { return partial{p, t} }
	s.says(s.Ask("orphans"), 3, "disks could not be listed", "The list is incomplete")
}
