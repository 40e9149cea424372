package autoscaler

import (
	"errors"
	"sync"
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// subsystem, the names, the labels and the buckets are what existing dashboards query.
const subsystem = "horizontal_pod_autoscaler_controller"

var (
	syncsTotal = metrics.NewCounterVec(&metrics.CounterOpts{
		Subsystem:      subsystem,
		Name:           "reconciliations_total",
		Help:           "Syncs of autoscalers, by action (scale_up, scale_down or none) and error (spec, internal or none).",
		StabilityLevel: metrics.ALPHA,
	}, []string{"action", "error"})
	syncDuration = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Subsystem:      subsystem,
		Name:           "reconciliation_duration_seconds",
		Help:           "Time that one sync of an autoscaler took.",
		Buckets:        metrics.ExponentialBuckets(0.001, 2, 15),
		StabilityLevel: metrics.ALPHA,
	}, []string{"action", "error"})
	proposalsTotal = metrics.NewCounterVec(&metrics.CounterOpts{
		Subsystem:      subsystem,
		Name:           "metric_computation_total",
		Help:           "Readings of autoscalers' metrics, by the action that each asked for, error and type.",
		StabilityLevel: metrics.ALPHA,
	}, []string{"action", "error", "metric_type"})
	proposalDuration = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Subsystem:      subsystem,
		Name:           "metric_computation_duration_seconds",
		Help:           "Time that one reading of a metric took.",
		Buckets:        metrics.ExponentialBuckets(0.001, 2, 15),
		StabilityLevel: metrics.ALPHA,
	}, []string{"action", "error", "metric_type"})
)

var registerMetrics = sync.OnceFunc(func() { legacyregistry.MustRegister(syncsTotal, syncDuration, proposalsTotal, proposalDuration) })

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
