package volume

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func TestAStatefulSetIsSpreadEvenlyAndAMembersClaimsStayTogether(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var nodes []*v1.Node
		zones := sets.New[string]()
		for _, zone := range rapid.SliceOfN(rapid.StringMatching("[a-e]"), 1, 9).Draw(t, "zones") {
			nodes = append(nodes, &v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1.LabelTopologyZone: zone}}})
			zones.Insert(zone)
		}
		set, firsts := rapid.StringMatching("[a-z]{1,5}(-[a-z]{1,3})?").Draw(t, "set"), sets.New[string]()
		for ordinal := range zones.Len() {
			data := zonesOf(nodes, fmt.Sprintf("data-%s-%d", set, ordinal))
			if logs := zonesOf(nodes, fmt.Sprintf("write-ahead-%s-%d", set, ordinal)); !slices.Equal(data, logs) || !zones.Equal(sets.New(data...)) {
				t.Fatalf("member %d gets %v and %v of %v", ordinal, data, logs, zones)
			}
			firsts.Insert(data[0])
		}
		if !firsts.Equal(zones) {
			t.Fatalf("the members are in %v of %v", firsts, zones)
		}
	})
}

func TestADiskIsDisposedOfOnlyIfOursAndUnderTheDeletePolicy(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		volume := &v1.PersistentVolume{}
		volume.Annotations = map[string]string{volumehelpers.AnnDynamicallyProvisioned: rapid.SampledFrom([]string{"", "ours", "theirs"}).Draw(t, "maker")}
		volume.Finalizers = rapid.SampledFrom([][]string{nil, {deletionFinalizer}}).Draw(t, "finalizers")
		volume.DeletionTimestamp = rapid.SampledFrom([]*metav1.Time{nil, {}}).Draw(t, "deleted")
		volume.Spec.PersistentVolumeReclaimPolicy = v1.PersistentVolumeReclaimPolicy(rapid.SampledFrom([]string{"Delete", "Retain", "Recycle"}).Draw(t, "policy"))
		volume.Spec.ClaimRef = rapid.SampledFrom([]*v1.ObjectReference{nil, {}, {UID: types.UID("u")}}).Draw(t, "claim")
		volume.Status.Phase = v1.PersistentVolumePhase(rapid.SampledFrom([]string{"Pending", "Available", "Bound", "Released", "Failed"}).Draw(t, "phase"))
		switch fateOf(volume, "ours") {
		case dispose:
			if volume.Annotations[volumehelpers.AnnDynamicallyProvisioned] != "ours" || volume.Spec.PersistentVolumeReclaimPolicy != "Delete" ||
				volume.Status.Phase == "Bound" || volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID == "" {
				t.Fatalf("disposing of %v", volume)
			}
			return
		case protect:
			addFinalizer(volume, deletionFinalizer)
		case retain:
			removeFinalizer(volume, deletionFinalizer)
		}
		if again := fateOf(volume, "ours"); again != leave {
			t.Fatalf("%v goes on to fate %d", volume, again)
		}
	})
}

func TestAffinityFollowsWhereTheDiskCanAttach(t *testing.T) {
	for want, disk := range map[string]cloudprovider.Volume{
		"a__b: topology.kubernetes.io/zone [a b]": {Region: "r", Zones: []string{"a", "b"}},
		": topology.kubernetes.io/region [r]":     {Region: "r"},
		":":                                       {},
	} {
		volume := volumeFor("ours", &v1.PersistentVolumeClaim{}, &storagev1.StorageClass{}, &disk)
		got := volume.Labels[v1.LabelTopologyZone] + ":"
		if affinity := volume.Spec.NodeAffinity; affinity != nil {
			requirement := affinity.Required.NodeSelectorTerms[0].MatchExpressions[0]
			got += fmt.Sprintf(" %s %v", requirement.Key, requirement.Values)
		}
		if got != want {
			t.Errorf("%+v gives %q, want %q", disk, got, want)
		}
	}
}

func TestEveryUnsupportedFieldIsNamedAtOnce(t *testing.T) {
	claim := &v1.PersistentVolumeClaim{Spec: v1.PersistentVolumeClaimSpec{Selector: &metav1.LabelSelector{}, VolumeAttributesClassName: new("gold")}}
	_, err := requestFor(claim, &storagev1.StorageClass{Parameters: map[string]string{"csi.storage.k8s.io/provisioner-secret-name": "hunter2"}})
	message := fmt.Sprint(err)
	for _, field := range []string{"spec.selector", "spec.volumeAttributesClassName", "provisioner-secret-name"} {
		if !strings.Contains(message, field) || strings.Contains(message, "hunter2") {
			t.Errorf("%q should name %s, and no value", message, field)
		}
	}
}

func TestTheOlderFSTypeCountsUnlessItContradictsTheNewer(t *testing.T) {
	claim, class := &v1.PersistentVolumeClaim{}, &storagev1.StorageClass{Parameters: map[string]string{"FSTYPE": "XFS"}}
	if got := volumeFor("ours", claim, class, &cloudprovider.Volume{}).Spec.CSI.FSType; got != "xfs" {
		t.Errorf("the filesystem is %q", got)
	}
	for newer, refused := range map[string]bool{"xfs": false, "ext4": true} {
		class.Parameters[fsTypeParameter] = newer
		if _, err := requestFor(claim, class); (err != nil) != refused {
			t.Errorf("beside %s it gives %v", newer, err)
		}
	}
}

func TestAHolderIsKnownInAnyFormOfItsProviderID(t *testing.T) {
	disk := cloudprovider.Owned{AttachedTo: []string{"azure:///g/sets/pool/vms/3", "azure:///g/vms/Web"}}
	for id, want := range map[string]bool{"azure:///G/sets/pool/vms/pool_3": true, "azure:///g/vms/web": true, "azure:///g/sets/pool/vms/13": false} {
		if got := mayHold(disk, &v1.Node{Spec: v1.NodeSpec{ProviderID: id}}); got != want {
			t.Errorf("%s gives %t", id, got)
		}
	}
}
