package namespace

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/tropopause/tropopause/internal/kinds"
)

// catalog finds the kinds that a namespace can hold.
type catalog struct {
	discovery discovery.DiscoveryInterfaceWithContext
	// last tells which of the APIs that are down had nothing to delete.
	last atomic.Pointer[kinds.Catalog]
}

// discover asks afresh each time, since a kind may be new. It also returns the
// APIs that did not answer and may hold something.
func (c *catalog) discover(ctx context.Context) ([]kinds.Resource, map[schema.GroupVersion]error, error) {
	c.last.CompareAndSwap(nil, &kinds.Catalog{})
	found, err := kinds.Discover(ctx, c.discovery, *c.last.Load())
	if err != nil {
		return nil, nil, err
	}
	c.last.Store(&found)
	reachable := found.Select(func(r kinds.Resource) bool { return deletable(r) && found.Silent[r.GroupVersion()] == nil })
	return reachable, found.Hiding(deletable), nil
}

// listable is false for a kind that can be deleted only as a whole collection.
func listable(r kinds.Resource) bool { return r.Allows("list", "delete") }

func deletable(r kinds.Resource) bool {
	// The other group's events are the core group's under another name.
	isAlias := r.IsEvents() && r.Group != ""
	return r.Namespaced && !isAlias && (listable(r) || r.Allows("deletecollection"))
}
