package disks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/volumetest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestMain(m *testing.M) {
	// The tests play the core manager, so nothing would remove these finalizers.
	looptest.Main(m, "--disable-admission-plugins=StorageObjectInUseProtection")
}

// provider has disks, and nothing else.
type provider struct{ *Disks }

func (provider) Initialize(upstream.ControllerClientBuilder, <-chan struct{}) {}
func (provider) LoadBalancer() (upstream.LoadBalancer, bool)                  { return nil, false }
func (provider) Instances() (upstream.Instances, bool)                        { return nil, false }
func (provider) InstancesV2() (upstream.InstancesV2, bool)                    { return nil, false }
func (provider) Zones() (upstream.Zones, bool)                                { return nil, false }
func (provider) Clusters() (upstream.Clusters, bool)                          { return nil, false }
func (provider) Routes() (upstream.Routes, bool)                              { return nil, false }
func (provider) ProviderName() string                                         { return "azure" }
func (provider) HasClusterID() bool                                           { return true }
func (provider) SafeForConcurrentCalls()                                      {}
func (p provider) SetClusterUID(uid types.UID)                                { p.Disks.SetClusterUID(string(uid)) }

func (p provider) ListOwned(ctx context.Context, _ string) ([]cloudprovider.Owned, error) {
	return p.ListOwnedVolumes(ctx)
}

// loopScene is a scene with an API server and the volume loop.
type loopScene struct {
	*scene
	api *volumetest.Cluster
}

func newLoopScene(t *testing.T) loopScene {
	return loopScene{sceneIn(t, azuretest.Start(t)), volumetest.In(t, looptest.New(t))}
}

func (s loopScene) run(args ...string) *looptest.Process {
	return s.api.Start(func() *cobra.Command {
		disks := New(s.NewClient(), s.Settings)
		return ccm.NewCommand(ccm.Provider{Name: "azure", New: func(io.Reader) (upstream.Interface, error) { return provider{disks}, nil }})
	}, append([]string{"--cloud-provider=azure", "--controllers=volume"}, args...)...)
}

func (s loopScene) addClass(name string, parameters map[string]string) {
	s.api.Classes.Create(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: Driver, Parameters: parameters})
}

// provision hands over a claim, as the binder and the scheduler do, and returns its volume.
func (s loopScene) provision(name, class, node string) *v1.PersistentVolume {
	volume := "pvc-" + string(s.api.Claims.Create(volumetest.Claim(name, func(claim *v1.PersistentVolumeClaim) {
		claim.Spec.StorageClassName = &class
		claim.Annotations = map[string]string{volumehelpers.AnnStorageProvisioner: Driver, volumehelpers.AnnSelectedNode: node}
	})).UID)
	s.api.Eventually(name+" has a volume", func() error {
		_, err := s.api.Client.CoreV1().PersistentVolumes().Get(s.t.Context(), volume, metav1.GetOptions{})
		return err
	})
	return s.api.Volumes.Get(volume)
}

func (s loopScene) askToAttach(driver, volume, node string) {
	s.api.Attachments.Create(&storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: volume},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume}},
	})
}

func (s loopScene) waitForLUN(volume, lun string) {
	s.t.Helper()
	s.api.Eventually("it is attached", volumetest.Equal(func() storagev1.VolumeAttachmentStatus { return s.api.Attachments.Get(volume).Status },
		storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: map[string]string{"LUN": lun}}))
}

func (s loopScene) release(volume *v1.PersistentVolume) {
	s.api.Claims.Delete(volume.Spec.ClaimRef.Name)
	s.api.Volumes.EditStatus(volume.Name, func(v *v1.PersistentVolume) { v.Status.Phase = v1.VolumeReleased })
}

