package podgc

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The names and labels are what existing dashboards query.
var (
	attemptsTotal = counter("force_delete_pods_total", "Attempts to delete a pod by force.")
	errorsTotal   = counter("force_delete_pod_errors_total", "Attempts to delete a pod by force that failed.")
)

var registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(attemptsTotal, errorsTotal) })

func counter(name, help string) *metrics.CounterVec {
	options := &metrics.CounterOpts{Subsystem: "pod_gc_collector", Name: name, Help: help, StabilityLevel: metrics.ALPHA}
	return metrics.NewCounterVec(options, []string{"namespace", "reason"})
}
