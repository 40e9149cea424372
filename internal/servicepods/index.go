// Package servicepods matches Services with the pods that they list, for the loops that
// write Endpoints and EndpointSlices.
package servicepods

import (
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	endpointutil "k8s.io/endpointslice/util"

	"github.com/tropopause/tropopause/internal/cacheindex"
)

// Selects reports whether the Service's endpoints come from pods. Those of any other are its owner's.
func Selects(service *v1.Service) bool {
	return service != nil && len(service.Spec.Selector) > 0 && service.Spec.Type != v1.ServiceTypeExternalName
}

// listable is true of a pod that has an address and has not finished.
func listable(pod *v1.Pod) bool {
	return pod != nil && endpointutil.ShouldPodBeInEndpoints(pod, true)
}

// Index looks both ways through the rarest label of a selector, so that a label which a
// whole namespace shares does not turn a lookup into a scan. All loops share its index of pods.
type Index struct {
	pods cacheindex.Index[*v1.Pod]

	mu sync.RWMutex
	// uses counts the selectors that have each term.
	uses map[string]int
	// filed holds each Service, by name, under one term of its selector.
	filed map[string]map[string]*v1.Service
}

// NewIndex indexes the pod informer. It knows only the Services given to ServiceChanged.
func NewIndex(pods cache.SharedIndexInformer) (*Index, error) {
	i := &Index{uses: map[string]int{}, filed: map[string]map[string]*v1.Service{}}
	return i, i.pods.Add(pods, "servicepods", func(pod *v1.Pod) []string {
		if !listable(pod) {
			return nil
		}
		return terms(pod.Namespace, pod.Labels)
	})
}

// terms names each label within its namespace.
func terms(namespace string, labels map[string]string) []string {
	all := make([]string, 0, len(labels))
	for key, value := range labels {
		all = append(all, namespace+"/"+key+"="+value)
	}
	return all
}

// ServiceChanged takes every change of a Service. Nil stands for one that does not exist.
func (i *Index) ServiceChanged(before, after *v1.Service) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if Selects(before) {
		for _, term := range terms(before.Namespace, before.Spec.Selector) {
			if i.uses[term]--; i.uses[term] == 0 {
				delete(i.uses, term)
			}
			if delete(i.filed[term], before.Name); len(i.filed[term]) == 0 {
				delete(i.filed, term)
			}
		}
	}
	if Selects(after) {
		rarest := i.rarestTerm(after)
		if i.filed[rarest] == nil {
			i.filed[rarest] = map[string]*v1.Service{}
		}
		i.filed[rarest][after.Name] = after
		for _, term := range terms(after.Namespace, after.Spec.Selector) {
			i.uses[term]++
		}
	}
}

func (i *Index) rarestTerm(service *v1.Service) string {
	return slices.MinFunc(terms(service.Namespace, service.Spec.Selector), func(a, b string) int { return i.uses[a] - i.uses[b] })
}

// PodsOf lists, in no order, the selected pods that have an address and have not finished.
func (i *Index) PodsOf(service *v1.Service) []*v1.Pod {
	if !Selects(service) {
		return nil
	}
	i.mu.RLock()
	rarest := i.rarestTerm(service)
	i.mu.RUnlock()
	return slices.DeleteFunc(i.pods.Get(rarest), func(pod *v1.Pod) bool { return !matches(service, pod) })
}

// ServicesOf names the Services for which PodsOf lists the pod, which may be nil.
func (i *Index) ServicesOf(pod *v1.Pod) []cache.ObjectName {
	if !listable(pod) {
		return nil
	}
	i.mu.RLock()
	defer i.mu.RUnlock()
	var names []cache.ObjectName
	for _, term := range terms(pod.Namespace, pod.Labels) {
		for _, service := range i.filed[term] {
			if matches(service, pod) {
				names = append(names, cache.MetaObjectToName(service))
			}
		}
	}
	return names
}

func matches(service *v1.Service, pod *v1.Pod) bool {
	for key, wanted := range service.Spec.Selector {
		if value, ok := pod.Labels[key]; !ok || value != wanted {
			return false
		}
	}
	return true
}
