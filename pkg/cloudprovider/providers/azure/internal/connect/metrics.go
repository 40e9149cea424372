package connect

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/tropopause/tropopause/internal/metric"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// The names and labels of the first three are the official manager's.
var (
	requestSeconds = metric.HistogramVec("arm_request_duration_seconds",
		"How long requests to Azure Resource Manager take.", []float64{.1, .25, .5, 1, 2.5, 5, 10, 60, 300, 600}, "subscription_id", "resource_group", "resource", "method")
	failedRequests = metric.CounterVec("arm_request_errors_counter_total",
		"Requests that got no reply, or an error other than throttling.", "subscription_id", "resource_group", "resource", "method", "status_code", "error_code")
	throttledRequests = metric.CounterVec("arm_request_throttle_counter_total",
		"Requests that Azure refused for coming too often.", "subscription_id", "resource_group", "resource", "method")
	tokenFailures = metric.Counter("tropopause_azure_token_failures_total",
		"Times that no token for Azure Resource Manager could be had.")

	registerMetrics = metric.Registrar(requestSeconds, failedRequests, throttledRequests, tokenFailures)
)

// resourceLabels go by the end of a type, in lower case.
var resourceLabels = map[string]string{
	"backendaddresspools":     "BackendAddressPool",
	"disks":                   "Disk",
	"loadbalancers":           "LoadBalancer",
	"networkinterfaces":       "Interface",
	"networksecuritygroups":   "SecurityGroup",
	"privatelinkservices":     "PrivateLinkService",
	"publicipaddresses":       "PublicIPAddress",
	"publicipprefixes":        "PublicIPPrefix",
	"routetables":             "RouteTable",
	"subnets":                 "Subnet",
	"virtualmachines":         "VirtualMachine",
	"virtualmachinescalesets": "VirtualMachineScaleSet",
	"virtualnetworks":         "VirtualNetwork",
}

// labelsOf gives the values of requestLabels. None is the name of a resource.
func labelsOf(method, path string) []string {
	id := arm.ID(strings.ToLower(path))
	kind := id.Type()
	resource, known := resourceLabels[arm.ID(kind).Name()]
	switch {
	case strings.HasSuffix(kind, "/virtualmachinescalesets/virtualmachines"):
		resource = "VirtualMachineScaleSetVM"
	case strings.Contains(kind, "operation"):
		resource = "Operation"
	case !known:
		resource = "Other"
	}
	verb := strings.ToLower(method)
	switch {
	case method == http.MethodPut:
		verb = "create_or_update"
	case method == http.MethodPatch:
		verb = "update"
	case method == http.MethodGet && known && id.Name() == arm.ID(kind).Name() && strings.Count(path, "/")%2 == 1:
		verb = "list"
	}
	return []string{id.NameOf("subscriptions"), id.NameOf("resourceGroups"), resource, verb}
}

func measure(req *policy.Request) (*http.Response, error) {
	started := time.Now()
	reply, err := req.Next()
	labels := labelsOf(req.Raw().Method, req.Raw().URL.Path)
	requestSeconds.WithLabelValues(labels...).Observe(time.Since(started).Seconds())
	if err != nil {
		failedRequests.WithLabelValues(append(labels, "", "")...).Inc()
		if req.Raw().Context().Err() == nil {
			noteFailure(req, withoutURL(err).Error())
		}
		return reply, err
	}
	if reply.StatusCode < http.StatusBadRequest {
		return reply, nil
	}
	code := errorCode(reply)
	noteFailure(req, strings.TrimSpace("HTTP "+strconv.Itoa(reply.StatusCode)+" "+code))
	if reply.StatusCode == http.StatusTooManyRequests && !arm.Overtaken(&arm.Error{Codes: []string{code}}) {
		throttledRequests.WithLabelValues(labels...).Inc()
	} else {
		failedRequests.WithLabelValues(append(labels, strconv.Itoa(reply.StatusCode), code)...).Inc()
	}
	return reply, nil
}

func errorCode(reply *http.Response) string {
	const longest = 120
	var body struct{ Error struct{ Code string } }
	if payload, err := runtime.Payload(reply); err != nil || json.Unmarshal(payload, &body) != nil || len(body.Error.Code) > longest {
		return ""
	}
	return body.Error.Code
}

func withoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}
