package nodelifecycle

import (
	"k8s.io/component-base/metrics"

	"github.com/tropopause/tropopause/internal/metric"
)

// The names and the zone label's values are what existing dashboards query.
var (
	zoneHealth = metric.GaugeVec("node_collector_zone_health",
		"Percentage of a zone's nodes that are ready.", "zone")
	zoneSize = metric.GaugeVec("node_collector_zone_size",
		"Nodes in a zone, less those excluded from disruption checks.", "zone")
	unhealthyNodes = metric.GaugeVec("node_collector_unhealthy_nodes_in_zone",
		"Nodes in a zone that are not ready.", "zone")
	evictionsTotal = metric.CounterVec("node_collector_evictions_total",
		"Nodes that this process has tainted so that their pods are evicted.", "zone")
	confirmDuration = metric.Histogram("node_collector_update_node_health_duration_seconds",
		"Time taken to ask after one overdue node and mark it.", metrics.ExponentialBuckets(0.001, 4, 8))
	monitorDuration = metric.Histogram("node_collector_update_all_nodes_health_duration_seconds",
		"Time taken to look over all nodes.", metrics.ExponentialBuckets(0.01, 4, 8))
)

var registerMetrics = metric.Registrar(zoneHealth, zoneSize, unhealthyNodes, evictionsTotal, confirmDuration, monitorDuration)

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
