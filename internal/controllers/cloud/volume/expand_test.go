package volume_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const preResize = "volume.alpha.kubernetes.io/pre-resize-capacity"

// sizes is all that an expansion changes.
type sizes struct {
	File, Volume, PreResize, Allocated, Claim string
	Stage                                     v1.ClaimResourceStatus
	Conditions                                []string
}

func (s *scene) has(want sizes) func() error {
	return func() error {
		status, volume := s.claim().Status, s.pv()
		file := looptest.Must(os.Stat(filepath.Join(s.Cloud.Dir, s.Disks()[0].File)))(s.t)
		got := sizes{
			File: resource.NewQuantity(file.Size(), resource.BinarySI).String(), Volume: volume.Spec.Capacity.Storage().String(),
			PreResize: volume.Annotations[preResize], Allocated: status.AllocatedResources.Storage().String(),
			Claim: status.Capacity.Storage().String(), Stage: status.AllocatedResourceStatuses[v1.ResourceStorage],
		}
		for _, condition := range status.Conditions {
			got.Conditions = append(got.Conditions, string(condition.Type))
		}
		slices.Sort(got.Conditions)
		return clt.Same(got, want)
	}
}

func awaitingNode(from, to string) sizes {
	return sizes{File: to, Volume: to, PreResize: from, Allocated: to, Claim: from, Stage: "NodeResizePending", Conditions: []string{"FileSystemResizePending"}}
}

func grownTo(size string) sizes { return sizes{File: size, Volume: size, Allocated: size, Claim: size} }

func notGrown(allocated string, stage v1.ClaimResourceStatus, conditions ...string) sizes {
	return sizes{File: "1Gi", Volume: "1Gi", Allocated: allocated, Claim: "1Gi", Stage: stage, Conditions: conditions}
}

// expandable leaves a bound claim of 1Gi, with a volume that an admin made, and no manager.
func (s *scene) expandable(mode v1.PersistentVolumeMode) {
	s.addClass(func(class *storagev1.StorageClass) { class.AllowVolumeExpansion = new(true) })
	s.addClaim(func(claim *v1.PersistentVolumeClaim) { claim.Spec.VolumeMode, claim.Spec.VolumeName = &mode, "made" })
	s.volume = "made"
	claim := s.claim()
	disk := looptest.Must(s.Cloud.Admin.CreateDisk(s.t.Context(), cloudapi.DiskSpec{Name: "made", Zone: "zone-a", Bytes: 1 << 30}))(s.t)
	looptest.Must(s.Client.CoreV1().PersistentVolumes().Create(s.t.Context(), &v1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: s.volume},
		Spec: v1.PersistentVolumeSpec{
			Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, VolumeMode: &mode,
			ClaimRef:               &v1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource: v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: disk.ID}},
		},
	}, metav1.CreateOptions{}))(s.t)
	s.patchClaimStatus(`{"phase":"Bound","capacity":{"storage":"1Gi"}}`)
}

func (s *scene) patchClaimStatus(status string) {
	looptest.Must(s.claims().Patch(s.t.Context(), "data", types.MergePatchType, []byte(`{"status":`+status+`}`), metav1.PatchOptions{}, "status"))(s.t)
}

// request waits, since admission may not have seen the class yet.
func (s *scene) request(size string) {
	body := fmt.Appendf(nil, `{"spec":{"resources":{"requests":{"storage":%q}}}}`, size)
	s.Eventually("the request is admitted", func() error {
		_, err := s.claims().Patch(s.t.Context(), "data", types.MergePatchType, body, metav1.PatchOptions{})
		return err
	})
}

func (s *scene) growFilesystem(size string) {
	s.patchClaimStatus(fmt.Sprintf(`{"capacity":{"storage":%q},"allocatedResourceStatuses":null,"conditions":null}`, size))
}

func TestADiskGrowsAndItsFilesystemIsLeftToTheKubelet(t *testing.T) {
	s := newScene(t)
	s.expandable(v1.PersistentVolumeFilesystem)
	p := s.Run(loop, quickSweep)
	p.Settle()
	s.request("2Gi")
	s.Eventually("it is the kubelet's turn", s.has(awaitingNode("1Gi", "2Gi")))
	s.AssertEvent("data", "Resizing", "2Gi")
	s.WaitForEvent("data", "FileSystemResizeRequired")

	// A second request waits for the kubelet to finish the first.
	s.request("3Gi")
	p = s.AssertAtRest(p, 2)
	s.growFilesystem("2Gi")
	s.Eventually("the disk grows again", s.has(awaitingNode("2Gi", "3Gi")))
	s.patchClaimStatus(`{"allocatedResourceStatuses":{"storage":"NodeResizeInfeasible"},"conditions":[{"type":"NodeResizeError","status":"True"}]}`)
	s.request("4Gi")
	s.Eventually("a kubelet that gave up is handed the new size", s.has(awaitingNode("2Gi", "4Gi")))
	s.growFilesystem("4Gi")
	s.Eventually("no trace of the expansion is left", s.has(grownTo("4Gi")))
	s.AssertAtRest(p, 2)
}

