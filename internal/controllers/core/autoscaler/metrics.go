package autoscaler

import (
	"errors"
	"time"

	"k8s.io/component-base/metrics"

	"github.com/tropopause/tropopause/internal/metric"
)

// The names, the labels and the buckets are what existing dashboards query.
var (
	syncsTotal = metric.CounterVec("horizontal_pod_autoscaler_controller_reconciliations_total",
		"Syncs of autoscalers, by action (scale_up, scale_down or none) and error (spec, internal or none).", "action", "error")
	syncDuration = metric.HistogramVec("horizontal_pod_autoscaler_controller_reconciliation_duration_seconds",
		"Time that one sync of an autoscaler took.", metrics.ExponentialBuckets(0.001, 2, 15), "action", "error")
	proposalsTotal = metric.CounterVec("horizontal_pod_autoscaler_controller_metric_computation_total",
		"Readings of autoscalers' metrics, by the action that each asked for, error and type.", "action", "error", "metric_type")
	proposalDuration = metric.HistogramVec("horizontal_pod_autoscaler_controller_metric_computation_duration_seconds",
		"Time that one reading of a metric took.", metrics.ExponentialBuckets(0.001, 2, 15), "action", "error", "metric_type")
)

var registerMetrics = metric.Registrar(syncsTotal, syncDuration, proposalsTotal, proposalDuration)

func observeSync(change int32, err error, took time.Duration) {
	syncsTotal.WithLabelValues(actionLabel(change), errorLabel(err)).Inc()
	syncDuration.WithLabelValues(actionLabel(change), errorLabel(err)).Observe(took.Seconds())
}

func observeProposals(s *situation, proposals []proposal) {
	for i, p := range proposals {
		if p.err != nil {
			p.replicas = s.current
		}
		values := []string{actionLabel(p.replicas - s.current), errorLabel(p.err), string(s.spec.Metrics[i].Type)}
		proposalsTotal.WithLabelValues(values...).Inc()
		proposalDuration.WithLabelValues(values...).Observe(s.readings[i].took.Seconds())
	}
}

func actionLabel(change int32) string {
	switch {
	case change > 0:
		return "scale_up"
	case change < 0:
		return "scale_down"
	}
	return "none"
}

func errorLabel(err error) string {
	switch {
	case err == nil:
		return "none"
	case errors.Is(err, errSpec):
		return "spec"
	}
	return "internal"
}
