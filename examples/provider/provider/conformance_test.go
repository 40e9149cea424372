package provider

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/nimbus/api"
	"example.com/nimbus/fake"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/conformance"
)

const token = "a-secret-token"

type (
	servers   = map[string]api.Server
	balancers = map[string]api.Balancer
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Cloud {
		s := &stage{Cloud: fake.New(token)}
		server := httptest.NewServer(s)
		t.Cleanup(server.Close)
		// An installer's balancer has the cluster's label, and must be left alone all the same.
		s.Edit(func(_ servers, b balancers) {
			b["api"] = api.Balancer{Name: "api", Labels: map[string]string{clusterLabel: "ours"}}
		})
		return conformance.Cloud{
			NewProvider: factory(server.URL, "ours"),
			AddMachine:  s.addMachine,
			StopMachine: func(node *v1.Node) {
				s.Edit(func(all servers, _ balancers) {
					server := all[serverID(node)]
					server.Stopped = true
					all[server.ID] = server
				})
			},
			DeleteMachine: func(node *v1.Node) { s.Edit(func(all servers, _ balancers) { delete(all, serverID(node)) }) },
			Contents:      s.contents,
			Intercept:     func(decide func(bool) conformance.Fault) { s.decide = decide },
			Drift: func() {
				s.Edit(func(_ servers, all balancers) {
					for _, balancer := range all {
						clear(balancer.Ports)
					}
				})
			},
			Neighbour: func() conformance.Cloud {
				return conformance.Cloud{NewProvider: factory(server.URL, "theirs"), AddMachine: s.addMachine}
			},
			Secret: token,
		}
	})
}

func factory(endpoint, clusterID string) func() (cloudprovider.Interface, error) {
	return func() (cloudprovider.Interface, error) {
		return Declare().New(strings.NewReader(fmt.Sprintf("{endpoint: %q, token: %s, clusterID: %s}", endpoint, token, clusterID)))
	}
}

// stage is the fake cloud, with the faults that the kit asks for.
type stage struct {
	*fake.Cloud
	decide   func(write bool) conformance.Fault
	machines atomic.Int32
}

func (s *stage) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch s.decide(r.Method != http.MethodGet) {
	case conformance.NoFault:
		s.Cloud.ServeHTTP(w, r)
	case conformance.RejectCredentials:
		r.Header.Del("Authorization")
		s.Cloud.ServeHTTP(w, r)
	case conformance.LoseReply:
		s.Cloud.ServeHTTP(httptest.NewRecorder(), r)
		w.WriteHeader(http.StatusBadGateway)
	case conformance.Refuse:
		w.WriteHeader(http.StatusServiceUnavailable)
	case conformance.Hang:
		// The server notices that a caller has gone only once the body is read.
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}
}

func (s *stage) addMachine(name string) *v1.Node {
	n := s.machines.Add(1)
	server := s.AddServer(fmt.Sprint(name, "-", n), fmt.Sprint("10.0.0.", n))
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: server.Name, Labels: map[string]string{v1.LabelTopologyRegion: fake.Region, v1.LabelTopologyZone: fake.Zone}},
		Spec:       v1.NodeSpec{ProviderID: "nimbus://" + server.ID},
		Status:     v1.NodeStatus{Addresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: server.Address}}},
	}
}

func (s *stage) contents() (lines []string) {
	s.Edit(func(_ servers, all balancers) {
		for _, balancer := range all {
			lines = append(lines, fmt.Sprintf("%+v", balancer))
		}
	})
	return lines
}
