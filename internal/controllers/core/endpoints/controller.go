// Package endpoints keeps the Endpoints object of each Service that selects pods.
package endpoints

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	endpointutil "k8s.io/endpointslice/util"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/servicepods"
)

const (
	createFailure = "FailedToCreateEndpoint"
	updateFailure = "FailedToUpdateEndpoint"
)

// leftoverAge is how long Endpoints may wait for their Service. A restore creates them first.
const leftoverAge = 5 * time.Minute

// Controller declares the loop.
func Controller() manager.Controller { return declare(leftoverAge) }

func declare(leftoverAge time.Duration) manager.Controller {
	o := &options{leftoverAge: leftoverAge}
	return manager.Controller{
		Name:        "endpoints-controller",
		Aliases:     []string{"endpoint"},
		Summary:     "Lists the pods that each Service selects in its Endpoints.",
		Account:     "endpoint-controller",
		EventSource: "endpoint-controller",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("services"),
			v1.SchemeGroupVersion.WithResource("pods"),
			v1.SchemeGroupVersion.WithResource("endpoints"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "endpoints", "create update delete"),
			access.Rule("", "services", "get"),
		},
		Flags:    o.addFlags,
		Validate: o.validate,
		Setup:    o.setup,
	}
}

type options struct {
	concurrency manager.Concurrency
	batchPeriod time.Duration
	leftoverAge time.Duration
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	o.concurrency.AddFlag(flags, "concurrent-endpoint-syncs", 5, "How many Services have their Endpoints synced at once.")
	flags.DurationVar(&o.batchPeriod, "endpoint-updates-batch-period", 0,
		"How long a change to a pod waits, so that later ones share its write to the Endpoints.")
}

func (o *options) validate() error {
	problems := []error{o.concurrency.Validate()}
	if o.batchPeriod < 0 {
		problems = append(problems, fmt.Errorf("--endpoint-updates-batch-period is %s: use 0 or more", o.batchPeriod))
	}
	return errors.Join(problems...)
}

type controller struct {
	*options
	loop      *manager.Loop
	services  corelisters.ServiceLister
	endpoints corelisters.EndpointsLister
	index     *servicepods.Index
	triggers  *endpointutil.TriggerTimeTracker
	repairs   servicepods.Repairs
}

func (o *options) setup(_ context.Context, loop *manager.Loop) (err error) {
	core := loop.Informers.Core().V1()
	c := &controller{
		options:   o,
		loop:      loop,
		services:  core.Services().Lister(),
		endpoints: core.Endpoints().Lister(),
		triggers:  endpointutil.NewTriggerTimeTracker(),
	}
	worker := manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "endpoint", Concurrency: o.concurrency.Count(), Sync: c.sync})
	manager.Watch(loop, core.Endpoints().Informer(), func(before, after *v1.Endpoints) {
		name := cache.MetaObjectToName(cmp.Or(after, before))
		service, _ := c.services.Services(name.Namespace).Get(name.Name) // Nil if there is none.
		if servicepods.Selects(service) {
			worker.AddAfter(name, max(c.repairs.Delay(name), o.batchPeriod))
		} else if managed(after) {
			worker.Add(name)
		}
	})
	c.index, err = servicepods.Watch(loop, worker, o.batchPeriod)
	return err
}

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	// Each is nil if there is none.
	service, _ := c.services.Services(name.Namespace).Get(name.Name)
	current, _ := c.endpoints.Endpoints(name.Namespace).Get(name.Name)
	if !servicepods.Selects(service) {
		c.triggers.DeleteService(name.Namespace, name.Name)
		c.repairs.NoteAltered(name, false)
		if service == nil && managed(current) && current.DeletionTimestamp == nil {
			return c.deleteLeftover(ctx, current)
		}
		return nil
	}

	pods := c.index.PodsOf(service)
	triggered := c.triggers.ComputeEndpointLastChangeTriggerTime(name.Namespace, service, pods)
	wanted := reconciled(current, service, pods)
	if wanted == nil {
		c.repairs.NoteAltered(name, false)
		return nil
	}
	servicepods.SetTriggerTime(&wanted.ObjectMeta, triggered)
	written, err := c.write(ctx, service, current, wanted)
	if written == nil {
		return err
	}
	c.loop.Wrote(ctx, written)
	// A label that admission adds does no harm, unless taking it off again keeps changing the object.
	futile := current != nil && sameLists(current, written) && current.ResourceVersion != written.ResourceVersion &&
		!maps.Equal(written.Labels, wanted.Labels)
	altered := !sameLists(wanted, written)
	c.repairs.NoteAltered(name, altered || futile)
	if altered {
		return manager.Stuck(manager.Warn(written, updateFailure,
			fmt.Errorf("admission changed the addresses or ports of Endpoints %s: exempt those", name)))
	}
	return nil
}

// write returns neither Endpoints nor an error if there is nothing to be done.
func (c *controller) write(ctx context.Context, service *v1.Service, current, wanted *v1.Endpoints) (*v1.Endpoints, error) {
	client := c.loop.Client.CoreV1().Endpoints(wanted.Namespace)
	if current != nil {
		written, err := client.Update(ctx, wanted, metav1.UpdateOptions{})
		if err != nil {
			return nil, manager.Warn(current, updateFailure, fmt.Errorf("updating Endpoints %s: %w", klog.KObj(wanted), err))
		}
		return written, nil
	}
	written, err := client.Create(ctx, wanted, metav1.CreateOptions{})
	switch {
	case apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause), apierrors.IsAlreadyExists(err):
		// If they exist, the watch will bring them, and another sync.
		return nil, nil
	case err != nil:
		return nil, manager.Warn(service, createFailure, fmt.Errorf("creating Endpoints %s: %w", klog.KObj(wanted), err))
	}
	return written, nil
}

// deleteLeftover mends a race: the API server deletes Endpoints with their Service, and a
// loop that has not heard yet makes them again.
func (c *controller) deleteLeftover(ctx context.Context, leftover *v1.Endpoints) error {
	if wait := c.leftoverAge - time.Since(leftover.CreationTimestamp.Time); wait > 0 {
		return manager.Wait(wait, "the Service may be yet to come")
	}
	core := c.loop.Client.CoreV1()
	_, err := core.Services(leftover.Namespace).Get(ctx, leftover.Name, metav1.GetOptions{})
	if err == nil {
		return manager.Wait(5*time.Second, "the Service exists, and the cache is behind")
	} else if !live.Gone(err) {
		return fmt.Errorf("confirming that Service %s is gone: %w", klog.KObj(leftover), err)
	}
	err = core.Endpoints(leftover.Namespace).Delete(ctx, leftover.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &leftover.UID, ResourceVersion: &leftover.ResourceVersion},
	})
	if err != nil && !live.Gone(err) {
		return fmt.Errorf("deleting the leftover Endpoints %s: %w", klog.KObj(leftover), err)
	}
	return nil
}
