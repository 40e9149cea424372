package node

import (
	"k8s.io/component-base/metrics"

	"github.com/tropopause/tropopause/internal/metric"
)

// The names and buckets are the stock loop's.
var (
	taintRemovalDelay = metric.Histogram("node_controller_cloud_provider_taint_removal_delay_seconds",
		"Time from a Node's creation until its uninitialized taint is lifted.", metrics.ExponentialBuckets(1, 4, 6))
	initialSyncDelay = metric.Histogram("node_controller_initial_node_sync_delay_seconds",
		"Time from a Node's creation until the first try at initialising it.", metrics.ExponentialBuckets(1, 4, 6))

	registerMetrics = metric.Registrar(taintRemovalDelay, initialSyncDelay)
)
