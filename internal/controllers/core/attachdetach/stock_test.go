package attachdetach

import (
	"cmp"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

// arrangeEveryKind returns how many entries in status.volumesAttached the scene calls for.
func arrangeEveryKind(s scene) int {
	s.Nodes.Create(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "unmanaged"}})
	s.Drivers.Create(&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: "files.example.com"}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)}})
	for _, name := range []string{"plain", "elsewhere", "finished"} {
		s.bind(vt.Claim(name))
	}
	s.bind(vt.Claim("shared"), func(pv *v1.PersistentVolume) { pv.Spec.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadWriteMany} })
	s.bind(vt.Claim("files"), func(pv *v1.PersistentVolume) { pv.Spec.CSI.Driver = "files.example.com" })
	s.bind(vt.Claim("ebs"), func(pv *v1.PersistentVolume) {
		pv.Spec.PersistentVolumeSource = v1.PersistentVolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "aws://zone-a/vol-1"}}
	})
	s.bind(vt.Claim("web-a", vt.OwnedBy(s.Pods.Create(vt.Pod("web", "a",
		vt.Ephemeral(), vt.Using("plain"), vt.Using("shared"), vt.Using("files"), vt.Using("ebs"),
		v1.VolumeSource{AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{VolumeID: "vol-2", FSType: "xfs"}},
		v1.VolumeSource{CSI: &v1.CSIVolumeSource{Driver: vt.Driver}},
	)))))
	s.Pods.Create(vt.Pod("peer", "b", vt.Using("shared"), vt.Ephemeral()))
	s.bind(vt.Claim("peer-b"))
	s.Pods.Create(vt.Pod("stray", "unmanaged", vt.Using("elsewhere")))
	s.Pods.Create(vt.Pod("job", "a", vt.Using("finished")))
	s.Pods.EditStatus("job", func(pod *v1.Pod) { pod.Status.Phase = v1.PodSucceeded })
	s.bind(vt.Claim("lun"), onISCSI)
	s.bind(vt.Claim("fc"), func(pv *v1.PersistentVolume) {
		pv.Spec.PersistentVolumeSource = v1.PersistentVolumeSource{FC: &v1.FCVolumeSource{TargetWWNs: []string{"500a0982991b8dc5", "500a0982891b8dc5"}, Lun: new(int32(2))}}
	})
	s.Pods.Create(vt.Pod("san", "b", vt.Using("lun"), vt.Using("fc"),
		v1.VolumeSource{ISCSI: &v1.ISCSIVolumeSource{TargetPortal: "127.0.0.2", Portals: []string{"127.0.0.3"}, IQN: testIQN}},
		v1.VolumeSource{FC: &v1.FCVolumeSource{WWIDs: []string{"3600508b400105e21", "3600508b400105e22"}}},
	))
	return 10
}

type outcome struct {
	Attachments map[string]storagev1.VolumeAttachmentSpec
	Reported    map[string][]v1.AttachedVolume
}

func (s scene) outcome() outcome {
	o := outcome{map[string]storagev1.VolumeAttachmentSpec{}, map[string][]v1.AttachedVolume{}}
	for _, a := range s.attachments() {
		o.Attachments[a.Name] = a.Spec
	}
	for _, node := range []string{"a", "b", "unmanaged"} {
		o.Reported[node] = slices.SortedFunc(slices.Values(s.Nodes.Get(node).Status.VolumesAttached), func(a, b v1.AttachedVolume) int { return cmp.Compare(a.Name, b.Name) })
	}
	return o
}

func TestEveryKindOfVolumeIsAttachedAsByTheStockLoop(t *testing.T) {
	attachAll := func(s scene, count int) {
		s.Eventually("all are attached and reported", vt.Equal(func() int {
			s.confirmAttachments()
			o := s.outcome()
			return len(o.Reported["a"]) + len(o.Reported["b"])
		}, count))
		s.WaitForEvent("web", "SuccessfulAttachVolume")
	}
	var stock outcome
	t.Run("stock, and then ours writes nothing", func(t *testing.T) {
		s := newScene(t, looptest.New(t), "a", "b")
		count := arrangeEveryKind(s)
		stop := s.StartStock(Controller().Name)
		attachAll(s, count)
		stop()
		stock = s.outcome()
		s.assertNoWrites(s.start())
	})
	s := newScene(t, looptest.New(t), "a", "b")
	count := arrangeEveryKind(s)
	p := s.Start(looptest.Only(Controller), "--attach-detach-reconcile-sync-period=1s")
	attachAll(s, count)
	p.AssertAtRest(1)
	if err := vt.Equal(s.outcome, stock)(); err != nil {
		t.Error(err)
	}
}
