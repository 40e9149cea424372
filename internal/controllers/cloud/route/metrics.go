package route

import "github.com/tropopause/tropopause/internal/metric"

// The name and labels are the stock loop's.
var (
	syncsTotal = metric.CounterVec("route_controller_route_sync_total",
		"Periodic passes over the route table, and syncs of one range after a Node changed.", "outcome", "trigger")

	registerMetrics = metric.Registrar(syncsTotal)
)

func countSync(trigger string, changed bool, err error) {
	outcome := "noop"
	if err != nil {
		outcome = "error"
	} else if changed {
		outcome = "changed"
	}
	syncsTotal.WithLabelValues(outcome, trigger).Inc()
}
