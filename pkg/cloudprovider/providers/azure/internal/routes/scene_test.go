package routes_test

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/fake"

	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/machines"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/routes"
	"github.com/tropopause/tropopause/test/armsim"
)

func TestMain(m *testing.M) { looptest.Main(m) }

// start returns a cloud whose role has only what is declared, and that refuses unconditional writes.
func start(t *testing.T) *azuretest.Cloud {
	c := azuretest.Start(t)
	c.AllowOnly(machines.Needs, routes.Needs)
	c.Tune(func(b *armsim.Behaviour) { b.StrictRole, b.RequireIfMatch = true, true })
	return c
}

// tablesOn is the provider's part, in a cluster that has these machines' Nodes.
func tablesOn(t *testing.T, c *azuretest.Cloud, client *arm.Client, all ...azuretest.Machine) *routes.Tables {
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for i, node := range azuretest.Nodes(all...) {
		node.Spec.PodCIDRs = []string{podRange(i)}
		if err := store.Add(node); err != nil {
			t.Error(err)
		}
	}
	tables := routes.New(client, machines.NewDirectory(client, c.Settings), c.Settings)
	tables.UseNodes(corelisters.NewNodeLister(store), func() bool { return true })
	return tables
}

func podRange(i int) string { return fmt.Sprintf("10.%d.%d.0/24", 244+i/256, i%256) }

func routeTo(m azuretest.Machine, cidr string) *upstream.Route {
	return &upstream.Route{TargetNode: types.NodeName(m.Name), DestinationCIDR: cidr}
}

// routeOf reads "name prefix hop", where the hop is an address or another type of next hop.
func routeOf(line string) armsim.Object {
	fields := strings.Fields(line)
	properties := armsim.Object{"addressPrefix": fields[1], "nextHopType": fields[2]}
	if strings.ContainsAny(fields[2], ".:") {
		properties["nextHopType"], properties["nextHopIpAddress"] = "VirtualAppliance", fields[2]
	}
	return armsim.Object{"name": fields[0], "properties": properties}
}

func seedTable(c *azuretest.Cloud, lines ...string) {
	all := []armsim.Object{}
	for _, line := range lines {
		all = append(all, routeOf(line))
	}
	c.Seed(c.RouteTable, armsim.Object{"properties": armsim.Object{"routes": all}})
}

// holds compares the table with lines such as routeOf reads, in any order.
func holds(c *azuretest.Cloud, want ...string) error {
	var lines []string
	for _, route := range armsim.Objects(c.Read(c.RouteTable), "properties.routes") {
		hop := armsim.Text(route, "properties.nextHopType")
		if hop == "VirtualAppliance" {
			hop = armsim.Text(route, "properties.nextHopIpAddress")
		}
		lines = append(lines, armsim.Text(route, "name")+" "+armsim.Text(route, "properties.addressPrefix")+" "+hop)
	}
	return clt.Same(slices.Sorted(slices.Values(lines)), slices.Sorted(slices.Values(want)))
}

// provider has instances and routes.
type provider struct {
	upstream.Interface
	cloudprovider.ConcurrencySafe
	cloudprovider.LeanNodes
	*machines.Nodes
	tables *routes.Tables
}

func (p provider) InstancesV2() (upstream.InstancesV2, bool) { return p.Nodes, true }
func (p provider) Routes() (upstream.Routes, bool)           { return p.tables, true }

func (p provider) SetInformers(factory informers.SharedInformerFactory) {
	nodes := factory.Core().V1().Nodes()
	p.WatchNodes(nodes.Lister(), nodes.Informer().HasSynced)
	p.tables.UseNodes(nodes.Lister(), nodes.Informer().HasSynced)
}

// cluster is a subscription and an API server.
type cluster struct {
	*azuretest.Cloud
	kube *clt.Scene
}

func newCluster(t *testing.T) cluster { return cluster{start(t), clt.New(t)} }

func (c cluster) run(args ...string) *looptest.Process {
	return c.kube.Start(func() *cobra.Command {
		return ccm.NewCommand(ccm.Provider{Name: "azure", New: func(io.Reader) (upstream.Interface, error) {
			client := c.NewClient()
			directory := machines.NewDirectory(client, c.Settings)
			return provider{
				Interface: &fake.Cloud{Provider: "azure"}, Nodes: machines.NewNodes(directory, c.Settings), tables: routes.New(client, directory, c.Settings),
			}, nil
		}})
	}, append([]string{"--cloud-provider=azure", "--controllers=route", "--cluster-cidr=10.244.0.0/15,fd00:10:244::/56"}, args...)...)
}

const often = "--route-reconciliation-period=50ms"

func (c cluster) register(node *v1.Node, options ...clt.NodeOption) {
	c.kube.Register(node.Name, append([]clt.NodeOption{func(n *v1.Node) { node.DeepCopyInto(n) }}, options...)...)
}

func (c cluster) waitForTable(lines ...string) {
	c.kube.Eventually("the table is right", func() error { return holds(c.Cloud, lines...) })
}

func routed(node *v1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeNetworkUnavailable && c.Status == v1.ConditionFalse
	})
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Error(err)
		}
	}
}
