package resourceclaim

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestWhichPodsAreDone(t *testing.T) {
	deleted, bound := metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}, v1.PodSpec{NodeName: "n"}
	for name, test := range map[string]struct {
		pod  v1.Pod
		want bool
	}{
		"unscheduled":          {},
		"succeeded":            {v1.Pod{Spec: bound, Status: v1.PodStatus{Phase: v1.PodSucceeded}}, true},
		"failed":               {v1.Pod{Spec: bound, Status: v1.PodStatus{Phase: v1.PodFailed}}, true},
		"deleted, unscheduled": {v1.Pod{ObjectMeta: deleted}, true},
		"deleted, on a node":   {v1.Pod{ObjectMeta: deleted, Spec: bound}, false},
	} {
		if got := done(&test.pod); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestAPodsStatusCanSayThatNoClaimIsNeeded(t *testing.T) {
	pod := &v1.Pod{Status: v1.PodStatus{ResourceClaimStatuses: []v1.PodResourceClaimStatus{{Name: "waived"}}}}
	for entry, want := range map[string]bool{"waived": false, "new": true} {
		if name, needed := claimName(pod, v1.PodResourceClaim{Name: entry, ResourceClaimTemplateName: new("t")}); name != "" || needed != want {
			t.Errorf("%s: got %q, %t", entry, name, needed)
		}
	}
}

func TestNamesAreValidAndRepeatable(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		// Every other character of the pod's name may be a dot, so a cut is sure to meet one.
		name := rapid.SampledFrom([]string{"a", "aa"}).Draw(t, "start") + strings.Repeat(".b", rapid.IntRange(0, 120).Draw(t, "parts"))
		pod, entry := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: "1"}}, strings.Repeat("c", rapid.IntRange(1, 63).Draw(t, "entry"))
		template := &resourcev1.ResourceClaimTemplate{}
		claim := claimFrom(template, pod, entry, "", 0)
		if faults := validation.IsDNS1123Subdomain(claim.Name); len(faults) > 0 || len(claim.Name) > validation.DNS1123LabelMaxLength {
			t.Fatalf("%s: %q", claim.Name, faults)
		}
		if whole := name + "-" + entry + "-"; len(whole) <= 58 && claim.GenerateName != whole || !strings.HasSuffix(claim.GenerateName, "c-") {
			t.Fatalf("the prefix is %s", claim.GenerateName)
		}
		if !madeFor(claim, pod, entry) || claimFrom(template, pod, entry, "", 0).Name != claim.Name {
			t.Fatal("a second try would not find the first one's claim")
		}
		namesake := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: "2"}}
		for _, other := range []*resourcev1.ResourceClaim{
			claimFrom(template, namesake, entry, "", 0), claimFrom(template, pod, entry, claim.Name, 0), claimFrom(template, pod, entry, "", 1),
		} {
			if other.Name == claim.Name {
				t.Fatalf("%s is used again", claim.Name)
			}
		}
	})
}

func TestPlanRelease(t *testing.T) {
	// The words of a state say what is true of the claim, and those of a result what happens to it.
	for state, want := range map[string]string{
		"":                                               "",
		"protected":                                      "",
		"protected allocated":                            "",
		"protected allocated staying":                    "",
		"protected allocated staying leaving":            "vacate",
		"protected allocated leaving":                    "vacate deallocate unprotect",
		"allocated leaving":                              "vacate",
		"protected allocated deleted":                    "deallocate unprotect",
		"protected deleted":                              "unprotect",
		"protected allocated staying deleted":            "",
		"protected allocated leaving owner-done":         "vacate deallocate unprotect delete",
		"protected allocated staying owner-done":         "",
		"protected allocated owner-done":                 "delete",
		"protected allocated leaving owner-done deleted": "vacate deallocate unprotect",
	} {
		is := func(word string) bool { return slices.Contains(strings.Fields(state), word) }
		claim := &resourcev1.ResourceClaim{}
		var remaining []resourcev1.ResourceClaimConsumerReference
		if is("protected") {
			claim.Finalizers = []string{resourcev1.Finalizer}
		}
		if is("allocated") {
			claim.Status.Allocation = &resourcev1.AllocationResult{}
		}
		if is("deleted") {
			claim.DeletionTimestamp = new(metav1.Now())
		}
		if is("staying") {
			remaining = append(remaining, resourcev1.ResourceClaimConsumerReference{Name: "staying"})
		}
		if claim.Status.ReservedFor = slices.Clone(remaining); is("leaving") {
			claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Name: "leaving"})
		}
		r := planRelease(claim, remaining, is("owner-done"))
		var got []string
		note := func(happens bool, word string) {
			if happens {
				got = append(got, word)
			}
		}
		note(r.status != nil && is("leaving") && slices.Equal(r.status.ReservedFor, remaining), "vacate")
		note(r.status != nil && r.status.Allocation == nil, "deallocate")
		note(r.dropFinalizer, "unprotect")
		note(r.remove, "delete")
		if strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, want %q", state, got, want)
		}
	}
}
