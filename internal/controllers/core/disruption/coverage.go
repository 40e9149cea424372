package disruption

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// coverage matches budgets with pods. It reads a namespace once for each generation of a
// budget and then follows the changes, so a pod that no budget covers costs no memory.
type coverage struct {
	pods corelisters.PodLister

	mu     sync.Mutex
	covers map[cache.ObjectName]*cover
	// shelves holds each cover once, under something that all its pods have.
	shelves map[shelf]sets.Set[*cover]
}

// shelf is a label in a namespace, or the namespace alone.
type shelf struct{ namespace, key, value string }

// cover is one generation of a budget.
type cover struct {
	name       cache.ObjectName
	uid        types.UID
	generation int64
	selector   labels.Selector
	shelf      shelf
	pods       sets.Set[string]
}

func newCoverage(pods corelisters.PodLister) *coverage {
	return &coverage{pods: pods, covers: map[cache.ObjectName]*cover{}, shelves: map[shelf]sets.Set[*cover]{}}
}

// podsOf lists the budget's pods by name. From then on podChanged knows of the budget.
func (c *coverage) podsOf(budget *policyv1.PodDisruptionBudget) ([]*v1.Pod, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	name := cache.MetaObjectToName(budget)
	known := c.covers[name]
	if known == nil || known.uid != budget.UID || known.generation != budget.Generation {
		c.remove(name)
		// No selector matches nothing, and an empty one the whole namespace.
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil {
			return nil, fmt.Errorf("spec.selector is invalid: %w", err)
		}
		known = &cover{name: name, uid: budget.UID, generation: budget.Generation, selector: selector, shelf: c.emptiestShelf(budget)}
		c.add(known)
	}
	pods := make([]*v1.Pod, 0, len(known.pods))
	for name := range known.pods {
		// The cache may be ahead of podChanged.
		if pod, err := c.pods.Pods(budget.Namespace).Get(name); err == nil && known.selector.Matches(labels.Set(pod.Labels)) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *v1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods, nil
}

// emptiestShelf keeps a label that a whole namespace shares from turning a lookup into a scan.
func (c *coverage) emptiestShelf(budget *policyv1.PodDisruptionBudget) shelf {
	best := shelf{namespace: budget.Namespace}
	if budget.Spec.Selector == nil {
		return best
	}
	for key, value := range budget.Spec.Selector.MatchLabels {
		if s := (shelf{budget.Namespace, key, value}); best.key == "" || len(c.shelves[s]) < len(c.shelves[best]) {
			best = s
		}
	}
	return best
}

func (c *coverage) add(added *cover) {
	added.pods = sets.New[string]()
	pods, _ := c.pods.Pods(added.name.Namespace).List(added.selector) // A lister never fails.
	for _, pod := range pods {
		added.pods.Insert(pod.Name)
	}
	if c.shelves[added.shelf] == nil {
		c.shelves[added.shelf] = sets.New[*cover]()
	}
	c.shelves[added.shelf].Insert(added)
	c.covers[added.name] = added
}

func (c *coverage) forget(budget cache.ObjectName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(budget)
}

func (c *coverage) remove(budget cache.ObjectName) {
	if old := c.covers[budget]; old != nil {
		delete(c.covers, budget)
		if c.shelves[old.shelf].Delete(old).Len() == 0 {
			delete(c.shelves, old.shelf)
		}
	}
}

// podChanged takes every change to a pod's existence or labels. It returns the budgets
// that covered the pod or do now, each with the number of its pods.
func (c *coverage) podChanged(before, after *v1.Pod) map[cache.ObjectName]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	concerned := map[cache.ObjectName]int{}
	if before != nil {
		for _, match := range c.matching(before.Namespace, before.Labels) {
			concerned[match.name] = match.pods.Delete(before.Name).Len()
		}
	}
	if after != nil {
		for _, match := range c.matching(after.Namespace, after.Labels) {
			concerned[match.name] = match.pods.Insert(after.Name).Len()
		}
	}
	return concerned
}

// selecting names, in order, the budgets that would cover a pod with these labels.
func (c *coverage) selecting(namespace string, set map[string]string) (names []cache.ObjectName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, match := range c.matching(namespace, set) {
		names = append(names, match.name)
	}
	slices.SortFunc(names, func(a, b cache.ObjectName) int { return strings.Compare(a.Name, b.Name) })
	return names
}

func (c *coverage) matching(namespace string, set map[string]string) (matches []*cover) {
	search := func(s shelf) {
		for candidate := range c.shelves[s] {
			if candidate.selector.Matches(labels.Set(set)) {
				matches = append(matches, candidate)
			}
		}
	}
	search(shelf{namespace: namespace})
	for key, value := range set {
		search(shelf{namespace, key, value})
	}
	return matches
}
