// Package service gives each LoadBalancer Service a balancer in the cloud, keeps
// its backends current, and removes it before the Service goes.
//
// One worker does all three, so a Service never has two operations at once.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
)

// Each batch of Node changes sends all Nodes to every balancer. Batches are therefore
// spaced by the number of Nodes, or a burst would cost the square of that number.
const (
	nodeBatchDelay      = 250 * time.Millisecond
	batchSpacingPerNode = 2 * time.Millisecond
)

type options struct {
	workers  int32
	class    string
	reensure bool
}

// Controller declares the service loop.
func Controller(c *cloud.Cloud) manager.Controller {
	var o options
	return manager.Controller{
		Name:        "service-lb-controller",
		Aliases:     []string{"service"},
		Summary:     "Gives LoadBalancer Services a balancer in the cloud.",
		Account:     "service-controller",
		EventSource: "service-controller",
		Watches:     []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("services"), v1.SchemeGroupVersion.WithResource("nodes")},
		Rules:       []rbacv1.PolicyRule{access.Rule("", "services", "list"), access.Rule("", "services/status", "patch")},
		Flags: func(fs *pflag.FlagSet) {
			fs.Int32Var(&o.workers, "concurrent-service-syncs", 0, "Services handled at once. 0 means 128, or 1 for a provider that does not declare concurrent calls safe.")
			fs.StringVar(&o.class, "load-balancer-class", "", "Handle only Services with this spec.loadBalancerClass. The default is those that have none.")
			fs.BoolVar(&o.reensure, "reensure-load-balancers", false, "On every sweep, ensure each balancer again. It matters only for a provider that cannot plan.")
		},
		Validate: func() error {
			var class error
			if faults := validation.IsQualifiedName(o.class); o.class != "" && len(faults) > 0 {
				class = fmt.Errorf("--load-balancer-class %q is not a name such as example.com/internal: %s", o.class, strings.Join(faults, "; "))
			}
			return errors.Join(class, cloud.WorkerCount("--concurrent-service-syncs", o.workers))
		},
		Setup: func(_ context.Context, loop *manager.Loop) error { return setUp(loop, c, o) },
	}
}

type controller struct {
	scope
	loop      *manager.Loop
	balancers *cloud.Balancers
	// repairs is true if drift in the cloud is undone.
	repairs  bool
	services corelisters.ServiceLister
	backends *backends
	records  *records
	worker   *manager.Worker[cache.ObjectName]
	// batches has one key, and so turns many Node changes into one walk over the Services.
	batches   *manager.Worker[struct{}]
	nextBatch time.Time
	// spacing is zero in a rehearsal, where time does not pass.
	spacing time.Duration
}

func setUp(loop *manager.Loop, cl *cloud.Cloud, o options) error {
	balancers, ok := cl.Balancers()
	if !ok {
		return manager.Skip("the provider has no load balancers")
	}
	registerMetrics()
	services, nodes := loop.Informers.Core().V1().Services(), loop.Informers.Core().V1().Nodes()
	c := &controller{
		scope:     newScope(o.class),
		loop:      loop,
		balancers: balancers,
		repairs:   o.reensure || balancers.CanPlan(),
		services:  services.Lister(),
		backends:  &backends{nodes: nodes.Lister(), owns: cl.Owns},
		records:   &records{byService: map[cache.ObjectName]record{}},
	}
	if !cl.Rehearsing() {
		c.spacing = batchSpacingPerNode
	}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{
		Name:        "service",
		Concurrency: cl.Workers(o.workers, 128),
		Timeout:     cl.SyncTimeout(),
		MinBackoff:  min(5*time.Second, cl.SweepPeriod),
		MaxBackoff:  min(5*time.Minute, cl.SweepPeriod),
		Sync:        c.sync,
	})
	c.batches = manager.NewWorker(loop, manager.WorkerSpec[struct{}]{Name: "node", Sync: c.spreadBackends})
	manager.Watch(loop, services.Informer(), c.serviceChanged)
	manager.Watch(loop, nodes.Informer(), func(before, after *v1.Node) {
		if c.backends.nodeChanged(before, after) {
			c.backendsChanged()
		}
	})
	loop.Every(cl.SweepPeriod, func() {
		for _, key := range c.records.markForSweep() {
			c.worker.AddBackground(key)
		}
	})
	return nil
}

func (c *controller) serviceChanged(before, after *v1.Service) {
	key := cache.MetaObjectToName(cmp.Or(after, before))
	switch {
	case !c.concerns(before) && !c.concerns(after):
	case before == nil && c.wants(after) && c.hasFinalizer(after) && looksSettled(after):
		// After a restart these are many, and new Services should not wait for them.
		c.worker.AddBackground(key)
	case before == nil || after == nil || !sameForBalancer(before, after) || c.wants(before) != c.wants(after) ||
		!before.DeletionTimestamp.Equal(after.DeletionTimestamp) || c.hasFinalizer(before) && !c.hasFinalizer(after):
		c.worker.Add(key)
	}
}

func (c *controller) backendsChanged() { c.batches.AddAfter(struct{}{}, nodeBatchDelay) }

func (c *controller) spreadBackends(context.Context, struct{}) error {
	began := time.Now()
	if began.Before(c.nextBatch) {
		return manager.Wait(c.nextBatch.Sub(began), "gathering changes of Nodes")
	}
	stale, nodes := c.records.withOtherBackends(c.backends)
	for _, key := range stale {
		c.worker.Add(key)
	}
	if len(stale) > 0 {
		c.nextBatch = began.Add(time.Duration(nodes) * c.spacing)
	}
	nodeSyncSeconds.Observe(time.Since(began).Seconds())
	return nil
}
