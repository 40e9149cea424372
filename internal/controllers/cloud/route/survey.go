package route

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/internal/cidralloc"
)

// table is one list of the cloud's routes.
type table struct {
	began  time.Time
	routes map[netip.Prefix][]*upstream.Route
	// differs is true if the list called for any change.
	differs bool
}

func (c *controller) periodicPass(ctx context.Context, _ struct{}) error {
	t, err := c.table.Since(ctx, time.Now())
	countSync("periodic", err == nil && t.differs, err)
	return err
}

// survey lists the routes, and queues each range that is not as it should be.
func (c *controller) survey(ctx context.Context) (*table, error) {
	t := &table{began: time.Now(), routes: map[netip.Prefix][]*upstream.Route{}}
	listed, err := c.routes.List(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing routes: %w", err)
	}
	for _, route := range listed {
		if route == nil {
			continue
		}
		// Other destinations, such as prefix lists, cannot be a pod range.
		if destination, err := cidralloc.Parse(strings.TrimSpace(route.DestinationCIDR)); err == nil {
			t.routes[destination] = append(t.routes[destination], route)
		}
	}
	ranges := slices.Collect(maps.Keys(t.routes))
	nodes, _ := c.nodes.List(labels.Everything()) // A lister's List cannot fail.
	for _, node := range nodes {
		for _, podRange := range c.routedRanges(node) {
			if t.routes[podRange] == nil {
				ranges = append(ranges, podRange)
			}
		}
	}
	ranges = slices.DeleteFunc(ranges, func(r netip.Prefix) bool { return !c.needsSync(t, r) })
	t.differs = len(ranges) > 0
	// The syncs that are queued here must find this list, and not the one before.
	c.latest.Store(t)
	c.ledger.prune(t.began)
	for _, r := range ranges {
		c.ranges.AddBackground(r)
	}
	return t, nil
}

// tableSince returns a list that was begun no earlier than since.
func (c *controller) tableSince(ctx context.Context, since time.Time) (*table, error) {
	if t := c.latest.Load(); t != nil && !t.began.Before(since) {
		return t, nil
	}
	return c.table.Since(ctx, since)
}

// needsSync also notes a delete that creates should wait for.
func (c *controller) needsSync(t *table, r netip.Prefix) bool {
	known := c.ledger.get(r)
	if known.writtenAt.After(t.began) {
		return false
	}
	p := decide(c.observe(t, r))
	// A range that has been tried is left to its backoff.
	if len(p.remove) > 0 && known.writtenAt.IsZero() && known.result.failure == "" {
		c.ledger.setDeleting(r, true)
	}
	return !p.empty()
}

func (c *controller) observe(t *table, r netip.Prefix) observed {
	o := observed{listed: t.routes[r], inCluster: inside(c.clusterRange, r)}
	for _, node := range c.claimants(r) {
		if !c.cloud.Owns(node) {
			o.foreign = true
		} else if hasFamily(c.clusterRange, r) {
			o.claimants = append(o.claimants, node)
		}
	}
	for _, route := range o.listed {
		if target, err := c.nodes.Get(string(route.TargetNode)); err == nil && !c.cloud.Owns(target) {
			o.foreign = true
		}
	}
	return o
}
