package route

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/podranges"
)

const (
	reasonCreateFailed = "FailedToCreateRoute"
	reasonDeleteFailed = "FailedToDeleteRoute"
)

func (c *controller) syncRange(ctx context.Context, r netip.Prefix) error {
	defer c.ledger.setDeleting(r, false)
	known := c.ledger.update(r, func(e *entry) { e.unhandled = false })
	t, err := c.tableFor(ctx, r, known)
	if err != nil {
		return c.warnOfUnread(r, err)
	}
	o := c.observe(t, r)
	p := decide(o)
	if p.create && len(p.remove) == 0 {
		c.ledger.setDeleting(r, false)
		if c.ledger.mustYield(r) {
			c.ledger.update(r, func(e *entry) { e.unhandled = e.unhandled || known.unhandled })
			return manager.Wait(50*time.Millisecond, "other routes are being deleted first")
		}
	}
	verdict, err := c.apply(ctx, r, p, o.claimants)
	if known.unhandled {
		countSync("node_change", !p.empty(), err)
	}
	if !verdict {
		return err
	}

	var outcome result
	if p.owner != nil {
		outcome = result{node: p.owner.UID, name: p.owner.Name}
		if err != nil {
			outcome.failure = err.Error()
			err = manager.Warn(p.owner, reasonCreateFailed, err)
		} else if p.create && !known.unhandled && known.result == outcome {
			cloud.Repaired(ctx, c.loop, p.owner, "route", fmt.Sprintf("Restored the route for %s", r))
		}
	} else {
		err = manager.Warn(cloud.Reference("Route", r.String()), reasonDeleteFailed, err)
	}
	c.ledger.update(r, func(e *entry) { e.result = outcome })
	for _, node := range o.claimants {
		c.conditions.Add(node.Name)
	}
	return err
}

// tableFor returns a list that is fresh enough to act on. A range that the last
// list did not have can be routed at once: creating destroys nothing.
func (c *controller) tableFor(ctx context.Context, r netip.Prefix, known entry) (*table, error) {
	t, err := c.tableSince(ctx, known.writtenAt)
	if err != nil || t.routes[r] == nil {
		return t, err
	}
	return c.tableSince(ctx, known.changedAt)
}

// warnOfUnread tells a Node that waits for its first route why it does.
func (c *controller) warnOfUnread(r netip.Prefix, err error) error {
	for _, node := range c.claimants(r) {
		if c.cloud.Owns(node) && cloud.Condition(node, v1.NodeNetworkUnavailable).Status != v1.ConditionFalse && !cloud.Delayed(err) {
			return manager.Warn(node, reasonCreateFailed, err)
		}
	}
	return err
}

// apply also reports whether its error, or the lack of one, is a verdict on the range.
func (c *controller) apply(ctx context.Context, r netip.Prefix, p plan, claimants []*v1.Node) (verdict bool, err error) {
	for _, route := range p.remove {
		if err := c.confirmUnwanted(ctx, r, route, claimants); err != nil {
			return false, err
		}
		err := c.routes.Delete(ctx, route)
		c.ledger.wrote(r)
		if err != nil {
			return !cloud.Delayed(err), fmt.Errorf("deleting the old route for %s: %w", r, err)
		}
		klog.FromContext(ctx).Info("Deleted a route", "target", route.TargetNode, "blackhole", route.Blackhole)
	}
	if len(p.remove) > 0 && p.owner == nil {
		for _, failing := range c.ledger.failingRanges() {
			c.ranges.Add(failing)
		}
	}
	if !p.create {
		return true, nil
	}
	err = c.routes.Create(ctx, string(p.owner.UID), &upstream.Route{
		TargetNode:          types.NodeName(p.owner.Name),
		TargetNodeAddresses: slices.Clone(p.owner.Status.Addresses),
		DestinationCIDR:     r.String(),
	})
	// Even a failed call may have made the route, so the next try lists first.
	c.ledger.wrote(r)
	if err != nil {
		return !cloud.Delayed(err), fmt.Errorf("creating the route for %s: %w", r, err)
	}
	klog.FromContext(ctx).Info("Created a route", "node", p.owner.Name)
	return true, nil
}

// confirmUnwanted asks the API server about a working route's target, because a
// Node's absence from the cache proves nothing. The claimants are those that the plan knew.
func (c *controller) confirmUnwanted(ctx context.Context, r netip.Prefix, route *upstream.Route, claimants []*v1.Node) error {
	name := string(route.TargetNode)
	if route.Blackhole || name == "" || slices.ContainsFunc(claimants, func(node *v1.Node) bool { return node.Name == name }) {
		return nil
	}
	// The built-in role allows list, and not get.
	live, err := c.loop.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String(),
	})
	if err != nil {
		return fmt.Errorf("checking that Node %s no longer needs %s: %w", name, r, err)
	}
	for i := range live.Items {
		node := &live.Items[i]
		if !c.cloud.Owns(node) || slices.Contains(podranges.Of(node), r) {
			return manager.Wait(time.Second, "the cache has yet to show Node "+name)
		}
	}
	return nil
}
