package resourceclaim

import (
	"slices"
	"strconv"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/metrics"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/metric"
)

// The names and labels here are what existing dashboards query.
var createsTotal = metric.CounterVec("resourceclaim_controller_creates_total",
	"Attempts to create a ResourceClaim from a template.", "status", "admin_access")

var registerMetrics = metric.Registrar(createsTotal)

func countCreate(claim *resourcev1.ResourceClaim, err error) {
	status := "success"
	if err != nil {
		status = "failure"
	}
	createsTotal.WithLabelValues(status, strconv.FormatBool(wantsAdminAccess(claim))).Inc()
}

func wantsAdminAccess(claim *resourcev1.ResourceClaim) bool {
	return slices.ContainsFunc(claim.Spec.Devices.Requests, func(request resourcev1.DeviceRequest) bool {
		return request.Exactly != nil && ptr.Deref(request.Exactly.AdminAccess, false)
	})
}

// census counts the cached claims at each scrape.
type census struct {
	metrics.BaseStableCollector
	claims cache.Store
	desc   *metrics.Desc
}

func newCensus(claims cache.Store) *census {
	return &census{claims: claims, desc: metric.Collected(
		"resourceclaim_controller_resource_claims", "ResourceClaims that exist.", "allocated", "admin_access")}
}

func (c *census) DescribeWithStability(out chan<- *metrics.Desc) { out <- c.desc }

func (c *census) CollectWithStability(out chan<- metrics.Metric) {
	type series struct{ allocated, admin bool }
	counts := map[series]float64{}
	for _, object := range c.claims.List() {
		claim := object.(*resourcev1.ResourceClaim)
		counts[series{claim.Status.Allocation != nil, wantsAdminAccess(claim)}]++
	}
	for s, n := range counts {
		out <- metrics.NewLazyConstMetric(c.desc, metrics.GaugeValue, n, strconv.FormatBool(s.allocated), strconv.FormatBool(s.admin))
	}
}
