package namespace

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/proptest"
)

func TestAnAPIThatIsDownBlocksUnlessItWasSeenToHoldNothing(t *testing.T) {
	resource := func(name string, namespaced bool, verbs ...string) metav1.APIResourceList {
		return metav1.APIResourceList{GroupVersion: "example.com/v1", APIResources: []metav1.APIResource{{Name: name, Namespaced: namespaced, Verbs: verbs}}}
	}
	for name, tc := range map[string]struct {
		earlier []metav1.APIResourceList
		blocks  bool
	}{
		"never seen":         {nil, true},
		"read-only":          {[]metav1.APIResourceList{resource("reports", true, "list")}, false},
		"cluster-wide":       {[]metav1.APIResourceList{resource("things", false, "list", "delete")}, false},
		"deletable":          {[]metav1.APIResourceList{resource("things", true, "list", "delete")}, true},
		"only as a whole":    {[]metav1.APIResourceList{resource("things", true, "deletecollection")}, true},
		"an empty answer":    {[]metav1.APIResourceList{{GroupVersion: "example.com/v1"}}, true},
		"no longer harmless": {[]metav1.APIResourceList{resource("things", true, "list"), resource("things", true, "list", "delete")}, true},
	} {
		t.Run(name, func(t *testing.T) {
			var answer atomic.Pointer[metav1.APIResourceList]
			var registered atomic.Pointer[metav1.PartialObjectMetadataList]
			registered.Store(&metav1.PartialObjectMetadataList{})
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				versions := []metav1.GroupVersionForDiscovery{{GroupVersion: "example.com/v1", Version: "v1"}}
				page, found := map[string]any{
					"/api":    metav1.APIVersions{Versions: []string{"v1"}},
					"/api/v1": metav1.APIResourceList{GroupVersion: "v1", APIResources: resource("pods", true, "list", "delete").APIResources},
					"/apis":   metav1.APIGroupList{Groups: []metav1.APIGroup{{Name: "example.com", Versions: versions}}},

					"/apis/apiregistration.k8s.io/v1/apiservices": registered.Load(),
				}[r.URL.Path]
				if !found {
					page = answer.Load()
				}
				w.Header().Set("Content-Type", "application/json")
				if !found && answer.Load() == nil {
					w.WriteHeader(http.StatusServiceUnavailable)
				} else if err := json.NewEncoder(w).Encode(page); err != nil {
					t.Error(err)
				}
			}))
			defer server.Close()
			c := &catalog{discovery: looptest.Must(discovery.NewDiscoveryClientForConfig(&rest.Config{Host: server.URL}))(t)}
			for _, list := range tc.earlier {
				answer.Store(&list)
				if _, unknown, err := c.discover(t.Context()); err != nil || len(unknown) > 0 {
					t.Fatal(unknown, err)
				}
			}
			answer.Store(nil)
			for range 2 {
				if _, unknown, err := c.discover(t.Context()); err != nil || (len(unknown) > 0) != tc.blocks {
					t.Errorf("got %v, %v", unknown, err)
				}
			}
			answer.Store(&metav1.APIResourceList{GroupVersion: "elsewhere/v1"})
			if _, unknown, err := c.discover(t.Context()); err != nil || len(unknown) != 1 {
				t.Errorf("an answer under another name gave %v, %v", unknown, err)
			}

			// A server that is starting shows one registered API empty, and leaves another out.
			answer.Store(&metav1.APIResourceList{GroupVersion: "example.com/v1"})
			registered.Store(&metav1.PartialObjectMetadataList{Items: []metav1.PartialObjectMetadata{
				{ObjectMeta: metav1.ObjectMeta{Name: "v1."}},
				{ObjectMeta: metav1.ObjectMeta{Name: "v1.example.com"}},
				{ObjectMeta: metav1.ObjectMeta{Name: "v1.example.org"}},
			}})
			if _, unknown, err := c.discover(t.Context()); err != nil || len(unknown) != 2 {
				t.Errorf("a partial answer gave %v, %v", unknown, err)
			}
		})
	}
}

func TestAnObjectIsDeletedAgainOnlyIfThatHelps(t *testing.T) {
	now := new(metav1.Now())
	for name, tc := range map[string]struct {
		meta  metav1.ObjectMeta
		going bool
	}{
		"untouched":         {metav1.ObjectMeta{Finalizers: []string{"example.com/hold"}}, false},
		"in its grace":      {metav1.ObjectMeta{DeletionTimestamp: now, DeletionGracePeriodSeconds: new(int64(30))}, true},
		"held":              {metav1.ObjectMeta{DeletionTimestamp: now, Finalizers: []string{"example.com/hold"}}, true},
		"cut short":         {metav1.ObjectMeta{DeletionTimestamp: now, DeletionGracePeriodSeconds: new(int64(0))}, false},
		"in the foreground": {metav1.ObjectMeta{DeletionTimestamp: now, Finalizers: []string{metav1.FinalizerDeleteDependents}}, false},
	} {
		if got := isAlreadyGoing(metav1.PartialObjectMetadata{ObjectMeta: tc.meta}); got != tc.going {
			t.Errorf("%s: going is %t", name, got)
		}
	}
}

func TestTheSameFindingsInAnyOrderNeedNoSecondWrite(t *testing.T) {
	find := func(counts []int) *findings {
		found := &findings{}
		for _, n := range counts {
			k := kinds.Resource{GroupVersionResource: schema.GroupVersionResource{Resource: fmt.Sprint("kind", n)}}
			found.add(k, leftovers{objects: n, finalizers: map[string]int{fmt.Sprint("f", n%2): n}}, fmt.Errorf("refusal %d", n))
		}
		return found
	}
	theirs := v1.NamespaceCondition{Type: "Theirs", Status: v1.ConditionTrue}
	proptest.Check(t, func(t *rapid.T) {
		counts := rapid.SliceOfDistinct(rapid.IntRange(0, 9), rapid.ID).Draw(t, "counts")
		first, changed := nextStatus(v1.NamespaceStatus{Conditions: []v1.NamespaceCondition{theirs}}, find(counts), metav1.Unix(1, 0))
		if !changed || len(first.Conditions) != 6 || first.Conditions[0] != theirs {
			t.Fatalf("the first status is %+v", first)
		}
		again := find(rapid.Permutation(counts).Draw(t, "order"))
		if second, changed := nextStatus(first, again, metav1.NewTime(time.Unix(2, 0))); changed {
			t.Fatal(cmp.Diff(first, second))
		}
	})
}
