package orphan

import (
	"context"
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

// listing is what the cluster owns and nothing wants.
type listing struct {
	found map[key]cloudprovider.Owned
	// gaps are what the provider says that it had to leave out.
	gaps []string
}

func (c *controller) survey(ctx context.Context, _ struct{}) error {
	list, err := c.find(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	for k, o := range c.orphans {
		_, o.listed = list.found[k]
		c.orphans[k] = o
	}
	if err != nil {
		return err
	}
	c.record(ctx, list)
	now := time.Now()
	counts := map[cloudprovider.OwnedKind]float64{cloudprovider.OwnedLoadBalancer: 0, cloudprovider.OwnedVolume: 0}
	for k, o := range c.orphans {
		counts[k.Kind]++
		if now.Sub(o.announced) > reminderPeriod {
			o.announced = now
			c.orphans[k] = o
			c.loop.Events.Event(k.reference(), v1.EventTypeWarning, reasonFound, c.describe(o))
		}
		if c.due(o) {
			c.removals.AddBackground(k)
		}
	}
	for kind, count := range counts {
		orphansFound.WithLabelValues(string(kind)).Set(count)
	}
	return nil
}

func (c *controller) find(ctx context.Context) (listing, error) {
	list, err := c.listUnwanted(ctx)
	if err != nil || !c.anyNew(list.found) {
		return list, err
	}
	// The list may be older than an ordinary deletion that has finished since.
	again, err := c.listUnwanted(ctx)
	maps.DeleteFunc(again.found, func(k key, _ cloudprovider.Owned) bool { _, both := list.found[k]; return !both })
	return again, err
}

// record needs the lock.
func (c *controller) record(ctx context.Context, list listing) {
	// A gap is no failure: a role may never allow the whole list.
	gaps := len(list.gaps)
	if gaps > c.gaps {
		klog.FromContext(ctx).Info("Some orphans cannot be seen", "reason", strings.Join(list.gaps, "; "))
	}
	c.gaps = gaps
	// An orphan may only be hidden by a gap that has opened since it was seen.
	maps.DeleteFunc(c.orphans, func(_ key, o orphan) bool { return !o.listed && gaps <= o.gaps })
	for k, resource := range list.found {
		o, seen := c.orphans[k]
		if !seen || o.OwnerUID != resource.OwnerUID {
			o = orphan{since: time.Now()}
			klog.FromContext(ctx).Info("Found an orphan", "orphan", k, "owner", resource.Owner)
		}
		o.Owned, o.listed, o.gaps = resource, true, gaps
		c.orphans[k] = o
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
func (c *controller) listUnwanted(ctx context.Context) (listing, error) {
	var mu sync.Mutex
	var gaps []string
	owned, err := c.cloud.ListOwned(cloudprovider.WithNotices(ctx, func(notice cloudprovider.Notice) {
		mu.Lock()
		defer mu.Unlock()
		gaps = append(gaps, notice.Message)
	}))
	if err != nil {
		return listing{}, fmt.Errorf("listing what the cluster owns: %w", err)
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
	return listing{found, gaps}, nil
}

func (k key) reference() *v1.ObjectReference { return cloud.Reference(string(k.Kind), k.ID) }

func (c *controller) describe(o orphan) string {
	next := "Delete it with the command 'orphans --delete', or run with --delete-orphans."
	if c.remove {
		next = fmt.Sprintf("It will be deleted after %s.", o.since.Add(c.grace).UTC().Format(time.RFC3339))
	}
	return fmt.Sprintf("%s %s was made for %s (UID %s), which no longer wants it. %s", o.Kind, o.ID, o.Owner, o.OwnerUID, next)
}
