// Package node gives each new Node its provider ID, labels and addresses, lifts
// the uninitialized taint last, and then keeps addresses and labels current.
package node

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
)

// defaultWorkers applies to every provider: lookups only read, and the stock
// manager already makes them from several loops at once.
const defaultWorkers = 32

type options struct {
	workers, refreshWorkers int32
	refreshPeriod           time.Duration
}

// Controller declares the node loop.
func Controller(c *cloud.Cloud) manager.Controller {
	var o options
	return manager.Controller{
		Name:        "cloud-node-controller",
		Aliases:     []string{"cloud-node"},
		Summary:     "Initialises new Nodes from the cloud, and keeps their addresses and labels current.",
		Account:     "node-controller",
		EventSource: "cloud-node-controller",
		Watches:     []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("nodes")},
		Rules:       []rbacv1.PolicyRule{access.Rule("", "nodes", "patch update"), access.Rule("", "nodes/status", "patch")},
		// Vendors' roles seldom have this, and it only saves the API server some work.
		OptionalRules: []rbacv1.PolicyRule{access.Rule("", "nodes/status", "update")},
		Flags: func(fs *pflag.FlagSet) {
			fs.Int32Var(&o.workers, "concurrent-node-syncs", 0, "Nodes initialised at once. 0 means 32.")
			fs.Int32Var(&o.refreshWorkers, "concurrent-node-status-updates", 0, "Nodes refreshed at once. 0 follows --concurrent-node-syncs if that is set, and otherwise means 8, or 1 for a provider that does not declare concurrent calls safe.")
			fs.DurationVar(&o.refreshPeriod, "node-status-update-frequency", 5*time.Minute, "How often Node addresses are read from the cloud. A shorter --cloud-sweep-period takes its place.")
		},
		Validate: func() error {
			return errors.Join(
				cloud.WorkerCount("--concurrent-node-syncs", o.workers),
				cloud.WorkerCount("--concurrent-node-status-updates", o.refreshWorkers),
				cloud.Positive("--node-status-update-frequency", o.refreshPeriod))
		},
		Setup: func(_ context.Context, loop *manager.Loop) error { return setUp(loop, c, o) },
	}
}

type controller struct {
	loop      *manager.Loop
	cloud     *cloud.Cloud
	instances *cloud.Instances
	nodes     corelisters.NodeLister
	server    serverAge
	arrivals  *manager.Worker[string]
	refreshes *manager.Worker[string]
	// statusRefused is set once an update of a Node's status has been forbidden.
	statusRefused atomic.Bool

	mu           sync.Mutex
	waiting      map[string]arrival
	refreshBegan time.Time
}

// arrival is a Node that waits to be initialised.
type arrival struct {
	// since rules out what the cloud said earlier, perhaps about a namesake.
	since time.Time
	tried bool
}

func setUp(loop *manager.Loop, cl *cloud.Cloud, o options) error {
	instances, ok := cl.Instances()
	if !ok {
		return manager.Skip("the provider has no instances")
	}
	registerMetrics()
	nodes := loop.Informers.Core().V1().Nodes()
	c := &controller{loop: loop, cloud: cl, instances: instances, nodes: nodes.Lister(), waiting: map[string]arrival{}}
	c.arrivals = manager.NewWorker(loop, manager.WorkerSpec[string]{
		Name:        "Nodes",
		Concurrency: int(cmp.Or(o.workers, defaultWorkers)),
		Timeout:     cl.SyncTimeout(),
		MinBackoff:  time.Second,
		MaxBackoff:  30 * time.Second,
		Sync:        c.syncArrival,
	})
	period := min(o.refreshPeriod, cl.SweepPeriod)
	c.refreshes = manager.NewWorker(loop, manager.WorkerSpec[string]{
		Name:        "node-refresh",
		Concurrency: cl.Workers(cmp.Or(o.refreshWorkers, o.workers), 8),
		Timeout:     cl.SyncTimeout(),
		MinBackoff:  period / 5,
		MaxBackoff:  period,
		Sync:        c.refresh,
	})
	manager.Watch(loop, nodes.Informer(), c.nodeChanged)
	loop.OnStart(func(context.Context) error {
		c.refreshAll()
		return nil
	})
	loop.Every(period, c.refreshAll)
	return nil
}

// nodeChanged ignores heartbeats, so that they do not cut a backoff short.
func (c *controller) nodeChanged(before, after *v1.Node) {
	waits := func(node *v1.Node) bool { return c.cloud.Owns(node) && cloud.Uninitialized(node) }
	c.mu.Lock()
	defer c.mu.Unlock()
	if !waits(after) {
		delete(c.waiting, cmp.Or(after, before).Name)
		if c.cloud.Owns(after) && len(betaOverrides(after.Labels)) > 0 {
			c.arrivals.Add(after.Name)
		}
	} else if !waits(before) || before.Spec.ProviderID != after.Spec.ProviderID || providedIP(before) != providedIP(after) {
		c.waiting[after.Name] = arrival{since: time.Now()}
		c.arrivals.Add(after.Name)
	}
}

func (c *controller) refreshAll() {
	c.mu.Lock()
	c.refreshBegan = time.Now()
	c.mu.Unlock()
	nodes, _ := c.nodes.List(labels.Everything()) // A lister's List cannot fail.
	for _, node := range nodes {
		if c.cloud.Owns(node) && !cloud.Uninitialized(node) {
			c.refreshes.AddBackground(node.Name)
		}
	}
}

// owned returns the cached Node, or nil if it is gone or not this cloud's.
func (c *controller) owned(name string) *v1.Node {
	if node, err := c.nodes.Get(name); err == nil && c.cloud.Owns(node) {
		return node
	}
	return nil
}
