package disruption

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
)

// discoveryLifetime is how long the resource of a kind is remembered.
const discoveryLifetime = 5 * time.Minute

var errNoScale = errors.New("its kind has no scale subresource: for such pods, use a whole number in spec.minAvailable")

// scales reads the scale subresource of any kind. It discovers only the APIs that pods
// refer to, so no other's outage matters.
type scales struct {
	discovery discovery.DiscoveryInterfaceWithContext
	client    dynamic.Interface
	// resources holds a metav1.APIResource for each kind that has been found to have a scale.
	resources *cache.Expiring
}

func newScales(loop *manager.Loop) (*scales, error) {
	apis, discoveryErr := discovery.NewDiscoveryClientForConfig(loop.Config)
	client, dynamicErr := dynamic.NewForConfig(loop.Config)
	return &scales{discovery: apis, client: client, resources: cache.NewExpiring()}, errors.Join(discoveryErr, dynamicErr)
}

func (s *scales) find(ctx context.Context, namespace string, reference *metav1.OwnerReference) (owner, error) {
	kind := schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind)
	// Whoever makes a pod writes its references, and these become part of a path.
	if len(validation.IsDNS1123Label(kind.Version)) > 0 || kind.Group != "" && len(validation.IsDNS1123Subdomain(kind.Group)) > 0 {
		return owner{}, manager.Stuck(fmt.Errorf("%q is no API version: correct the pod's metadata.ownerReferences", reference.APIVersion))
	}
	resource, err := s.resourceOf(ctx, kind)
	if err != nil {
		return owner{}, err
	}
	if !resource.Namespaced {
		namespace = metav1.NamespaceNone
	}
	reply, err := s.client.Resource(kind.GroupVersion().WithResource(resource.Name)).Namespace(namespace).
		Get(ctx, reference.Name, metav1.GetOptions{}, "scale")
	if live.GoneOrUnserved(err) {
		// It may be the subresource that has gone.
		s.resources.Delete(kind)
		return owner{}, errGone
	} else if err != nil {
		return owner{}, err
	}
	var scale autoscalingv1.Scale
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(reply.Object, &scale); err != nil {
		return owner{}, fmt.Errorf("decoding its scale: %w", err)
	}
	if scale.UID != reference.UID {
		return owner{}, errGone
	}
	return owner{uid: scale.UID, replicas: scale.Spec.Replicas}, nil
}

func (s *scales) resourceOf(ctx context.Context, kind schema.GroupVersionKind) (metav1.APIResource, error) {
	if known, ok := s.resources.Get(kind); ok {
		return known.(metav1.APIResource), nil
	}
	list, err := s.discovery.ServerResourcesForGroupVersionWithContext(ctx, kind.GroupVersion().String())
	if err != nil {
		return metav1.APIResource{}, fmt.Errorf("discovering %s: %w", kind.GroupVersion(), err)
	}
	served := list.APIResources
	i := slices.IndexFunc(served, func(r metav1.APIResource) bool { return r.Kind == kind.Kind && !strings.Contains(r.Name, "/") })
	if i < 0 {
		return metav1.APIResource{}, fmt.Errorf("%s has no such kind: install it, or correct the pod's metadata.ownerReferences", kind.GroupVersion())
	}
	if !slices.ContainsFunc(served, func(r metav1.APIResource) bool { return r.Name == served[i].Name+"/scale" }) {
		return metav1.APIResource{}, manager.Stuck(errNoScale)
	}
	s.resources.Set(kind, served[i], discoveryLifetime)
	return served[i], nil
}
