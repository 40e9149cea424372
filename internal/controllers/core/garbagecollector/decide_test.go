package garbagecollector

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/proptest"
)

func TestAnObjectThatIsKeptIsNeverLeftWithoutItsReason(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		standings := rapid.SliceOfN(rapid.SampledFrom([]standing{doubtful, present, waiting, gone}), 0, 4).Draw(t, "standings")
		references := make([]metav1.OwnerReference, len(standings))
		for i := range references {
			references[i].Name = fmt.Sprint(i)
		}
		garbage, kept := judge(references, standings)
		if garbage && len(references) == 0 {
			t.Fatal("an object with no owner is garbage")
		}
		var after []standing
		for i, s := range standings {
			stays := slices.Contains(kept, references[i])
			if (s == present || s == doubtful) && (garbage || !stays) || s == waiting && stays {
				t.Fatalf("garbage is %t, and kept are %v", garbage, kept)
			}
			if stays {
				after = append(after, s)
			}
		}
		if again, left := judge(kept, after); again || len(left) != len(kept) {
			t.Fatalf("a second look gives %t and %v", again, left)
		}
	})
}

func TestHowGarbageIsDeleted(t *testing.T) {
	for name, tc := range map[string]struct {
		resource, finalizer   string
		owner                 standing
		blocks, hasDependents bool
		want                  metav1.DeletionPropagation
	}{
		"the owner is gone":            {"secrets", "", gone, true, true, background},
		"it blocks a waiting owner":    {"secrets", "", waiting, true, false, foreground},
		"it does not block":            {"secrets", "", waiting, false, false, background},
		"a pod":                        {"pods", "", waiting, true, false, background},
		"a pod that owns something":    {"pods", "", waiting, true, true, foreground},
		"its maker chose to orphan":    {"secrets", metav1.FinalizerOrphanDependents, waiting, true, true, orphan},
		"its maker chose a foreground": {"secrets", metav1.FinalizerDeleteDependents, gone, false, false, foreground},
	} {
		o := object{
			&metav1.ObjectMeta{Finalizers: []string{tc.finalizer}, OwnerReferences: []metav1.OwnerReference{{BlockOwnerDeletion: &tc.blocks}}},
			kinds.Resource{GroupVersionResource: schema.GroupVersionResource{Resource: tc.resource}},
		}
		if got := propagation(o, []standing{tc.owner}, tc.hasDependents); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

// Whatever the graph, an owner goes exactly if all that it waits for, however indirectly, waits for it too.
func TestOnlyACycleLetsAnOwnerGoBeforeItsDependents(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		const size = 5
		var waitsFor [size][size]bool
		var nodes [size]object
		dependents := map[types.UID][]object{}
		for i := range nodes {
			meta := &metav1.ObjectMeta{UID: types.UID(fmt.Sprint(i))}
			nodes[i] = object{Object: meta}
			if rapid.IntRange(0, 5).Draw(t, "waiting") < 5 {
				meta.DeletionTimestamp, meta.Finalizers = &metav1.Time{}, []string{metav1.FinalizerDeleteDependents}
			}
			for _, owner := range rapid.SliceOfNDistinct(rapid.IntRange(0, size-1), 0, 3, rapid.ID).Draw(t, "owners") {
				waitsFor[owner][i] = rapid.Bool().Draw(t, "blocks")
				uid := types.UID(fmt.Sprint(owner))
				meta.OwnerReferences = append(meta.OwnerReferences, metav1.OwnerReference{UID: uid, BlockOwnerDeletion: new(waitsFor[owner][i])})
				dependents[uid] = append(dependents[uid], nodes[i])
			}
		}
		for via := range size {
			for from := range size {
				for to := range size {
					waitsFor[from][to] = waitsFor[from][to] || waitsFor[from][via] && waitsFor[via][to]
				}
			}
		}
		for i, owner := range nodes {
			want := true
			for j, other := range nodes {
				want = want && (!waitsFor[i][j] || waitsFor[j][i] && awaitsDependents(other))
			}
			if got := mayGo(owner, func(o metav1.Object) []object { return dependents[o.GetUID()] }); got != want {
				t.Fatalf("for %d got %t, want %t", i, got, want)
			}
		}
	})
}

func TestOnlyA404ThatNamesTheObjectProvesItMissing(t *testing.T) {
	secrets := schema.GroupResource{Resource: "secrets"}
	for name, tc := range map[string]struct {
		err  error
		want bool
	}{
		"the object":      {apierrors.NewNotFound(secrets, "s"), true},
		"its namespace":   {apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, "default"), false},
		"its kind":        {apierrors.NewGenericServerResponse(http.StatusNotFound, "get", schema.GroupResource{}, "", "", 0, false), false},
		"a proxy's page":  {apierrors.NewGenericServerResponse(http.StatusNotFound, "get", secrets, "s", "not found", 0, true), false},
		"another failure": {apierrors.NewForbidden(secrets, "s", http.ErrAbortHandler), false},
	} {
		if got := isMissing(tc.err, "s"); got != tc.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
