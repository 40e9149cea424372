// Package cacheindex gives informer indexes a type, so that looking one up needs
// no cast and cannot fail.
package cacheindex

import (
	"fmt"

	"k8s.io/client-go/tools/cache"
)

// Index finds an informer's objects by keys that derive from them.
type Index[T any] struct {
	indexer cache.Indexer
	name    string
}

// Add indexes an informer. Names are shared by the whole process: callers that
// give the same name share one index, and so must give the same function.
func (i *Index[T]) Add(informer cache.SharedIndexInformer, name string, keys func(T) []string) error {
	i.indexer, i.name = informer.GetIndexer(), name
	if _, exists := i.indexer.GetIndexers()[name]; exists {
		return nil
	}
	err := informer.AddIndexers(cache.Indexers{name: func(object any) ([]string, error) { return keys(object.(T)), nil }})
	if err != nil {
		return fmt.Errorf("adding the index %s: %w", name, err)
	}
	return nil
}

// Get lists the objects that have the key, in no order.
func (i *Index[T]) Get(key string) []T {
	objects, _ := i.indexer.ByIndex(i.name, key) // It fails only for an unknown index.
	typed := make([]T, len(objects))
	for n, object := range objects {
		typed[n] = object.(T)
	}
	return typed
}

// Keys lists every key that some object has.
func (i *Index[T]) Keys() []string { return i.indexer.ListIndexFuncValues(i.name) }
