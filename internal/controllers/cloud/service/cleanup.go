package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
	upstream "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
)

var errStillWanted = manager.Wait(time.Second, "the API server says that the Service still wants its load balancer")

// cleanUp removes the balancer of a Service that is being deleted or has changed type.
func (c *controller) cleanUp(ctx context.Context, service *v1.Service) error {
	// If the finalizer is forced off meanwhile, the work goes on from this copy.
	c.records.update(service, func(r *record) { r.ensured = false })
	if err := c.deleteBalancer(ctx, service); errors.Is(err, errStillWanted) {
		return err
	} else if err != nil && c.belongsToAnother(service) {
		return manager.Warn(service, reasonSyncFailed, err)
	} else if err != nil {
		return c.report(ctx, service, err)
	}
	c.records.forget(cache.MetaObjectToName(service))

	// One write, so that a kill cannot leave an address that nothing will clear.
	_, err := c.edit(ctx, service, func(s *v1.Service) {
		s.Finalizers = slices.DeleteFunc(s.Finalizers, func(f string) bool { return f == c.finalizer })
		if !c.belongsToAnother(s) {
			s.Status.LoadBalancer = v1.LoadBalancerStatus{}
			meta.RemoveStatusCondition(&s.Status.Conditions, conditionReady)
		}
	})
	if live.Gone(err) {
		return nil
	}
	return manager.Warn(service, reasonSyncFailed, err)
}

func (c *controller) deleteBalancer(ctx context.Context, service *v1.Service) error {
	// A read can lag and show nothing, so it is relied on only where it must be.
	if !c.balancers.DeletesByUID() {
		exists, err := c.balancers.Exists(ctx, service)
		if errors.Is(err, upstream.ImplementedElsewhere) || err == nil && !exists {
			return nil
		} else if err != nil {
			return fmt.Errorf("looking for the load balancer to delete: %w", err)
		}
	}
	if err := c.confirmUnwanted(ctx, service); err != nil {
		return err
	}
	c.loop.Events.Event(service, v1.EventTypeNormal, reasonDeleting, "Deleting the load balancer")
	if err := c.balancers.Delete(ctx, service); err != nil && !errors.Is(err, upstream.ImplementedElsewhere) {
		return fmt.Errorf("deleting the load balancer: %w", err)
	}
	c.loop.Events.Event(service, v1.EventTypeNormal, reasonDeleted, "The load balancer is deleted")
	klog.FromContext(ctx).Info("Deleted the load balancer")
	return nil
}

// confirmUnwanted reads the API server, since a deleted balancer's address is lost for good.
func (c *controller) confirmUnwanted(ctx context.Context, service *v1.Service) error {
	if service.DeletionTimestamp != nil {
		return nil
	}
	// Some vendors' roles allow list, and not get.
	live, err := c.loop.Client.CoreV1().Services(service.Namespace).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, service.Name).String(),
	})
	if err != nil {
		return fmt.Errorf("checking that the load balancer is no longer wanted: %w", err)
	}
	if len(live.Items) > 0 && live.Items[0].UID == service.UID && c.wants(&live.Items[0]) {
		return errStillWanted
	}
	return nil
}
