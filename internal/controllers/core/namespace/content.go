package namespace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/live"
)

const (
	parallelKinds   = 4
	parallelDeletes = 8
)

// empty deletes the namespace's content. While a pod may still run, it leaves all
// else alone, so that no pod outlives the policy that confines it.
func (c *controller) empty(ctx context.Context, k key) *findings {
	resources, unknown, err := c.catalog.discover(ctx)
	if err != nil {
		return &findings{undiscovered: []error{err}, blind: true}
	}
	found := &findings{}
	for api, cause := range unknown {
		found.undiscovered = append(found.undiscovered, fmt.Errorf("%s: %w", api, cause))
	}

	pods := slices.IndexFunc(resources, kinds.Resource.IsPods)
	if pods < 0 {
		return &findings{undiscovered: []error{errors.New("discovering APIs: the answer does not let pods be deleted")}, blind: true}
	}
	left, err := c.emptyKind(ctx, k, resources[pods])
	found.add(resources[pods], left, err)
	if err != nil || left.objects > 0 {
		return found
	}

	resources = slices.Delete(resources, pods, pods+1)
	lefts := make([]leftovers, len(resources))
	for i, err := range kinds.InParallel(ctx, parallelKinds, len(resources), func(i int) (err error) {
		lefts[i], err = c.emptyKind(ctx, k, resources[i])
		return err
	}) {
		found.add(resources[i], lefts[i], err)
	}
	return found
}

// emptyKind deletes objects one by one, because deleting a collection takes no
// precondition, and could reach into a new namespace of the same name.
func (c *controller) emptyKind(ctx context.Context, k key, kind kinds.Resource) (leftovers, error) {
	client := c.objects.Resource(kind.GroupVersionResource).Namespace(k.name)
	if !listable(kind) {
		if _, err := c.read(ctx, k); err != nil {
			return leftovers{}, err
		}
		return leftovers{}, client.DeleteCollection(ctx, inBackground(), metav1.ListOptions{})
	}

	var left leftovers
	var refusal error
	attempted := false
	err := kinds.EachPage(ctx, client, func(page []metav1.PartialObjectMetadata) error {
		left.count(page)
		page = slices.DeleteFunc(page, isAlreadyGoing)
		if len(page) == 0 {
			return nil
		}
		// The namespace was the right one before the list. If it still is, these are its objects.
		if _, err := c.read(ctx, k); err != nil {
			return err
		}
		attempted = true
		refusal = cmp.Or(refusal, deleteAll(ctx, client, page))
		return nil
	})
	if err == nil && attempted {
		left = leftovers{}
		err = kinds.EachPage(ctx, client, func(page []metav1.PartialObjectMetadata) error {
			left.count(page)
			return nil
		})
	}
	return left, cmp.Or(err, refusal)
}

// deleteAll tries every object, and returns the first refusal.
func deleteAll(ctx context.Context, client metadata.ResourceInterface, objects []metav1.PartialObjectMetadata) error {
	return cmp.Or(kinds.InParallel(ctx, parallelDeletes, len(objects), func(i int) error {
		options := inBackground()
		if uid := objects[i].UID; uid != "" {
			options.Preconditions = &metav1.Preconditions{UID: &uid}
		}
		err := client.Delete(ctx, objects[i].Name, options)
		if err == nil || live.GoneOrUnserved(err) || apierrors.IsConflict(err) {
			return nil
		}
		return fmt.Errorf("deleting %s: %w", objects[i].Name, err)
	})...)
}

// inBackground needs no garbage collector: the dependents are being deleted too.
func inBackground() metav1.DeleteOptions {
	return metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
}
