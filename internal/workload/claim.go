package workload

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

// cacheRecheck backs up the watch event that normally ends a wait for the cache.
const cacheRecheck = time.Second

// Claim returns the owner's dependents, in no order. It first adopts the orphans that
// the selector matches and releases what it no longer matches, unless the owner is
// being deleted. After an error, which may be a manager.Wait, the sync must not act.
func (f *Family[O, D]) Claim(ctx context.Context, owner O) ([]D, error) {
	selector, err := f.selector(owner)
	if err != nil {
		return nil, manager.Stuck(manager.Warn(owner, "InvalidSelector", err))
	}
	controlled, current := f.controlledIfCurrent(owner)
	if !current {
		return nil, manager.Wait(cacheRecheck, "the cache does not show a deletion yet")
	}
	movable := func(d D) bool {
		return owner.GetDeletionTimestamp() == nil && d.GetDeletionTimestamp() == nil && (f.dependent.Retired == nil || !f.dependent.Retired(d))
	}
	selected := func(d D) bool {
		return selector.Matches(labels.Set(d.GetLabels())) && (f.Admits == nil || f.Admits(owner, d))
	}
	// Orphans are read second, so one that is orphaned meanwhile is seen twice rather than never.
	orphans := slices.DeleteFunc(f.orphansByLabel.Get(f.selectorKey(owner)), func(d D) bool {
		return !movable(d) || !selected(d)
	})
	claimed, err := f.adopt(ctx, owner, orphans)
	if err != nil {
		return nil, err
	}
	adopted := sets.New[types.UID]()
	for _, orphan := range orphans {
		adopted.Insert(orphan.GetUID())
	}
	for _, dependent := range controlled {
		switch {
		case adopted.Has(dependent.GetUID()):
		case selected(dependent):
			claimed = append(claimed, dependent)
		case movable(dependent):
			if _, err := f.relink(ctx, owner, dependent); err != nil && !live.Gone(err) {
				return nil, manager.Warn(owner, "FailedRelease", fmt.Errorf("releasing %s: %w", dependent.GetName(), err))
			}
		}
	}
	return claimed, nil
}

func (f *Family[O, D]) adopt(ctx context.Context, owner O, orphans []D) ([]D, error) {
	if len(orphans) == 0 {
		return nil, nil
	}
	// The garbage collector would delete whatever a vanished owner adopts.
	if err := f.Confirm(ctx, owner); err != nil {
		return nil, err
	}
	var adopted []D
	for _, orphan := range orphans {
		written, err := f.relink(ctx, owner, orphan, f.Reference(owner))
		if live.Gone(err) {
			continue
		} else if err != nil {
			return nil, manager.Warn(owner, "FailedAdopt", fmt.Errorf("adopting %s: %w", orphan.GetName(), err))
		}
		adopted = append(adopted, written)
	}
	return adopted, nil
}

// Confirm reads the owner live, and fails unless it has the cached spec and is not being deleted.
func (f *Family[O, D]) Confirm(ctx context.Context, owner O) error {
	current, err := f.owner.Get(ctx, owner.GetNamespace(), owner.GetName())
	if err != nil && !live.Gone(err) {
		return fmt.Errorf("reading %s %s afresh: %w", f.owner.Kind.Kind, owner.GetName(), err)
	}
	if err != nil || current.GetUID() != owner.GetUID() || current.GetDeletionTimestamp() != nil || current.GetGeneration() != owner.GetGeneration() {
		return manager.Wait(cacheRecheck, "the cached owner is out of date")
	}
	return nil
}

// relink replaces the dependent's references to the owner, if it is still as cached.
func (f *Family[O, D]) relink(ctx context.Context, owner O, dependent D, references ...metav1.OwnerReference) (D, error) {
	changed := dependent.DeepCopyObject().(D)
	others := slices.DeleteFunc(changed.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == owner.GetUID() })
	changed.SetOwnerReferences(append(others, references...))
	if f.Finalizer != "" {
		finalizers := slices.DeleteFunc(changed.GetFinalizers(), func(name string) bool { return name == f.Finalizer })
		if len(references) > 0 {
			finalizers = append(finalizers, f.Finalizer)
		}
		changed.SetFinalizers(finalizers)
	}
	written, err := patch.Locked(ctx, f.dependent.Client(dependent.GetNamespace()), dependent, changed)
	if err == nil {
		f.loop.Wrote(ctx, written)
	}
	return written, err
}

// Delete deletes this very dependent, never a namesake. One that is gone already is no
// error. Claim then makes its owner wait until the cache shows the deletion.
func (f *Family[O, D]) Delete(ctx context.Context, dependent D) error {
	err := f.dependent.Client(dependent.GetNamespace()).Delete(ctx, dependent.GetName(), metav1.DeleteOptions{
		Preconditions: metav1.NewUIDPreconditions(string(dependent.GetUID())),
	})
	if err != nil && !live.Gone(err) {
		return fmt.Errorf("deleting %s: %w", dependent.GetName(), err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	object, _, _ := f.dependent.Informer.GetStore().Get(dependent) // An informer's store never fails.
	if cached, found := object.(D); found && cached.GetUID() == dependent.GetUID() && cached.GetDeletionTimestamp() == nil {
		f.deleted.Insert(dependent.GetUID())
	}
	return nil
}

func (f *Family[O, D]) noteDeletion(before, after D) {
	var none D
	if before != none && (after == none || after.GetDeletionTimestamp() != nil) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.deleted.Delete(before.GetUID())
	}
}

// controlledIfCurrent reports false if the cache has yet to show a deletion by Delete.
func (f *Family[O, D]) controlledIfCurrent(owner O) ([]D, bool) {
	// The lock covers the read, or the record of a deletion could go in between.
	f.mu.Lock()
	defer f.mu.Unlock()
	controlled := f.Controlled(owner)
	return controlled, !slices.ContainsFunc(controlled, func(d D) bool { return d.GetDeletionTimestamp() == nil && f.deleted.Has(d.GetUID()) })
}
