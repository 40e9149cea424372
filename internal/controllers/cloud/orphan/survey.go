package orphan

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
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

// errIncomplete is for a list that proves nothing. What it leaves out may be an orphan still,
// or the piece whose mark says that a listed balancer is another controller's.
var errIncomplete = errors.New("the provider's list is incomplete")

// survey keeps the last reports for as long as it gets no whole list.
func (c *controller) survey(ctx context.Context, _ struct{}) error {
	found, err := c.find(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	earlier := c.doubt
	if c.doubt = err; err == nil {
		c.record(ctx, found)
	}
	now := time.Now()
	for k, o := range c.orphans {
		if now.Sub(o.announced) > reminderPeriod {
			o.announced = now
			c.orphans[k] = o
			c.loop.Events.Event(k.reference(), v1.EventTypeWarning, reasonFound, c.describe(o))
		}
		if c.due(o) {
			c.removals.AddBackground(k)
		}
	}
	if !errors.Is(err, errIncomplete) {
		return err
	}
	// This is no failure: a role made for another manager may never allow the whole list.
	if !errors.Is(earlier, errIncomplete) {
		klog.FromContext(ctx).Info("No further orphan is reported or deleted until the whole list can be read", "reason", err)
	}
	return nil
}

func (c *controller) find(ctx context.Context) (map[key]cloudprovider.Owned, error) {
	found, err := c.listUnwanted(ctx)
	if err != nil || !c.anyNew(found) {
		return found, err
	}
	// The list may be older than an ordinary deletion that has finished since.
	again, err := c.listUnwanted(ctx)
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(found, func(k key, _ cloudprovider.Owned) bool { _, still := again[k]; return !still })
	return found, nil
}

// record needs the lock.
func (c *controller) record(ctx context.Context, found map[key]cloudprovider.Owned) {
	known := c.orphans
	c.orphans = map[key]orphan{}
	counts := map[cloudprovider.OwnedKind]float64{cloudprovider.OwnedLoadBalancer: 0, cloudprovider.OwnedVolume: 0}
	for k, resource := range found {
		o, seen := known[k]
		if !seen || o.OwnerUID != resource.OwnerUID {
			o = orphan{since: time.Now()}
			klog.FromContext(ctx).Info("Found an orphan", "orphan", k, "owner", resource.Owner)
		}
		o.Owned = resource
		c.orphans[k] = o
		counts[k.Kind]++
	}
	for kind, count := range counts {
		orphansFound.WithLabelValues(string(kind)).Set(count)
	}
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
	var mu sync.Mutex
	var gaps []string
	owned, err := c.cloud.ListOwned(cloudprovider.WithNotices(ctx, func(notice cloudprovider.Notice) {
		mu.Lock()
		defer mu.Unlock()
		gaps = append(gaps, notice.Message)
	}))
	if err != nil {
		return nil, fmt.Errorf("listing what the cluster owns: %w", err)
	} else if len(gaps) > 0 {
		return nil, fmt.Errorf("%w: %s", errIncomplete, strings.Join(gaps, "; "))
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
