package autoscaler

import (
	"context"
	"errors"
	"fmt"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	customv1beta1 "k8s.io/metrics/pkg/apis/custom_metrics/v1beta1"
	customv1beta2 "k8s.io/metrics/pkg/apis/custom_metrics/v1beta2"

	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/internal/kinds"
)

// discoveryLife is how long an answer from discovery serves for what it has.
const discoveryLife = 30 * time.Second

var errUnserved = errors.New("the kind is not served")

// apis finds where targets and metrics are served.
type apis struct {
	mappings *coalesce.Reader[*kinds.Mapping]
	// missLife is how long an answer serves for what it lacks.
	missLife time.Duration
}

func newAPIs(client discovery.DiscoveryInterfaceWithContext, period time.Duration) *apis {
	return &apis{mappings: kinds.NewMappings(client), missLife: min(max(period, time.Second), discoveryLife)}
}

func lookUp[T any](ctx context.Context, a *apis, find func(*kinds.Mapping) (T, error)) (found T, err error) {
	for _, life := range []time.Duration{discoveryLife, a.missLife} {
		var mapping *kinds.Mapping
		if mapping, err = a.mappings.Since(ctx, time.Now().Add(-life)); err != nil {
			break
		}
		if found, err = find(mapping); err == nil {
			break
		}
	}
	return found, err
}

// resourcesOf lists the versions of a kind, the preferred first. The reference's own
// version does not count, so an autoscaler outlives its removal.
func (a *apis) resourcesOf(ctx context.Context, ref autoscalingv2.CrossVersionObjectReference) ([]schema.GroupVersionResource, error) {
	api, err := schema.ParseGroupVersion(ref.APIVersion)
	if err != nil {
		return nil, fmt.Errorf("%w: write the apiVersion %q in the form apps/v1", errSpec, ref.APIVersion)
	}
	return lookUp(ctx, a, func(mapping *kinds.Mapping) (resources []schema.GroupVersionResource, _ error) {
		found, err := mapping.RESTMappings(api.WithKind(ref.Kind).GroupKind())
		if err != nil || len(found) == 0 {
			return nil, fmt.Errorf("%w in the API group %q: check the kind and apiVersion, and that the API is up", errUnserved, api.Group)
		}
		for _, m := range found {
			resources = append(resources, m.Resource)
		}
		return resources, nil
	})
}

func (a *apis) customMetrics(ctx context.Context) (schema.GroupVersion, error) {
	return lookUp(ctx, a, func(mapping *kinds.Mapping) (schema.GroupVersion, error) {
		for _, version := range mapping.Versions[customv1beta2.GroupName] {
			api := schema.GroupVersion{Group: customv1beta2.GroupName, Version: version}
			if api == customv1beta2.SchemeGroupVersion || api == customv1beta1.SchemeGroupVersion {
				return api, nil
			}
		}
		return schema.GroupVersion{}, fmt.Errorf("%s is not served as v1beta2 or v1beta1: install or repair a metrics adapter", customv1beta2.GroupName)
	})
}
