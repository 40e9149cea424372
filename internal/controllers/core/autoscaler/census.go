package autoscaler

import (
	"iter"
	"maps"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// census knows which autoscalers select which pods. It files each selector under one
// label that it requires, and follows only the pods that have such a label. So a sync
// scans no namespace, and pods that nothing scales cost no memory.
type census struct {
	lister corelisters.PodLister

	mu      sync.Mutex
	claims  map[cache.ObjectName]claim
	buckets map[label]*bucket
}

// label with no key stands for the whole namespace.
type label struct{ namespace, key, value string }

// claim has no selector if its autoscaler has been looked at, and acts on no pods.
type claim struct {
	selector labels.Selector
	under    label
}

// bucket has the names of the autoscalers filed under a label, and of the pods that have it.
type bucket struct{ autoscalers, pods sets.Set[string] }

func newCensus(lister corelisters.PodLister) *census {
	return &census{lister: lister, claims: map[cache.ObjectName]claim{}, buckets: map[label]*bucket{}}
}

// bucketsOf takes a pod that may be nil.
func (c *census) bucketsOf(pod *v1.Pod) iter.Seq[*bucket] {
	return func(yield func(*bucket) bool) {
		if pod == nil {
			return
		}
		if b := c.buckets[label{namespace: pod.Namespace}]; b != nil && !yield(b) {
			return
		}
		for key, value := range pod.Labels {
			if b := c.buckets[label{pod.Namespace, key, value}]; b != nil && !yield(b) {
				return
			}
		}
	}
}

func (c *census) podChanged(before, after *v1.Pod) {
	if before != nil && after != nil && maps.Equal(before.Labels, after.Labels) {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for b := range c.bucketsOf(before) {
		b.pods.Delete(before.Name)
	}
	for b := range c.bucketsOf(after) {
		b.pods.Insert(after.Name)
	}
}

// claim records what an autoscaler selects, which is nothing if the selector is nil.
func (c *census) claim(key cache.ObjectName, selector labels.Selector) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.claims[key].selector; old != nil && selector != nil && old.String() == selector.String() {
		return
	}
	c.release(key)
	if selector == nil {
		c.claims[key] = claim{}
		return
	}
	under, pods := c.rarestLabel(key.Namespace, selector)
	if c.buckets[under] == nil {
		c.buckets[under] = &bucket{autoscalers: sets.New[string](), pods: pods}
	}
	c.buckets[under].autoscalers.Insert(key.Name)
	c.claims[key] = claim{selector, under}
}

func (c *census) rarestLabel(namespace string, selector labels.Selector) (rarest label, having sets.Set[string]) {
	all, _ := c.lister.Pods(namespace).List(labels.Everything()) // A lister's List cannot fail.
	namesWith := func(l label) sets.Set[string] {
		names := sets.New[string]()
		for _, pod := range all {
			if value, has := pod.Labels[l.key]; l.key == "" || has && value == l.value {
				names.Insert(pod.Name)
			}
		}
		return names
	}
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		if value, exact := selector.RequiresExactMatch(requirement.Key()); exact {
			l := label{namespace, requirement.Key(), value}
			if names := namesWith(l); having == nil || len(names) < len(having) {
				rarest, having = l, names
			}
		}
	}
	if having == nil {
		rarest = label{namespace: namespace}
		having = namesWith(rarest)
	}
	return rarest, having
}

func (c *census) release(key cache.ObjectName) {
	if old := c.claims[key]; old.selector != nil && len(c.buckets[old.under].autoscalers.Delete(key.Name)) == 0 {
		delete(c.buckets, old.under)
	}
	delete(c.claims, key)
}

func (c *census) forget(key cache.ObjectName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.release(key)
}

func (c *census) knows(key cache.ObjectName) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, known := c.claims[key]
	return known
}

// selected returns an autoscaler's pods, in no order, and names the others that select any of them.
func (c *census) selected(key cache.ObjectName) (pods []*v1.Pod, rivals []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	own := c.claims[key]
	if own.selector == nil {
		return nil, nil
	}
	found := sets.New[string]()
	for name := range c.buckets[own.under].pods {
		pod, err := c.lister.Pods(key.Namespace).Get(name)
		if err != nil || !own.selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		pods = append(pods, pod)
		for b := range c.bucketsOf(pod) {
			for other := range b.autoscalers {
				if other != key.Name && c.claims[cache.NewObjectName(key.Namespace, other)].selector.Matches(labels.Set(pod.Labels)) {
					found.Insert(other)
				}
			}
		}
	}
	return pods, sets.List(found)
}
