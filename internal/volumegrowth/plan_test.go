package volumegrowth

import (
	"cmp"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func bytes(n int64) v1.ResourceList {
	return v1.ResourceList{v1.ResourceStorage: *resource.NewQuantity(n, resource.DecimalSI)}
}

// pair has one byte, and asks for so many.
func pair(source v1.PersistentVolumeSource, requested int64) (*v1.PersistentVolumeClaim, *v1.PersistentVolume) {
	claim := &v1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{UID: "1"},
		Spec:       v1.PersistentVolumeClaimSpec{VolumeName: "disk", Resources: v1.VolumeResourceRequirements{Requests: bytes(requested)}},
		Status:     v1.PersistentVolumeClaimStatus{Phase: v1.ClaimBound, Capacity: bytes(1)},
	}
	return claim, &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "disk"},
		Spec:       v1.PersistentVolumeSpec{PersistentVolumeSource: source, Capacity: bytes(1), ClaimRef: &v1.ObjectReference{UID: "1"}},
	}
}

func TestWhoIsAskedToGrowAVolume(t *testing.T) {
	for resizer, source := range map[string]v1.PersistentVolumeSource{
		"":                      {CSI: &v1.CSIPersistentVolumeSource{Driver: "disks.example.com"}},
		"ebs.csi.aws.com":       {AWSElasticBlockStore: &v1.AWSElasticBlockStoreVolumeSource{}},
		"disk.csi.azure.com":    {AzureDisk: &v1.AzureDiskVolumeSource{}},
		"pd.csi.storage.gke.io": {GCEPersistentDisk: &v1.GCEPersistentDiskVolumeSource{}},
		"pxd.portworx.com":      {PortworxVolume: &v1.PortworxVolumeSource{}},
	} {
		claim, volume := pair(source, 2)
		if p := Decide(claim, volume, metav1.Now()); !p.External || p.Volume != nil || cmp.Or(p.Claim, claim).Annotations[resizerAnnotation] != resizer {
			t.Errorf("%q: %+v", resizer, p)
		}
		volume.Spec.ClaimRef.UID = "another"
		if p := Decide(claim, volume, metav1.Now()); p != (Plan{}) {
			t.Errorf("%q, another claim's: %+v", resizer, p)
		}
		claim, volume = pair(source, 1)
		if p := Decide(claim, volume, metav1.Now()); p != (Plan{}) {
			t.Errorf("%q, large enough: %+v", resizer, p)
		}
	}
}

func flex() v1.PersistentVolumeSource {
	return v1.PersistentVolumeSource{FlexVolume: &v1.FlexPersistentVolumeSource{Driver: "example.com/flex"}}
}

func TestWhatTheKubeletGaveUpOnIsOfferedAgainOnlyForANewSize(t *testing.T) {
	claim, volume := pair(flex(), 2)
	p := Decide(claim, volume, metav1.Now())
	claim, volume = p.Claim, p.Volume
	claim.Status.AllocatedResourceStatuses[v1.ResourceStorage] = v1.PersistentVolumeClaimNodeResizeInfeasible
	if p := Decide(claim, volume, metav1.Now()); p != (Plan{}) {
		t.Errorf("the same size: %+v", p)
	}
	claim.Spec.Resources.Requests = bytes(3)
	if p := Decide(claim, volume, metav1.Now()); p.Claim == nil || !awaitsNode(p.Claim) {
		t.Errorf("a new size: %+v", p)
	}
}

func TestAFlexVolumeReachesItsSizeWhateverComesBetween(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		claim, volume := pair(flex(), 1)
		volume.Spec.VolumeMode = new(rapid.SampledFrom([]v1.PersistentVolumeMode{v1.PersistentVolumeBlock, v1.PersistentVolumeFilesystem}).Draw(t, "mode"))
		oldServer := rapid.Bool().Draw(t, "the server drops the stage")
		sync := func(killed bool) {
			p := Decide(claim, volume, metav1.Now())
			if p.Volume != nil && p.Volume.Spec.Capacity.Storage().Cmp(*volume.Spec.Capacity.Storage()) < 0 {
				t.Fatal("the volume shrinks")
			}
			if volume = cmp.Or(p.Volume, volume); killed {
				return
			}
			if claim = cmp.Or(p.Claim, claim); oldServer {
				claim.Status.AllocatedResources, claim.Status.AllocatedResourceStatuses = nil, nil
			}
			if again := Decide(claim, volume, metav1.Now()); again != (Plan{}) {
				t.Fatalf("there is more to do: %+v", again)
			}
		}
		kubelet := func() {
			if awaitsNode(claim) {
				finish(&claim.Status, *volume.Spec.Capacity.Storage())
			}
		}
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 3), 1, 12).Draw(t, "steps") {
			switch step {
			case 0:
				claim.Spec.Resources.Requests = bytes(claim.Status.Capacity.Storage().Value() + rapid.Int64Range(1, 5).Draw(t, "more"))
			case 1:
				kubelet()
			default:
				sync(step == 2)
			}
		}
		for range 3 {
			sync(false)
			kubelet()
		}
		if wantsMore(claim) || !claim.Status.Capacity.Storage().Equal(*volume.Spec.Capacity.Storage()) || len(volume.Annotations)+len(claim.Status.Conditions) > 0 {
			t.Fatalf("%v\n%v", claim, volume)
		}
	})
}
