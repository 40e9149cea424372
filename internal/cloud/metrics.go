package cloud

import (
	"k8s.io/component-base/metrics"

	"github.com/tropopause/tropopause/internal/metric"
)

var (
	callsTotal = metric.CounterVec("tropopause_cloud_calls_total",
		"Calls to the provider, by operation and result.", "operation", "result")
	callSeconds = metric.HistogramVec("tropopause_cloud_call_duration_seconds",
		"How long calls to the provider take.", metrics.ExponentialBuckets(0.025, 3, 10), "operation")
	throttledSeconds = metric.Counter("tropopause_cloud_throttled_seconds_total",
		"Time for which calls were paused because the cloud throttled them.")
	repairsTotal = metric.CounterVec("tropopause_repairs_total",
		"Times that something the manager owns had changed and was brought back.", "kind")

	registerMetrics = metric.Registrar(callsTotal, callSeconds, throttledSeconds, repairsTotal)
)