func TestARawBlockVolumeNeedsNoKubelet(t *testing.T) {
	s := newScene(t)
	s.expandable(v1.PersistentVolumeBlock)
	s.request("2Gi")
	s.Run(loop)
	s.Eventually("it has grown", s.has(grownTo("2Gi")))
	s.AssertEvent("data", "VolumeResizeSuccessful", "2Gi")
}

func TestExpandingSurvivesAKill(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := sceneIn(t, env)
		s.expandable(v1.PersistentVolumeFilesystem)
		s.request("2Gi")
		return s.Scenario(s.has(awaitingNode("1Gi", "2Gi")), loop)
	})
}

func TestAnInfeasibleExpansionRecoversWhenTheRequestIsLowered(t *testing.T) {
	s := newScene(t)
	s.expandable(v1.PersistentVolumeFilesystem)
	// This is more than an int64 holds.
	s.request("20E")
	p := s.Run(loop, quickSweep)
	s.AssertEvent("data", "VolumeResizeFailed", "at most 1 TiB")
	s.Check(s.has(notGrown("20E", "ControllerResizeInfeasible", "ControllerResizeError"))())

	version, calls := s.claim().ResourceVersion, s.Cloud.Calls(t)[cloudapi.OpGrowDisk]
	s.Eventually("it is tried again", func() error { return clt.Same(s.Cloud.Calls(t)[cloudapi.OpGrowDisk] > calls+1, true) })
	s.Check(clt.Same(s.claim().ResourceVersion, version))

	p.Stop()
	s.Run(loop).Settle()
	s.request("2Gi")
	s.Eventually("it is the kubelet's turn", s.has(awaitingNode("1Gi", "2Gi")))
}

func TestASizeThatTheCloudMayBeActingOnIsNotGivenUp(t *testing.T) {
	for name, test := range map[string]struct {
		fault      cloudapi.Fault
		conditions []string
	}{
		"an error":    {cloudapi.Fault{Kind: cloudapi.Fail}, []string{"ControllerResizeError", "Resizing"}},
		"in progress": {cloudapi.Fault{Kind: cloudapi.Fail, Code: cloudapi.InProgress, Delay: time.Millisecond}, []string{"Resizing"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.expandable(v1.PersistentVolumeBlock)
			test.fault.Operations = []cloudapi.Operation{cloudapi.OpGrowDisk}
			s.Cloud.Inject(t, test.fault)
			s.request("5Gi")
			s.Run(loop, quickSweep)
			s.Eventually("the cloud is asked twice", func() error { return clt.Same(s.Cloud.Calls(t)[cloudapi.OpGrowDisk] > 1, true) })
			s.Check(s.has(notGrown("5Gi", "ControllerResizeInProgress", test.conditions...))())
			s.request("2Gi")
			s.Cloud.Heal(t)
			s.Eventually("it has the first size", s.has(grownTo("5Gi")))
		})
	}
}

type withoutExpansion struct {
	upstream.Interface
	cloudprovider.Volumes
}

type falseExpansion struct{ clt.Provider }

func (falseExpansion) ExpandVolume(context.Context, string, cloudprovider.VolumeExpansion) (int64, error) {
	return 1 << 30, nil
}

func TestAProviderThatDoesNotExpandIsReported(t *testing.T) {
	for phrase, test := range map[string]struct {
		wrap func(clt.Provider) upstream.Interface
		want sizes
	}{
		"cannot expand disks": {func(p clt.Provider) upstream.Interface { return withoutExpansion{p, p} }, notGrown("0", "")},
		"reported success": {
			func(p clt.Provider) upstream.Interface { return falseExpansion{p} },
			notGrown("2Gi", "ControllerResizeInProgress", "ControllerResizeError", "Resizing"),
		},
	} {
		t.Run(phrase, func(t *testing.T) {
			s := newScene(t)
			s.Wrap = test.wrap
			s.expandable(v1.PersistentVolumeFilesystem)
			s.request("2Gi")
			s.Run(loop)
			s.AssertEvent("data", "VolumeResizeFailed", phrase)
			s.Check(s.has(test.want)())
		})
	}
}

func TestAClaimCannotGrowAVolumeThatIsAnothers(t *testing.T) {
	s := newScene(t)
	s.expandable(v1.PersistentVolumeFilesystem)
	s.patchPV(`{"spec":{"claimRef":{"uid":"another"}}}`)
	s.request("2Gi")
	p := s.Run(loop)
	p.Settle()
	s.Check(errors.Join(clt.Same(p.Writes(), nil), s.has(notGrown("0", ""))()))
}
