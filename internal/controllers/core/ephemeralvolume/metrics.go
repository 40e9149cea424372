package ephemeralvolume

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The names are what existing dashboards query.
var (
	createsTotal  = counter("create_total", "Attempts to create the claim of an ephemeral volume.")
	failuresTotal = counter("create_failures_total", "Attempts to create the claim of an ephemeral volume that failed.")
)

var registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(createsTotal, failuresTotal) })

func counter(name, help string) *metrics.Counter {
	return metrics.NewCounter(&metrics.CounterOpts{Subsystem: "ephemeral_volume_controller", Name: name, Help: help, StabilityLevel: metrics.ALPHA})
}
