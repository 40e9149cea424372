package garbagecollector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/manager"
)

const releaseAttempts = 5

// finish completes the orphan and foreground deletions in a namespace that are ready, on one census.
func (c *controller) finish(ctx context.Context, scope string) error {
	owners := slices.DeleteFunc(c.heldIn(scope), func(owner object) bool {
		return !isOrphaning(owner) && !mayGo(owner, c.dependentsOf)
	})
	if len(owners) == 0 {
		return nil
	}
	n, err := c.takeCensus(ctx, scope, owners)
	if err != nil {
		return err
	}
	return errors.Join(kinds.InParallel(ctx, parallelRequests, len(owners), func(i int) error {
		if isOrphaning(owners[i]) {
			return c.finishOrphaning(ctx, owners[i], n)
		}
		return c.finishForeground(ctx, owners[i], n)
	})...)
}

// finishOrphaning waits out any gap, because a dependent that it missed would be deleted.
func (c *controller) finishOrphaning(ctx context.Context, owner object, n *census) error {
	// The user may have deleted it again since, in another way.
	if live, err := c.stillHeld(ctx, owner, isOrphaning); live == nil {
		return err
	}
	dependents := slices.Clone(n.dependentsOf(owner))
	for _, dependent := range c.dependentsOf(owner) {
		if owner.GetNamespace() != "" && dependent.GetNamespace() != owner.GetNamespace() {
			dependents = append(dependents, dependent)
		}
	}
	if err := cmp.Or(kinds.InParallel(ctx, parallelRequests, len(dependents), func(i int) error {
		return c.release(ctx, dependents[i], owner.GetUID())
	})...); err != nil {
		return manager.Warn(owner.subject(), reasonFailedCollect, err)
	}
	if n.gaps != nil {
		return warnOfGaps(owner, n)
	}
	released := sets.New[types.UID]()
	for _, dependent := range dependents {
		released.Insert(dependent.GetUID())
	}
	if slices.ContainsFunc(c.dependentsOf(owner), func(o object) bool { return !released.Has(o.GetUID()) }) {
		return manager.Wait(time.Second, "the caches have a dependent that the census lacks")
	}
	return c.lift(ctx, owner, isOrphaning, metav1.FinalizerOrphanDependents)
}

// release reads a dependent again after a conflict, since a busy one changes during every census.
func (c *controller) release(ctx context.Context, dependent object, owner types.UID) error {
	for attempt := 1; ; attempt++ {
		references := dependent.GetOwnerReferences()
		kept := slices.DeleteFunc(slices.Clone(references), func(r metav1.OwnerReference) bool { return r.UID == owner })
		if len(kept) == len(references) {
			return nil
		}
		err := c.setMetadata(ctx, dependent, "ownerReferences", kept)
		if !apierrors.IsConflict(err) || attempt == releaseAttempts {
			return err
		}
		live, err := c.read(ctx, dependent.resource, dependent.key().name, dependent.GetUID())
		if live == nil {
			return err
		}
		dependent.Object = live
	}
}

// finishForeground passes over a lasting gap, because a dependent that it missed is only deleted late.
func (c *controller) finishForeground(ctx context.Context, owner object, n *census) error {
	switch {
	case !mayGo(owner, n.dependentsOf):
		return manager.Wait(5*time.Second, "a dependent is not in the caches yet")
	case n.gaps != nil && !n.lasting:
		return errors.Join(warnOfGaps(owner, n), manager.Wait(c.patience/4, "a kind cannot be listed"))
	case n.gaps != nil:
		c.loop.Events.Eventf(owner.subject(), v1.EventTypeWarning, reasonIncomplete, "Not waiting for dependents that cannot be seen: %v", n.gaps)
	}
	return c.lift(ctx, owner, awaitsDependents, metav1.FinalizerDeleteDependents)
}

func warnOfGaps(owner object, n *census) error {
	return manager.Warn(owner.subject(), reasonIncomplete,
		fmt.Errorf("the deletion waits until all dependents are known: repair or remove the API: %w", n.gaps))
}

// stillHeld returns the live object, or nil if it is gone or no longer held in that way.
func (c *controller) stillHeld(ctx context.Context, owner object, held func(metav1.Object) bool) (metav1.Object, error) {
	live, err := c.read(ctx, owner.resource, owner.key().name, owner.GetUID())
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", owner.key(), err)
	}
	if live == nil || !held(live) {
		return nil, nil
	}
	return live, nil
}

// lift reads the owner again, so that a change to its status does not cost another census.
func (c *controller) lift(ctx context.Context, owner object, held func(metav1.Object) bool, finalizer string) error {
	live, err := c.stillHeld(ctx, owner, held)
	if live != nil {
		others := slices.DeleteFunc(live.GetFinalizers(), func(name string) bool { return name == finalizer })
		err = c.setMetadata(ctx, object{live, owner.resource}, "finalizers", others)
	}
	return manager.Warn(owner.subject(), reasonFailedCollect, err)
}
