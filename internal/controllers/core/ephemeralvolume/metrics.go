package ephemeralvolume

import "github.com/tropopause/tropopause/internal/metric"

// The names are what existing dashboards query.
var (
	createsTotal = metric.Counter("ephemeral_volume_controller_create_total",
		"Attempts to create the claim of an ephemeral volume.")
	failuresTotal = metric.Counter("ephemeral_volume_controller_create_failures_total",
		"Attempts to create the claim of an ephemeral volume that failed.")
)

var registerMetrics = metric.Registrar(createsTotal, failuresTotal)
