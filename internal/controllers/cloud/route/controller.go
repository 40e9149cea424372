// Package route gives each Node's pod ranges a route in the cloud, removes routes
// that lead nowhere, and reports the result in the NetworkUnavailable condition.
//
// Each range is synced by itself, so one that fails or hangs holds up no other.
// The syncs share lists of the table, and every list starts the syncs that it
// shows to be needed.
package route

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/podranges"
)

// callsInFlight is the stock loop's limit, which every provider has met.
const callsInFlight = 200

type options struct {
	enabled      bool
	clusterCIDR  string
	clusterRange []netip.Prefix
	period       time.Duration
}

// Controller declares the route loop.
func Controller(c *cloud.Cloud) manager.Controller {
	var o options
	return manager.Controller{
		Name:        "node-route-controller",
		Aliases:     []string{"route"},
		Summary:     "Routes each Node's pod ranges to its instance.",
		Account:     "route-controller",
		EventSource: "route_controller",
		Watches:     []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("nodes")},
		Rules:       []rbacv1.PolicyRule{access.Rule("", "nodes", "list"), access.Rule("", "nodes/status", "patch")},
		Flags: func(fs *pflag.FlagSet) {
			fs.BoolVar(&o.enabled, "configure-cloud-routes", true, "Keep routes to the Nodes' pod ranges in the cloud.")
			fs.StringVar(&o.clusterCIDR, "cluster-cidr", "", "The cluster's pod range, or one for each IP family. Only these families are routed, and only routes inside these ranges are deleted.")
			fs.DurationVar(&o.period, "route-reconciliation-period", 10*time.Second, "How often the route table is read. A shorter --cloud-sweep-period takes its place. Changes to Nodes do not wait for it.")
		},
		Validate: func() (err error) {
			if o.enabled {
				o.clusterRange, err = podranges.ParseFamilies("--cluster-cidr", o.clusterCIDR)
			}
			return errors.Join(err, cloud.Positive("--route-reconciliation-period", o.period))
		},
		Setup: func(_ context.Context, loop *manager.Loop) error { return setUp(loop, c, o) },
	}
}

type controller struct {
	loop         *manager.Loop
	cloud        *cloud.Cloud
	routes       *cloud.Routes
	clusterRange []netip.Prefix
	nodes        corelisters.NodeLister
	byPodRange   cacheindex.Index[*v1.Node]
	table        *coalesce.Reader[*table]
	latest       atomic.Pointer[table]
	ledger       *ledger
	ranges       *manager.Worker[netip.Prefix]
	conditions   *manager.Worker[string]
	// disturbed holds the UIDs of routed Nodes whose condition someone else changed.
	disturbed sync.Map
}

func setUp(loop *manager.Loop, cl *cloud.Cloud, o options) error {
	if !o.enabled {
		return manager.Skip("--configure-cloud-routes is false")
	}
	routes, ok := cl.Routes()
	if !ok {
		return manager.Skip("the provider has no routes")
	}
	if len(o.clusterRange) == 0 {
		return errors.New("--cluster-cidr is required, since the provider has routes: give the pod range, or pass --configure-cloud-routes=false")
	}
	registerMetrics()
	nodes := loop.Informers.Core().V1().Nodes()
	c := &controller{
		loop: loop, cloud: cl, routes: routes, clusterRange: o.clusterRange,
		nodes: nodes.Lister(), ledger: newLedger(),
	}
	c.table = coalesce.NewReader(c.survey)
	if err := c.byPodRange.Add(nodes.Informer(), "route/podRange", podRangeKeys); err != nil {
		return err
	}

	period := min(o.period, cl.SweepPeriod)
	passes := manager.NewWorker(loop, manager.WorkerSpec[struct{}]{
		Name: "Routes", Timeout: cl.SyncTimeout(), MinBackoff: period, MaxBackoff: period, Sync: c.periodicPass,
	})
	c.ranges = manager.NewWorker(loop, manager.WorkerSpec[netip.Prefix]{
		Name: "route-ranges", Concurrency: callsInFlight, Timeout: cl.SyncTimeout(), MinBackoff: time.Second, Sync: c.syncRange,
	})
	c.conditions = manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "route-conditions", Concurrency: 16, Sync: c.syncCondition})
	manager.Watch(loop, nodes.Informer(), c.nodeChanged)
	passes.Add(struct{}{})
	loop.Every(period, func() { passes.AddBackground(struct{}{}) })
	return nil
}

func (c *controller) nodeChanged(before, after *v1.Node) {
	if before != nil && after != nil && c.routedAlike(before, after) {
		if was, is := cloud.Condition(before, v1.NodeNetworkUnavailable), cloud.Condition(after, v1.NodeNetworkUnavailable); was.Status != is.Status {
			if was.Reason == reasonRouted && is.Reason != reasonUnrouted && len(c.routedRanges(after)) > 0 {
				c.disturbed.Store(after.UID, true)
			}
			c.conditions.Add(after.Name)
		}
		return
	}
	if after == nil {
		c.disturbed.Delete(before.UID)
	}
	for _, node := range []*v1.Node{before, after} {
		for _, podRange := range c.routedRanges(node) {
			c.ledger.nodeChanged(podRange)
			c.ranges.Add(podRange)
		}
	}
}

func (c *controller) routedAlike(before, after *v1.Node) bool {
	return slices.Equal(before.Spec.PodCIDRs, after.Spec.PodCIDRs) && before.Spec.ProviderID == after.Spec.ProviderID &&
		c.cloud.Owns(before) == c.cloud.Owns(after) && sameAddresses(before.Status.Addresses, after.Status.Addresses)
}
