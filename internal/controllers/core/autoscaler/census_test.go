package autoscaler

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
)

func TestTheCensusAgreesWithAScan(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
		c, pods, claims := newCensus(corelisters.NewPodLister(store)), map[cache.ObjectName]*v1.Pod{}, map[cache.ObjectName]labels.Selector{}
		// The handler of an informer runs behind its store.
		var unheard [][2]*v1.Pod
		for range 40 {
			key := cache.NewObjectName(rapid.SampledFrom([]string{"m", "n"}).Draw(t, "namespace"), rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "name"))
			switch before := pods[key]; rapid.IntRange(0, 5).Draw(t, "step") {
			case 0, 1:
				set := rapid.MapOf(rapid.SampledFrom([]string{"x", "y"}), rapid.SampledFrom([]string{"", "1"})).Draw(t, "labels")
				pods[key] = &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, Labels: set}}
				unheard, _ = append(unheard, [2]*v1.Pod{before, pods[key]}), store.Add(pods[key])
			case 2:
				if delete(pods, key); before != nil {
					unheard, _ = append(unheard, [2]*v1.Pod{before, nil}), store.Delete(before)
				}
			case 3, 4:
				claims[key], _ = labels.Parse(rapid.SampledFrom([]string{"x=1", "x=", "x=1,y=1", "y", "x!=1", "y in (1)", "x in (,1)"}).Draw(t, "selector"))
				c.claim(key, claims[key])
			case 5:
				delete(claims, key)
				c.claim(key, nil)
			}
			if rapid.Bool().Draw(t, "lagging") {
				continue
			}
			for ; len(unheard) > 0; unheard = unheard[1:] {
				c.podChanged(unheard[0][0], unheard[0][1])
			}
			for key, selector := range claims {
				var wantPods []*v1.Pod
				wantRivals := sets.New[string]()
				for _, pod := range pods {
					if pod.Namespace != key.Namespace || !selector.Matches(labels.Set(pod.Labels)) {
						continue
					}
					wantPods = append(wantPods, pod)
					for other, theirs := range claims {
						if other != key && other.Namespace == key.Namespace && theirs.Matches(labels.Set(pod.Labels)) {
							wantRivals.Insert(other.Name)
						}
					}
				}
				if got, rivals := c.selected(key); !slices.Equal(byName(got), byName(wantPods)) || !slices.Equal(rivals, sets.List(wantRivals)) {
					t.Fatalf("%s, with %s, has %d pods and the rivals %v, want %d and %v", key, selector, len(got), rivals, len(wantPods), wantRivals)
				}
			}
		}
		for key := range c.claims {
			c.forget(key)
		}
		if len(c.buckets) > 0 {
			t.Fatalf("left behind: %v", c.buckets)
		}
	})
}
