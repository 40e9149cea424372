package account_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

const crashPage = "<!doctype html>\n<html lang=en><title>500 Internal Server Error</title><p>Oops"

func classOf(err error) string {
	_, throttled := errors.AsType[*cloudprovider.ThrottledError](err)
	var classes []string
	for class, is := range map[string]bool{
		"throttled": throttled, "exhausted": errors.Is(err, cloudprovider.ErrExhausted),
		"invalid": errors.Is(err, cloudprovider.ErrInvalidRequest), "denied": account.Denied(err),
	} {
		if is {
			classes = append(classes, class)
		}
	}
	return strings.Join(classes, " ")
}

func TestErrorsAreTranslatedAlikeForEachAPI(t *testing.T) {
	for _, c := range []struct {
		status        int
		code, message string
		class, text   string
		attempts      int
	}{
		{503, "RequestLimitExceeded", "Slow down.", "throttled", "throttled by the cloud: RequestLimitExceeded: Slow down.", 1},
		{400, "Throttling", "", "throttled", "Throttling", 1},
		{400, "DependencyThrottle", "", "throttled", "DependencyThrottle", 1},
		{400, "RulesPerSecurityGroupLimitExceeded", "Full.", "exhausted", "RulesPerSecurityGroupLimitExceeded: Full.", 1},
		{400, "TooManyLoadBalancers", "", "exhausted", "TooManyLoadBalancers", 1},
		{400, "FilterLimitExceeded", "", "", "FilterLimitExceeded", 1},
		{400, "LoadBalancerNotFound", "No such thing (Request ID: $id)", "", "LoadBalancerNotFound: No such thing", 1},
		{403, "UnauthorizedOperation", "Encoded authorization failure message: $id", "denied", "the IAM action $action is not allowed (UnauthorizedOperation); grant it to the manager's role", 1},
		{
			403, "AccessDenied", "User: x/$id is not authorized to perform: iam:CreateServiceLinkedRole on resource: y with an explicit deny in a service control policy",
			"denied", "iam:CreateServiceLinkedRole is not allowed (AccessDenied with an explicit deny in a service control policy); grant it to the manager's role", 1,
		},
		{403, "IncompleteSignature", "x-amz-security-token:$id", "", "(IncompleteSignature); check them, and the machine's clock", 1},
		{500, "InternalError", "Oops.", "", "InternalError: Oops.", 3},
	} {
		t.Run(c.code, func(t *testing.T) {
			play(t, func(s *scene) {
				a := s.connect(complete)
				s.answer = func(r request) *reply {
					return refusal(r, c.status, c.code, strings.ReplaceAll(c.message, "$id", r.header.Get("Amz-Sdk-Invocation-Id")))
				}
				_, classicErr := a.Classic.DescribeLoadBalancers(s.ctx, &elb.DescribeLoadBalancersInput{})
				_, networkErr := a.Network.DescribeTargetGroups(s.ctx, &elbv2.DescribeTargetGroupsInput{})
				for action, err := range map[string]error{
					"ec2:DescribeInstances":                      describe(s.ctx, a),
					"elasticloadbalancing:DescribeLoadBalancers": classicErr,
					"elasticloadbalancing:DescribeTargetGroups":  networkErr,
				} {
					err = fmt.Errorf("wrapped: %w", err)
					if !account.Is(err, "Other", c.code) || account.Is(err, "Other") || classOf(err) != c.class {
						s.Errorf("%v is %q, want %q with its code", err, classOf(err), c.class)
					}
					if want := strings.ReplaceAll(c.text, "$action", action); !strings.HasSuffix(err.Error(), want) {
						s.Errorf("%q does not end in %q", err, want)
					}
				}
				if got := len(s.take()); got != 3*c.attempts {
					s.Errorf("three calls took %d requests, want %d each", got, c.attempts)
				}
			})
		})
	}
}

func TestFailuresWithoutACodeReadTheSameEachTime(t *testing.T) {
	socket := func(port int) *net.OpError {
		return &net.OpError{Op: "read", Net: "tcp", Source: &net.TCPAddr{Port: port}, Addr: &net.TCPAddr{Port: 1}, Err: io.ErrClosedPipe}
	}
	for want, fail := range map[string]func(n int) *reply{
		"HTTP status 502":  func(n int) *reply { return &reply{status: http.StatusBadGateway, body: fmt.Sprint(crashPage, n)} },
		"read: io: read/w": func(n int) *reply { return &reply{err: socket(n)} },
		"looking up api: ": func(n int) *reply { return &reply{err: &net.DNSError{Name: "api", Err: socket(n).Error()}} },
	} {
		play(t, func(s *scene) {
			a, n := s.connect(complete), 0
			s.answer = func(request) *reply { n++; return fail(n) }
			first, second := describe(s.ctx, a), describe(s.ctx, a)
			s.wantError(first, want)
			if fmt.Sprint(first) != fmt.Sprint(second) {
				s.Errorf("%v, but then %v", first, second)
			}
		})
	}
}

func TestThrottlingKeepsTheDelayAskedFor(t *testing.T) {
	play(t, func(s *scene) {
		s.answer = func(request) *reply { return &reply{status: http.StatusTooManyRequests, retryAfter: "7"} }
		err := describe(s.ctx, s.connect(complete))
		if throttled, ok := errors.AsType[*cloudprovider.ThrottledError](err); !ok || throttled.RetryAfter != 7*time.Second {
			s.Errorf("got %#v", err)
		}
	})
}

func TestCausesStayVisible(t *testing.T) {
	if err := account.Invalid("port %d: %w", 80, io.EOF); classOf(err) != "invalid" || !errors.Is(err, io.EOF) || !strings.HasSuffix(err.Error(), "port 80: EOF") {
		t.Errorf("got %v", err)
	}
	play(t, func(s *scene) {
		ctx, cancel := context.WithCancel(s.ctx)
		cancel()
		if err := describe(ctx, s.connect(complete+role)); !errors.Is(err, context.Canceled) {
			s.Errorf("got %v", err)
		}
	})
}

func TestCallsCountInTheOfficialMetrics(t *testing.T) {
	play(t, func(s *scene) {
		a := s.connect(complete)
		legacyregistry.Reset()
		s.call(a)
		s.answer = func(r request) *reply { return refusal(r, http.StatusServiceUnavailable, "RequestLimitExceeded", "") }
		_, err := a.EC2.DescribeRouteTables(s.ctx, &ec2.DescribeRouteTablesInput{})
		s.wantError(err, "throttled")

		families, err := legacyregistry.DefaultGatherer.Gather()
		if err != nil {
			s.Fatal(err)
		}
		var got strings.Builder
		for _, family := range families {
			name, ours := strings.CutPrefix(family.GetName(), "cloudprovider_aws_api_")
			if !ours {
				continue
			}
			for _, metric := range family.GetMetric() {
				got.WriteString(name)
				for _, label := range metric.GetLabel() {
					fmt.Fprintf(&got, " %s=%s", label.GetName(), label.GetValue())
				}
				fmt.Fprintln(&got, "", metric.GetCounter().GetValue()+float64(metric.GetHistogram().GetSampleCount()))
			}
		}
		const want = `request_duration_seconds request=describe_instance 1
request_errors request=describe_route_tables 1
response_status_total operation=DescribeRouteTables service=EC2 status_code=503 1
throttled_requests_total operation_name=DescribeRouteTables 1
`
		if got.String() != want {
			s.Errorf("got:\n%swant:\n%s", &got, want)
		}
	})
}
