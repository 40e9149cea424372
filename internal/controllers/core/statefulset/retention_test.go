package statefulset

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

const (
	keep = appsv1.RetainPersistentVolumeClaimRetentionPolicyType
	drop = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
)

func retention(whenDeleted, whenScaled appsv1.PersistentVolumeClaimRetentionPolicyType) edit {
	return func(set *appsv1.StatefulSet) {
		set.Spec.PersistentVolumeClaimRetentionPolicy = &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenDeleted: whenDeleted, WhenScaled: whenScaled}
	}
}

// claimOwnedBy takes UIDs, with ! after the controller's. Those that end in set and pod have the set's and the pod's names.
func claimOwnedBy(owners ...string) *v1.PersistentVolumeClaim {
	claim := &v1.PersistentVolumeClaim{}
	for _, owner := range owners {
		uid, controls := strings.CutSuffix(owner, "!")
		reference := metav1.OwnerReference{APIVersion: "example.com/v1", Kind: kind, Name: web, UID: types.UID(uid), Controller: &controls}
		if strings.HasSuffix(uid, "set") {
			reference.APIVersion = "apps/v1"
		} else if strings.HasSuffix(uid, "pod") {
			reference.APIVersion, reference.Kind, reference.Name = "v1", "Pod", "web-0"
		}
		claim.OwnerReferences = append(claim.OwnerReferences, reference)
	}
	return claim
}

func describeOwners(references []metav1.OwnerReference) (owners []string) {
	for _, r := range references {
		owners = append(owners, string(r.UID)+map[bool]string{true: "!"}[*r.Controller])
	}
	return owners
}

// newTenancy takes one of the places wanted, waiting and leaving.
func newTenancy(policy edit, place string) tenancy {
	set, pod := newSet(1, policy), newPod(0, "new", "up")
	set.UID, pod.UID = "set", "pod"
	return tenancy{set: set, pod: pod, surplus: place != "wanted", shrinking: place != "waiting"}
}

func TestWhoOwnsAClaim(t *testing.T) {
	for name, c := range map[string]struct {
		policy           edit
		place, has, want string
	}{
		"no policy":                 {minReady(0), "leaving", "set!", "[] false"},
		"retained again":            {retention(keep, keep), "leaving", "pod! backup", "[backup] false"},
		"with the set":              {retention(drop, keep), "leaving", "backup", "[backup set!] false"},
		"a wanted pod takes none":   {retention(keep, drop), "wanted", "", "[] false"},
		"with the pod":              {retention(drop, drop), "leaving", "set!", "[pod!] false"},
		"not before its turn":       {retention(drop, drop), "waiting", "set!", "[set!] false"},
		"nor back while it waits":   {retention(drop, drop), "waiting", "pod!", "[pod!] false"},
		"wanted again":              {retention(drop, drop), "wanted", "pod!", "[set!] false"},
		"an old, plain reference":   {retention(drop, keep), "wanted", "set", "[set!] false"},
		"no change of order":        {retention(drop, keep), "wanted", "set! backup", "[set! backup] false"},
		"another's":                 {retention(drop, keep), "wanted", "operator! set", "[operator!] true"},
		"another's, and retained":   {retention(keep, keep), "wanted", "operator!", "[operator!] false"},
		"a former pod's is left":    {retention(drop, keep), "wanted", "formerpod!", "[formerpod!] false"},
		"and a former set's is too": {retention(drop, drop), "leaving", "formerset!", "[formerset!] false"},
	} {
		references, rival := newTenancy(c.policy, c.place).owners(claimOwnedBy(strings.Fields(c.has)...))
		if got := fmt.Sprint(describeOwners(references), rival != nil); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestOwnersAreStableAndNeverExceedThePolicy(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		choice := rapid.SampledFrom([]appsv1.PersistentVolumeClaimRetentionPolicyType{keep, drop})
		whenDeleted, whenScaled := choice.Draw(t, "whenDeleted"), choice.Draw(t, "whenScaled")
		place := rapid.SampledFrom([]string{"wanted", "waiting", "leaving"}).Draw(t, "place")
		has := rapid.SliceOfDistinct(rapid.SampledFrom([]string{"set", "pod", "backup", "operator"}), rapid.ID).Draw(t, "owners")
		if i := rapid.IntRange(0, len(has)).Draw(t, "controller"); i < len(has) {
			has[i] += "!"
		}
		tenancy := newTenancy(retention(whenDeleted, whenScaled), place)
		references, _ := tenancy.owners(claimOwnedBy(has...))
		got := describeOwners(references)
		text := strings.Join(got, " ")
		if strings.Count(text, "!") > 1 || strings.Contains(text, "set") && whenDeleted == keep ||
			strings.Contains(text, "pod") && (whenScaled == keep || place == "wanted") {
			t.Fatalf("the owners are %s", text)
		}
		for _, owner := range has {
			if !strings.HasPrefix(owner, "set") && !strings.HasPrefix(owner, "pod") && !slices.Contains(got, owner) {
				t.Fatalf("%s is not among %s", owner, text)
			}
		}
		if again, _ := tenancy.owners(claimOwnedBy(got...)); !slices.Equal(describeOwners(again), got) {
			t.Fatalf("%s becomes %s", text, describeOwners(again))
		}
	})
}
