package service

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The names and buckets are the stock loop's.
var (
	updatesTotal = metrics.NewCounter(&metrics.CounterOpts{
		Name: "service_controller_loadbalancer_sync_total",
		Help: "Updates of a balancer's backends.",
	})
	updateErrorsTotal = metrics.NewCounter(&metrics.CounterOpts{
		Name: "service_controller_nodesync_error_total",
		Help: "Updates of a balancer's backends that failed.",
	})
	nodeSyncSeconds = metrics.NewHistogram(&metrics.HistogramOpts{
		Name:    "service_controller_nodesync_latency_seconds",
		Help:    "Time taken to queue the balancers that a change of Nodes affects.",
		Buckets: metrics.ExponentialBuckets(1, 2, 15),
	})
	updateSeconds = metrics.NewHistogram(&metrics.HistogramOpts{
		Name:    "service_controller_update_loadbalancer_host_latency_seconds",
		Help:    "Time taken to update one balancer's backends.",
		Buckets: metrics.ExponentialBuckets(1, 2, 15),
	})

	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.MustRegister(updatesTotal, updateErrorsTotal, nodeSyncSeconds, updateSeconds)
	})
)
