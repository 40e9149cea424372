package routes_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/routes"
)

const (
	quickPasses = "--route-reconciliation-period=100ms"
	noPasses    = "--route-reconciliation-period=1h"

	available, unavailable = v1.ConditionFalse, v1.ConditionTrue
)

// provider has routes, and nothing else.
type provider struct{ *routes.Tables }

func (provider) Initialize(upstream.ControllerClientBuilder, <-chan struct{}) {}
func (provider) LoadBalancer() (upstream.LoadBalancer, bool)                  { return nil, false }
func (provider) Instances() (upstream.Instances, bool)                        { return nil, false }
func (provider) InstancesV2() (upstream.InstancesV2, bool)                    { return nil, false }
func (provider) Zones() (upstream.Zones, bool)                                { return nil, false }
func (provider) Clusters() (upstream.Clusters, bool)                          { return nil, false }
func (provider) ProviderName() string                                         { return "aws" }
func (provider) HasClusterID() bool                                           { return true }
func (p provider) Routes() (upstream.Routes, bool)                            { return p.Tables, true }

func (p provider) SetInformers(factory informers.SharedInformerFactory) {
	nodes := factory.Core().V1().Nodes()
	p.UseNodes(nodes.Lister(), nodes.Informer().HasSynced)
}

// cluster is a scene with an API server.
type cluster struct {
	*scene
	*looptest.Env
}

func newCluster(t *testing.T, tables int) cluster {
	return cluster{newScene(t, tables), looptest.New(t)}
}

func (c cluster) run(args ...string) *looptest.Process {
	return c.Start(func() *cobra.Command {
		tables := c.connect()
		return ccm.NewCommand(ccm.Provider{Name: "aws", New: func(io.Reader) (upstream.Interface, error) { return provider{tables}, nil }})
	}, append([]string{"--cloud-provider=aws", "--controllers=route", "--cluster-cidr=10.244.0.0/16"}, args...)...)
}

func (c cluster) register(i awstest.Instance, podRanges ...string) {
	must(c.Client.CoreV1().Nodes().Create(c.t.Context(), nodeOf(i, podRanges...), metav1.CreateOptions{}))
}

func (c cluster) deregister(name string) {
	must(0, c.Client.CoreV1().Nodes().Delete(c.t.Context(), name, metav1.DeleteOptions{}))
}

// whoseNetworkIs returns the Nodes whose condition has that status and the phrase.
func (c cluster) whoseNetworkIs(status v1.ConditionStatus, phrase string) (names []string) {
	for _, node := range must(c.Client.CoreV1().Nodes().List(c.t.Context(), metav1.ListOptions{})).Items {
		if slices.ContainsFunc(node.Status.Conditions, func(condition v1.NodeCondition) bool {
			return condition.Type == v1.NodeNetworkUnavailable && condition.Status == status && strings.Contains(condition.Message, phrase)
		}) {
			names = append(names, node.Name)
		}
	}
	return names
}

func (c cluster) waitForNetworks(count int, status v1.ConditionStatus, phrase string) {
	c.t.Helper()
	c.Eventually(fmt.Sprintf("%d Nodes have NetworkUnavailable=%s", count, status), func() error {
		return differs(len(c.whoseNetworkIs(status, phrase)), count)
	})
}

