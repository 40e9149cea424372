// Package subset describes a cache of only some objects of a kind, for a loop that
// needs a few of a kind that is big or secret.
package subset

import "k8s.io/apimachinery/pkg/runtime/schema"

// Subset is cached apart from the shared informers, whose users take a cache to hold
// every object. Loops that make the same Selection share a cache, and so must give the same Trim.
type Subset struct {
	Selection
	// Trim takes the place of the manager's. It may see an object twice, and may be nil.
	Trim func(object any)
}

// Selection says which objects the API server sends. An empty Namespace stands for all.
type Selection struct {
	Resource                 schema.GroupVersionResource
	Namespace, FieldSelector string
}
