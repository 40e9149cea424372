package service

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// sweep undoes what others have changed, in the cloud and in the Service's status.
func (c *controller) sweep(ctx context.Context, service *v1.Service, backends backendSet, last record) error {
	restored, err := c.edit(ctx, service, func(s *v1.Service) { setReady(s, last.status, last.notices) })
	if err != nil {
		return err
	} else if restored != service {
		cloud.Repaired(ctx, c.loop, service, "service", "Restored the status")
	}
	if !c.repairs {
		return nil
	} else if !c.balancers.CanPlan() {
		return c.ensure(ctx, restored, backends, false)
	}

	listening, stopListening := listen(ctx)
	changes, err := c.balancers.Plan(listening, restored, backends.nodes)
	heard := stopListening()
	switch {
	case err != nil:
		c.records.update(restored, func(r *record) { r.sweepDue = true })
		if cloud.Delayed(err) {
			return err
		}
		return manager.Warn(service, reasonSyncFailed, fmt.Errorf("checking the load balancer for drift: %w", err))
	case len(changes) > 0:
		return c.repair(ctx, restored, backends, changes, heard)
	case slices.Equal(heard, last.notices):
		return nil
	}
	c.announce(restored, heard)
	if _, err = c.edit(ctx, restored, func(s *v1.Service) { setReady(s, last.status, heard) }); err == nil {
		c.records.update(restored, func(r *record) { r.notices = heard })
	}
	return err
}

// repair claims none if the provider, as it made the changes, found more to complain of.
func (c *controller) repair(ctx context.Context, service *v1.Service, backends backendSet, changes []cloudprovider.Change, foreseen notices) error {
	if err := c.ensure(ctx, service, backends, false); err != nil {
		return err
	}
	heard := c.records.get(cache.MetaObjectToName(service)).notices
	if slices.ContainsFunc(heard, func(n cloudprovider.Notice) bool { return !slices.Contains(foreseen, n) }) {
		return nil
	}
	summaries := make([]string, len(changes))
	for i, change := range changes {
		summaries[i] = change.Summary
	}
	cloud.Repaired(ctx, c.loop, service, "load_balancer", "The load balancer had drifted: "+strings.Join(summaries, "; "))
	return nil
}
