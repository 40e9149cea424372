package route_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/cloud"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/controllers/cloud/route"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/localcloud/cloudtest"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	loop        = "route"
	quickPasses = "--route-reconciliation-period=50ms"
	noPasses    = "--route-reconciliation-period=1h"
)

func TestMain(m *testing.M) { looptest.Main(m) }

type table = map[string]string

func routes(t *testing.T, s *clt.Scene, want table) func() error {
	return func() error {
		got := table{}
		for _, r := range looptest.Must(s.Cloud.Admin.ListRoutes(t.Context()))(t) {
			got[r.Destination.String()] = r.InstanceName
			if r.Blackhole {
				got[r.Destination.String()] = "blackhole"
			}
		}
		return clt.Same(got, want)
	}
}

func network(s *clt.Scene, name, want string, phrases ...string) func() error {
	return func() error {
		got, message := "", ""
		for _, c := range s.Node(name).Status.Conditions {
			if c.Type == v1.NodeNetworkUnavailable {
				got, message = string(c.Status)+" "+c.Reason, c.Message
			}
		}
		for _, phrase := range phrases {
			if !strings.Contains(message, phrase) {
				return fmt.Errorf("the message is %q", message)
			}
		}
		return clt.Same(got, want)
	}
}

const routed, unrouted = "False RouteCreated", "True NoRouteCreated"

func addRoute(t *testing.T, s *clt.Scene, cidr string, to cloudapi.Instance) {
	looptest.Must(s.Cloud.Admin.CreateRoute(t.Context(), cloudapi.RouteSpec{
		Destination: netip.MustParsePrefix(cidr), InstanceID: to.ID,
		Tags: cloudapi.Tags{"tropopause.dev/cluster": cloudtest.ClusterID, "tropopause.dev/node": to.Name},
	}))(t)
}

// guarded lets a test refuse or hold a create, and change what is listed.
type guarded struct {
	upstream.Routes
	beforeCreate func(ctx context.Context, hint string, r *upstream.Route) error
	afterList    func(*upstream.Route)
}

func (g guarded) CreateRoute(ctx context.Context, cluster, hint string, r *upstream.Route) error {
	if err := g.beforeCreate(ctx, hint, r); err != nil {
		return err
	}
	return g.Routes.CreateRoute(ctx, cluster, hint, r)
}

func (g guarded) ListRoutes(ctx context.Context, cluster string) ([]*upstream.Route, error) {
	listed, err := g.Routes.ListRoutes(ctx, cluster)
	for _, r := range listed {
		if g.afterList != nil {
			g.afterList(r)
		}
	}
	return listed, err
}

func guard(s *clt.Scene, g guarded) {
	s.Wrap = func(p clt.Provider) upstream.Interface {
		standard := clt.AsStandard(p)
		g.Routes = p
		standard.Table = g
		return standard
	}
}

func TestFitsTheBuiltInRole(t *testing.T) {
	looptest.New(t).AssertFitsBuiltInRole(route.Controller(&cloud.Cloud{}))
}

func TestNodeEventsAloneRouteBothFamiliesAndUnrouteThem(t *testing.T) {
	s := clt.New(t)
	s.Run(loop, noPasses)
	s.AddNode("a")
	s.AddNode("no-range")
	s.EditNode("a", clt.WithPodCIDRs("10.244.1.0/24", "fd00:244:0:1::/64"))
	s.Eventually("the network is available", network(s, "a", routed))
	s.Check(errors.Join(routes(t, s, table{"10.244.1.0/24": "a", "fd00:244:0:1::/64": "a"})(), network(s, "no-range", "")()))
	s.DeleteNode("a")
	s.Eventually("the routes go", routes(t, s, nil))
}

func TestASettledTableIsOnlyRead(t *testing.T) {
	s := clt.New(t)
	for i := range 20 {
		s.AddNode(fmt.Sprint("n", i), clt.WithPodCIDRs(fmt.Sprintf("10.244.%d.0/24", i)))
	}
	p := s.Run(loop, quickPasses)
	s.Eventually("the last is routed", network(s, "n19", routed))
	p = s.AssertAtRest(p, 2)
	before := s.Cloud.Calls(t)
	p.WaitForSyncs(2)
	after := s.Cloud.Calls(t)
	s.Check(clt.Same(after.Reads()-before.Reads(), after[cloudapi.OpListRoutes]-before[cloudapi.OpListRoutes]))
}

func TestRoutingSurvivesAKill(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := clt.In(t, env)
		s.AddNode("a", clt.WithPodCIDRs("10.244.1.0/24"))
		addRoute(t, s, "10.244.1.0/24", s.Cloud.AddInstance(t, "gone", clt.Zone))
		return s.Scenario(func() error {
			return errors.Join(routes(t, s, table{"10.244.1.0/24": "a"})(), network(s, "a", routed)())
		}, loop, noPasses)
	})
}

