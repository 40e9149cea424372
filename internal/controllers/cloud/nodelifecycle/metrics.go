package nodelifecycle

import (
	"context"
	"errors"

	upstream "k8s.io/cloud-provider"
	"k8s.io/component-base/metrics"

	"github.com/tropopause/tropopause/internal/metric"
)

// The first two are the stock loop's, labels included.
var (
	passSeconds = metric.Histogram("cloud_node_lifecycle_controller_monitor_nodes_duration_seconds",
		"Time taken to check every Node that is not Ready.", metrics.ExponentialBuckets(0.001, 2, 15))
	callsTotal = metric.CounterVec("cloud_node_lifecycle_controller_cloud_provider_calls_total",
		"The lifecycle loop's lookups of single instances.", "operation", "result")
	deletionsHeld = metric.Gauge("tropopause_node_deletions_held",
		"Nodes that are kept although the cloud does not show their instance.")

	registerMetrics = metric.Registrar(passSeconds, callsTotal, deletionsHeld)
)

func countCall(operation string, err error) {
	label, result := "instance_exists", "error"
	if operation == "InstanceShutdown" {
		label = "instance_shutdown"
	}
	switch {
	case err == nil:
		result = "success"
	case errors.Is(err, upstream.NotImplemented):
		result = "not_implemented"
	case errors.Is(err, upstream.InstanceNotFound):
		result = "instance_not_found"
	case errors.Is(err, context.Canceled):
		result = "canceled"
	}
	callsTotal.WithLabelValues(label, result).Inc()
}
