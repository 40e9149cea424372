package endpointslicemirroring

import (
	"sync"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/tropopause/tropopause/internal/mirroring"
)

const subsystem = "endpoint_slice_mirroring_controller"

// The names and buckets are what existing dashboards query.
var (
	addedPerSync   = histogram("endpoints_added_per_sync", "Endpoints that a sync adds to slices.", 2)
	updatedPerSync = histogram("endpoints_updated_per_sync", "Endpoints that a sync changes in slices.", 2)
	removedPerSync = histogram("endpoints_removed_per_sync", "Endpoints that a sync removes from slices.", 2)
	skippedPerSync = histogram("addresses_skipped_per_sync", "Addresses that a sync leaves out, as invalid or too many.", 2)
	syncDuration   = histogram("endpoints_sync_duration", "Seconds that a sync takes.", 0.001)

	endpointsDesired = gauge("endpoints_desired", "Endpoints that mirrored slices should list.")
	slicesDesired    = gauge("desired_endpoint_slices", "Mirrored slices that there should be.")
	slicesPlanned    = gauge("num_endpoint_slices", "Mirrored slices that there are once the planned writes are made.")

	changesTotal = metrics.NewCounterVec(&metrics.CounterOpts{
		Subsystem: subsystem, Name: "changes", Help: "Writes to mirrored slices.", StabilityLevel: metrics.ALPHA,
	}, []string{"operation"})
)

var registerMetrics = sync.OnceFunc(func() {
	legacyregistry.MustRegister(addedPerSync, updatedPerSync, removedPerSync, skippedPerSync, syncDuration,
		endpointsDesired, slicesDesired, slicesPlanned, changesTotal)
})

func histogram(name, help string, firstBucket float64) *metrics.Histogram {
	return metrics.NewHistogram(&metrics.HistogramOpts{
		Subsystem: subsystem, Name: name, Help: help, StabilityLevel: metrics.ALPHA, Buckets: metrics.ExponentialBuckets(firstBucket, 2, 15),
	})
}

func gauge(name, help string) *metrics.Gauge {
	return metrics.NewGauge(&metrics.GaugeOpts{Subsystem: subsystem, Name: name, Help: help, StabilityLevel: metrics.ALPHA})
}

// tally is a share of the gauges.
type tally struct{ endpoints, desired, planned int }

// measure observes one sync, and returns its share.
func measure(l mirroring.Layout, existing []*discoveryv1.EndpointSlice, p mirroring.Plan) tally {
	share := tally{desired: len(l.Slices), planned: len(existing) + len(p.Create) - len(p.Remove)}
	before := map[string][]discoveryv1.Endpoint{}
	for _, slice := range existing {
		before[slice.Name] = slice.Endpoints
	}
	var sum mirroring.Changes
	for _, slice := range l.Slices {
		share.endpoints += len(slice.Endpoints)
	}
	for _, slice := range p.Create {
		sum.Added += len(slice.Endpoints)
	}
	for _, slice := range p.Update {
		c := mirroring.Turnover(before[slice.Name], slice.Endpoints)
		sum.Added, sum.Updated, sum.Removed = sum.Added+c.Added, sum.Updated+c.Updated, sum.Removed+c.Removed
	}
	for _, slice := range p.Remove {
		sum.Removed += len(slice.Endpoints)
	}
	addedPerSync.Observe(float64(sum.Added))
	updatedPerSync.Observe(float64(sum.Updated))
	removedPerSync.Observe(float64(sum.Removed))
	skippedPerSync.Observe(float64(l.Invalid + l.Excess))
	return share
}

// totals keeps the gauges at the sum of all shares.
type totals struct {
	mu     sync.Mutex
	shares map[cache.ObjectName]tally
	sum    tally
}

func newTotals() *totals { return &totals{shares: map[cache.ObjectName]tally{}} }

func (t *totals) set(name cache.ObjectName, share tally) {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.shares[name]
	if t.shares[name] = share; share == (tally{}) {
		delete(t.shares, name)
	}
	t.sum.endpoints += share.endpoints - old.endpoints
	t.sum.desired += share.desired - old.desired
	t.sum.planned += share.planned - old.planned
	endpointsDesired.Set(float64(t.sum.endpoints))
	slicesDesired.Set(float64(t.sum.desired))
	slicesPlanned.Set(float64(t.sum.planned))
}
