package orphan

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/unwanted"
)

// due reports whether an orphan may be deleted now.
func (c *controller) due(o orphan) bool {
	return c.remove && o.listed && time.Since(o.since) >= c.grace
}

func (c *controller) removeOrphan(ctx context.Context, k key) error {
	c.mu.Lock()
	o, still := c.orphans[k]
	c.mu.Unlock()
	if !still || !c.due(o) {
		return nil
	}
	err := unwanted.Remove(ctx, c.cloud, c.loop.Client, o.Owned)
	if err != nil && !errors.Is(err, unwanted.ErrWanted) {
		return manager.Warn(k.reference(), reasonDeleteFailed, fmt.Errorf("deleting orphan %s: %w", k, err))
	}
	c.mu.Lock()
	delete(c.orphans, k)
	c.mu.Unlock()
	if err == nil {
		c.loop.Events.Eventf(k.reference(), v1.EventTypeNormal, reasonDeleted, "Deleted %s %s, which was made for %s", o.Kind, o.ID, o.Owner)
		klog.FromContext(ctx).Info("Deleted an orphan", "owner", o.Owner)
	}
	return nil
}
