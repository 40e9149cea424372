package garbagecollector

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/kinds"
)

const parallelRequests = 8

// census is the dependents of some owners, listed live. Nothing else can show that the
// caches lack none: the versions of two resources cannot be compared.
type census struct {
	dependents map[types.UID][]object
	// gaps names each kind or API that could not be listed. It is nil if there is none.
	gaps error
	// lasting is set if every gap has outlasted the loop's patience.
	lasting bool
}

func (n *census) dependentsOf(owner metav1.Object) []object { return n.dependents[owner.GetUID()] }

// takeCensus lists every kind that can hold a dependent of an owner in the scope.
func (c *controller) takeCensus(ctx context.Context, scope string, owners []object) (*census, error) {
	catalog, err := c.view.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	n := &census{dependents: map[types.UID][]object{}, lasting: true}
	for _, owner := range owners {
		n.dependents[owner.GetUID()] = nil
	}
	inScope := func(r kinds.Resource) bool { return c.view.Follows(r) && (scope == "" || r.Namespaced) }
	resources := catalog.Select(func(r kinds.Resource) bool { return inScope(r) && catalog.Silent[r.GroupVersion()] == nil })

	var mu sync.Mutex
	results := kinds.InParallel(ctx, parallelRequests, len(resources), func(i int) error {
		return kinds.EachPage(ctx, c.objects(resources[i], scope), func(page []metav1.PartialObjectMetadata) error {
			mu.Lock()
			defer mu.Unlock()
			for _, item := range page {
				n.add(item.ObjectMeta, resources[i])
			}
			return nil
		})
	})

	gaps := map[string]error{}
	for api, cause := range catalog.Hiding(inScope) {
		gaps[api.String()] = cause
	}
	for i, err := range results {
		c.failing.Remove(gap{scope, resources[i].GroupVersion().String()})
		if name := resources[i].GroupResource().String(); err != nil {
			gaps[name] = err
		} else {
			c.failing.Remove(gap{scope, name})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(gaps)) {
		n.gaps = errors.Join(n.gaps, fmt.Errorf("%s cannot be listed: %w", name, gaps[name]))
		n.lasting = c.failingFor(gap{scope, name}) >= c.patience && n.lasting
	}
	return n, ctx.Err()
}

func (n *census) add(item metav1.ObjectMeta, resource kinds.Resource) {
	item.Labels, item.Annotations, item.ManagedFields = nil, nil, nil
	for _, reference := range item.OwnerReferences {
		if known, wanted := n.dependents[reference.UID]; wanted {
			n.dependents[reference.UID] = append(known, object{new(item), resource})
		}
	}
}

// gap is a kind or API in one scope. A kind can fail in one namespace alone, as when an object cannot be converted.
type gap struct{ scope, name string }

// failingFor records another failure.
func (c *controller) failingFor(g gap) time.Duration {
	since, known := c.failing.Get(g)
	if !known {
		since = time.Now()
	}
	c.failing.Add(g, since, memory)
	return time.Since(since.(time.Time))
}
