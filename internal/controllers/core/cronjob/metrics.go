package cronjob

import (
	"k8s.io/component-base/metrics"

	"github.com/tropopause/tropopause/internal/metric"
)

// The name is what existing dashboards query.
var lateness = metric.Histogram("cronjob_controller_job_creation_skew_duration_seconds",
	"How long after its scheduled time a Job was created.", metrics.ExponentialBuckets(1, 2, 10))

var registerMetrics = metric.Registrar(lateness)
