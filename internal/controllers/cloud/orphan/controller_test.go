package orphan_test

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	loop       = "orphan"
	quickSweep = "--cloud-sweep-period=50ms"
	remove     = "--delete-orphans"
	noGrace    = "--orphan-grace-period=1ns"
)

func TestMain(m *testing.M) { looptest.Main(m) }

// abandonBalancer leaves the balancer of a Service whose finalizer was forced off.
func abandonBalancer(s *clt.Scene) string {
	service := s.AddService("web")
	p := s.Run("service")
	s.Eventually("it serves", s.Serves("web"))
	p.Stop()
	s.DeleteService("web")
	s.EditService("web", func(service *v1.Service) { service.Finalizers = nil })
	return "svc-" + string(service.UID)
}

// addDisk makes one as the provider would for a claim that is gone, less the changes.
func addDisk(t *testing.T, s *clt.Scene, name string, changes cloudapi.Tags) cloudapi.Disk {
	cluster := looptest.Must(s.Client.CoreV1().Namespaces().Get(t.Context(), metav1.NamespaceSystem, metav1.GetOptions{}))(t)
	tags := cloudapi.Tags{
		"tropopause.dev/cluster": cloudtest.ClusterID, "tropopause.dev/cluster-uid": string(cluster.UID), "tropopause.dev/driver": "local.tropopause.dev",
		"tropopause.dev/claim": "default/" + name, "tropopause.dev/claim-uid": "a-uid",
	}
	maps.Copy(tags, changes)
	return looptest.Must(s.Cloud.Admin.CreateDisk(t.Context(), cloudapi.DiskSpec{Name: name, Zone: clt.Zone, Bytes: 1, Tags: tags}))(t)
}

func addVolume(t *testing.T, s *clt.Scene, disk cloudapi.Disk) {
	addVolumeFrom(t, s, disk.Name, v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: "example.com", VolumeHandle: disk.ID}})
}

func addVolumeFrom(t *testing.T, s *clt.Scene, name string, source v1.PersistentVolumeSource) {
	looptest.Must(s.Client.CoreV1().PersistentVolumes().Create(t.Context(), &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1.PersistentVolumeSpec{
			Capacity:               v1.ResourceList{v1.ResourceStorage: resource.MustParse("1")},
			AccessModes:            []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
			PersistentVolumeSource: source,
		},
	}, metav1.CreateOptions{}))(t)
}

func TestOrphansAreReportedAndKeptUntilDeletionIsOnAndTheGraceIsOver(t *testing.T) {
	s := clt.New(t)
	balancer, disk := abandonBalancer(s), addDisk(t, s, "data", nil)
	for _, args := range [][]string{{quickSweep, noGrace}, {quickSweep, remove}} {
		p := s.Run(loop, args...)
		s.AssertEvent(balancer, "OrphanFound", "default/web")
		s.AssertEvent(disk.ID, "OrphanFound", "default/data")
		s.WaitForMetric(p, "tropopause_orphans", 2)
		p.WaitForSyncs(3)
		p.Stop()
		s.Check(clt.Same(len(s.Balancers())+len(s.Disks()), 2))
	}
	p := s.Run(loop, quickSweep, remove, noGrace)
	s.WaitForEvent(balancer, "OrphanDeleted")
	s.WaitForEvent(disk.ID, "OrphanDeleted")
	s.Check(clt.Same(len(s.Balancers())+len(s.Disks()), 0))
	s.WaitForMetric(p, "tropopause_orphans", 0)
}

func TestWhatIsWantedOrNotProvablyOursIsNoOrphan(t *testing.T) {
	s := clt.New(t)
	s.AddService("web")
	addVolume(t, s, addDisk(t, s, "imported", nil))
	addVolumeFrom(t, s, "in-capitals", v1.PersistentVolumeSource{
		CSI: &v1.CSIPersistentVolumeSource{Driver: "example.com", VolumeHandle: strings.ToUpper(addDisk(t, s, "in-capitals", nil).ID)},
	})
	addVolumeFrom(t, s, "in-tree-aws", v1.PersistentVolumeSource{
		AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://zone/" + addDisk(t, s, "in-tree-aws", nil).ID},
	})
	addDisk(t, s, "retained", cloudapi.Tags{"tropopause.dev/retained": "true"})
	addDisk(t, s, "an-installers", cloudapi.Tags{"tropopause.dev/claim-uid": ""})
	addDisk(t, s, "a-namesake-clusters", cloudapi.Tags{"tropopause.dev/cluster-uid": "another"})
	p := s.Run(loop+",service", quickSweep, remove, noGrace)
	s.Eventually("it serves", s.Serves("web"))
	p = s.AssertAtRest(p, 8)
	s.Check(errors.Join(clt.Same(len(s.Disks()), 6), clt.Same(s.Metric(p, "tropopause_orphans"), 0)))
}

