package workload

import (
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestTheOwnerIndexFindsWhatAScanFindsAndNoMore(t *testing.T) {
	someLabels := rapid.MapOf(rapid.SampledFrom([]string{"app", "example.com/part", "tier"}), rapid.SampledFrom([]string{"a", "b"}))
	proptest.Check(t, func(t *rapid.T) {
		var index ownerIndex[*appsv1.Deployment]
		informer := cache.NewSharedIndexInformer(&cache.ListWatch{}, &appsv1.Deployment{}, 0, cache.Indexers{})
		err := index.add(OwnerKind[*appsv1.Deployment]{
			Informer: informer, Selector: func(d *appsv1.Deployment) *metav1.LabelSelector { return d.Spec.Selector },
		})
		if err != nil {
			t.Fatal(err)
		}
		pod := someLabels.Draw(t, "pod")
		var want, got []string
		for i, selector := range rapid.SliceOfN(someLabels, 0, 9).Draw(t, "selectors") {
			d := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i), Namespace: rapid.SampledFrom([]string{"here", "there"}).Draw(t, "namespace")}}
			d.Spec.Selector = &metav1.LabelSelector{MatchLabels: selector}
			if err := informer.GetStore().Add(d); err != nil {
				t.Fatal(err)
			}
			if d.Namespace == "here" && labels.SelectorFromSet(selector).Matches(labels.Set(pod)) {
				want = append(want, d.Name)
			}
		}
		for _, d := range index.maySelect("here", pod) {
			got = append(got, d.Name)
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Fatalf("it finds %v, want %v", got, want)
		}
	})
}