func TestAFamilyOutsideTheClusterCIDRIsNeverTried(t *testing.T) {
	s := clt.New(t)
	s.AddNode("a", clt.WithPodCIDRs("10.244.1.0/24", "fd00:244:0:1::/64"))
	p := s.Run(loop, "--cluster-cidr=10.244.0.0/16")
	s.Eventually("the network is available", network(s, "a", routed))
	p.Settle()
	s.Check(routes(t, s, table{"10.244.1.0/24": "a"})())
}

func TestOnlyStaleRoutesWhollyInsideTheClusterAreDeleted(t *testing.T) {
	s := clt.New(t)
	stranger, dead := s.Cloud.AddInstance(t, "stranger", clt.Zone), s.Cloud.AddInstance(t, "dead", clt.Zone)
	for _, cidr := range []string{"10.244.9.0/24", "10.244.0.0/15", "0.0.0.0/0", "192.0.2.0/24"} {
		addRoute(t, s, cidr, stranger)
	}
	addRoute(t, s, "10.244.1.0/24", dead)
	s.Cloud.SetState(t, dead, cloudapi.Terminated)
	s.AddNode("dead", clt.WithPodCIDRs("10.244.1.0/24"))
	addRoute(t, s, "10.244.2.0/24", s.AddNode("excluded", clt.WithPodCIDRs("10.244.2.0/24"), clt.WithLabel("cloud", "other")))
	p := s.Run(loop, noPasses, "--node-selector=cloud!=other")
	want := table{"10.244.0.0/15": "stranger", "0.0.0.0/0": "stranger", "192.0.2.0/24": "stranger", "10.244.1.0/24": "dead", "10.244.2.0/24": "excluded"}
	s.Eventually("the table is right", routes(t, s, want))
	p.Settle()
	s.Check(errors.Join(routes(t, s, want)(), network(s, "excluded", "")()))
}

func TestARouteToANodeThatTheCacheLacksIsKept(t *testing.T) {
	s := clt.New(t)
	p := s.Run(loop, quickPasses)
	release := p.HoldWatch("nodes")
	asked := make(chan struct{}, 1)
	p.Intercept(func(r looptest.Request) int {
		// The cache catches up between the plan and the answer.
		if r.Verb == "list" && r.Name == "new" {
			p.Intercept(nil)
			release()
			asked <- struct{}{}
		}
		return 0
	})
	addRoute(t, s, "10.244.1.0/24", s.AddNode("new", clt.WithPodCIDRs("10.244.1.0/24")))
	s.Eventually("the loop has asked the API server", func() error { return clt.Same(len(asked), 1) })
	s.Eventually("the network is available", network(s, "new", routed))
	s.Check(clt.Same(s.Cloud.Calls(t).Writes(), 0))
}

func TestAFailedListChangesNothing(t *testing.T) {
	s := clt.New(t)
	s.AddNode("old", clt.WithPodCIDRs("10.244.1.0/24"))
	p := s.Run(loop, quickPasses)
	s.Eventually("it is routed", network(s, "old", routed))
	p.Stop()
	writes := s.Cloud.Calls(t).Writes()
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Fail, Operations: []cloudapi.Operation{cloudapi.OpListRoutes}})
	s.AddNode("new", clt.WithPodCIDRs("10.244.2.0/24"))
	p = s.Run(loop, quickPasses)
	s.AssertEvent("new", "FailedToCreateRoute", "listing routes")
	s.Check(errors.Join(clt.Same(p.Writes(), nil), clt.Same(s.Cloud.Calls(t).Writes(), writes)))
}

func TestAStaleRouteThatCannotBeDeletedIsReportedAndDelaysNoOther(t *testing.T) {
	s := clt.New(t)
	addRoute(t, s, "10.244.9.0/24", s.Cloud.AddInstance(t, "gone", clt.Zone))
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.Fail, Operations: []cloudapi.Operation{cloudapi.OpDeleteRoute}})
	s.AddNode("a", clt.WithPodCIDRs("10.244.1.0/24"))
	s.Run(loop, noPasses)
	s.WaitForEvent("10.244.9.0/24", "FailedToDeleteRoute")
	s.Eventually("the Node is routed", network(s, "a", routed))
}

func TestALostReplyDoublesNothing(t *testing.T) {
	s := clt.New(t)
	s.Cloud.Inject(t, cloudapi.Fault{Kind: cloudapi.LoseReply, Operations: []cloudapi.Operation{cloudapi.OpCreateRoute}, Calls: 1})
	s.AddNode("a", clt.WithPodCIDRs("10.244.1.0/24"))
	s.Run(loop, noPasses)
	s.Eventually("it is routed", network(s, "a", routed))
	s.Check(clt.Same(s.Cloud.Calls(t)[cloudapi.OpCreateRoute], 1))
}

