// Package metric declares the managers' metrics. Each is a promise, and so is marked as
// stable. Names and labels are given as plain strings, whole, so that a search for one
// finds its source, and so that test/baseline can read them.
package metric

import (
	"context"
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
)

// Counter declares a counter with no labels.
func Counter(name, help string) *metrics.Counter {
	return metrics.NewCounter(&metrics.CounterOpts{Name: name, Help: help, StabilityLevel: metrics.STABLE})
}

// CounterVec declares a counter with labels.
func CounterVec(name, help string, labels ...string) *metrics.CounterVec {
	return metrics.NewCounterVec(&metrics.CounterOpts{Name: name, Help: help, StabilityLevel: metrics.STABLE}, labels)
}

// Gauge declares a gauge with no labels.
func Gauge(name, help string) *metrics.Gauge {
	return metrics.NewGauge(&metrics.GaugeOpts{Name: name, Help: help, StabilityLevel: metrics.STABLE})
}

// GaugeVec declares a gauge with labels.
func GaugeVec(name, help string, labels ...string) *metrics.GaugeVec {
	return metrics.NewGaugeVec(&metrics.GaugeOpts{Name: name, Help: help, StabilityLevel: metrics.STABLE}, labels)
}

// Histogram declares a histogram with no labels.
func Histogram(name, help string, buckets []float64) *metrics.Histogram {
	return metrics.NewHistogram(&metrics.HistogramOpts{Name: name, Help: help, Buckets: buckets, StabilityLevel: metrics.STABLE})
}

// HistogramVec declares a histogram with labels.
func HistogramVec(name, help string, buckets []float64, labels ...string) *metrics.HistogramVec {
	return metrics.NewHistogramVec(&metrics.HistogramOpts{Name: name, Help: help, Buckets: buckets, StabilityLevel: metrics.STABLE}, labels)
}

// Registrar returns the function that serves the metrics from its first call on. Until
// then they count nothing. It must run after the flags that disable metrics have been read.
func Registrar(declared ...metrics.Registerable) func() {
	return sync.OnceFunc(func() { legacyregistry.MustRegister(declared...) })
}

// Collected declares a metric that a collector works out at each scrape.
func Collected(name, help string, labels ...string) *metrics.Desc {
	return metrics.NewDesc(name, help, labels, nil, metrics.STABLE, "")
}

// Publisher returns a starter that serves a collector until its context ends. Failing to
// is no reason to stop a loop.
func Publisher(collector metrics.StableCollector) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := legacyregistry.CustomRegister(collector); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot serve metrics")
		} else {
			context.AfterFunc(ctx, func() { legacyregistry.Registerer().Unregister(collector) })
		}
		return nil
	}
}
