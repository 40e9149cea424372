package nodelifecycle

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/node/topology"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/patch"
)

// monitor looks over all nodes in the cache. It makes no request, and leaves
// whatever it finds to the other workers.
func (c *controller) monitor(ctx context.Context) error {
	now := time.Now()
	defer func() { monitorDuration.Observe(time.Since(now).Seconds()) }()
	nodes, err := c.nodes.List(labels.Everything())
	if err != nil {
		return err
	}
	counts := map[string]*census{}
	for _, node := range nodes {
		overdue := c.isOverdue(node, now)
		if overdue {
			c.silences.AddBackground(node.Name)
		}
		zone := topology.GetZoneKey(node)
		if counts[zone] == nil {
			counts[zone] = &census{}
		}
		counts[zone].add(node, overdue, now)
	}

	wasAllDown := c.zones.isAllDown()
	for _, zone := range c.zones.update(counts, c.options) {
		klog.FromContext(ctx).Info("A zone's health changed", "zone", zone, "state", c.stateOf(counts[zone].confirmed()))
	}
	for zone, count := range counts {
		if len(count.awaiting) > 0 {
			c.evictions.Add(zone)
		}
	}
	switch allDown := c.zones.isAllDown(); {
	case allDown && !wasAllDown:
		klog.FromContext(ctx).Info("No zone has a ready node, so the fault is probably not the nodes'; evictions are called off")
		for _, node := range nodes {
			if hasEvictionTaint(node) {
				c.taints.Add(node.Name)
			}
		}
	case wasAllDown && !allDown:
		klog.FromContext(ctx).Info("Evictions are allowed again")
		c.heartbeats.excuseAll(now)
	}
	return nil
}

// isOverdue is true of a node that has outstayed its grace and is not yet marked.
func (c *controller) isOverdue(node *v1.Node, now time.Time) bool {
	grace := c.grace
	if readyStatus(node) == "" {
		grace = c.startupGrace
	}
	return c.heartbeats.silence(node.Name, now) > grace && !isMarkedSilent(node)
}

// confirmSilence asks the server before it marks a node, since a stalled watch
// makes every node look silent.
func (c *controller) confirmSilence(ctx context.Context, name string) error {
	started := time.Now()
	cached, _ := c.nodes.Get(name) // Nil if there is none.
	if cached == nil || !c.isOverdue(cached, started) {
		return nil
	}
	defer func() { confirmDuration.Observe(time.Since(started).Seconds()) }()

	node, err := c.listen(ctx, name)
	if live.Gone(err) {
		return nil
	} else if err != nil {
		// What keeps us from the server may keep the node from it too.
		c.heartbeats.excuse(name, time.Now())
		return fmt.Errorf("reading the heartbeats of node %s: %w", name, err)
	}
	if node.UID != cached.UID || !c.isOverdue(node, started) {
		return nil
	}
	silence := c.heartbeats.silence(name, started).Round(time.Millisecond)
	written, err := patch.Locked(ctx, c.loop.Client.CoreV1().Nodes(), node, markedSilent(node, time.Now()), "status")
	if err != nil {
		return fmt.Errorf("marking node %s Unknown: %w", name, err)
	}
	c.loop.Wrote(ctx, written)
	klog.FromContext(ctx).Info("Marked a silent node Unknown", "silence", silence)
	return nil
}

// listen takes note of the node's heartbeats as the server has them.
func (c *controller) listen(ctx context.Context, name string) (*v1.Node, error) {
	node, err := c.loop.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	c.heartbeats.sawStatus(node, time.Now())
	// The process may list leases, but not get them.
	leases, err := c.liveLeases.List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()})
	if err != nil {
		return nil, err
	}
	for i := range leases.Items {
		c.heartbeats.sawLease(&leases.Items[i], time.Now())
	}
	return node, nil
}
