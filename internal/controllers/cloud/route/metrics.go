package route

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The name and labels are the stock loop's.
var (
	syncsTotal = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "route_controller_route_sync_total",
		Help: "Periodic passes over the route table, and syncs of one range after a Node changed.",
	}, []string{"outcome", "trigger"})

	registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(syncsTotal) })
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
