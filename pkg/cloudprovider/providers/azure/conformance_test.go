package azure

import (
	"bytes"
	"net/http"
	"path"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/conformance"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/connect"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, func(t *testing.T) conformance.Cloud {
		t.Parallel()
		t.Cleanup(func() {
			if t.Skipped() {
				t.Error("this provider must skip no check")
			}
		})
		h := &harness{Cloud: azuretest.Start(t), check: path.Base(t.Name()), machines: map[string]azuretest.Machine{}}
		h.client = h.HTTPClient()
		h.Tune(func(b *armsim.Behaviour) { b.RequireIfMatch = true })
		// The provider would make the table and set the configured tag, and never takes either back.
		h.Seed(h.SecurityGroup, `{"tags":{"team":"platform"}}`)
		h.Seed(h.RouteTable, `{"tags":{"team":"platform"}}`)
		h.addDisk("boot")
		h.Seed(h.Group.Network("publicIPAddresses", "api-server"), armsim.Object{"tags": armsim.Object{"k8s-azure-cluster-name": clusterName}})

		cloud := h.cluster(clusterName)
		// The neighbour shares the resource group, the subnet and the security group.
		cloud.Neighbour = func() conformance.Cloud {
			return h.cluster("neighbour", map[string]any{"routeTableName": "neighbour-routes"})
		}
		cloud.StopMachine = func(node *v1.Node) { h.Power(h.machines[node.Name], "deallocated") }
		cloud.DeleteMachine = func(node *v1.Node) { h.DeleteMachine(h.machines[node.Name]) }
		cloud.AddDisk = func() string { return h.addDisk("etcd") }
		cloud.Contents = func() []string { return h.Snapshot().Lines() }
		cloud.Intercept, cloud.Lag, cloud.Drift, cloud.Secret = h.intercept, h.Lag, h.drift, azuretest.ClientSecret
		return cloud
	})
}

// harness shows the conformance kit a subscription on the simulator.
type harness struct {
	*azuretest.Cloud
	check    string
	client   *http.Client
	machines map[string]azuretest.Machine
}

func (h *harness) cluster(name string, changes ...map[string]any) conformance.Cloud {
	config := h.Config(append(changes, map[string]any{"tags": "team=platform"})...)
	return conformance.Cloud{
		ClusterName: name,
		NewProvider: func() (upstream.Interface, error) {
			p, err := newWith(bytes.NewReader(config), connect.Options{Transport: h.client})
			if err == nil && slices.Contains([]string{"Abandoned", "Orphan", "TypeChange"}, h.check) {
				return settled{p.(*provider)}, nil
			}
			return p, err
		},
		AddMachine: func(name string) *v1.Node {
			h.machines[name] = h.AddVM(name, azuretest.Spec{Zones: []string{"1"}})
			return h.machines[name].Node()
		},
	}
}

// settled has led for some time. A new leader takes 15 seconds over the deletion for a Service that
// has no address, and three checks would wait for that after each of their restarts.
type settled struct{ *provider }

func (settled) Initialize(upstream.ControllerClientBuilder, <-chan struct{}) {}

func (h *harness) addDisk(name string) string {
	return string(h.Seed(h.Group.Compute("disks", name), armsim.Object{
		"sku": armsim.Object{"name": "Premium_LRS"}, "tags": armsim.Object{"k8s-azure-cluster-name": clusterName},
		"properties": armsim.Object{"diskSizeGB": 8, "creationData": armsim.Object{"createOption": "Empty"}},
	}))
}

func (h *harness) intercept(decide func(write bool) conformance.Fault) {
	// The SDK would hide a 500 by retrying it.
	faults := map[conformance.Fault]armsim.Fault{
		conformance.Refuse:            {When: armsim.Before, Status: http.StatusInsufficientStorage},
		conformance.LoseReply:         {When: armsim.After, Status: http.StatusInsufficientStorage},
		conformance.Hang:              {When: armsim.Hang},
		conformance.RejectCredentials: {When: armsim.Before, Status: http.StatusUnauthorized, Code: "InvalidAuthenticationToken"},
	}
	h.Hook(func(call armsim.Call) armsim.Fault { return faults[decide(call.Writes())] })
}

// drift takes the rules from the cluster's balancer, and the configured tag from the route table.
func (h *harness) drift() {
	if balancer := h.Group.Network("loadBalancers", clusterName); h.Read(balancer) != nil {
		h.Change(balancer, func(body armsim.Object) { delete(body["properties"].(armsim.Object), "loadBalancingRules") })
	}
	h.Change(h.RouteTable, func(body armsim.Object) { delete(body, "tags") })
}
