package account

import (
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"

	"k8s.io/component-base/metrics"

	"github.com/tropopause/tropopause/internal/metric"
)

// The names and labels are the official manager's, which dashboards and alerts rely on.
var (
	callSeconds = metric.HistogramVec("cloudprovider_aws_api_request_duration_seconds",
		"How long successful calls to AWS take, with their retries.", metrics.DefBuckets, "request")
	failedCalls = metric.CounterVec("cloudprovider_aws_api_request_errors",
		"Calls to AWS that ended in an error.", "request")
	throttledRequests = metric.CounterVec("cloudprovider_aws_api_throttled_requests_total",
		"Requests that AWS refused for coming too often.", "operation_name")
	errorResponses = metric.CounterVec("cloudprovider_aws_api_response_status_total",
		"Replies from AWS with an HTTP status of 400 or more.", "service", "operation", "status_code")

	registerMetrics = metric.Registrar(callSeconds, failedCalls, throttledRequests, errorResponses)
)

func recordCall(operation string, took time.Duration, err error) {
	if err != nil {
		failedCalls.WithLabelValues(requestLabel(operation)).Inc()
	} else {
		callSeconds.WithLabelValues(requestLabel(operation)).Observe(took.Seconds())
	}
}

func recordFailedAttempt(service, operation string, status int, kind kind) {
	if status >= http.StatusBadRequest {
		errorResponses.WithLabelValues(service, operation, strconv.Itoa(status)).Inc()
	}
	if kind == throttled {
		throttledRequests.WithLabelValues(operation).Inc()
	}
}

// requestLabel turns CreateTags into create_tags.
func requestLabel(operation string) string {
	if operation == "DescribeInstances" {
		// The official label lacks the plural.
		return "describe_instance"
	}
	var label strings.Builder
	lower := func(i int) bool { return i < len(operation) && unicode.IsLower(rune(operation[i])) }
	for i, letter := range operation {
		if i > 0 && unicode.IsUpper(letter) && (lower(i-1) || lower(i+1)) {
			label.WriteByte('_')
		}
		label.WriteRune(unicode.ToLower(letter))
	}
	return label.String()
}
