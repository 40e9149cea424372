// Package kinds finds every kind that the API server serves, and watches them as
// they come and go.
package kinds

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
)

const discoveryTimeout = 30 * time.Second

// Resource is one version of one kind. It is comparable.
type Resource struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
	verbs      string
}

// Allows reports whether the resource has all the verbs.
func (r Resource) Allows(verbs ...string) bool {
	return !slices.ContainsFunc(verbs, func(verb string) bool { return !strings.Contains(r.verbs, " "+verb+" ") })
}

// IsPods is true of the core group's pods.
func (r Resource) IsPods() bool { return r.Group == "" && r.Resource == "pods" }

// IsEvents is true of both names under which events are served.
func (r Resource) IsEvents() bool {
	return r.Resource == "events" && (r.Group == "" || r.Group == "events.k8s.io")
}

// Catalog is what discovery said at one time.
type Catalog struct {
	// Resources has every version of each, the preferred first, and no subresource.
	// For an API that is down, it has what that API served when it last answered.
	Resources []Resource
	// Silent has the APIs that are announced but did not answer, each with the cause.
	Silent map[schema.GroupVersion]error
}

// Discover asks the server. The last catalog, which may be the zero value, stands in for APIs that are down.
func Discover(ctx context.Context, client discovery.DiscoveryInterfaceWithContext, last Catalog) (Catalog, error) {
	ctx, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	registered, err := registeredAPIs(ctx, client)
	if err != nil {
		return Catalog{}, fmt.Errorf("discovering APIs: listing APIServices: %w", err)
	}
	groups, lists, err := discovery.ServerGroupsAndResourcesWithContext(ctx, client)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return Catalog{}, fmt.Errorf("discovering APIs: %w", err)
	}
	catalog := describe(groups, lists)
	if !slices.ContainsFunc(catalog.Resources, Resource.IsPods) {
		return Catalog{}, errors.Join(errors.New("discovering APIs: the answer lacks pods, so it is not complete"), err)
	}
	for _, r := range catalog.Resources {
		registered.Delete(r.GroupVersion())
	}
	down := map[schema.GroupVersion]error{}
	for api := range registered {
		down[api] = errors.New("it has an APIService, but discovery shows no resource of it")
	}
	maps.Copy(down, failed)
	maps.Copy(catalog.Silent, down)
	for _, r := range last.Resources {
		if down[r.GroupVersion()] != nil {
			catalog.Resources = append(catalog.Resources, r)
		}
	}
	return catalog, nil
}

// registeredAPIs are those that discovery should show. A server that is starting leaves some out.
func registeredAPIs(ctx context.Context, client discovery.DiscoveryInterfaceWithContext) (sets.Set[schema.GroupVersion], error) {
	body, err := client.RESTClient().Get().AbsPath("/apis/apiregistration.k8s.io/v1/apiservices").
		SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json").DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var list metav1.PartialObjectMetadataList
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, err
	}
	registered := sets.New[schema.GroupVersion]()
	for _, item := range list.Items {
		version, group, _ := strings.Cut(item.Name, ".")
		registered.Insert(schema.GroupVersion{Group: group, Version: version})
	}
	return registered, nil
}

func describe(groups []*metav1.APIGroup, lists []*metav1.APIResourceList) Catalog {
	served := map[string][]metav1.APIResource{}
	for _, list := range lists {
		served[list.GroupVersion] = list.APIResources
	}
	catalog := Catalog{Silent: map[schema.GroupVersion]error{}}
	for _, group := range groups {
		for _, version := range group.Versions {
			api := schema.GroupVersion{Group: group.Name, Version: version.Version}
			resources, described := served[api.String()]
			if !described {
				// As when a server answers under the wrong name.
				catalog.Silent[api] = errors.New("discovery does not list its resources")
			}
			for _, r := range resources {
				if !strings.Contains(r.Name, "/") {
					verbs := " " + strings.Join(slices.Sorted(slices.Values(r.Verbs)), " ") + " "
					catalog.Resources = append(catalog.Resources, Resource{api.WithResource(r.Name), r.Kind, r.Namespaced, verbs})
				}
			}
		}
	}
	return catalog
}

// Select returns each wanted kind once, in its most preferred version that answers.
func (c Catalog) Select(wanted func(Resource) bool) []Resource {
	var selected []Resource
	seen := sets.New[schema.GroupResource]()
	for _, r := range c.Resources {
		if wanted(r) && !seen.Has(r.GroupResource()) {
			seen.Insert(r.GroupResource())
			selected = append(selected, r)
		}
	}
	return selected
}

// Hiding returns the silent APIs that may hold a wanted kind: those that did when
// they last answered, and those that have never been heard.
func (c Catalog) Hiding(wanted func(Resource) bool) map[schema.GroupVersion]error {
	hiding := map[schema.GroupVersion]error{}
	for api, cause := range c.Silent {
		heard, holds := false, false
		for _, r := range c.Resources {
			if r.GroupVersion() == api {
				heard, holds = true, holds || wanted(r)
			}
		}
		if (holds || !heard) && !storesNothing(api.Group) {
			hiding[api] = cause
		}
	}
	return hiding
}

// storesNothing is true of Kubernetes' metrics APIs. Naming them covers an outage
// that began before this process did.
func storesNothing(group string) bool {
	return group == "metrics.k8s.io" || group == "custom.metrics.k8s.io" || group == "external.metrics.k8s.io"
}
