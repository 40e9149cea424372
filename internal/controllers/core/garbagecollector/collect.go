package garbagecollector

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/manager"
)

const (
	reasonInvalidNamespace = "OwnerRefInvalidNamespace"
	reasonUnknownKind      = "OwnerRefUnknownKind"
	reasonFailedCollect    = "FailedGarbageCollection"
	reasonIncomplete       = "DependentsUnknown"

	// unwatchedRecheck is how often an owner is read while no cache has it.
	unwatchedRecheck = 30 * time.Second
)

// collect deletes a dependent that has no owner left, or drops the references to those that have left.
func (c *controller) collect(ctx context.Context, k key) error {
	dependent, found := c.get(k)
	if !found || !c.isSuspect(dependent) {
		return nil
	}
	references := dependent.GetOwnerReferences()
	standings := make([]standing, len(references))
	var unsettled []error
	for i, reference := range references {
		var err error
		if standings[i], err = c.lookUp(ctx, dependent, reference); errors.Is(err, kinds.ErrLoading) {
			return manager.Wait(time.Second, "the cache of an owner's kind is loading")
		} else if err != nil && !errors.Is(err, errUnknownKind) {
			return manager.Warn(dependent.subject(), reasonFailedCollect, err)
		}
		unsettled = append(unsettled, manager.Stuck(manager.Warn(dependent.subject(), reasonUnknownKind, err)))
		if standings[i] == present && c.owner(dependent, reference) == nil {
			unsettled = append(unsettled, manager.Wait(unwatchedRecheck, "no cache has an owner, so none may report its deletion"))
		}
	}

	var err error
	if garbage, kept := judge(references, standings); garbage {
		if err = c.delete(ctx, dependent, propagation(dependent, standings, len(c.dependentsOf(dependent)) > 0)); err == nil {
			klog.FromContext(ctx).V(2).Info("Deleted an object that has no owner left")
		}
	} else if len(kept) < len(references) {
		err = c.setMetadata(ctx, dependent, "ownerReferences", kept)
	}
	return errors.Join(append(unsettled, manager.Warn(dependent.subject(), reasonFailedCollect, err))...)
}

var errUnknownKind = errors.New("the API server does not serve that kind: install it, or remove the reference")

// lookUp asks the API server about an owner.
func (c *controller) lookUp(ctx context.Context, dependent object, reference metav1.OwnerReference) (standing, error) {
	// A custom resource's definition may go right after it, and leave nowhere to ask.
	last, announced := c.deleted.Get(reference.UID)
	announced = announced && refersTo(dependent, reference, last.(object))

	resource, known := c.view.Resolve(reference.APIVersion, reference.Kind)
	switch {
	case !known && announced:
		return gone, nil
	case !known:
		return doubtful, fmt.Errorf("%s cannot be checked: %w", describe(reference), errUnknownKind)
	case resource.Namespaced && dependent.GetNamespace() == "":
		c.loop.Events.Eventf(dependent.subject(), v1.EventTypeWarning, reasonInvalidNamespace,
			"%s is of a namespaced kind, and cannot own a cluster-scoped object: remove the reference", describe(reference))
		return doubtful, nil
	}
	if cache := c.view.Cache(resource.GroupResource()); cache != nil && errors.Is(cache.Loaded(), kinds.ErrLoading) {
		return doubtful, kinds.ErrLoading
	}

	where := ownerKey(dependent, reference, resource)
	asked := [2]any{where, reference.UID}
	if _, absent := c.absent.Get(asked); absent {
		return gone, nil
	}
	owner, err := c.read(ctx, resource, where.name, reference.UID)
	switch {
	case isUnserved(err) && announced:
		return gone, nil
	case err != nil:
		return doubtful, fmt.Errorf("reading %s: %w", describe(reference), err)
	case owner != nil && awaitsDependents(owner):
		return waiting, nil
	case owner != nil:
		return present, nil
	}
	if !announced && resource.Namespaced && resource.Allows("list") {
		if elsewhere, err := c.existsAnywhere(ctx, resource, reference); err != nil {
			return doubtful, fmt.Errorf("looking for %s in other namespaces: %w", describe(reference), err)
		} else if elsewhere {
			// The other namespace is not named: whoever reads this may have no access to it.
			c.loop.Events.Eventf(dependent.subject(), v1.EventTypeWarning, reasonInvalidNamespace,
				"%s does not exist in namespace %q, and an owner in another is not valid: remove the reference", describe(reference), dependent.GetNamespace())
			return doubtful, nil
		}
	}
	c.absent.Add(asked, nil, memory)
	return gone, nil
}

func describe(reference metav1.OwnerReference) string {
	return fmt.Sprintf("the owner %s %s %q (UID %s)", reference.APIVersion, reference.Kind, reference.Name, reference.UID)
}
