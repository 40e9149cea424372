package ttlafterfinished

import (
	"k8s.io/component-base/metrics"

	"github.com/tropopause/tropopause/internal/metric"
)

// The name is what existing dashboards query.
var lateness = metric.Histogram("ttl_after_finished_controller_job_deletion_duration_seconds",
	"How long after it expired a Job was deleted.", metrics.ExponentialBuckets(0.1, 2, 14))

var registerMetrics = metric.Registrar(lateness)
