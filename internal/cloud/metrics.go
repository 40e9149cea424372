package cloud

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/manager"
)

var (
	callsTotal = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "tropopause_cloud_calls_total",
		Help: "Calls to the provider, by operation and result.",
	}, []string{"operation", "result"})
	callSeconds = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Name:    "tropopause_cloud_call_duration_seconds",
		Help:    "How long calls to the provider take.",
		Buckets: metrics.ExponentialBuckets(0.025, 3, 10),
	}, []string{"operation"})
	throttledSeconds = metrics.NewCounter(&metrics.CounterOpts{
		Name: "tropopause_cloud_throttled_seconds_total",
		Help: "Time for which calls were paused because the cloud throttled them.",
	})
	repairsTotal = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "tropopause_repairs_total",
		Help: "Times that something the manager owns had changed and was brought back.",
	}, []string{"kind"})

	registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(callsTotal, callSeconds, throttledSeconds, repairsTotal) })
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
