package cloud

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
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
