package endpointslicemirroring

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/mirroring"
	"github.com/tropopause/tropopause/internal/reminder"
	"github.com/tropopause/tropopause/internal/workload"
)

const (
	failureReason = "FailedToUpdateEndpointSlices"
	invalidReason = "InvalidIPAddress"
	excessReason  = "TooManyAddressesToMirror"
	// recheckDelay covers an object that comes and goes without the cache ever seeing it.
	recheckDelay = 10 * time.Second
)

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	defer func(start time.Time) { syncDuration.Observe(time.Since(start).Seconds()) }(time.Now())
	// Each is nil if there is none.
	endpoints, _ := c.endpoints.Endpoints(name.Namespace).Get(name.Name)
	service, _ := c.services.Services(name.Namespace).Get(name.Name)
	existing := c.slicesBySource.Get(name.String())
	if !mirrored(endpoints, service) {
		c.totals.set(name, tally{})
		c.repairs.NoteAltered(name, false)
		return c.withdraw(ctx, name, existing)
	}
	l := mirroring.LayOut(endpoints.Subsets, int(c.subsetSize))
	c.warnOfOmissions(endpoints, l)
	p := mirroring.Decide(endpoints, l.Slices, existing)
	c.totals.set(name, measure(l, existing, p))
	err := c.apply(ctx, endpoints, p)
	if workload.NamespaceGone(err) {
		return workload.AwaitNamespace()
	}
	return manager.Warn(endpoints, failureReason, err)
}

func (c *controller) warnOfOmissions(endpoints *v1.Endpoints, l mirroring.Layout) {
	warn := func(reason, format string, args ...any) {
		c.notices.Record(endpoints, reason, reminder.Notice{Type: v1.EventTypeWarning, Reason: reason, Message: fmt.Sprintf(format, args...)})
	}
	if l.Invalid > 0 {
		warn(invalidReason, "Left %d of the addresses out of the EndpointSlices, as they are not IP addresses: correct them", l.Invalid)
	}
	if l.Excess > 0 {
		warn(excessReason, "Left %d of the addresses out of the EndpointSlices, as only %d are mirrored for one set of ports: write the slices yourself",
			l.Excess, c.subsetSize)
	}
}

// withdraw cuts off a Service's traffic, so it first asks the API server whether the caches are right.
func (c *controller) withdraw(ctx context.Context, name cache.ObjectName, existing []*discoveryv1.EndpointSlice) error {
	if len(existing) == 0 {
		return nil
	}
	core := c.loop.Client.CoreV1()
	endpoints, endpointsErr := live.Get(ctx, core.Endpoints(name.Namespace).Get, name.Name)
	service, serviceErr := live.Get(ctx, core.Services(name.Namespace).Get, name.Name)
	if err := errors.Join(endpointsErr, serviceErr); err != nil {
		return fmt.Errorf("reading the Endpoints and Service %s: %w", name, err)
	} else if mirrored(endpoints, service) {
		return manager.Wait(recheckDelay, "the caches do not yet show that the Endpoints are mirrored")
	}
	return c.remove(ctx, existing...)
}

// apply deletes nothing until all else has worked, so that no address is dropped on its way
// to another slice. A create that is refused does not hold up the updates.
func (c *controller) apply(ctx context.Context, endpoints *v1.Endpoints, p mirroring.Plan) error {
	name, client := cache.MetaObjectToName(endpoints), c.loop.Client.DiscoveryV1().EndpointSlices(endpoints.Namespace)
	var failure error
	altered := false
	for _, slice := range p.Create {
		var created *discoveryv1.EndpointSlice
		if created, failure = c.create(ctx, name, slice); failure != nil {
			break
		}
		altered = altered || !mirroring.Same(slice, created)
	}
	for _, slice := range p.Update {
		switch updated, err := client.Update(ctx, slice, metav1.UpdateOptions{}); {
		case err == nil:
			c.loop.Wrote(ctx, updated)
			changesTotal.WithLabelValues("update").Inc()
			altered = altered || !mirroring.Same(slice, updated)
		case live.Gone(err):
			// The watch brings another sync, which replaces it.
			p.Remove = nil
		case failure == nil || apierrors.IsConflict(failure):
			failure = fmt.Errorf("updating EndpointSlice %s: %w", klog.KObj(slice), err)
		}
	}
	c.repairs.NoteAltered(name, altered)
	if failure != nil {
		return failure
	}
	return c.remove(ctx, p.Remove...)
}

func (c *controller) create(ctx context.Context, source cache.ObjectName, slice *discoveryv1.EndpointSlice) (*discoveryv1.EndpointSlice, error) {
	created, err := c.loop.Client.DiscoveryV1().EndpointSlices(slice.Namespace).Create(ctx, slice, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("creating an EndpointSlice for Endpoints %s: %w", source, err)
	}
	c.loop.Wrote(ctx, created)
	changesTotal.WithLabelValues("create").Inc()
	// A slice that the next sync does not know for its own would be made again and again.
	if name, ok := sourceOf(created); !ok || name != source {
		return nil, errors.Join(fmt.Errorf("admission changed the label %s or %s of a new EndpointSlice for Endpoints %s: exempt those",
			discoveryv1.LabelServiceName, discoveryv1.LabelManagedBy, source), c.remove(ctx, created))
	}
	return created, nil
}

func (c *controller) remove(ctx context.Context, slices ...*discoveryv1.EndpointSlice) error {
	for _, slice := range slices {
		err := c.loop.Client.DiscoveryV1().EndpointSlices(slice.Namespace).Delete(ctx, slice.Name, metav1.DeleteOptions{
			Preconditions: &metav1.Preconditions{UID: &slice.UID, ResourceVersion: &slice.ResourceVersion},
		})
		if err == nil {
			changesTotal.WithLabelValues("delete").Inc()
		} else if !live.Gone(err) {
			return fmt.Errorf("deleting EndpointSlice %s: %w", klog.KObj(slice), err)
		}
	}
	return nil
}
