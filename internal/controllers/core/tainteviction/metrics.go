package tainteviction

import "github.com/tropopause/tropopause/internal/metric"

// The names and the buckets are what existing dashboards query.
var (
	deletionsTotal = metric.Counter("taint_eviction_controller_pod_deletions_total",
		"Pods that this process has evicted because of a taint.")
	deletionDelay = metric.Histogram("taint_eviction_controller_pod_deletion_duration_seconds",
		"Time from when a pod was due for eviction until it was deleted.", []float64{0.005, 0.025, 0.1, 0.5, 1, 2.5, 10, 30, 60, 120, 180, 240})
)

var registerMetrics = metric.Registrar(deletionsTotal, deletionDelay)
