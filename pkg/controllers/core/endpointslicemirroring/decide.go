package endpointslicemirroring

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
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"
)

// managedBy marks the slices of this loop and of the stock one.
const managedBy = "endpointslicemirroring-controller.k8s.io"

// mirrored is false if either is nil. A Service with a selector has the other loop's slices.
func mirrored(endpoints *v1.Endpoints, service *v1.Service) bool {
	return endpoints != nil && handWritten(service) && endpoints.Labels[discoveryv1.LabelSkipMirror] != "true" &&
		!metav1.HasAnnotation(endpoints.ObjectMeta, resourcelock.LeaderElectionRecordAnnotationKey)
}

func handWritten(service *v1.Service) bool { return service != nil && service.Spec.Selector == nil }

// plan is carried out in the order of its fields.
type plan struct {
	create, update, remove []*discoveryv1.EndpointSlice
}

// decide keeps the slices that have the right ports, and puts the others to a new use where it can.
func decide(endpoints *v1.Endpoints, wanted, existing []*discoveryv1.EndpointSlice) (p plan) {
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
	p.remove = slices.DeleteFunc(existing, func(slice *discoveryv1.EndpointSlice) bool { return kept[slice] })

	for i, content := range wanted {
		old := olds[i]
		// A slice's address type cannot change.
		sameFamily := func(slice *discoveryv1.EndpointSlice) bool { return slice.AddressType == content.AddressType }
		if spare := slices.IndexFunc(p.remove, sameFamily); old == nil && spare >= 0 {
			old = p.remove[spare]
			p.remove = slices.Delete(p.remove, spare, spare+1)
		}
		switch slice := dress(content, endpoints, old); {
		case old == nil && endpoints.DeletionTimestamp == nil:
			p.create = append(p.create, slice)
		case old != nil && !same(old, slice):
			p.update = append(p.update, slice)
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

// same ignores the order of ports and endpoints, which under the stock loop is chance.
func same(a, b *discoveryv1.EndpointSlice) bool {
	return purpose(a) == purpose(b) && turnover(a.Endpoints, b.Endpoints) == changes{} &&
		maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations) && equality.Semantic.DeepEqual(a.OwnerReferences, b.OwnerReferences)
}

// changes counts endpoints.
type changes struct{ added, updated, removed int }

// turnover leaves hints out, which Endpoints cannot state and some webhooks set.
func turnover(before, after []discoveryv1.Endpoint) (c changes) {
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
			c.added++
		} else if !equality.Semantic.DeepEqual(old, e) {
			c.updated++
		}
	}
	c.removed = len(before) + c.added - len(after)
	return c
}
