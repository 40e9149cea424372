package provider

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"example.com/nimbus/api"
	v1 "k8s.io/api/core/v1"

	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

// These cover what is particular to Nimbus, and so is unknown to the conformance kit.

func TestOnlyTheCloudsOwnNotFoundMeansThatAServerIsGone(t *testing.T) {
	throttled := func(err error) bool { return errors.As(err, new(*tropopause.ThrottledError)) }
	failed := func(err error) bool { return err != nil }
	for _, answer := range []struct {
		status int
		body   string
		want   func(error) bool
	}{
		{http.StatusNotFound, `{"code": "not_found"}`, func(err error) bool { return err == nil }},
		{http.StatusNotFound, `a proxy's page`, failed},
		{http.StatusOK, ``, failed},
		{http.StatusOK, `null`, failed},
		{http.StatusTooManyRequests, `{"code": "rate_limited"}`, throttled},
		{http.StatusForbidden, `{"code": "over_quota"}`, func(err error) bool { return errors.Is(err, tropopause.ErrExhausted) }},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, answer.body, answer.status) }))
		p := &provider{cloud: &api.Client{Endpoint: server.URL}}
		if exists, err := p.InstanceExists(t.Context(), &v1.Node{Spec: v1.NodeSpec{ProviderID: "nimbus://a"}}); exists || !answer.want(err) {
			t.Errorf("%d %s gives %t and %v", answer.status, answer.body, exists, err)
		}
		server.Close()
	}
}

func TestWhatNimbusCannotDoIsRefused(t *testing.T) {
	for want, spec := range map[string]v1.ServiceSpec{
		"source ranges":         {LoadBalancerSourceRanges: []string{"10.0.0.0/8"}},
		"externalTrafficPolicy": {ExternalTrafficPolicy: v1.ServiceExternalTrafficPolicyLocal},
		"spec.ports[0]":         {Ports: []v1.ServicePort{{Protocol: v1.ProtocolUDP, NodePort: 30000}}},
	} {
		if _, err := portsFor(&v1.Service{Spec: spec}); !errors.Is(err, tropopause.ErrInvalidRequest) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an invalid request that names %s", err, want)
		}
	}
}

func TestAPlanMarksWhatStopsTraffic(t *testing.T) {
	got := decide(
		&api.Balancer{Ports: map[int32]int32{80: 30000, 81: 30001, 82: 30002}, Servers: []string{"b", "a"}},
		&api.Balancer{Ports: map[int32]int32{80: 30000, 81: 30005}, Servers: []string{"a"}})
	want := []tropopause.Change{
		{Summary: "close port 82", Destructive: true},
		{Summary: "forward port 81", Old: "30001", New: "30005"},
		{Summary: "set the servers", Old: "a, b", New: "a", Destructive: true},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAConfigsMistakesAreNamedAndItsTokenIsNot(t *testing.T) {
	for text, want := range map[string]string{
		"{endpoint: 'https://nimbus.example.com', token: SECRET, clusterID: a}": "clusterID a",
		"{endpoint: 'http://nimbus.example.com', token: SECRET, clusterID: a}":  "endpoint is not",
		"{endpoint: 'https://a:SECRET@nimbus.example.com'}":                     "endpoint is not",
		"{tokn: SECRET}":  `unknown field "tokn"`,
		"{token: SECRET}": "clusterID is missing",
		"":                "token is missing",
	} {
		if got := fmt.Sprint(checkConfig(strings.NewReader(text))); !strings.Contains(got, want) || strings.Contains(got, "SECRET") {
			t.Errorf("%s gives %s, want %s", text, got, want)
		}
	}
}
