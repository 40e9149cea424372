package workload

import (
	"errors"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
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

// NamespaceGone reports whether a create failed because its namespace is being deleted, or has been.
func NamespaceGone(err error) bool {
	if apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause) {
		return true
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && live.Gone(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "namespaces"
}

// AwaitNamespace is what a sync returns in a namespace that is being deleted. It asks for another
// turn, since the cache may be showing an earlier namespace of that name.
func AwaitNamespace() error { return manager.Wait(10*cacheRecheck, "the namespace is being deleted") }
