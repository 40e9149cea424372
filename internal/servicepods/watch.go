package servicepods

import (
	"cmp"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	endpointutil "k8s.io/endpointslice/util"

	"github.com/tropopause/tropopause/internal/manager"
)

// Watch queues a Service when it changes, and one batch period after a change to its pods.
func Watch(loop *manager.Loop, worker *manager.Worker[cache.ObjectName], batchPeriod time.Duration) (*Index, error) {
	core := loop.Informers.Core().V1()
	index, err := NewIndex(core.Pods().Informer())
	if err != nil {
		return nil, err
	}
	manager.Watch(loop, core.Services().Informer(), func(before, after *v1.Service) {
		// In this order, the sync sees every pod whose change came too soon to find the Service.
		index.ServiceChanged(before, after)
		if Selects(before) || Selects(after) {
			worker.Add(cache.MetaObjectToName(cmp.Or(after, before)))
		}
	})
	manager.Watch(loop, core.Pods().Informer(), func(before, after *v1.Pod) {
		if before != nil && after != nil && listedAlike(before, after) {
			return
		}
		for _, name := range append(index.ServicesOf(before), index.ServicesOf(after)...) {
			worker.AddAfter(name, batchPeriod)
		}
	})
	return index, nil
}

// listedAlike compares two versions of a pod. Its ports and host name cannot change.
func listedAlike(a, b *v1.Pod) bool {
	return listable(a) == listable(b) &&
		endpointutil.IsPodReady(a) == endpointutil.IsPodReady(b) &&
		(a.DeletionTimestamp == nil) == (b.DeletionTimestamp == nil) &&
		a.Spec.NodeName == b.Spec.NodeName &&
		slices.Equal(a.Status.PodIPs, b.Status.PodIPs) &&
		maps.Equal(a.Labels, b.Labels)
}

// SetTriggerTime notes when the change behind a write happened. A zero time removes the note.
func SetTriggerTime(object *metav1.ObjectMeta, at time.Time) {
	if at.IsZero() {
		delete(object.Annotations, v1.EndpointsLastChangeTriggerTime)
		return
	}
	metav1.SetMetaDataAnnotation(object, v1.EndpointsLastChangeTriggerTime, at.UTC().Format(time.RFC3339Nano))
}
