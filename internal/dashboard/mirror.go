package dashboard

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

type object interface {
	runtime.Object
	metav1.Object
}

// mirror is a cache of one kind. Unlike an informer's, it can leave objects out, which
// matters for events, and it knows when it has fallen behind.
type mirror[T object] struct {
	resource string
	// trim returns a copy with only what the page needs, and whether it needs any of it.
	// It must accept its own output.
	trim func(T) (T, bool)

	mu      sync.Mutex
	objects map[cache.ObjectName]T
	loaded  bool
	failure error
}

type listWatcher[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// startMirror follows the objects that a field selector picks, until ctx ends.
func startMirror[T object, List runtime.Object](ctx context.Context, resource string, client listWatcher[List], selector string, trim func(T) (T, bool)) *mirror[T] {
	m := &mirror[T]{resource: resource, trim: trim, objects: map[cache.ObjectName]T{}}
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = selector
			list, err := client.List(ctx, options)
			return list, m.note(err)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = selector
			changes, err := client.Watch(ctx, options)
			return changes, m.note(err)
		},
	}
	var kind T
	go cache.NewReflectorWithOptions(source, kind, m, cache.ReflectorOptions{Name: "dashboard " + resource}).RunWithContext(ctx)
	return m
}

func (m *mirror[T]) note(err error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failure = err
	return err
}

// progress is how far a set of mirrors can be trusted.
type progress struct {
	loading  bool
	failures []string
}

func (m *mirror[T]) read(p *progress) []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	p.loading = p.loading || !m.loaded
	if m.failure != nil {
		p.failures = append(p.failures, fmt.Sprintf("Reading %s: %v", m.resource, m.failure))
	}
	return slices.Collect(maps.Values(m.objects))
}

// The rest is cache.TransformingStore.

func (m *mirror[T]) Add(added any) error { return m.Update(added) }

func (m *mirror[T]) Update(updated any) error {
	trimmed, wanted := m.trim(updated.(T))
	if !wanted {
		return m.Delete(updated)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects[cache.MetaObjectToName(trimmed)] = trimmed
	return nil
}

func (m *mirror[T]) Delete(deleted any) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.objects, cache.MetaObjectToName(deleted.(T)))
	return nil
}

func (m *mirror[T]) Replace(all []any, _ string) error {
	objects := map[cache.ObjectName]T{}
	for _, listed := range all {
		if trimmed, wanted := m.trim(listed.(T)); wanted {
			objects[cache.MetaObjectToName(trimmed)] = trimmed
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects, m.loaded = objects, true
	return nil
}

func (m *mirror[T]) Resync() error { return nil }

// Transformer trims a streamed list as it arrives, so that it is never held whole.
func (m *mirror[T]) Transformer() cache.TransformFunc {
	return func(streamed any) (any, error) {
		trimmed, _ := m.trim(streamed.(T))
		return trimmed, nil
	}
}
