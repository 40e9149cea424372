package garbagecollector

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/kinds"
)

const (
	byOwner     = "garbagecollector/owner"
	heldByScope = "garbagecollector/held"
)

// object is of any kind.
type object struct {
	metav1.Object
	resource kinds.Resource
}

type key struct {
	resource schema.GroupResource
	name     cache.ObjectName
}

func (k key) String() string { return k.resource.String() + " " + k.name.String() }

func (o object) key() key { return key{o.resource.GroupResource(), cache.MetaObjectToName(o)} }

// subject is what an event is about.
func (o object) subject() *v1.ObjectReference {
	return &v1.ObjectReference{
		APIVersion: o.resource.GroupVersion().String(), Kind: o.resource.Kind,
		Namespace: o.GetNamespace(), Name: o.GetName(), UID: o.GetUID(),
	}
}

// graph is who owns whom, as far as the caches know. It is two indexes, and holds no object itself.
type graph struct{ view *kinds.View }

func indexers() cache.Indexers {
	return cache.Indexers{
		byOwner: func(item any) (owners []string, _ error) {
			for _, reference := range item.(metav1.Object).GetOwnerReferences() {
				owners = append(owners, string(reference.UID))
			}
			return owners, nil
		},
		heldByScope: func(item any) ([]string, error) {
			if o := item.(metav1.Object); isHeld(o) {
				return []string{o.GetNamespace()}, nil
			}
			return nil, nil
		},
	}
}

// dependentsOf includes those in a namespace where the reference is not valid.
func (g graph) dependentsOf(owner metav1.Object) []object {
	return g.indexed(byOwner, string(owner.GetUID()))
}

func (g graph) heldIn(scope string) []object { return g.indexed(heldByScope, scope) }

func (g graph) indexed(index, value string) (found []object) {
	for _, c := range g.view.Caches() {
		items, _ := c.ByIndex(index, value) // It fails only for an unknown index.
		for _, item := range items {
			found = append(found, object{item.(metav1.Object), c.Resource})
		}
	}
	return found
}

func (g graph) get(k key) (object, bool) {
	c := g.view.Cache(k.resource)
	if c == nil {
		return object{}, false
	}
	item, _, _ := c.GetByKey(k.name.String()) // A cache's read cannot fail.
	o, found := item.(metav1.Object)
	return object{o, c.Resource}, found
}

// owner returns nil unless a cache has the owner where the reference says.
func (g graph) owner(dependent metav1.Object, reference metav1.OwnerReference) metav1.Object {
	resource, known := g.view.Resolve(reference.APIVersion, reference.Kind)
	if !known {
		return nil
	}
	if o, found := g.get(ownerKey(dependent, reference, resource)); found && o.GetUID() == reference.UID {
		return o.Object
	}
	return nil
}

func ownerKey(dependent metav1.Object, reference metav1.OwnerReference, resource kinds.Resource) key {
	k := key{resource.GroupResource(), cache.ObjectName{Name: reference.Name}}
	if resource.Namespaced {
		k.name.Namespace = dependent.GetNamespace()
	}
	return k
}

// isSuspect is false if the caches show that there is nothing to do for a dependent.
func (g graph) isSuspect(o object) bool {
	return o.GetDeletionTimestamp() == nil && slices.ContainsFunc(o.GetOwnerReferences(), func(reference metav1.OwnerReference) bool {
		owner := g.owner(o, reference)
		return owner == nil || awaitsDependents(owner)
	})
}
