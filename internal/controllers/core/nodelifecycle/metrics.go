package nodelifecycle

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// subsystem, the names and the zone label's values are what existing dashboards query.
const subsystem = "node_collector"

var (
	zoneHealth     = zoneGauge("zone_health", "Percentage of a zone's nodes that are ready.")
	zoneSize       = zoneGauge("zone_size", "Nodes in a zone, less those excluded from disruption checks.")
	unhealthyNodes = zoneGauge("unhealthy_nodes_in_zone", "Nodes in a zone that are not ready.")
	evictionsTotal = metrics.NewCounterVec(&metrics.CounterOpts{
		Subsystem:      subsystem,
		Name:           "evictions_total",
		Help:           "Nodes that this process has tainted so that their pods are evicted.",
		StabilityLevel: metrics.STABLE,
	}, []string{"zone"})
	confirmDuration = histogram("update_node_health_duration_seconds",
		"Time taken to ask after one overdue node and mark it.", metrics.ExponentialBuckets(0.001, 4, 8))
	monitorDuration = histogram("update_all_nodes_health_duration_seconds",
		"Time taken to look over all nodes.", metrics.ExponentialBuckets(0.01, 4, 8))
)

var registerMetrics = sync.OnceFunc(func() {
	legacyregistry.MustRegister(zoneHealth, zoneSize, unhealthyNodes, evictionsTotal, confirmDuration, monitorDuration)
})

func zoneGauge(name, help string) *metrics.GaugeVec {
	return metrics.NewGaugeVec(&metrics.GaugeOpts{Subsystem: subsystem, Name: name, Help: help, StabilityLevel: metrics.ALPHA}, []string{"zone"})
}

func histogram(name, help string, buckets []float64) *metrics.Histogram {
	return metrics.NewHistogram(&metrics.HistogramOpts{Subsystem: subsystem, Name: name, Help: help, Buckets: buckets, StabilityLevel: metrics.ALPHA})
}

func setZoneMetrics(zone string, h health) {
	percent := 100.0
	if h.size > 0 {
		percent = 100 * float64(h.size-h.notReady) / float64(h.size)
	}
	zoneHealth.WithLabelValues(zone).Set(percent)
	zoneSize.WithLabelValues(zone).Set(float64(h.size))
	unhealthyNodes.WithLabelValues(zone).Set(float64(h.notReady))
	// A counter that starts at zero lets a query see the first eviction.
	evictionsTotal.WithLabelValues(zone).Add(0)
}

func forgetZoneMetrics(zone string) {
	for _, gauge := range []*metrics.GaugeVec{zoneHealth, zoneSize, unhealthyNodes} {
		gauge.Delete(map[string]string{"zone": zone})
	}
}
