package service

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/cache"
	upstream "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
)

func (c *controller) sync(ctx context.Context, key cache.ObjectName) error {
	service, _ := c.services.Services(key.Namespace).Get(key.Name) // The only error is "not found".
	last := c.records.get(key)
	if last.service != nil && (service == nil || service.UID != last.service.UID) {
		// Some providers name balancers after the Service, so a namesake must wait.
		if err := c.deleteBalancer(ctx, last.service); err != nil {
			return manager.Warn(last.service, reasonDeleteFailed, err)
		}
		c.records.forget(key)
		last = record{}
	}
	switch {
	case service == nil:
		return nil
	case c.wants(service):
		return c.reconcile(ctx, service, last)
	case last.service != nil || c.owesCleanup(service):
		return c.cleanUp(ctx, service)
	}
	return nil
}

func (c *controller) reconcile(ctx context.Context, service *v1.Service, last record) error {
	edited := last.service != nil && !sameForBalancer(last.service, service)
	isNew := last.service == nil && !c.hasFinalizer(service)
	lostFinalizer := last.ensured && !c.hasFinalizer(service)
	cached := service
	service, err := c.edit(ctx, cached, func(s *v1.Service) {
		if !c.hasFinalizer(s) {
			s.Finalizers = append(s.Finalizers, c.finalizer)
		}
		if isNew || edited && last.status != nil {
			setState(s, stateProgress, "The load balancer is being brought in line with the Service")
		}
	})
	if err != nil {
		return manager.Warn(cached, reasonSyncFailed, err)
	}
	if lostFinalizer {
		cloud.Repaired(ctx, c.loop, service, "service", "Restored the finalizer")
	}
	c.records.update(service, func(r *record) { r.ensured, r.sweepDue = last.ensured && !edited, false })

	backends := c.backends.current()
	defer func() {
		// The set may have changed and changed back meanwhile, which queues nothing.
		if c.backends.current().fingerprint != backends.fingerprint {
			c.backendsChanged()
		}
	}()
	switch {
	case !last.ensured || edited:
		// After a restart most balancers need nothing, and that deserves no event.
		return c.ensure(ctx, service, backends, edited || meta.IsStatusConditionFalse(service.Status.Conditions, conditionReady))
	case last.missing:
		// One answer that showed nothing is no proof.
		if exists, err := c.balancers.Exists(ctx, service); err != nil || !exists {
			return err
		}
		return c.ensure(ctx, service, backends, true)
	case last.backends != backends.fingerprint:
		return c.updateBackends(ctx, service, backends)
	case last.sweepDue && last.status != nil:
		return c.sweep(ctx, service, backends, last)
	}
	return nil
}

// ensure is silent, unless told to announce itself, when the status stays the same.
func (c *controller) ensure(ctx context.Context, service *v1.Service, backends backendSet, announce bool) error {
	if announce {
		c.loop.Events.Event(service, v1.EventTypeNormal, reasonEnsuring, "Ensuring the load balancer")
		c.warnIfEmpty(service, backends)
	}
	earlier := c.records.get(cache.MetaObjectToName(service)).backends
	c.records.update(service, func(r *record) { r.ensured, r.missing, r.backends = false, false, unknownBackends })
	listening, stopListening := listen(ctx)
	status, err := c.balancers.Ensure(listening, service, backends.nodes)
	heard := stopListening()
	c.announce(service, heard)
	if errors.Is(err, upstream.ImplementedElsewhere) {
		if _, err = c.edit(ctx, service, func(s *v1.Service) { meta.RemoveStatusCondition(&s.Status.Conditions, conditionReady) }); err == nil {
			c.records.update(service, func(r *record) { r.ensured, r.status, r.backends = true, nil, backends.fingerprint })
		}
		return err
	} else if err != nil {
		if !cloud.Delayed(err) {
			c.keepBackendsCurrent(ctx, service, backends, earlier)
		}
		return c.report(ctx, service, fmt.Errorf("ensuring the load balancer: %w", err))
	}

	status = withDefaults(status)
	if _, err := c.edit(ctx, service, func(s *v1.Service) { setReady(s, status, heard) }); err != nil {
		return manager.Warn(service, reasonSyncFailed, err)
	}
	c.records.update(service, func(r *record) {
		r.ensured, r.status, r.notices, r.backends = true, status, heard, backends.fingerprint
	})
	if announce || !equality.Semantic.DeepEqual(service.Status.LoadBalancer, *status) {
		c.loop.Events.Event(service, v1.EventTypeNormal, reasonEnsured, "The load balancer is ready")
		klog.FromContext(ctx).Info("Ensured the load balancer", "backends", len(backends.nodes))
	}
	return nil
}

// keepBackendsCurrent serves a balancer that is running but cannot be ensured, as
// after a bad edit. Its own error adds nothing to the one being reported.
func (c *controller) keepBackendsCurrent(ctx context.Context, service *v1.Service, backends backendSet, earlier fingerprint) {
	if earlier == backends.fingerprint || len(service.Status.LoadBalancer.Ingress) > 0 && c.balancers.Update(ctx, service, backends.nodes) == nil {
		c.records.update(service, func(r *record) { r.backends = backends.fingerprint })
	}
}

func (c *controller) updateBackends(ctx context.Context, service *v1.Service, backends backendSet) error {
	c.records.update(service, func(r *record) { r.backends = unknownBackends })
	began := time.Now()
	listening, stopListening := listen(ctx)
	err := c.balancers.Update(listening, service, backends.nodes)
	c.announce(service, stopListening())
	updatesTotal.Inc()
	updateSeconds.Observe(time.Since(began).Seconds())
	if err == nil || errors.Is(err, upstream.ImplementedElsewhere) {
		c.records.update(service, func(r *record) { r.backends = backends.fingerprint })
		if err == nil && !c.warnIfEmpty(service, backends) {
			c.loop.Events.Eventf(service, v1.EventTypeNormal, reasonUpdated, "The load balancer now has %d backends", len(backends.nodes))
		}
		return nil
	}
	if cloud.Delayed(err) || ctx.Err() != nil {
		return err
	}

	updateErrorsTotal.Inc()
	c.loop.Events.Eventf(service, v1.EventTypeWarning, reasonUpdateFailed, "Updating the backends: %v", err)
	if !c.repairs {
		if exists, err := c.balancers.Exists(ctx, service); err == nil && !exists {
			return c.reportMissing(ctx, service)
		}
	}
	return c.ensure(ctx, service, backends, true)
}

// reportMissing does not make the balancer again, which could give it a new address.
func (c *controller) reportMissing(ctx context.Context, service *v1.Service) error {
	_, err := c.edit(ctx, service, func(s *v1.Service) {
		setState(s, stateFailed, "The load balancer no longer exists. To have it made again, change any annotation, or run with --reensure-load-balancers")
	})
	c.records.update(service, func(r *record) { r.missing = err == nil })
	return err
}

func (c *controller) warnIfEmpty(service *v1.Service, backends backendSet) (empty bool) {
	if len(backends.nodes) == 0 {
		c.loop.Events.Event(service, v1.EventTypeWarning, reasonNoBackends, "No Node can be a backend: add one, or remove the label "+v1.LabelNodeExcludeBalancers)
	}
	return len(backends.nodes) == 0
}
