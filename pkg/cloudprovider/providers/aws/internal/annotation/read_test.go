package annotation

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/internal/setting"
)

// read takes keys and values in turn. A key with no slash gets the prefix.
func read(pairs ...string) Reading {
	annotations := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		if !strings.Contains(pair[0], "/") {
			pair[0] = Prefix + pair[0]
		}
		annotations[pair[0]] = pair[1]
	}
	return Read(annotations)
}

func TestEachFindingNamesTheKeyAndTheFix(t *testing.T) {
	for _, c := range []struct {
		pairs  []string
		level  setting.Severity
		phrase string
	}{
		{[]string{"healthcheck-interval", "4"}, setting.Failure, "from 5 to 300"},
		{[]string{"healthcheck-timeout", "61"}, setting.Failure, "from 2 to 60"},
		{[]string{"healthcheck-timeout", "121", "type", "nlb"}, setting.Doubt, "from 2 to 120"},
		{[]string{"healthcheck-protocol", "SSL", "type", "nlb"}, setting.Failure, "TCP, HTTP, HTTPS"},
		{[]string{"healthcheck-port", "http"}, setting.Failure, "or traffic-port"},
		{[]string{"backend-protocol", "htps", "ssl-cert", "arn:a"}, setting.Failure, "tcp, ssl, http, https"},
		{[]string{"access-log-enabled", "yes"}, setting.Failure, "true or false"},
		{[]string{"access-log-enabled", "true"}, setting.Doubt, "access-log-s3-bucket-name"},
		{[]string{"access-log-emit-interval", "10"}, setting.Failure, "5 or 60"},
		{[]string{"proxy-protocol", "true"}, setting.Failure, `"*"`},
		{[]string{"proxy-protocol", "*", "type", "nlb"}, setting.Warning, "only for classic"},
		{[]string{"extra-security-groups", "", "type", "nlb"}, setting.Failure, "only for classic"},
		{[]string{"target-group-attributes", "a=b"}, setting.Failure, "only for network"},
		{[]string{"target-group-attributes", "proxy_protocol_v2.enable=true", "type", "nlb"}, setting.Failure, `did you mean "proxy_protocol_v2.enabled"`},
		{[]string{"target-group-attributes", "proxy_protocol_v2.enabled=on", "type", "nlb"}, setting.Failure, "true or false"},
		{[]string{"subnets", " , "}, setting.Failure, "or remove"},
		{[]string{"extra-security-groups", "web"}, setting.Failure, "security group ids"},
		{[]string{"ssl-cert", "arn:a,arn:b"}, setting.Failure, "one ACM or IAM"},
		{[]string{"backend-protocol", "grpc"}, setting.Warning, "tcp, ssl, http, https"},
		{[]string{"backend-protocol", "http", "type", "nlb"}, setting.Warning, "write tcp or ssl"},
		{[]string{"eip-allocations", "eipalloc-1", "type", "nlb", "internal", "true"}, setting.Doubt, "for public"},
		{[]string{"private-ipv4-addresses", "10.0.0.1", "type", "nlb"}, setting.Doubt, "for internal"},
		{[]string{"additional-resource-tags", "aws:team=a"}, setting.Doubt, "no aws: prefix"},
		{[]string{"additional-resource-tags", "tropopause.dev/service-uid=x"}, setting.Warning, "manager's own"},
		{[]string{"additional-resource-tags", strings.Repeat("a,", setting.LongestValue)}, setting.Failure, "limit of 32768"},
		{[]string{"internal", "False"}, setting.Warning, `exactly "false"`},
		{[]string{"type", "NLB"}, setting.Doubt, `did you mean "nlb"`},
		{[]string{ApplyAll, "please"}, setting.Failure, "true or false"},

		{[]string{"healthcheck-intervall", "10"}, setting.Warning, "did you mean " + Prefix + "healthcheck-interval?"},
		{[]string{"tropopause.dev/apply-all-setting", "true"}, setting.Warning, "did you mean " + ApplyAll + "?"},
		{[]string{"nlb-target-type", "ip"}, setting.Warning, "remove it"},
		{[]string{"scheme", "internet-facing"}, setting.Warning, "unknown annotation"},
		{[]string{"scheme", "internal", "internal", "true"}, setting.Warning, "unknown annotation"},
		{[]string{"internl", "false"}, setting.Warning, "did you mean " + Prefix + "internal?"},

		{[]string{"internl", "true"}, setting.Doubt, "for a private balancer"},
		{[]string{"Internal", "true"}, setting.Doubt, "for a private balancer"},
		{[]string{"scheme", "Internal"}, setting.Doubt, "for a private balancer"},
		{[]string{"scheme", "internal", "internal", "false"}, setting.Doubt, "for a private balancer"},
		{[]string{"service.kubernetes.io/aws-load-balancer-internal", "true"}, setting.Doubt, "for a private balancer"},
		{[]string{"service.beta.kubernetes.io/aws-loadbalancer-internal", "true"}, setting.Doubt, "for a private balancer"},
		{[]string{"service.beta.kubernetes.io/load-balancer-source-range", "10.0.0.0/8"}, setting.Doubt, "load-balancer-source-ranges?"},
		{[]string{"source-ranges", "10.0.0.0/8"}, setting.Doubt, "io/load-balancer-source-ranges?"},
	} {
		key := c.pairs[0]
		r := read(c.pairs...)
		all, found := slices.Concat(r.Warnings, r.Doubts, r.Errors), [][]string{r.Warnings, r.Doubts, r.Errors}[c.level]
		if len(all) != 1 || len(found) != 1 || !strings.Contains(found[0], c.phrase) || !strings.Contains(found[0], key) {
			t.Errorf("%.200q: want one finding of level %d that says %q, got warnings %q, doubts %q, errors %q", c.pairs, c.level, c.phrase, r.Warnings, r.Doubts, r.Errors)
		}
	}
}

