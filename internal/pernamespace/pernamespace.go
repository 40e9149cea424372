// Package pernamespace drives the loops that keep one named object in every
// active namespace.
package pernamespace

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
)

// sweepPeriod bounds the absence of an object that came and went while the watch
// was down, which leaves no event.
const sweepPeriod = 10 * time.Minute

// Object describes what is kept.
type Object struct {
	// Name is the object's, in each namespace.
	Name string
	// Informer watches its kind.
	Informer cache.SharedIndexInformer
	// Queue names the worker.
	Queue string
	// Ensure creates or repairs it in one namespace, and returns the server's error.
	Ensure func(ctx context.Context, namespace string) error
}

// Keep calls Ensure whenever an active namespace appears or its object changes.
// The controller must watch namespaces.
func Keep(loop *manager.Loop, kept Object) {
	namespaces := loop.Informers.Core().V1().Namespaces()
	lister := namespaces.Lister()
	worker := manager.NewWorker(loop, manager.WorkerSpec[string]{
		Name:        kept.Queue,
		Concurrency: 4,
		Sync: func(ctx context.Context, name string) error {
			if namespace, _ := lister.Get(name); namespace == nil || namespace.DeletionTimestamp != nil {
				return nil
			}
			return outcome(kept.Ensure(ctx, name))
		},
	})
	manager.Watch(loop, namespaces.Informer(), func(before, after *v1.Namespace) {
		if before == nil {
			worker.Add(after.Name)
		}
	})
	manager.Watch(loop, kept.Informer, func(before, after metav1.Object) {
		if after == nil {
			after = before
		}
		if after.GetName() == kept.Name {
			worker.Add(after.GetNamespace())
		}
	})
	loop.Every(sweepPeriod, func() {
		for _, name := range namespaces.Informer().GetStore().ListKeys() {
			worker.AddBackground(name)
		}
	})
}

// outcome passes over the refusals which show only that a cache is behind.
func outcome(err error) error {
	if apierrors.IsAlreadyExists(err) || live.Gone(err) || apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause) {
		return manager.Wait(5*time.Second, "the cache is behind: "+err.Error())
	}
	return err
}
