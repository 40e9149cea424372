package manager

import (
	"context"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/subset"
)

// subsetRule covers the whole resource, since RBAC knows no field selector.
func subsetRule(s subset.Subset) rbacv1.PolicyRule {
	return access.Rule(s.Resource.Group, s.Resource.Resource, "list watch")
}

// subsets holds the caches of Controller.Subsets. It is used only during set-up.
type subsets struct {
	client    kubernetes.Interface
	factories map[subset.Selection]informers.SharedInformerFactory
}

func newSubsets(client kubernetes.Interface) *subsets {
	return &subsets{client: client, factories: map[subset.Selection]informers.SharedInformerFactory{}}
}

// Subset returns, during Setup, the informer of one of Controller.Subsets.
func (l *Loop) Subset(wanted subset.Subset) (cache.SharedIndexInformer, error) {
	generic, err := l.subsets.factory(wanted).ForResource(wanted.Resource)
	if err != nil {
		return nil, fmt.Errorf("watching %s: %w", wanted.Resource.GroupResource(), err)
	}
	l.caches[wanted.Resource.GroupResource()] = generic.Informer()
	return generic.Informer(), nil
}

func (s *subsets) factory(wanted subset.Subset) informers.SharedInformerFactory {
	if s.factories[wanted.Selection] == nil {
		s.factories[wanted.Selection] = informers.NewSharedInformerFactoryWithOptions(s.client, 0,
			informers.WithNamespace(wanted.Namespace),
			informers.WithTweakListOptions(func(options *metav1.ListOptions) { options.FieldSelector = wanted.FieldSelector }),
			informers.WithTransform(func(object any) (any, error) {
				if o, ok := object.(metav1.Object); ok && o.GetManagedFields() != nil {
					o.SetManagedFields(nil)
				}
				if wanted.Trim != nil {
					wanted.Trim(object)
				}
				return object, nil
			}))
	}
	return s.factories[wanted.Selection]
}

func (s *subsets) start(ctx context.Context) {
	for _, factory := range s.factories {
		factory.StartWithContext(ctx)
	}
}
