package orphan

import (
	"context"
	"fmt"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/unwanted"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	reasonFound        = "OrphanFound"
	reasonDeleted      = "OrphanDeleted"
	reasonDeleteFailed = "OrphanDeleteFailed"

	// reminderPeriod repeats an orphan's event before the last one expires.
	reminderPeriod = 30 * time.Minute
)

func (c *controller) survey(ctx context.Context, _ struct{}) error {
	found, err := c.listUnwanted(ctx)
	if err != nil {
		return err
	}
	if c.anyNew(found) {
		// The list may be older than an ordinary deletion that has finished since.
		again, err := c.listUnwanted(ctx)
		if err != nil {
			return err
		}
		maps.DeleteFunc(found, func(k key, _ cloudprovider.Owned) bool { _, still := again[k]; return !still })
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	now, known := time.Now(), c.orphans
	c.orphans = map[key]orphan{}
	counts := map[cloudprovider.OwnedKind]float64{cloudprovider.OwnedLoadBalancer: 0, cloudprovider.OwnedVolume: 0}
	for k, resource := range found {
		o, seen := known[k]
		if !seen || o.OwnerUID != resource.OwnerUID {
			o = orphan{since: now}
			klog.FromContext(ctx).Info("Found an orphan", "orphan", k, "owner", resource.Owner)
		}
		o.Owned = resource
		if now.Sub(o.announced) > reminderPeriod {
			o.announced = now
			c.loop.Events.Event(k.reference(), v1.EventTypeWarning, reasonFound, c.describe(o))
		}
		if c.remove && now.Sub(o.since) >= c.grace {
			c.removals.AddBackground(k)
		}
		c.orphans[k] = o
		counts[k.Kind]++
	}
	for kind, count := range counts {
		orphansFound.WithLabelValues(string(kind)).Set(count)
	}
	return nil
}

func (c *controller) anyNew(found map[key]cloudprovider.Owned) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for k := range found {
		if _, known := c.orphans[k]; !known {
			return true
		}
	}
	return false
}

// listUnwanted judges by the caches, which is enough for a report.
func (c *controller) listUnwanted(ctx context.Context) (map[key]cloudprovider.Owned, error) {
	owned, err := c.cloud.ListOwned(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing what the cluster owns: %w", err)
	}
	// A lister's List cannot fail.
	var cluster unwanted.Cluster
	cluster.Services, _ = c.services.List(labels.Everything())
	cluster.Claims, _ = c.claims.List(labels.Everything())
	cluster.Volumes, _ = c.volumes.List(labels.Everything())
	found := map[key]cloudprovider.Owned{}
	for _, r := range cluster.Among(owned) {
		found[key{r.Kind, r.ID}] = r
	}
	return found, nil
}

func (k key) reference() *v1.ObjectReference { return cloud.Reference(string(k.Kind), k.ID) }

func (c *controller) describe(o orphan) string {
	next := "Delete it with the command 'orphans --delete', or run with --delete-orphans."
	if c.remove {
		next = fmt.Sprintf("It will be deleted after %s.", o.since.Add(c.grace).UTC().Format(time.RFC3339))
	}
	return fmt.Sprintf("%s %s was made for %s (UID %s), which no longer wants it. %s", o.Kind, o.ID, o.Owner, o.OwnerUID, next)
}
