// Package mirroring decides which EndpointSlices stand for an Endpoints object, and how to get there
// from those that exist.
package mirroring

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// managedBy marks the slices of our loop and of the stock one.
const managedBy = "endpointslicemirroring-controller.k8s.io"

// SourceOf names the Endpoints and Service of a slice that mirroring manages. The slice may be nil.
func SourceOf(slice *discoveryv1.EndpointSlice) (types.NamespacedName, bool) {
	if slice == nil || slice.Labels[discoveryv1.LabelManagedBy] != managedBy {
		return types.NamespacedName{}, false
	}
	name := slice.Labels[discoveryv1.LabelServiceName]
	return types.NamespacedName{Namespace: slice.Namespace, Name: name}, name != ""
}

// Plan is carried out in the order of its fields.
type Plan struct {
	Create, Update, Remove []*discoveryv1.EndpointSlice
}

// Decide keeps the slices that have the right ports, and puts the others to a new use where it can.
func Decide(endpoints *v1.Endpoints, wanted, existing []*discoveryv1.EndpointSlice) (p Plan) {
	// Of two slices for one purpose, the same one stays whatever the cache's order.
	existing = slices.SortedFunc(slices.Values(existing), func(a, b *discoveryv1.EndpointSlice) int { return cmp.Compare(a.Name, b.Name) })
	byPurpose := map[string]*discoveryv1.EndpointSlice{}
	for _, slice := range slices.Backward(existing) {
		byPurpose[purpose(slice)] = slice
	}
	olds, kept := make([]*discoveryv1.EndpointSlice, len(wanted)), map[*discoveryv1.EndpointSlice]bool{}
	for i, content := range wanted {
		olds[i] = byPurpose[purpose(content)]
		kept[olds[i]] = true
	}
	p.Remove = slices.DeleteFunc(existing, func(slice *discoveryv1.EndpointSlice) bool { return kept[slice] })

	for i, content := range wanted {
		old := olds[i]
		// A slice's address type cannot change.
		sameFamily := func(slice *discoveryv1.EndpointSlice) bool { return slice.AddressType == content.AddressType }
		if spare := slices.IndexFunc(p.Remove, sameFamily); old == nil && spare >= 0 {
			old = p.Remove[spare]
			p.Remove = slices.Delete(p.Remove, spare, spare+1)
		}
		switch slice := dress(content, endpoints, old); {
		case old == nil && endpoints.DeletionTimestamp == nil:
			p.Create = append(p.Create, slice)
		case old != nil && !Same(old, slice):
			p.Update = append(p.Update, slice)
		}
	}
	return p
}

// dress gives a slice its metadata. Old is the slice that it replaces, or nil.
func dress(content *discoveryv1.EndpointSlice, endpoints *v1.Endpoints, old *discoveryv1.EndpointSlice) *discoveryv1.EndpointSlice {
	slice := *content
	slice.ObjectMeta = metav1.ObjectMeta{Namespace: endpoints.Namespace, GenerateName: endpoints.Name + "-"}
	if old != nil {
		slice.ObjectMeta = *old.ObjectMeta.DeepCopy()
	}
	// The garbage collector may be taking the owner off, for a deletion that orphans.
	if endpoints.DeletionTimestamp == nil && !metav1.IsControlledBy(&slice, endpoints) {
		slice.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(endpoints, v1.SchemeGroupVersion.WithKind("Endpoints"))}
	}
	slice.Labels, slice.Annotations = maps.Clone(endpoints.Labels), maps.Clone(endpoints.Annotations)
	metav1.SetMetaDataLabel(&slice.ObjectMeta, discoveryv1.LabelServiceName, endpoints.Name)
	metav1.SetMetaDataLabel(&slice.ObjectMeta, discoveryv1.LabelManagedBy, managedBy)
	delete(slice.Annotations, v1.EndpointsLastChangeTriggerTime)
	delete(slice.Annotations, v1.LastAppliedConfigAnnotation)
	return &slice
}

// purpose tells apart the slices of one layout.
func purpose(slice *discoveryv1.EndpointSlice) string {
	var ports []port
	for _, p := range slice.Ports {
		ports = append(ports, port{ptr.Deref(p.Name, ""), ptr.Deref(p.Port, 0), ptr.Deref(p.Protocol, ""), ptr.Deref(p.AppProtocol, "")})
	}
	slices.SortFunc(ports, comparePorts)
	return fmt.Sprint(slice.AddressType, ports)
}

// Same ignores the order of ports and endpoints, which under the stock loop is chance.
func Same(a, b *discoveryv1.EndpointSlice) bool {
	return purpose(a) == purpose(b) && Turnover(a.Endpoints, b.Endpoints) == Changes{} &&
		maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations) && equality.Semantic.DeepEqual(a.OwnerReferences, b.OwnerReferences)
}

// Changes counts endpoints.
type Changes struct{ Added, Updated, Removed int }

// Turnover leaves hints out, which Endpoints cannot state and some webhooks set.
func Turnover(before, after []discoveryv1.Endpoint) (c Changes) {
	identify := func(e discoveryv1.Endpoint) identity {
		var target types.UID
		if e.TargetRef != nil {
			target = e.TargetRef.UID
		}
		return identity{fmt.Sprint(e.Addresses), target}
	}
	unmatched := make(map[identity]discoveryv1.Endpoint, len(before))
	for _, e := range before {
		unmatched[identify(e)] = e
	}
	for _, e := range after {
		old, existed := unmatched[identify(e)]
		delete(unmatched, identify(e))
		if old.Hints = e.Hints; !existed {
			c.Added++
		} else if !equality.Semantic.DeepEqual(old, e) {
			c.Updated++
		}
	}
	c.Removed = len(before) + c.Added - len(after)
	return c
}
