package kinds

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/restmapper"

	"github.com/tropopause/tropopause/internal/coalesce"
)

// Mapping relates kinds to resources, as discovery did at one time.
type Mapping struct {
	meta.RESTMapper
	// Versions has those of each group that answered, the preferred first.
	Versions map[string][]string
	// Silent has the APIs that are announced but did not answer, each with the cause.
	Silent map[schema.GroupVersion]error
}

// NewMappings is for a loop that looks kinds up and watches none. Unlike a View it
// needs no rights, and makes no request until it is asked.
func NewMappings(client discovery.DiscoveryInterfaceWithContext) *coalesce.Reader[*Mapping] {
	return coalesce.NewReader(func(ctx context.Context) (*Mapping, error) {
		ctx, cancel := context.WithTimeout(ctx, discoveryTimeout)
		defer cancel()
		groups, lists, err := discovery.ServerGroupsAndResourcesWithContext(ctx, client)
		silent, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
		if err != nil && !partial {
			return nil, fmt.Errorf("discovering APIs: %w", err)
		}
		served := map[string][]metav1.APIResource{}
		for _, list := range lists {
			served[list.GroupVersion] = list.APIResources
		}
		mapping := &Mapping{Versions: map[string][]string{}, Silent: silent}
		var described []*restmapper.APIGroupResources
		for _, group := range groups {
			byVersion := map[string][]metav1.APIResource{}
			for _, version := range group.Versions {
				if resources, answered := served[version.GroupVersion]; answered {
					byVersion[version.Version] = resources
					mapping.Versions[group.Name] = append(mapping.Versions[group.Name], version.Version)
				}
			}
			described = append(described, &restmapper.APIGroupResources{Group: *group, VersionedResources: byVersion})
		}
		mapping.RESTMapper = restmapper.NewDiscoveryRESTMapper(described)
		return mapping, nil
	})
}
