// Package endpointslicemirroring copies hand-written Endpoints into EndpointSlices, which are
// all that kube-proxy reads.
package endpointslicemirroring

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/clock"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/mirroring"
	"github.com/tropopause/tropopause/internal/reminder"
	"github.com/tropopause/tropopause/internal/servicepods"
)

// maxSliceSize is the API server's limit.
const maxSliceSize = 1000

// Controller declares the loop.
func Controller() manager.Controller {
	o := &options{}
	return manager.Controller{
		Name:        "endpointslice-mirroring-controller",
		Aliases:     []string{"endpointslicemirroring"},
		Summary:     "Copies the Endpoints of each Service that has no selector into EndpointSlices.",
		Account:     "endpointslicemirroring-controller",
		EventSource: "endpoint-slice-mirroring-controller",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("endpoints"),
			v1.SchemeGroupVersion.WithResource("services"),
			discoveryv1.SchemeGroupVersion.WithResource("endpointslices"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule(discoveryv1.GroupName, "endpointslices", "create update delete"),
			access.Rule("", "endpoints services", "get"),
			// Admission may ask for this of whoever sets blockOwnerDeletion.
			access.Rule("", "endpoints/finalizers", "update"),
		},
		Flags:    o.addFlags,
		Validate: o.validate,
		Setup:    o.setup,
	}
}

type options struct {
	concurrency manager.Concurrency
	subsetSize  int32
	batchPeriod time.Duration
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	o.concurrency.AddFlag(flags, "mirroring-concurrent-service-endpoint-syncs", 5, "How many Endpoints are mirrored at once.")
	flags.Int32Var(&o.subsetSize, "mirroring-max-endpoints-per-subset", maxSliceSize, "How many addresses are mirrored for one set of ports, at most 1000.")
	flags.DurationVar(&o.batchPeriod, "mirroring-endpointslice-updates-batch-period", 0,
		"How long an edit to a mirrored EndpointSlice stands before it is undone, so that later ones share the write.")
}

func (o *options) validate() error {
	problems := []error{o.concurrency.Validate()}
	if o.subsetSize < 1 || o.subsetSize > maxSliceSize {
		problems = append(problems, fmt.Errorf("--mirroring-max-endpoints-per-subset is %d: use 1 to %d", o.subsetSize, maxSliceSize))
	}
	if o.batchPeriod < 0 {
		problems = append(problems, fmt.Errorf("--mirroring-endpointslice-updates-batch-period is %s: use 0 or more", o.batchPeriod))
	}
	return errors.Join(problems...)
}

type controller struct {
	*options
	loop           *manager.Loop
	endpoints      corelisters.EndpointsLister
	services       corelisters.ServiceLister
	slicesBySource cacheindex.Index[*discoveryv1.EndpointSlice]

	notices *reminder.Recorder
	repairs servicepods.Repairs
	totals  *totals
	worker  *manager.Worker[cache.ObjectName]
}

func (o *options) setup(_ context.Context, loop *manager.Loop) error {
	registerMetrics()
	core, sliceInformer := loop.Informers.Core().V1(), loop.Informers.Discovery().V1().EndpointSlices().Informer()
	c := &controller{
		options: o, loop: loop, endpoints: core.Endpoints().Lister(), services: core.Services().Lister(),
		notices: reminder.New(loop.Events, clock.RealClock{}), totals: newTotals(),
	}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "endpoint_slice_mirroring", Concurrency: o.concurrency.Count(), Sync: c.sync})
	manager.Watch(loop, core.Endpoints().Informer(), c.endpointsChanged)
	manager.Watch(loop, core.Services().Informer(), func(before, after *v1.Service) {
		if handWritten(before) != handWritten(after) {
			c.worker.Add(cache.MetaObjectToName(cmp.Or(after, before)))
		}
	})
	manager.Watch(loop, sliceInformer, c.sliceChanged)
	return c.slicesBySource.Add(sliceInformer, "endpointslicemirroring/source", func(slice *discoveryv1.EndpointSlice) []string {
		// A slice that is being deleted is replaced without waiting for its finalizers.
		if name, ok := sourceOf(slice); ok && slice.DeletionTimestamp == nil {
			return []string{name.String()}
		}
		return nil
	})
}

// mirrored is false if either is nil. A Service with a selector has the other loop's slices.
func mirrored(endpoints *v1.Endpoints, service *v1.Service) bool {
	return endpoints != nil && handWritten(service) && endpoints.Labels[discoveryv1.LabelSkipMirror] != "true" &&
		!metav1.HasAnnotation(endpoints.ObjectMeta, resourcelock.LeaderElectionRecordAnnotationKey)
}

func handWritten(service *v1.Service) bool { return service != nil && service.Spec.Selector == nil }

func sourceOf(slice *discoveryv1.EndpointSlice) (cache.ObjectName, bool) {
	name, ok := mirroring.SourceOf(slice)
	return cache.NamespacedNameAsObjectName(name), ok
}

// endpointsChanged passes over nearly every change, since most Endpoints follow a selector.
func (c *controller) endpointsChanged(before, after *v1.Endpoints) {
	name := cache.MetaObjectToName(cmp.Or(after, before))
	if service, _ := c.services.Services(name.Namespace).Get(name.Name); handWritten(service) {
		c.worker.Add(name)
	}
}

func (c *controller) sliceChanged(before, after *discoveryv1.EndpointSlice) {
	for _, slice := range []*discoveryv1.EndpointSlice{before, after} {
		name, ok := sourceOf(slice)
		if ok && before == nil {
			c.worker.Add(name)
		} else if ok {
			c.worker.AddAfter(name, max(c.repairs.Delay(name), c.batchPeriod))
		}
	}
}
