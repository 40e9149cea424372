// Package workload holds what the loops that run pods have in common: finding,
// adopting and releasing dependents, creating and deleting pods, judging their
// availability, and comparing and recording templates.
package workload

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

// Object is a pointer to a typed API object.
type Object interface {
	comparable
	metav1.Object
	runtime.Object
}

// Client is the part of a typed client that changes dependents.
type Client[D Object] interface {
	patch.Client[D]
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error
}

// OwnerKind describes a kind whose objects select and control others.
type OwnerKind[O Object] struct {
	Kind     schema.GroupVersionKind
	Informer cache.SharedIndexInformer
	Selector func(O) *metav1.LabelSelector
	// PodLabels gives the labels of the owner's template. Only WarnOfOverlap needs it.
	PodLabels func(O) map[string]string
	// Get reads an owner from the API server.
	Get func(ctx context.Context, namespace, name string) (O, error)
}

// DependentKind describes a kind whose objects are controlled.
type DependentKind[D Object] struct {
	Informer cache.SharedIndexInformer
	Client   func(namespace string) Client[D]
	// Retired, if set, picks dependents that are neither adopted nor released.
	Retired func(D) bool
}

// Family relates owners of one kind to their dependents of another. Its lookups use
// indexes, and so do not grow with the namespace, unless many orphans or templates share
// a selector's first label.
type Family[O, D Object] struct {
	// Admits, if set during Setup, is a further test beside the selector's.
	Admits func(O, D) bool
	// Finalizer, if set during Setup, is added on adoption and removed on release, in the same write.
	Finalizer string

	loop      *manager.Loop
	owner     OwnerKind[O]
	dependent DependentKind[D]

	owners         ownerIndex[O]
	orphansByLabel cacheindex.Index[D]
	byController   cacheindex.Index[D]

	mu sync.Mutex
	// deleted holds the dependents whose deletion the cache does not show yet.
	deleted sets.Set[types.UID]
}

// NewFamily is called during Setup. The loop must watch both kinds, and needs to
// get owners, to update their finalizers subresource, and to patch and delete dependents.
func NewFamily[O, D Object](loop *manager.Loop, owner OwnerKind[O], dependent DependentKind[D]) (*Family[O, D], error) {
	f := &Family[O, D]{loop: loop, owner: owner, dependent: dependent, deleted: sets.New[types.UID]()}
	manager.Watch(loop, dependent.Informer, f.noteDeletion)
	return f, errors.Join(
		f.owners.add(owner),
		f.orphansByLabel.Add(dependent.Informer, "workload/orphans", func(d D) []string {
			if metav1.GetControllerOfNoCopy(d) != nil {
				return nil
			}
			return labelKeys(d.GetNamespace(), d.GetLabels())
		}),
		f.byController.Add(dependent.Informer, "workload/controller", func(d D) []string {
			if controller := metav1.GetControllerOfNoCopy(d); controller != nil {
				return []string{d.GetNamespace() + "/" + string(controller.UID)}
			}
			return nil
		}),
	)
}

// selectorKey is among the labelKeys of everything that the owner selects.
func (f *Family[O, D]) selectorKey(owner O) string {
	selector := f.owner.Selector(owner)
	if selector == nil || len(selector.MatchLabels) == 0 {
		return owner.GetNamespace()
	}
	key := slices.Min(slices.Collect(maps.Keys(selector.MatchLabels)))
	return owner.GetNamespace() + "/" + key + "=" + selector.MatchLabels[key]
}

func labelKeys(namespace string, set map[string]string) []string {
	keys := []string{namespace}
	for key, value := range set {
		keys = append(keys, namespace+"/"+key+"="+value)
	}
	return keys
}

// selector refuses one that would take a whole namespace.
func (f *Family[O, D]) selector(owner O) (labels.Selector, error) {
	given := f.owner.Selector(owner)
	if given == nil || len(given.MatchLabels)+len(given.MatchExpressions) == 0 {
		return nil, errors.New("spec.selector is empty: give it at least one label")
	}
	selector, err := metav1.LabelSelectorAsSelector(given)
	if err != nil {
		return nil, fmt.Errorf("spec.selector is invalid: %w", err)
	}
	return selector, nil
}

// Reference is what marks a dependent as the owner's.
func (f *Family[O, D]) Reference(owner O) metav1.OwnerReference {
	return *metav1.NewControllerRef(owner, f.owner.Kind)
}

// Owner returns the cached owner of this name, if there is one.
func (f *Family[O, D]) Owner(name cache.ObjectName) (O, bool) {
	object, _, _ := f.owner.Informer.GetStore().GetByKey(name.String()) // An informer's store never fails.
	owner, found := object.(O)
	return owner, found
}

// ControllerOf returns the cached owner that controls the dependent, if there is one.
func (f *Family[O, D]) ControllerOf(dependent D) (O, bool) {
	reference := metav1.GetControllerOfNoCopy(dependent)
	if reference != nil && reference.Kind == f.owner.Kind.Kind {
		if owner, found := f.Owner(cache.NewObjectName(dependent.GetNamespace(), reference.Name)); found && owner.GetUID() == reference.UID {
			return owner, true
		}
	}
	var none O
	return none, false
}

// Controlled lists, in no order, the cached dependents that name the owner as their
// controller. Unlike Claim it writes nothing and ignores the selector.
func (f *Family[O, D]) Controlled(owner O) []D {
	return f.byController.Get(owner.GetNamespace() + "/" + string(owner.GetUID()))
}

// Selecting lists the owners whose selectors match these labels.
func (f *Family[O, D]) Selecting(namespace string, set map[string]string) []O {
	return slices.DeleteFunc(f.owners.maySelect(namespace, set), func(owner O) bool {
		selector, err := f.selector(owner)
		return err != nil || !selector.Matches(labels.Set(set))
	})
}

// QueueOwner has a worker sync an owner that has changed. Either of the two may be nil.
func QueueOwner[O Object](worker *manager.Worker[cache.ObjectName], before, after O) {
	var none O
	switch {
	case after == none:
	case before == none || before.GetGeneration() != after.GetGeneration():
		worker.Add(cache.MetaObjectToName(after))
	default:
		// This is mostly our own status, which must not cut a backoff short.
		worker.AddBackground(cache.MetaObjectToName(after))
	}
}

// Concerned names the owners that a change to a dependent matters to: its controllers
// before and after, and those that could now adopt it. Either argument may be nil.
func (f *Family[O, D]) Concerned(before, after D) []cache.ObjectName {
	var none D
	var names []cache.ObjectName
	for _, dependent := range []D{before, after} {
		if dependent == none {
			continue
		}
		if owner, found := f.ControllerOf(dependent); found {
			names = append(names, cache.MetaObjectToName(owner))
		}
	}
	if after != none && metav1.GetControllerOfNoCopy(after) == nil &&
		(before == none || metav1.GetControllerOfNoCopy(before) != nil || !maps.Equal(before.GetLabels(), after.GetLabels())) {
		for _, owner := range f.Selecting(after.GetNamespace(), after.GetLabels()) {
			names = append(names, cache.MetaObjectToName(owner))
		}
	}
	return slices.Compact(names)
}
