package podgc

import "github.com/tropopause/tropopause/internal/metric"

// The names and labels are what existing dashboards query.
var (
	attemptsTotal = metric.CounterVec("pod_gc_collector_force_delete_pods_total",
		"Attempts to delete a pod by force.", "namespace", "reason")
	errorsTotal = metric.CounterVec("pod_gc_collector_force_delete_pod_errors_total",
		"Attempts to delete a pod by force that failed.", "namespace", "reason")
)

var registerMetrics = metric.Registrar(attemptsTotal, errorsTotal)
