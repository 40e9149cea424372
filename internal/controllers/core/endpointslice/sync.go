package endpointslice

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/endpointslice/metrics"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/servicepods"
)

const failureReason = "FailedToUpdateEndpointSlices"

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	service, _ := c.services.Services(name.Namespace).Get(name.Name) // Nil if there is none.
	if !servicepods.Selects(service) {
		// The slices of a deleted Service are the garbage collector's.
		c.planner.forget(name)
		c.repairs.NoteAltered(name, false)
		c.triggers.DeleteService(name.Namespace, name.Name)
		return nil
	}
	pods := c.index.PodsOf(service)
	triggered := c.triggers.ComputeEndpointLastChangeTriggerTime(name.Namespace, service, pods)
	p, err := c.planner.plan(klog.FromContext(ctx), service, pods, c.slicesByService.Get(name.String()), triggered)
	if err == nil {
		err = c.apply(ctx, p)
	}
	if err != nil {
		metrics.EndpointSliceSyncs.WithLabelValues("error").Inc()
		return manager.Warn(service, failureReason, err)
	}
	metrics.EndpointSliceSyncs.WithLabelValues("success").Inc()

	for i, notice := range p.notices {
		// After a restart the library takes hints that were there all along for new.
		if notice.Type == v1.EventTypeWarning || len(p.create)+len(p.update) > 0 {
			c.notices.Record(service, strconv.Itoa(i), notice)
		}
	}
	if pod := p.stranded; pod != nil {
		return manager.Stuck(manager.Warn(service, failureReason,
			fmt.Errorf("pod %s is left out, because its node %q does not exist", klog.KObj(pod), pod.Spec.NodeName)))
	}
	return nil
}

// apply deletes nothing until all else has worked, so that no endpoint is dropped on its way
// to another slice. A create that is refused does not hold up the updates.
func (c *controller) apply(ctx context.Context, p *plan) error {
	client := c.loop.Client.DiscoveryV1().EndpointSlices(p.service.Namespace)
	var failures []error
	var written []*discoveryv1.EndpointSlice
	altered := false
	for _, slice := range p.create {
		created, err := c.create(ctx, p.service, slice)
		if apierrors.HasStatusCause(err, v1.NamespaceTerminatingCause) {
			break
		} else if err != nil {
			failures = append(failures, err)
			break
		}
		written, altered = append(written, created), altered || !sameLists(slice, created)
		// It would not be filled again, so each retry would add another.
		if len(created.Endpoints) == 0 && len(slice.Endpoints) > 0 {
			p.remove = append(p.remove, created)
		}
	}
	for _, slice := range p.update {
		updated, err := client.Update(ctx, slice, metav1.UpdateOptions{})
		if err == nil {
			c.loop.Wrote(ctx, updated)
			written, altered = append(written, updated), altered || !sameLists(slice, updated)
		} else if !live.Gone(err) {
			// One that is gone brings another sync, through the watch.
			failures = append(failures, fmt.Errorf("updating EndpointSlice %s: %w", klog.KObj(slice), err))
		}
	}
	c.repairs.NoteAltered(cache.MetaObjectToName(p.service), altered)
	if len(written) < len(p.create)+len(p.update) {
		// Only if all are conflicts is there nothing to report.
		if i := slices.IndexFunc(failures, func(err error) bool { return !apierrors.IsConflict(err) }); i >= 0 {
			return failures[i]
		}
		return errors.Join(failures...)
	}
	for _, slice := range p.remove {
		failures = append(failures, c.remove(ctx, slice))
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	if altered {
		return manager.Stuck(fmt.Errorf("admission changed the endpoints or ports of an EndpointSlice of Service %s: exempt those", klog.KObj(p.service)))
	}
	c.planner.applied(p, written)
	return nil
}

// sameLists leaves hints out, which are the server's to drop and some webhooks' to set.
func sameLists(sent, stored *discoveryv1.EndpointSlice) bool {
	return equality.Semantic.DeepEqual(sent.Ports, stored.Ports) &&
		slices.EqualFunc(sent.Endpoints, stored.Endpoints, func(a, b discoveryv1.Endpoint) bool {
			return slices.Equal(a.Addresses, b.Addresses) && ptr.Equal(a.Conditions.Ready, b.Conditions.Ready) &&
				ptr.Equal(a.Conditions.Serving, b.Conditions.Serving) && ptr.Equal(a.Conditions.Terminating, b.Conditions.Terminating)
		})
}

func (c *controller) create(ctx context.Context, service *v1.Service, slice *discoveryv1.EndpointSlice) (*discoveryv1.EndpointSlice, error) {
	created, err := c.loop.Client.DiscoveryV1().EndpointSlices(slice.Namespace).Create(ctx, slice, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("creating an EndpointSlice for Service %s: %w", klog.KObj(service), err)
	}
	c.loop.Wrote(ctx, created)
	// A slice that the next sync does not know for its own would be made again and again.
	if name, ok := serviceOf(created); !ok || name.Name != service.Name || !metav1.IsControlledBy(created, service) {
		return nil, errors.Join(fmt.Errorf("admission changed the owner of a new EndpointSlice for Service %s, or its label %s or %s: exempt those",
			klog.KObj(service), discoveryv1.LabelServiceName, discoveryv1.LabelManagedBy), c.remove(ctx, created))
	}
	return created, nil
}

func (c *controller) remove(ctx context.Context, slice *discoveryv1.EndpointSlice) error {
	err := c.loop.Client.DiscoveryV1().EndpointSlices(slice.Namespace).Delete(ctx, slice.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &slice.UID, ResourceVersion: &slice.ResourceVersion},
	})
	if err != nil && !live.Gone(err) {
		return fmt.Errorf("deleting EndpointSlice %s: %w", klog.KObj(slice), err)
	}
	return nil
}