func TestAnOwnerThatTheCacheMissesSavesItsResource(t *testing.T) {
	s := clt.New(t)
	p := s.Run(loop, quickSweep, remove, noGrace)
	defer p.HoldWatch("services")()
	defer p.HoldWatch("persistentvolumes")()
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Hang})
	addVolume(t, s, addDisk(t, s, "data", nil))
	s.Cloud.Heal(t)
	s.AddService("web")
	s.Run("service,orphan")
	s.Eventually("both were checked with the API server", func() error {
		asked := map[string]bool{}
		for _, r := range p.Requests() {
			asked[r.Verb+" "+r.Resource] = true
		}
		return clt.Same(asked["get services"] && asked["get persistentvolumeclaims"], true)
	})
	p.WaitForSyncs(6)
	s.Check(clt.Same(len(s.Balancers())+len(s.Disks()), 2))
}

func TestARestartMidwayFinishesTheDeletion(t *testing.T) {
	s := clt.New(t)
	balancer, disk := abandonBalancer(s), addDisk(t, s, "data", nil)
	p := s.Launch(s.Command, func(r looptest.Request) int {
		if r.Verb == "get" && (r.Resource == "persistentvolumeclaims" || r.Resource == "services") {
			// It is not the API server's own, so it proves nothing.
			return http.StatusNotFound
		}
		return 0
	}, s.Args(loop, quickSweep, remove, noGrace)...)
	s.WaitForEvent(disk.ID, "OrphanDeleteFailed")
	s.WaitForEvent(balancer, "OrphanDeleteFailed")
	s.Check(clt.Same(len(s.Balancers())+len(s.Disks()), 2))
	p.Restart()
	s.Eventually("they are deleted", func() error { return clt.Same(len(s.Balancers())+len(s.Disks()), 0) })
}

// partial leaves the balancers out of its lists while hide is set, and counts those lists.
type partial struct {
	clt.Provider
	hide  atomic.Bool
	lists atomic.Int32
}

func (p *partial) ListOwned(ctx context.Context, cluster string) ([]cloudprovider.Owned, error) {
	owned, err := p.Provider.ListOwned(ctx, cluster)
	if !p.hide.Load() {
		return owned, err
	}
	p.lists.Add(1)
	cloudprovider.Notify(ctx, cloudprovider.Notice{Message: "balancers could not be listed"})
	return slices.DeleteFunc(owned, func(r cloudprovider.Owned) bool { return r.Kind == cloudprovider.OwnedLoadBalancer }), err
}

func TestWhatAnIncompleteListHidesIsNeitherForgottenNorDeleted(t *testing.T) {
	s, provider := clt.New(t), &partial{}
	balancer, disk := abandonBalancer(s), addDisk(t, s, "data", nil)
	s.Wrap = func(p clt.Provider) upstream.Interface { provider.Provider = p; return provider }
	awaitLists := func() {
		target := provider.lists.Load() + 4
		s.Eventually("it has listed again", func() error { return clt.Same(min(provider.lists.Load(), target), target) })
	}
	// The deletions fail at first, and so are being retried when the list turns partial.
	p := s.Launch(s.Command, func(r looptest.Request) int {
		if r.Verb == "get" && (r.Resource == "persistentvolumeclaims" || r.Resource == "services") {
			return http.StatusServiceUnavailable
		}
		return 0
	}, s.Args(loop, quickSweep, remove, noGrace)...)
	s.WaitForEvent(balancer, "OrphanDeleteFailed")
	s.WaitForEvent(disk.ID, "OrphanDeleteFailed")
	provider.hide.Store(true)
	awaitLists()
	p.Settle()

	late := addDisk(t, s, "late", nil)
	s.WaitForEvent(late.ID, "OrphanFound")
	p.Intercept(nil)
	s.Eventually("what is listed goes", func() error { return clt.Same(len(s.Disks()), 0) })
	awaitLists()
	s.Check(errors.Join(
		clt.Same(len(s.Balancers()), 1), clt.Same(s.Metric(p, "tropopause_orphans"), 1),
		clt.Same(strings.Count(p.Logs(), "balancers could not be listed"), 1),
	))
	provider.hide.Store(false)
	s.Eventually("a whole list lets the rest go", func() error { return clt.Same(len(s.Balancers())+len(s.Disks()), 0) })
}
