package volume_test

import (
	"errors"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
)

const (
	loop       = "volume"
	driver     = "local.tropopause.dev"
	quickSweep = "--cloud-sweep-period=100ms"
)

func TestMain(m *testing.M) {
	// The tests play the core manager, so nothing would remove these finalizers.
	looptest.Main(m, "--disable-admission-plugins=StorageObjectInUseProtection")
}

// scene has one class and one claim, both named data, and one attachment.
type scene struct {
	*clt.Scene
	t      *testing.T
	volume string
}

func newScene(t *testing.T) *scene { return sceneIn(t, looptest.New(t)) }

func sceneIn(t *testing.T, env *looptest.Env) *scene { return &scene{Scene: clt.In(t, env), t: t} }

func (s *scene) addClass(changes ...func(*storagev1.StorageClass)) {
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Provisioner: driver}
	for _, change := range changes {
		change(class)
	}
	looptest.Must(s.Client.StorageV1().StorageClasses().Create(s.t.Context(), class, metav1.CreateOptions{}))(s.t)
}

func waitForConsumer(class *storagev1.StorageClass) {
	class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
}

// addClaim makes the claim as the binder hands it over.
func (s *scene) addClaim(changes ...func(*v1.PersistentVolumeClaim)) {
	claim := &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "data", Annotations: map[string]string{volumehelpers.AnnStorageProvisioner: driver}},
		Spec: v1.PersistentVolumeClaimSpec{
			StorageClassName: new("data"),
			AccessModes:      []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
			Resources:        v1.VolumeResourceRequirements{Requests: v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}
	for _, change := range changes {
		change(claim)
	}
	s.volume = "pvc-" + string(looptest.Must(s.claims().Create(s.t.Context(), claim, metav1.CreateOptions{}))(s.t).UID)
}

func selecting(node string) func(*v1.PersistentVolumeClaim) {
	return func(claim *v1.PersistentVolumeClaim) { claim.Annotations[volumehelpers.AnnSelectedNode] = node }
}

func (s *scene) claims() corev1client.PersistentVolumeClaimInterface {
	return s.Client.CoreV1().PersistentVolumeClaims(metav1.NamespaceDefault)
}

func (s *scene) claim() *v1.PersistentVolumeClaim {
	return looptest.Must(clt.OrNil(s.claims().Get(s.t.Context(), "data", metav1.GetOptions{})))(s.t)
}

func (s *scene) pv() *v1.PersistentVolume {
	return looptest.Must(clt.OrNil(s.Client.CoreV1().PersistentVolumes().Get(s.t.Context(), s.volume, metav1.GetOptions{})))(s.t)
}

func (s *scene) attachment() *storagev1.VolumeAttachment {
	return looptest.Must(clt.OrNil(s.Client.StorageV1().VolumeAttachments().Get(s.t.Context(), "va", metav1.GetOptions{})))(s.t)
}

func (s *scene) patchClaim(body string) {
	looptest.Must(s.claims().Patch(s.t.Context(), "data", types.MergePatchType, []byte(body), metav1.PatchOptions{}))(s.t)
}

func (s *scene) patchPV(body string, subresources ...string) {
	looptest.Must(s.Client.CoreV1().PersistentVolumes().Patch(s.t.Context(), s.volume, types.MergePatchType, []byte(body), metav1.PatchOptions{}, subresources...))(s.t)
}

func (s *scene) provisioned() error {
	disks, volume := s.Disks(), s.pv()
	if len(disks) != 1 || volume == nil {
		return fmt.Errorf("there are %d disks, and the volume is %v", len(disks), volume)
	}
	return errors.Join(clt.Same(volume.Spec.CSI.VolumeHandle, disks[0].ID), clt.Same(s.claim().Finalizers, nil))
}

// provision leaves a bound volume and Node a, and returns the running manager.
func (s *scene) provision(args ...string) (*looptest.Process, cloudapi.Instance) {
	instance := s.AddNode("a")
	s.addClass()
	s.addClaim()
	p := s.Run(loop, args...)
	s.Eventually("it is provisioned", s.provisioned)
	s.patchClaim(fmt.Sprintf(`{"spec":{"volumeName":%q}}`, s.volume))
	s.patchPV(`{"status":{"phase":"Bound"}}`, "status")
	return p, instance
}

// addTwin makes a second volume for the disk.
func (s *scene) addTwin(driver string) {
	twin := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "twin"}, Spec: s.pv().Spec}
	twin.Spec.ClaimRef, twin.Spec.CSI.Driver = nil, driver
	looptest.Must(s.Client.CoreV1().PersistentVolumes().Create(s.t.Context(), twin, metav1.CreateOptions{}))(s.t)
}

func (s *scene) deleteClaim() {
	s.Check(s.claims().Delete(s.t.Context(), "data", metav1.DeleteOptions{}))
}

func (s *scene) deletePV() {
	s.Check(s.Client.CoreV1().PersistentVolumes().Delete(s.t.Context(), s.volume, metav1.DeleteOptions{}))
}

func (s *scene) release() {
	s.deleteClaim()
	s.patchPV(`{"status":{"phase":"Released"}}`, "status")
}

func (s *scene) nothingLeft() error {
	return errors.Join(clt.Same(s.Disks(), nil), clt.Same(s.pv(), nil), clt.Same(s.claim(), nil))
}

func (s *scene) askToAttach(node string) {
	looptest.Must(s.Client.StorageV1().VolumeAttachments().Create(s.t.Context(), &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "va"},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &s.volume}},
	}, metav1.CreateOptions{}))(s.t)
}

func (s *scene) askToDetach() {
	s.Check(s.Client.StorageV1().VolumeAttachments().Delete(s.t.Context(), "va", metav1.DeleteOptions{}))
}

func (s *scene) attachedTo(instance cloudapi.Instance) func() error {
	return func() error {
		disk, attachment := s.Disks()[0], s.attachment()
		return errors.Join(
			clt.Same(disk.AttachedTo, instance.ID),
			clt.Same(attachment.Status, storagev1.VolumeAttachmentStatus{Attached: true, AttachmentMetadata: map[string]string{"file": disk.File}}),
			clt.Same(attachment.Finalizers, []string{"external-attacher/local-tropopause-dev"}))
	}
}

func (s *scene) detached() error {
	return errors.Join(clt.Same(s.Disks()[0].AttachedTo, ""), clt.Same(s.attachment(), nil))
}

func (s *scene) mount(node string) {
	s.EditNodeStatus(node, func(n *v1.Node) {
		n.Status.VolumesInUse = []v1.UniqueVolumeName{v1.UniqueVolumeName("kubernetes.io/csi/" + driver + "^" + s.Disks()[0].ID)}
	})
}
