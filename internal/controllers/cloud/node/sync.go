package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
)

const (
	reasonSynced           = "Synced"
	reasonInitializeFailed = "InitializeNodeFailed"
	reasonRefreshFailed    = "RefreshNodeFailed"
)

func (c *controller) syncArrival(ctx context.Context, name string) error {
	node := c.owned(name)
	if node == nil {
		return nil
	}
	if !cloud.Uninitialized(node) {
		return c.setLabels(ctx, node, betaOverrides(node.Labels))
	}
	return manager.Warn(node, reasonInitializeFailed, c.initialize(ctx, node))
}

func (c *controller) initialize(ctx context.Context, node *v1.Node) error {
	node, metadata, err := c.lookUp(ctx, node, c.beginAttempt(node))
	if err != nil || node == nil || !cloud.Uninitialized(node) {
		return err
	}
	addresses, err := initialAddresses(node, metadata.NodeAddresses)
	if err != nil {
		return err
	}
	written, err := c.writeInitialization(ctx, node, addresses, func(node *v1.Node) *v1.Node { return initialized(node, metadata) })
	if err != nil {
		return err
	}
	taintRemovalDelay.Observe(time.Since(node.CreationTimestamp.Time).Seconds())
	c.loop.Events.Eventf(written, v1.EventTypeNormal, reasonSynced, "Initialised from the %s cloud", c.cloud.Name())
	klog.FromContext(ctx).Info("Initialised the Node", "providerID", written.Spec.ProviderID)
	return nil
}

// beginAttempt returns how fresh the cloud's answer must be. A retry needs a newer one.
func (c *controller) beginAttempt(node *v1.Node) time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	last, ok := c.waiting[node.Name]
	if !ok {
		return time.Now()
	}
	if !last.tried {
		initialSyncDelay.Observe(time.Since(node.CreationTimestamp.Time).Seconds())
	}
	c.waiting[node.Name] = arrival{since: time.Now(), tried: true}
	return last.since
}

// lookUp also returns the Node as it is once the cloud has answered, or nil if the
// answer no longer applies to it.
func (c *controller) lookUp(ctx context.Context, node *v1.Node, since time.Time) (*v1.Node, *upstream.InstanceMetadata, error) {
	metadata, err := c.instances.Metadata(ctx, node, since)
	if err != nil {
		by := "the Node's name"
		if node.Spec.ProviderID != "" {
			by = "provider ID " + node.Spec.ProviderID
		}
		return nil, nil, fmt.Errorf("looking up the instance by %s: %w", by, err)
	}
	latest := c.owned(node.Name)
	if latest == nil || latest.UID != node.UID || latest.Spec.ProviderID != node.Spec.ProviderID {
		return nil, nil, nil
	}
	return latest, metadata, nil
}

func (c *controller) refresh(ctx context.Context, name string) error {
	node := c.owned(name)
	if node == nil || cloud.Uninitialized(node) {
		return nil
	}
	err := c.bringUpToDate(ctx, node)
	if cloud.Delayed(err) {
		return err
	}
	return manager.Warn(node, reasonRefreshFailed, err)
}

func (c *controller) bringUpToDate(ctx context.Context, node *v1.Node) error {
	c.mu.Lock()
	since := c.refreshBegan
	c.mu.Unlock()
	node, metadata, err := c.lookUp(ctx, node, since)
	if err != nil || node == nil {
		return err
	}
	if drifted := driftedLabels(node, metadata); len(drifted) > 0 {
		if err := c.setLabels(ctx, node, drifted); err != nil {
			return err
		}
		cloud.Repaired(ctx, c.loop, node, "node_labels", "Set from the cloud: "+strings.Join(slices.Sorted(maps.Keys(drifted)), ", "))
	}
	addresses, err := refreshedAddresses(node, metadata.NodeAddresses)
	if err != nil || slices.Equal(addresses, node.Status.Addresses) {
		return err
	}
	if _, err := c.setAddresses(ctx, node, addresses); err != nil {
		return err
	}
	cloud.Repaired(ctx, c.loop, node, "node_addresses", "Set the addresses from the cloud: "+list(addresses))
	return nil
}