func TestDriftInTheTableAndTheConditionIsRepaired(t *testing.T) {
	s := clt.New(t)
	s.AddNode("a", clt.WithPodCIDRs("10.244.1.0/24"))
	s.Run(loop, quickPasses)
	s.Eventually("it is routed", network(s, "a", routed))
	s.Check(s.Cloud.Admin.DeleteRoute(t.Context(), cloudapi.RouteRef{Destination: netip.MustParsePrefix("10.244.1.0/24")}))
	s.AssertEvent("a", "Repaired", "10.244.1.0/24")
	s.Check(routes(t, s, table{"10.244.1.0/24": "a"})())
	s.EditNodeStatus("a", clt.Ready(v1.ConditionTrue))
	s.Eventually("the condition is back", network(s, "a", routed))
	s.AssertEvent("a", "Repaired", "NetworkUnavailable")
}

func TestAFullTableIsReportedAndRoomIsUsedAtOnce(t *testing.T) {
	s := clt.New(t)
	const room = 5
	var mu sync.Mutex
	admitted := map[string]bool{}
	guard(s, guarded{beforeCreate: func(_ context.Context, _ string, r *upstream.Route) error {
		mu.Lock()
		defer mu.Unlock()
		if len(looptest.Must(s.Cloud.Admin.ListRoutes(t.Context()))(t)) >= room && !admitted[r.DestinationCIDR] {
			// Stuck, so that nothing but the freed room brings a retry within the test.
			return fmt.Errorf("%w: the table's quota is %d routes", cloudprovider.ErrInvalidRequest, room)
		}
		admitted[r.DestinationCIDR] = true
		return nil
	}})
	s.Run(loop, noPasses)
	for i := range room + 1 {
		name := fmt.Sprint("n", i)
		s.AddNode(name, clt.WithPodCIDRs(fmt.Sprintf("10.244.%d.0/24", i)))
		if i < room {
			s.Eventually("it is routed", network(s, name, routed))
		}
	}
	s.Eventually("the last is not", network(s, "n5", unrouted, "quota"))
	s.AssertEvent("n5", "FailedToCreateRoute", "quota")
	s.DeleteNode("n0")
	s.Eventually("the last is routed", network(s, "n5", routed))
}

func TestAHungCreateHoldsUpOnlyItsOwnNode(t *testing.T) {
	s := clt.New(t)
	guard(s, guarded{beforeCreate: func(ctx context.Context, _ string, r *upstream.Route) error {
		if r.DestinationCIDR == "fd00:244:0:1::/64" {
			<-ctx.Done()
		}
		return ctx.Err()
	}})
	s.AddNode("half", clt.WithPodCIDRs("10.244.1.0/24", "fd00:244:0:1::/64"))
	s.Run(loop, noPasses)
	s.AddNode("b", clt.WithPodCIDRs("10.244.2.0/24"))
	s.Eventually("the other is routed", network(s, "b", routed))
	s.Eventually("so is one family", routes(t, s, table{"10.244.1.0/24": "half", "10.244.2.0/24": "b"}))
	s.Check(network(s, "half", "")())
}

func TestARouteThatFollowsAddressesIsRemadeWhenTheyChange(t *testing.T) {
	s := clt.New(t)
	var (
		mu        sync.Mutex
		addresses []v1.NodeAddress
		hint      string
	)
	guard(s, guarded{
		beforeCreate: func(_ context.Context, h string, r *upstream.Route) error {
			mu.Lock()
			defer mu.Unlock()
			addresses, hint = r.TargetNodeAddresses, h
			return nil
		},
		afterList: func(r *upstream.Route) {
			mu.Lock()
			defer mu.Unlock()
			r.EnableNodeAddresses, r.TargetNodeAddresses = true, addresses
		},
	})
	s.AddNode("a", clt.WithPodCIDRs("10.244.1.0/24"))
	p := s.Run(loop, noPasses)
	s.Eventually("it is routed", network(s, "a", routed))
	moved := []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.0.0.7"}}
	s.EditNodeStatus("a", func(n *v1.Node) { n.Status.Addresses = moved })
	s.Eventually("it is remade", func() error { return clt.Same(s.Cloud.Calls(t)[cloudapi.OpCreateRoute], 2) })
	p.Stop()
	s.Check(errors.Join(clt.Same(addresses, moved), clt.Same(hint, string(s.Node("a").UID)), clt.Same(s.Cloud.Calls(t)[cloudapi.OpDeleteRoute], 1)))
}

func TestARangeOnTwoNodesStaysWithTheRoutedOne(t *testing.T) {
	s := clt.New(t)
	s.AddNode("a", clt.WithPodCIDRs("10.244.1.0/24"))
	addRoute(t, s, "10.244.1.0/24", s.AddNode("b", clt.WithPodCIDRs("10.244.1.0/24")))
	s.Run(loop, noPasses)
	s.Eventually("the other is told", network(s, "a", unrouted, "Node b"))
	s.Check(routes(t, s, table{"10.244.1.0/24": "b"})())
	s.DeleteNode("b")
	s.Eventually("it takes over", network(s, "a", routed))
}
