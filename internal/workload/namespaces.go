package workload

import (
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/tropopause/tropopause/pkg/manager"
)

// Namespaces tells a loop where work would be wasted.
type Namespaces struct{ lister corelisters.NamespaceLister }

// NewNamespaces is called during Setup. The loop must watch namespaces.
func NewNamespaces(loop *manager.Loop) Namespaces {
	return Namespaces{loop.Informers.Core().V1().Namespaces().Lister()}
}

// Terminating reports whether the namespace is being deleted. One that the cache
// lacks is taken to be new.
func (n Namespaces) Terminating(name string) bool {
	namespace, err := n.lister.Get(name)
	return err == nil && namespace.DeletionTimestamp != nil
}