func TestEachDiskIsMadeWhereItsNodeCanAttachItAndItsAffinityMatchesRealLabels(t *testing.T) {
	s := newLoopScene(t)
	nodes := azuretest.Nodes(
		s.AddVM("control", azuretest.Spec{Zones: []string{"1"}}), s.AddUniformSet("zonal", 1, azuretest.Spec{Zones: []string{"2"}}).Machines[0],
		s.AddVM("plain", azuretest.Spec{FaultDomain: 2}), s.AddUniformSet("spread", 5).Machines[4])
	nodes[0].Spec.Taints = []v1.Taint{{Key: "node-role.kubernetes.io/control-plane", Effect: v1.TaintEffectNoSchedule}}
	for _, node := range nodes {
		s.api.Nodes.Create(node)
	}
	s.addClass("local", nil)
	s.addClass("everywhere", map[string]string{"skuname": "premium_zrs"})
	before := s.Snapshot()
	p := s.run("--cloud-sweep-period=100ms")

	var volumes []*v1.PersistentVolume
	for i, c := range []struct{ class, node, zone, lun, admitted string }{
		{"local", "zonal000000", "2", "0", "zonal000000"},
		{"local", "plain", "", "0", "plain spread000004"},
		{"local", "spread000004", "", "0", "plain spread000004"},
		{"everywhere", "zonal000000", "", "1", "control zonal000000 plain spread000004"},
	} {
		volume := s.provision(fmt.Sprint("data-", i), c.class, c.node)
		same(t, "the disk's zone", armsim.Text(s.Get(volume.Spec.CSI.VolumeHandle), "zones.0"), c.zone)
		var admitted []string
		for _, node := range nodes {
			if volumehelpers.CheckNodeAffinity(volume, node.Labels) == nil {
				admitted = append(admitted, node.Name)
			}
		}
		same(t, "the Nodes that the affinity admits", strings.Join(admitted, " "), c.admitted)
		s.askToAttach(Driver, volume.Name, c.node)
		s.waitForLUN(volume.Name, c.lun)
		volumes = append(volumes, volume)
	}

	p.Settle()
	s.ResetCalls()
	p.AssertAtRest(2)
	s.WantNoWrites()

	for _, volume := range volumes {
		s.api.Attachments.Delete(volume.Name)
		s.release(volume)
	}
	for _, volume := range volumes {
		s.api.Eventually("the volume is gone", s.api.Volumes.Gone(volume.Name))
	}
	s.WantUnchanged(before)
}

func TestALUNThatIsOnRecordIsNotGivenAwayAndADetachedDiskComesBack(t *testing.T) {
	s := newLoopScene(t)
	m := s.AddVM("web")
	s.api.Nodes.Create(m.Node())
	s.addClass("data", nil)
	s.askToAttach("disk.csi.azure.com", "detached-by-hand", m.Name)
	s.api.Attachments.EditStatus("detached-by-hand", func(a *storagev1.VolumeAttachment) {
		a.Status = storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: map[string]string{"LUN": "0"}}
	})
	s.run("--cloud-sweep-period=100ms")
	volume := s.provision("data", "data", m.Name)
	s.askToAttach(Driver, volume.Name, m.Name)
	s.waitForLUN(volume.Name, "1")

	s.Seed(m.ID, `{"properties":{"storageProfile":{"dataDisks":[]}}}`)
	s.api.Eventually("it is back", func() error {
		return errors.Join(clt.Same(s.holder(volume.Spec.CSI.VolumeHandle), "web"),
			clt.Same(fmt.Sprint(armsim.At(s.Read(m.ID), dataDisksPath+".0.lun")), "1"))
	})
}

func TestADiskThatAnotherVolumeNamesInOtherLetterCaseIsKept(t *testing.T) {
	s := newLoopScene(t)
	s.api.Nodes.Create(s.AddVM("web").Node())
	s.addClass("data", nil)
	s.run()
	volume := s.provision("data", "data", "web")
	s.api.Volumes.Create(volumetest.Volume("by-hand", func(v *v1.PersistentVolume) {
		v.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: Driver, VolumeHandle: strings.ToUpper(volume.Spec.CSI.VolumeHandle)}
	}))
	s.release(volume)
	if event := s.api.WaitForEvent(volume.Name, "VolumeFailedDelete"); !strings.Contains(event.Message, "by-hand") || s.Get(volume.Spec.CSI.VolumeHandle) == nil {
		t.Errorf("the disk should be kept for the other volume: %s", event.Message)
	}
}
