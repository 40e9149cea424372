package disruption

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

// However far the events lag behind the cache, once they have come the index agrees with a scan.
func TestCoverageAgreesWithAScan(t *testing.T) {
	letter := rapid.SampledFrom([]string{"a", "b"})
	someLabels := rapid.MapOf(letter, rapid.SampledFrom([]string{"", "x"}))
	proptest.Check(t, func(t *rapid.T) {
		store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
		lister := corelisters.NewPodLister(store)
		c, budgets := newCoverage(lister), map[cache.ObjectName]*policyv1.PodDisruptionBudget{}
		var events [][2]*v1.Pod
		var generation int64
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		meta := func(t *rapid.T) metav1.ObjectMeta {
			generation++
			return metav1.ObjectMeta{Namespace: letter.Draw(t, "namespace"), Name: letter.Draw(t, "name"), Generation: generation}
		}
		t.Repeat(map[string]func(*rapid.T){
			"pod": func(t *rapid.T) {
				after := &v1.Pod{ObjectMeta: meta(t)}
				after.Labels = someLabels.Draw(t, "labels")
				before, _ := lister.Pods(after.Namespace).Get(after.Name)
				if must(store.Update(after)); rapid.Bool().Draw(t, "delete") {
					must(store.Delete(after))
					after = nil
				}
				events = append(events, [2]*v1.Pod{before, after})
			},
			"budget": func(t *rapid.T) {
				budget := &policyv1.PodDisruptionBudget{ObjectMeta: meta(t)}
				budget.Spec.Selector = rapid.SampledFrom([]*metav1.LabelSelector{
					{MatchLabels: someLabels.Draw(t, "labels")}, nil,
					{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: "a", Operator: metav1.LabelSelectorOpDoesNotExist}}},
				}).Draw(t, "selector")
				budgets[cache.MetaObjectToName(budget)] = budget
				_, err := c.podsOf(budget)
				must(err)
			},
			"forget": func(t *rapid.T) {
				name := cache.MetaObjectToName(new(meta(t)))
				delete(budgets, name)
				c.forget(name)
			},
			"catch up": func(t *rapid.T) {
				for _, event := range events {
					c.podChanged(event[0], event[1])
				}
				events = nil
				covered := map[*v1.Pod]int{}
				for name, budget := range budgets {
					selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
					must(err)
					want, _ := lister.Pods(budget.Namespace).List(selector)
					slices.SortFunc(want, func(a, b *v1.Pod) int { return strings.Compare(a.Name, b.Name) })
					if got, _ := c.podsOf(budget); !slices.Equal(got, want) || len(c.covers[name].pods) != len(want) {
						t.Fatalf("%s has %v, want %v", name, got, want)
					}
					for _, pod := range want {
						covered[pod]++
					}
				}
				all, _ := lister.List(labels.Everything())
				for _, pod := range all {
					if got := c.selecting(pod.Namespace, pod.Labels); len(got) != covered[pod] {
						t.Fatalf("%v select %v, want %d", got, pod.Labels, covered[pod])
					}
				}
			},
		})
	})
}
