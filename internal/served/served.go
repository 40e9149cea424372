// Package served lets a loop stand aside on an API server that lacks its API.
package served

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
)

const (
	// patience bounds the wait for an answer, during which no loop runs.
	patience = time.Minute
	pause    = 250 * time.Millisecond
)

// Require is the first call in Setup, which returns its error. That comes from manager.Skip
// if the server does not serve the resource, whose cache would never load. A server that does
// not answer stops the process, rather than leave the loop off for as long as it runs.
func Require(ctx context.Context, loop *manager.Loop, resource schema.GroupVersionResource) error {
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	api := resource.GroupVersion().String()
	for {
		list, err := loop.Reader.Discovery().ServerResourcesForGroupVersionWithContext(asking, api)
		if err == nil && slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == resource.Resource }) {
			return nil
		} else if err == nil || live.GoneOrUnserved(err) {
			return manager.Skip(fmt.Sprintf("the API server does not serve %s in %s; restart the manager once it does", resource.Resource, api))
		}
		select {
		case <-time.After(pause):
		case <-asking.Done():
			if ctx.Err() != nil {
				return manager.Skip("the manager is stopping")
			}
			return fmt.Errorf("asking whether the API server serves %s in %s: %w", resource.Resource, api, err)
		}
	}
}
