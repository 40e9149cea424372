package connect

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestTheBackOffKeysSetTheRetries(t *testing.T) {
	s := newScene(t)
	c, client := s.mustOpen(keys{"cloudProviderBackoff": true, "cloudProviderBackoffRetries": 1, "cloudProviderBackoffDuration": 1})
	s.Hook(func(armsim.Call) armsim.Fault { return armsim.Fault{When: armsim.Before} })
	wantError(t, s.read(client), "InternalServerError")
	_, settings := c.Current()
	wantSame(t, []any{len(s.Calls()), c.clientOptions(settings.Requests).Retry.RetryDelay}, []any{2, time.Second})
}

func TestACallThatRunsOutOfTimeBetweenRetriesSaysWhatFailed(t *testing.T) {
	s := newScene(t)
	_, client := s.mustOpen()
	ctx, cancel := context.WithCancel(t.Context())
	s.Hook(func(armsim.Call) armsim.Fault {
		if len(s.Calls()) > 1 {
			cancel()
			return armsim.Fault{When: armsim.Hang}
		}
		return armsim.Fault{When: armsim.Before, Status: http.StatusServiceUnavailable, Code: "ServerBusy"}
	})
	_, err := arm.Get[struct{}](ctx, client, s.SecurityGroup)
	wantError(t, err, "after HTTP 503 ServerBusy")
	wantSame(t, errors.Is(err, context.Canceled), true)
}

func TestOnlyAShortRetryAfterIsRaised(t *testing.T) {
	for _, c := range []struct {
		raise       bool
		asked, want time.Duration
	}{{false, time.Second, time.Second}, {true, time.Second, 5 * time.Second}, {true, time.Minute, time.Minute}} {
		s := newScene(t)
		_, client := s.mustOpen(keys{"enableMinimumRetryAfter": c.raise})
		s.Throttle(c.asked)
		if throttled, ok := errors.AsType[*cloudprovider.ThrottledError](s.read(client)); !ok || throttled.RetryAfter != c.want {
			t.Errorf("%+v gives %+v", c, throttled)
		}
	}
}

func TestEachRequestIsMeasured(t *testing.T) {
	s := newScene(t)
	_, client := s.mustOpen()
	counts := func() []int {
		of := func(name string, more ...string) int {
			return s.metric(name, append(more, "subscription_id="+s.Subscription, "resource_group=sim-rg", "resource=SecurityGroup", "method=get")...)
		}
		return []int{
			of("arm_request_duration_seconds"), of("arm_request_throttle_counter_total"), of("arm_request_errors_counter_total"),
			of("arm_request_errors_counter_total", "status_code=429", "error_code=RetryableError"),
		}
	}
	before := counts()
	s.must(s.read(client))
	s.Once("", "networkSecurityGroups", armsim.Fault{When: armsim.Before, Status: http.StatusTooManyRequests, Code: "RetryableError"})
	wantError(t, s.read(client), "RetryableError")
	s.Throttle(time.Hour)
	for range 2 {
		wantError(t, s.read(client), "throttled")
	}
	wantSame(t, counts(), []int{before[0] + 3, before[1] + 1, before[2] + 1, before[3] + 1})
}

func TestNoLabelIsTheNameOfAResource(t *testing.T) {
	const network, compute = "/subscriptions/S/resourcegroups/G/providers/Microsoft.Network/", "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/"
	for request, want := range map[string]string{
		"GET " + network + "loadBalancers":                                                "s g LoadBalancer list",
		"GET " + network + "loadBalancers/loadBalancers":                                  "s g LoadBalancer get",
		"PUT " + network + "LOADBALANCERS/a/backendAddressPools/b":                        "s g BackendAddressPool create_or_update",
		"POST " + network + "loadBalancers/a/migrateToIpBased":                            "s g Other post",
		"PATCH " + compute + "virtualMachines/a":                                          "s g VirtualMachine update",
		"GET " + compute + "virtualMachineScaleSets/a/virtualMachines":                    "s g VirtualMachineScaleSetVM list",
		"DELETE " + compute + "disks/a":                                                   "s g Disk delete",
		"GET /subscriptions/s/providers/Microsoft.Compute/locations/l/DiskOperations/123": "s  Operation get",
	} {
		method, path, _ := strings.Cut(request, " ")
		wantSame(t, strings.Join(labelsOf(method, path), " "), want)
	}
}
