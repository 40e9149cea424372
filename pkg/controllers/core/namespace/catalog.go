package namespace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
)

// kind is a namespaced resource whose objects can be deleted.
type kind struct {
	schema.GroupVersionResource
	// listable is false for a kind that can be deleted only as a whole collection.
	listable bool
}

func (k kind) isPods() bool { return k.Group == "" && k.Resource == "pods" }

// catalog finds the kinds that a namespace can hold.
type catalog struct {
	discovery discovery.DiscoveryInterfaceWithContext

	mu sync.Mutex
	// harmless are the APIs that had nothing to delete when they last answered.
	harmless sets.Set[schema.GroupVersion]
}

// discover asks afresh each time, since a kind may be new. It also returns the
// APIs that did not answer and may hold something.
func (c *catalog) discover(ctx context.Context) ([]kind, map[schema.GroupVersion]error, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	groups, lists, err := discovery.ServerGroupsAndResourcesWithContext(ctx, c.discovery)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return nil, nil, fmt.Errorf("discovering APIs: %w", err)
	}
	kinds, harmless := deletableKinds(groups, lists)
	if !slices.ContainsFunc(kinds, kind.isPods) {
		return nil, nil, errors.Join(errors.New("discovering APIs: the answer lacks pods, so it is not complete"), err)
	}

	unknown := undescribed(groups, lists)
	c.mu.Lock()
	defer c.mu.Unlock()
	for api, cause := range failed {
		if c.harmless.Has(api) || readOnlyByContract(api.Group) {
			harmless.Insert(api)
			delete(unknown, api)
		} else {
			unknown[api] = cause
		}
	}
	c.harmless = harmless
	return kinds, unknown, nil
}

// undescribed returns the APIs that are announced but have no list of resources,
// as when a server answers under the wrong name.
func undescribed(groups []*metav1.APIGroup, lists []*metav1.APIResourceList) map[schema.GroupVersion]error {
	described := sets.New[string]()
	for _, list := range lists {
		described.Insert(list.GroupVersion)
	}
	missing := map[schema.GroupVersion]error{}
	for _, group := range groups {
		for _, version := range group.Versions {
			if api := (schema.GroupVersion{Group: group.Name, Version: version.Version}); !described.Has(api.String()) {
				missing[api] = errors.New("discovery does not list its resources")
			}
		}
	}
	return missing
}

// readOnlyByContract is true of Kubernetes' metrics APIs, which store nothing.
// Naming them covers an outage that began before this process did.
func readOnlyByContract(group string) bool {
	return group == "metrics.k8s.io" || group == "custom.metrics.k8s.io" || group == "external.metrics.k8s.io"
}

// deletableKinds returns each kind once, in its most preferred version, and the
// APIs that list resources of which none is such a kind.
func deletableKinds(groups []*metav1.APIGroup, lists []*metav1.APIResourceList) ([]kind, sets.Set[schema.GroupVersion]) {
	resources := map[string][]metav1.APIResource{}
	for _, list := range lists {
		resources[list.GroupVersion] = list.APIResources
	}
	var kinds []kind
	harmless := sets.New[schema.GroupVersion]()
	// These are the core group's events under another name.
	seen := sets.New(schema.GroupResource{Group: "events.k8s.io", Resource: "events"})
	for _, group := range groups {
		for _, version := range group.Versions {
			api := schema.GroupVersion{Group: group.Name, Version: version.Version}
			if served := resources[api.String()]; len(served) > 0 && !slices.ContainsFunc(served, deletable) {
				harmless.Insert(api)
			}
			for _, resource := range resources[api.String()] {
				k := kind{api.WithResource(resource.Name), listable(resource)}
				if deletable(resource) && !seen.Has(k.GroupResource()) {
					seen.Insert(k.GroupResource())
					kinds = append(kinds, k)
				}
			}
		}
	}
	return kinds, harmless
}

func listable(r metav1.APIResource) bool {
	return slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "delete")
}

func deletable(r metav1.APIResource) bool {
	isSubresource := strings.Contains(r.Name, "/")
	return r.Namespaced && !isSubresource && (listable(r) || slices.Contains(r.Verbs, "deletecollection"))
}
