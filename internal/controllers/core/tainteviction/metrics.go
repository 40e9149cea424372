package tainteviction

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// subsystem, the names and the buckets are what existing dashboards query.
const subsystem = "taint_eviction_controller"

var (
	deletionsTotal = metrics.NewCounter(&metrics.CounterOpts{
		Subsystem:      subsystem,
		Name:           "pod_deletions_total",
		Help:           "Pods that this process has evicted because of a taint.",
		StabilityLevel: metrics.ALPHA,
	})
	deletionDelay = metrics.NewHistogram(&metrics.HistogramOpts{
		Subsystem:      subsystem,
		Name:           "pod_deletion_duration_seconds",
		Help:           "Time from when a pod was due for eviction until it was deleted.",
		Buckets:        []float64{0.005, 0.025, 0.1, 0.5, 1, 2.5, 10, 30, 60, 120, 180, 240},
		StabilityLevel: metrics.ALPHA,
	})
)

var registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(deletionsTotal, deletionDelay) })
