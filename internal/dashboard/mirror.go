package dashboard

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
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
	// watching says that a watch is open, and streaming that it has yet to deliver its list.
	watching, streaming bool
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
			streaming := ptr.Deref(options.SendInitialEvents, false)
			if streaming && apierrors.IsInvalid(err) {
				// This API server streams no lists, so the reflector goes on to ask for a plain one.
				return nil, err
			}
			if err := m.note(err); err != nil {
				return nil, err
			}
			m.setWatching(true, streaming)
			return endingWatch{changes, sync.OnceFunc(func() { m.setWatching(false, false) })}, nil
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

func (m *mirror[T]) setWatching(watching, streaming bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watching, m.streaming = watching, streaming
}

// endingWatch tells when the reflector is done with it. A watch can end with no error
// from any call, and the reflector may then wait a minute before it lists again.
type endingWatch struct {
	watch.Interface
	ended func()
}

func (w endingWatch) Stop() {
	w.ended()
	w.Interface.Stop()
}

// progress is how far a set of mirrors can be trusted.
type progress struct {
	// loading means that one has no objects yet, and behind that one hears of no changes.
	loading, behind bool
	failures        []string
}

func (m *mirror[T]) read(p *progress) []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	p.loading = p.loading || !m.loaded
	p.behind = p.behind || !m.watching || m.streaming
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
	m.objects, m.loaded, m.streaming = objects, true, false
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
