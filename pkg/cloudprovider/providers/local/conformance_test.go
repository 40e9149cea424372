package local

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/conformance"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Cloud {
		t.Cleanup(func() {
			if t.Skipped() {
				t.Error("this provider must skip no check")
			}
		})
		h := &harness{Cloud: cloudtest.Start(t), t: t}
		must(h.Admin.CreateBalancer(t.Context(), cloudapi.BalancerSpec{
			Name: "api-server", Tags: cloudapi.Tags{clusterTag: cloudtest.ClusterID},
			BalancerConfig: cloudapi.BalancerConfig{
				Listeners:   []cloudapi.Listener{{Protocol: cloudapi.TCP, Port: 16443, BackendPort: 6443}},
				HealthCheck: cloudapi.HealthCheck{Port: 6443, Path: "/readyz"},
			},
		}))(t)
		h.addDisk("boot")

		cloud := h.cluster(cloudtest.ClusterID)
		cloud.Neighbour = func() conformance.Cloud { return h.cluster("neighbour") }
		cloud.StopMachine = func(node *v1.Node) { h.setState(node, cloudapi.Stopped) }
		cloud.DeleteMachine = func(node *v1.Node) { h.setState(node, cloudapi.Terminated) }
		cloud.AddDisk = func() string { return h.addDisk("etcd") }
		cloud.Contents, cloud.Intercept, cloud.Lag, cloud.Drift = h.contents, h.intercept, h.lag, h.drift
		cloud.Secret = strings.TrimSpace(string(must(os.ReadFile(h.ProviderEndpoint().TokenFile))(t)))
		// Balancers listen on real ports, and low ones need root.
		cloud.EditService = func(service *v1.Service) {
			for i := range service.Spec.Ports {
				service.Spec.Ports[i].Port += 10000
			}
		}
		return cloud
	})
}

// harness shows the conformance kit a local cloud.
type harness struct {
	*cloudtest.Cloud
	t *testing.T
	// relay is the socket that providers use.
	relay string
}

func (h *harness) cluster(id string) conformance.Cloud {
	return conformance.Cloud{
		NewProvider: func() (cloudprovider.Interface, error) {
			return New(strings.NewReader(fmt.Sprintf("socket: %q\ntokenFile: %q\nclusterID: %q\n", h.relay, h.ProviderEndpoint().TokenFile, id)))
		},
		AddMachine: func(name string) *v1.Node {
			instance := must(h.Admin.CreateInstance(h.t.Context(), cloudapi.InstanceSpec{Name: name, Zone: "zone-a", Tags: cloudapi.Tags{clusterTag: id}}))(h.t)
			node := nodeWith(name, "local://zone-a/"+instance.ID)
			node.Labels = map[string]string{v1.LabelTopologyZone: instance.Zone, v1.LabelTopologyRegion: instance.Region, v1.LabelInstanceTypeStable: instance.Type}
			node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: instance.Addresses[0].String()}}
			return node
		},
	}
}

func (h *harness) setState(node *v1.Node, state cloudapi.InstanceState) {
	h.SetState(h.t, must(h.Admin.GetInstance(h.t.Context(), cloudapi.Ref{Name: node.Name}))(h.t), state)
}

func (h *harness) addDisk(name string) string {
	spec := cloudapi.DiskSpec{Name: name, Zone: "zone-a", Bytes: 1 << 20, Tags: cloudapi.Tags{clusterTag: cloudtest.ClusterID}}
	return must(h.Admin.CreateDisk(h.t.Context(), spec))(h.t).ID
}

func (h *harness) contents() (lines []string) {
	add := func(resource any) { lines = append(lines, string(must(json.Marshal(resource))(h.t))) }
	for _, balancer := range must(h.Admin.ListBalancers(h.t.Context()))(h.t) {
		add(balancer)
	}
	for _, route := range must(h.Admin.ListRoutes(h.t.Context()))(h.t) {
		add(route)
	}
	for _, disk := range must(h.Admin.ListDisks(h.t.Context()))(h.t) {
		add(disk)
	}
	return lines
}

func (h *harness) intercept(decide func(write bool) conformance.Fault) {
	h.relay = filepath.Join(h.t.TempDir(), "relay.sock")
	h.Relay(h.t, h.relay, func(w http.ResponseWriter, r *http.Request, operation cloudapi.Operation, cloud http.Handler) {
		switch decide(!operation.IsRead()) {
		case conformance.NoFault:
			cloud.ServeHTTP(w, r)
		case conformance.RejectCredentials:
			r.Header.Set("Authorization", "Bearer wrong")
			cloud.ServeHTTP(w, r)
		case conformance.Hang:
			<-r.Context().Done()
		case conformance.LoseReply:
			cloud.ServeHTTP(httptest.NewRecorder(), r)
			fallthrough
		case conformance.Refuse:
			_ = json.NewEncoder(w).Encode(cloudapi.Reply[struct{}]{Error: cloudapi.Errorf(cloudapi.Internal, "the cloud has failed")})
		}
	})
}

func (h *harness) lag(on bool) {
	if h.Heal(h.t); on {
		h.Inject(h.t, cloudapi.Fault{Kind: cloudapi.Lag, Delay: time.Hour, Operations: []cloudapi.Operation{
			cloudapi.OpGetBalancer, cloudapi.OpListBalancers, cloudapi.OpGetRoute, cloudapi.OpListRoutes, cloudapi.OpGetDisk, cloudapi.OpListDisks,
		}})
	}
}

func (h *harness) drift() {
	for _, balancer := range must(h.Admin.ListBalancers(h.t.Context()))(h.t) {
		balancer.HealthCheck.Path = "/elsewhere"
		is(h.t, h.Admin.ConfigureBalancer(h.t.Context(), balancer.Name, balancer.BalancerConfig), nil)
	}
}
