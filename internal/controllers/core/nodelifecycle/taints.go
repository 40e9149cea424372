package nodelifecycle

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

// syncTaints makes every change to a node's taints and labels that needs no turn.
func (c *controller) syncTaints(ctx context.Context, name string) error {
	node, _ := c.nodes.Get(name) // Nil if there is none.
	if node == nil {
		return nil
	}
	wanted := reconciled(node, c.zones.isAllDown(), time.Now())
	if wanted == nil {
		return nil
	}
	written, err := patch.Locked(ctx, c.loop.Client.CoreV1().Nodes(), node, wanted)
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("writing the taints and labels of node %s: %w", name, err)
	}
	c.loop.Wrote(ctx, written)
	if hasEvictionTaint(node) && !hasEvictionTaint(written) {
		klog.FromContext(ctx).Info("Called off the eviction of a node's pods")
	}
	return nil
}

// taintNextInZone gives NoExecute taints to a zone's failed nodes, as their turns come.
func (c *controller) taintNextInZone(ctx context.Context, zone string) error {
	for {
		name, wait := c.zones.head(zone, time.Now())
		if name == "" {
			return nil
		} else if wait > 0 {
			return manager.Wait(wait, "node "+name+" awaits its turn for eviction")
		}
		node, _ := c.nodes.Get(name) // Nil if there is none.
		if node == nil || !awaitsEviction(node) {
			c.zones.dismiss(zone, name)
			continue
		}
		err := c.taintForEviction(ctx, node)
		// A node that keeps failing must not hold up those behind it.
		c.zones.dismiss(zone, name)
		switch {
		case apierrors.IsConflict(err), live.Gone(err):
			// Nothing was written, so the turn passes to the next.
		case err != nil:
			// The write may have landed.
			c.zones.spend(zone, time.Now())
			return fmt.Errorf("tainting node %s: %w", name, err)
		default:
			c.zones.spend(zone, time.Now())
			evictionsTotal.WithLabelValues(zone).Inc()
		}
	}
}

// taintForEviction fails with a conflict if the node is no longer as the cache has it.
func (c *controller) taintForEviction(ctx context.Context, node *v1.Node) error {
	key, tainted := failureTaint(node), node.DeepCopy()
	tainted.Spec.Taints = append(wantedTaints(node, false, time.Now()),
		v1.Taint{Key: key, Effect: v1.TaintEffectNoExecute, TimeAdded: new(metav1.Now())})
	written, err := patch.Locked(ctx, c.loop.Client.CoreV1().Nodes(), node, tainted)
	if err != nil {
		return err
	}
	c.loop.Wrote(ctx, written)
	klog.FromContext(ctx).Info("Tainted a node so that its pods are evicted", "node", node.Name, "taint", key)
	return nil
}
