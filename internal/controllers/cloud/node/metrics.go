package node

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The names and buckets are the stock loop's.
var (
	taintRemovalDelay = metrics.NewHistogram(&metrics.HistogramOpts{
		Name:    "node_controller_cloud_provider_taint_removal_delay_seconds",
		Help:    "Time from a Node's creation until its uninitialized taint is lifted.",
		Buckets: metrics.ExponentialBuckets(1, 4, 6),
	})
	initialSyncDelay = metrics.NewHistogram(&metrics.HistogramOpts{
		Name:    "node_controller_initial_node_sync_delay_seconds",
		Help:    "Time from a Node's creation until the first try at initialising it.",
		Buckets: metrics.ExponentialBuckets(1, 4, 6),
	})

	registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(taintRemovalDelay, initialSyncDelay) })
)
