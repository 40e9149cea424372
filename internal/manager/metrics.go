package manager

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // Client and leader election metrics.
	"k8s.io/component-base/metrics/prometheus/controllers"
	_ "k8s.io/component-base/metrics/prometheus/version" // kubernetes_build_info.

	"github.com/tropopause/tropopause/internal/metric"
)

var syncsTotal = metric.CounterVec("tropopause_syncs_total",
	"Syncs by controller, queue and result: done, wait, conflict, stuck or error.", "controller", "queue", "result")

var registerMetrics = sync.OnceFunc(func() {
	legacyregistry.MustRegister(syncsTotal)
	controllers.Register()
})

// applyMetricsFlags does what Options.Apply does, which logs an error whenever no
// manifest is given.
func (o *options) applyMetricsFlags() {
	if o.metrics.ShowHiddenMetricsForVersion != "" {
		metrics.SetShowHidden()
	}
	metrics.SetDisabledMetrics(o.metrics.DisabledMetrics)
	if len(o.metrics.AllowListMapping) > 0 {
		metrics.SetLabelAllowList(o.metrics.AllowListMapping)
	} else if manifest := o.metrics.AllowListMappingManifest; manifest != "" {
		metrics.SetLabelAllowListFromManifest(manifest)
	}
}