func TestEveryTableEndsWithEveryRouteBeforeANetworkIsAvailable(t *testing.T) {
	c := newCluster(t, 3)
	slices.Sort(c.tables)
	machines := c.Cloud.Launch(3)
	stays, leaves, joins := machines[0], machines[1], machines[2]
	c.route(stays, rangeA, c.tables[0], c.tables[2])
	c.route(leaves, rangeB, c.tables[1])
	c.register(stays, rangeA)
	c.register(leaves, rangeB)
	c.run(quickPasses)
	c.waitForNetworks(2, available, "")
	c.check(c.allHave(targets{rangeA: stays.ID, rangeB: leaves.ID})())
	same(t, c.writes(), slices.Repeat([]string{"ec2:CreateRoute"}, 3))

	c.Inject(func(call awstest.Call) *awstest.Fault {
		if call.Action == "ec2:CreateRoute" && call.Params.Get("RouteTableId") == c.tables[2] {
			return &awstest.Fault{}
		}
		return nil
	})
	c.register(joins, rangeC)
	c.deregister(leaves.PrivateDNSName)
	c.waitForNetworks(1, unavailable, c.tables[2])
	same(t, c.in(c.tables[1])[rangeC], joins.ID)
	c.Inject(nil)
	c.waitForNetworks(2, available, "")
	c.Eventually("the tables agree", c.allHave(targets{rangeA: stays.ID, rangeC: joins.ID}))
}

func TestNodesBeyondTheQuotaSaySoAndAreRoutedOnceThereIsRoom(t *testing.T) {
	c := newCluster(t, 1)
	c.RouteQuota(50)
	for i, machine := range c.Cloud.Launch(55) {
		c.register(machine, numbered(i))
	}
	c.run(noPasses)
	c.waitForNetworks(50, available, "")
	c.waitForNetworks(5, unavailable, "is full, so raise the VPC quota")
	for _, name := range c.whoseNetworkIs(available, "")[:5] {
		c.deregister(name)
	}
	c.waitForNetworks(50, available, "")
	same(t, len(c.in(c.tables[0])), 50)
}

func TestOnlyTheFamiliesOfTheClusterCIDRAreRouted(t *testing.T) {
	const ipv6 = "fd00:244:0:1::/64"
	c := newCluster(t, 1)
	a := c.Cloud.Launch(1)[0]
	c.register(a, rangeA, ipv6)
	p := c.run(noPasses)
	c.waitForNetworks(1, available, "")
	p.Stop()
	same(t, c.writes(), []string{"ec2:ModifyInstanceAttribute", "ec2:CreateRoute"})
	c.check(c.allHave(targets{rangeA: a.ID})())

	c.run(noPasses, "--cluster-cidr=10.244.0.0/16,fd00:244::/56")
	c.Eventually("both are routed", c.allHave(targets{rangeA: a.ID, ipv6: a.ID}))
	c.deregister(a.PrivateDNSName)
	c.Eventually("both are gone", c.allHave(targets{}))
}

func TestTheOfficialManagersTableIsTakenOverUnchangedAndThenKept(t *testing.T) {
	c := newCluster(t, 1)
	machines := c.Cloud.Launch(3)
	a, b, nat := machines[0], machines[1], machines[2]
	// Both clusters have the default --cluster-name, and the same pod range.
	neighbour := c.launchWithTags(account.Tags{"kubernetes.io/cluster/other": "owned"})
	want := targets{}
	for destination, machine := range map[string]awstest.Instance{rangeA: a, rangeB: b, rangeC: neighbour, "0.0.0.0/0": nat} {
		c.route(machine, destination, c.tables...)
		want[destination] = machine.ID
	}
	c.register(a, rangeA)
	c.register(b, rangeB)
	p := c.run(quickPasses)
	c.waitForNetworks(2, available, "")
	p.AssertAtRest(2)
	same(t, c.writes(), nil)

	must(c.EC2.DeleteRoute(t.Context(), &ec2.DeleteRouteInput{RouteTableId: &c.tables[0], DestinationCidrBlock: new(rangeA)}))
	c.WaitForEvent(a.PrivateDNSName, "Repaired")
	must(c.EC2.ReplaceRoute(t.Context(), &ec2.ReplaceRouteInput{RouteTableId: &c.tables[0], DestinationCidrBlock: new(rangeB), InstanceId: &a.ID}))
	c.WaitForEvent(b.PrivateDNSName, "Repaired")
	c.check(errors.Join(c.allHave(want)(), differs(c.writes(), []string{"ec2:CreateRoute", "ec2:DeleteRoute", "ec2:CreateRoute"})))
}
