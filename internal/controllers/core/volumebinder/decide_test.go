package volumebinder

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

func oneOf[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

func drawModes(t *rapid.T) []v1.PersistentVolumeAccessMode {
	return oneOf(t, "modes", []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}, []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce, v1.ReadWriteMany})
}

func drawClaim(t *rapid.T) *v1.PersistentVolumeClaim {
	claim := vt.Claim("data", wantsClass(oneOf(t, "class", "", "a")))
	claim.UID, claim.Spec.AccessModes = "now", drawModes(t)
	claim.Spec.Resources.Requests = vt.Size(oneOf(t, "request", "1Gi", "2Gi"))
	return claim
}

func drawVolume(t *rapid.T, name string) *v1.PersistentVolume {
	volume := vt.Volume(name, ofClass(oneOf(t, "class", "", "a")), sized(oneOf(t, "size", "1Gi", "2Gi", "3Gi")),
		reclaim(oneOf(t, "policy", v1.PersistentVolumeReclaimRetain, v1.PersistentVolumeReclaimDelete, v1.PersistentVolumeReclaimRecycle)))
	volume.Spec.AccessModes = drawModes(t)
	volume.Status.Phase = oneOf(t, "phase", v1.VolumeAvailable, v1.VolumeAvailable, v1.VolumePending, v1.VolumeBound, v1.VolumeReleased, v1.VolumeFailed)
	if owner := oneOf(t, "owner", "", "", "data", "other"); owner != "" {
		volume.Spec.ClaimRef = &v1.ObjectReference{Namespace: metav1.NamespaceDefault, Name: owner, UID: oneOf[types.UID](t, "uid", "", "now", "earlier")}
	}
	if provisioner := oneOf(t, "provisioner", "", vt.Driver, "kubernetes.io/aws-ebs", "kubernetes.io/rbd"); provisioner != "" {
		madeBy(provisioner)(volume)
	}
	volume.Finalizers = oneOf(t, "finalizers", nil, []string{volumehelpers.PVDeletionInTreeProtectionFinalizer}, []string{volumehelpers.PVDeletionProtectionFinalizer})
	return volume
}

func TestTheBestMatchSuitsTheClaimAndNoneIsBetter(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		claim, delayed := drawClaim(t), rapid.Bool().Draw(t, "delayed")
		var volumes, suitable []*v1.PersistentVolume
		for i := range 12 {
			volume := drawVolume(t, fmt.Sprint(i))
			volumes = append(volumes, volume)
			if mismatch(volume, claim) == "" && (free(volume) && !delayed || volumehelpers.IsVolumeBoundToClaim(volume, claim)) {
				suitable = append(suitable, volume)
			}
		}
		best, err := bestMatch(claim, volumes, delayed)
		if err != nil || (best == nil) != (len(suitable) == 0) || best != nil && !slices.Contains(suitable, best) {
			t.Fatalf("chose %v, %v, from %d suitable volumes", best, err, len(suitable))
		}
		for _, other := range suitable {
			smaller := other.Spec.Capacity.Storage().Cmp(*best.Spec.Capacity.Storage()) < 0 && len(other.Spec.AccessModes) <= len(best.Spec.AccessModes)
			if holds(other, claim) && !holds(best, claim) || free(best) && (!free(other) || smaller) {
				t.Fatalf("chose %s over %s", best.Name, other.Name)
			}
		}
	})
}

func TestAVolumesPlanIsStableAndNeverReleasesALiveBinding(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		volume, claim := migratedVolume(drawVolume(t, "disk")), drawClaim(t)
		if migratedVolume(volume) != volume {
			t.Fatal("migration marks changed twice")
		}
		claim.Spec.VolumeName = oneOf(t, "volumeName", "", "disk", "other")
		plan := planVolume(volume, claim)
		if holds(volume, claim) && claim.Spec.VolumeName != "other" && (plan.unbind || released(plan.phase) && !released(volume.Status.Phase)) {
			t.Fatalf("%+v parts a volume from its claim", plan)
		}
		if plan.unbind {
			volume = unbound(volume)
		}
		volume.Status.Phase = plan.phase
		if again := planVolume(volume, claim); again != (volumePlan{phase: plan.phase}) {
			t.Fatalf("%+v was followed by %+v", plan, again)
		}
	})
}

func TestTheNewestDefaultClassWins(t *testing.T) {
	made := func(name, annotation string, second int64) *storagev1.StorageClass {
		return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{
			Name: name, CreationTimestamp: metav1.NewTime(time.Unix(second, 0)), Annotations: map[string]string{annotation: "true"},
		}}
	}
	const ga, beta = "storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"
	for want, classes := range map[string][]*storagev1.StorageClass{
		"":      {made("plain", "other", 1)},
		"newer": {made("aged", ga, 1), made("newer", beta, 2), made("plain", "other", 3)},
		"a":     {made("b", ga, 1), made("a", ga, 1)},
	} {
		if got := defaultClass(classes); got != want {
			t.Errorf("defaultClass = %q, want %q", got, want)
		}
	}
}
