// Package endpointslice keeps the EndpointSlices of each Service that selects pods.
package endpointslice

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/endpointslice/metrics"
	endpointutil "k8s.io/endpointslice/util"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/nodepods"
	"github.com/tropopause/tropopause/internal/reminder"
	"github.com/tropopause/tropopause/internal/servicepods"
)

const (
	// managedBy marks the slices of this loop and of the stock one.
	managedBy = "endpointslice-controller.k8s.io"
	// maxSliceSize is the API server's limit.
	maxSliceSize = 1000
	// zoneGatherDelay lets a burst of node changes share one count of the zones.
	zoneGatherDelay = 200 * time.Millisecond
)

// Controller declares the loop.
func Controller() manager.Controller {
	o := &options{}
	return manager.Controller{
		Name:        "endpointslice-controller",
		Aliases:     []string{"endpointslice"},
		Summary:     "Lists the pods that each Service selects in EndpointSlices, with hints for routing.",
		EventSource: "endpoint-slice-controller",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("services"),
			v1.SchemeGroupVersion.WithResource("pods"),
			v1.SchemeGroupVersion.WithResource("nodes"),
			discoveryv1.SchemeGroupVersion.WithResource("endpointslices"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule(discoveryv1.GroupName, "endpointslices", "create update delete"),
			// Admission may ask for this of whoever sets blockOwnerDeletion.
			access.Rule("", "services/finalizers", "update"),
		},
		Flags:    o.addFlags,
		Validate: o.validate,
		Setup:    o.setup,
	}
}

type options struct {
	concurrency manager.Concurrency
	sliceSize   int32
	batchPeriod time.Duration
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	o.concurrency.AddFlag(flags, "concurrent-service-endpoint-syncs", 5, "How many Services have their EndpointSlices synced at once.")
	flags.Int32Var(&o.sliceSize, "max-endpoints-per-slice", 100, "The size to which an EndpointSlice is filled, at most 1000.")
	flags.DurationVar(&o.batchPeriod, "endpointslice-updates-batch-period", 0,
		"How long a change to a pod waits, so that later ones share its write to the EndpointSlices.")
}

func (o *options) validate() error {
	problems := []error{o.concurrency.Validate()}
	if o.sliceSize < 1 || o.sliceSize > maxSliceSize {
		problems = append(problems, fmt.Errorf("--max-endpoints-per-slice is %d: use 1 to %d", o.sliceSize, maxSliceSize))
	}
	if o.batchPeriod < 0 {
		problems = append(problems, fmt.Errorf("--endpointslice-updates-batch-period is %s: use 0 or more", o.batchPeriod))
	}
	return errors.Join(problems...)
}

type controller struct {
	*options
	loop     *manager.Loop
	services corelisters.ServiceLister
	nodes    corelisters.NodeLister

	index           *servicepods.Index
	podsByNode      nodepods.Index
	slicesByService cacheindex.Index[*discoveryv1.EndpointSlice]
	balanced        cacheindex.Index[*v1.Service]

	planner  *planner
	triggers *endpointutil.TriggerTimeTracker
	notices  *reminder.Recorder
	repairs  servicepods.Repairs

	worker *manager.Worker[cache.ObjectName]
	zones  *manager.Worker[string]
}

func (o *options) setup(_ context.Context, loop *manager.Loop) (err error) {
	metrics.RegisterMetrics()
	core, sliceInformer := loop.Informers.Core().V1(), loop.Informers.Discovery().V1().EndpointSlices().Informer()
	c := &controller{
		options:  o,
		loop:     loop,
		services: core.Services().Lister(),
		nodes:    core.Nodes().Lister(),
		planner:  newPlanner(core.Nodes().Lister(), o.sliceSize),
		triggers: endpointutil.NewTriggerTimeTracker(),
		notices:  reminder.New(loop.Events, clock.RealClock{}),
	}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "endpoint_slice", Concurrency: o.concurrency.Count(), Sync: c.sync})
	c.zones = manager.NewWorker(loop, manager.WorkerSpec[string]{
		Name: "endpoint_slice_zones", Sync: func(ctx context.Context, _ string) error { return c.countZones(ctx) },
	})
	if c.index, err = servicepods.Watch(loop, c.worker, o.batchPeriod); err != nil {
		return err
	}
	manager.Watch(loop, sliceInformer, c.sliceChanged)
	manager.Watch(loop, core.Nodes().Informer(), c.nodeChanged)
	// Before the first sync, which would otherwise take the hints away.
	loop.OnStart(c.countZones)
	return errors.Join(
		c.podsByNode.Add(core.Pods().Informer()),
		c.slicesByService.Add(sliceInformer, "endpointslice/service", func(slice *discoveryv1.EndpointSlice) []string {
			// A slice that is being deleted is replaced without waiting for its finalizers.
			if name, ok := serviceOf(slice); ok && slice.DeletionTimestamp == nil {
				return []string{name.String()}
			}
			return nil
		}),
		c.balanced.Add(core.Services().Informer(), "endpointslice/balanced", func(service *v1.Service) []string {
			if mayBalanceZones(service) {
				return []string{""}
			}
			return nil
		}),
	)
}

// serviceOf names the Service of a slice that is this loop's to manage.
func serviceOf(slice *discoveryv1.EndpointSlice) (cache.ObjectName, bool) {
	name := slice.Labels[discoveryv1.LabelServiceName]
	return cache.NewObjectName(slice.Namespace, name), name != "" && slice.Labels[discoveryv1.LabelManagedBy] == managedBy
}

func (c *controller) sliceChanged(before, after *discoveryv1.EndpointSlice) {
	for _, slice := range []*discoveryv1.EndpointSlice{before, after} {
		// One that admission stripped of its owner must not cut the backoff short.
		if slice == nil || len(slice.OwnerReferences) == 0 {
			continue
		}
		if name, ok := serviceOf(slice); ok {
			c.worker.AddAfter(name, max(c.repairs.Delay(name), c.batchPeriod))
		}
	}
}

func (c *controller) nodeChanged(before, after *v1.Node) {
	node, cameOrWent := after, before == nil || after == nil
	if after == nil {
		node = before
	}
	if cameOrWent || zoneOf(before) != zoneOf(after) {
		for _, pod := range c.podsByNode.Get(node.Name) {
			for _, name := range c.index.ServicesOf(pod) {
				c.worker.AddAfter(name, c.batchPeriod)
			}
		}
	}
	if cameOrWent || isReady(before) != isReady(after) || !maps.Equal(before.Labels, after.Labels) ||
		!before.Status.Allocatable.Cpu().Equal(*after.Status.Allocatable.Cpu()) {
		c.zones.AddAfter("all nodes", zoneGatherDelay)
	}
}

// countZones notes each zone's share of the CPUs, and queues the Services whose hints follow that.
func (c *controller) countZones(ctx context.Context) error {
	nodes, err := c.nodes.List(labels.Everything())
	if err != nil {
		return fmt.Errorf("listing the cached nodes: %w", err)
	}
	c.planner.setNodes(klog.FromContext(ctx), nodes)
	for _, service := range c.balanced.Get("") {
		c.worker.Add(cache.MetaObjectToName(service))
	}
	return nil
}

func zoneOf(node *v1.Node) string { return node.Labels[v1.LabelTopologyZone] }

func isReady(node *v1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeReady && c.Status == v1.ConditionTrue
	})
}
