package ttlafterfinished

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The name is what existing dashboards query.
var lateness = metrics.NewHistogram(&metrics.HistogramOpts{
	Subsystem: "ttl_after_finished_controller", Name: "job_deletion_duration_seconds", Help: "How long after it expired a Job was deleted.",
	Buckets: metrics.ExponentialBuckets(0.1, 2, 14), StabilityLevel: metrics.ALPHA,
})

var registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(lateness) })
