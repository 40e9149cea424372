package nodelifecycle

import (
	"context"
	"errors"
	"sync"

	upstream "k8s.io/cloud-provider"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The first two are the stock loop's, labels included.
var (
	passSeconds = metrics.NewHistogram(&metrics.HistogramOpts{
		Name:    "cloud_node_lifecycle_controller_monitor_nodes_duration_seconds",
		Help:    "Time taken to check every Node that is not Ready.",
		Buckets: metrics.ExponentialBuckets(0.001, 2, 15),
	})
	callsTotal = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "cloud_node_lifecycle_controller_cloud_provider_calls_total",
		Help: "The lifecycle loop's lookups of single instances.",
	}, []string{"operation", "result"})
	deletionsHeld = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "tropopause_node_deletions_held",
		Help: "Nodes that are kept although the cloud does not show their instance.",
	})

	registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(passSeconds, callsTotal, deletionsHeld) })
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