func TestOtherPeoplesKeysAndEmptyValuesPassInSilence(t *testing.T) {
	r := read("service.beta.kubernetes.io/azure-load-balancer-internal", "true", "service.beta.kubernetes.io/load-balancer-source-ranges", "10.0.0.0/8",
		"example.com/internal", "true", "internal", "", "healthcheck-interval", " ", "security-groups", "", "type", "elb")
	if diff := cmp.Diff(Reading{Settings: Settings{Kind: Classic}, Official: Settings{Kind: Classic}}, r); diff != "" {
		t.Error(diff)
	}
}

func TestTheOfficialReadingTrimsNothingAndMindsCase(t *testing.T) {
	r := read("ssl-ports", "443, HTTPS", "backend-protocol", "HTTP", "additional-resource-tags", "a=b=c, d")
	want := []any{[]string{"443", "https"}, "http", map[string]string{"a": "b=c", "d": ""}, []string{"443", " HTTPS"}, "", map[string]string{"a": "b", "d": ""}}
	if diff := cmp.Diff(want, []any{r.TLSPorts, r.BackendProtocol, r.Tags, r.Official.TLSPorts, r.Official.BackendProtocol, r.Official.Tags}); diff != "" {
		t.Error(diff)
	}
}

func TestTheReferenceHasAllThirty(t *testing.T) {
	if rows := strings.Count(Reference(), "\n| `"); rows != 30 {
		t.Errorf("it has %d rows", rows)
	}
}

func TestAnyTextGivesShortOneLineFindingsThatAreTheSameEachTime(t *testing.T) {
	var names []string
	for _, d := range declarations(&Settings{}) {
		names = append(names, Prefix+d.name)
	}
	values := rapid.OneOf(rapid.String(), rapid.StringMatching(`(nlb|true|[0-9]{1,3}|[a-c=, \n]{0,200})`))
	proptest.Check(t, func(t *rapid.T) {
		annotations := rapid.MapOf(rapid.SampledFrom(names), values).Draw(t, "annotations")
		r := Read(annotations)
		for _, finding := range slices.Concat(r.Errors, r.Doubts, r.Warnings) {
			if strings.Contains(finding, "\n") || len(finding) > 2000 || !strings.Contains(finding, Prefix) {
				t.Fatalf("the finding is %q", finding)
			}
		}
		if again := Read(annotations); !reflect.DeepEqual(r, again) {
			t.Fatalf("two readings differ: %+v and %+v", r, again)
		}
		if text := annotations[Prefix+"internal"]; r.Internal != (text != "" && text != "false") {
			t.Fatalf("internal is %v for %q", r.Internal, text)
		}
	})
}
