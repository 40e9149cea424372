package endpointslicemirroring

import (
	"sync"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/metrics"

	"github.com/tropopause/tropopause/internal/metric"
	"github.com/tropopause/tropopause/internal/mirroring"
)

// The names and buckets are what existing dashboards query.
var (
	addedPerSync = metric.Histogram("endpoint_slice_mirroring_controller_endpoints_added_per_sync",
		"Endpoints that a sync adds to slices.", metrics.ExponentialBuckets(2, 2, 15))
	updatedPerSync = metric.Histogram("endpoint_slice_mirroring_controller_endpoints_updated_per_sync",
		"Endpoints that a sync changes in slices.", metrics.ExponentialBuckets(2, 2, 15))
	removedPerSync = metric.Histogram("endpoint_slice_mirroring_controller_endpoints_removed_per_sync",
		"Endpoints that a sync removes from slices.", metrics.ExponentialBuckets(2, 2, 15))
	skippedPerSync = metric.Histogram("endpoint_slice_mirroring_controller_addresses_skipped_per_sync",
		"Addresses that a sync leaves out, as invalid or too many.", metrics.ExponentialBuckets(2, 2, 15))
	syncDuration = metric.Histogram("endpoint_slice_mirroring_controller_endpoints_sync_duration",
		"Seconds that a sync takes.", metrics.ExponentialBuckets(0.001, 2, 15))

	endpointsDesired = metric.Gauge("endpoint_slice_mirroring_controller_endpoints_desired",
		"Endpoints that mirrored slices should list.")
	slicesDesired = metric.Gauge("endpoint_slice_mirroring_controller_desired_endpoint_slices",
		"Mirrored slices that there should be.")
	slicesPlanned = metric.Gauge("endpoint_slice_mirroring_controller_num_endpoint_slices",
		"Mirrored slices that there are once the planned writes are made.")

	changesTotal = metric.CounterVec("endpoint_slice_mirroring_controller_changes",
		"Writes to mirrored slices.", "operation")
)

var registerMetrics = metric.Registrar(addedPerSync, updatedPerSync, removedPerSync, skippedPerSync, syncDuration,
	endpointsDesired, slicesDesired, slicesPlanned, changesTotal)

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
