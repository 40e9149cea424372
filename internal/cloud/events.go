package cloud

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/manager"
)

// Repaired reports, by event, metric and log, that drift of some kind was undone.
func Repaired(ctx context.Context, loop *manager.Loop, object runtime.Object, kind, what string) {
	repairsTotal.WithLabelValues(kind).Inc()
	loop.Events.Event(object, v1.EventTypeNormal, "Repaired", what)
	klog.FromContext(ctx).Info("Repaired", "kind", kind, "what", what)
}

// Reference is the subject of events about something that exists only in the cloud.
// They go to kube-system, since the namespace of its former owner may be gone too.
func Reference(kind, name string) *v1.ObjectReference {
	return &v1.ObjectReference{APIVersion: "tropopause.dev/v1", Kind: kind, Namespace: metav1.NamespaceSystem, Name: name}
}
