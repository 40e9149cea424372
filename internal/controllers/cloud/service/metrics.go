package service

import (
	"k8s.io/component-base/metrics"

	"github.com/tropopause/tropopause/internal/metric"
)

// The names and buckets are the stock loop's.
var (
	updatesTotal = metric.Counter("service_controller_loadbalancer_sync_total",
		"Updates of a balancer's backends.")
	updateErrorsTotal = metric.Counter("service_controller_nodesync_error_total",
		"Updates of a balancer's backends that failed.")
	nodeSyncSeconds = metric.Histogram("service_controller_nodesync_latency_seconds",
		"Time taken to queue the balancers that a change of Nodes affects.", metrics.ExponentialBuckets(1, 2, 15))
	updateSeconds = metric.Histogram("service_controller_update_loadbalancer_host_latency_seconds",
		"Time taken to update one balancer's backends.", metrics.ExponentialBuckets(1, 2, 15))

	registerMetrics = metric.Registrar(updatesTotal, updateErrorsTotal, nodeSyncSeconds, updateSeconds)
)
