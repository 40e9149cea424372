package tagging

import (
	"path"

	"github.com/tropopause/tropopause/internal/metric"
)

// The name, labels and values are those of the official AWS manager, for its users' alerts.
const (
	everyError       = "total_errors"
	retriesExhausted = "errors_after_retries_exhausted"
)

var (
	errorsTotal = metric.CounterVec("cloudprovider_aws_tagging_controller_work_item_errors_total",
		"Failures to tag or untag an instance, and runs of ten such failures.", "error_type", "instance_id")

	registerMetrics = metric.Registrar(errorsTotal)
)

func countError(providerID string, exhausted bool) {
	kind := everyError
	if exhausted {
		kind = retriesExhausted
	}
	errorsTotal.WithLabelValues(kind, path.Base(providerID)).Inc()
}

// forgetErrors keeps passing failures from leaving a series for each instance there ever was.
func forgetErrors(providerID string) {
	errorsTotal.Delete(map[string]string{"error_type": everyError, "instance_id": path.Base(providerID)})
}
