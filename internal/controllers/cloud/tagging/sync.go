package tagging

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	upstream "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

const (
	reasonTagFailed   = "TagInstanceFailed"
	reasonUntagFailed = "UntagInstanceFailed"

	// newNodeGrace is how long a cloud may take to learn of a new Node's instance.
	newNodeGrace = 5 * time.Minute
	// maxRetries bounds untagging, so that deleted Nodes do not pile up. Tagging goes on.
	maxRetries = 9
)

func (c *controller) sync(ctx context.Context, providerID string) error {
	c.mu.Lock()
	departed := c.departed[providerID]
	c.mu.Unlock()
	nodes := c.byProviderID.Get(providerID)
	var err error
	if len(nodes) == 0 && departed != nil {
		err = c.untag(ctx, departed)
	}
	for _, node := range nodes {
		// A successor's marker proves nothing once the untagging may have begun.
		if c.needsTags(node) || departed != nil && c.ours(node) {
			err = errors.Join(err, c.tag(ctx, node))
		}
	}
	if err == nil {
		c.forget(providerID, departed)
	}
	return err
}

func (c *controller) tag(ctx context.Context, node *v1.Node) error {
	err := c.limiter.Wait(ctx)
	if err == nil {
		err = c.tagger.Tag(ctx, node, c.tags)
	}
	if err == nil {
		err = c.mark(ctx, node)
	}
	age := time.Since(node.CreationTimestamp.Time)
	switch {
	case err == nil, cloud.Delayed(err):
		return err
	case errors.Is(err, upstream.NotImplemented):
		return nil
	case errors.Is(err, upstream.InstanceNotFound) && age < newNodeGrace:
		return manager.Wait(max(age/2, time.Second), "the cloud does not know the instance yet")
	case errors.Is(err, upstream.InstanceNotFound):
		c.loop.Events.Eventf(node, v1.EventTypeWarning, reasonTagFailed, "The cloud does not know %s, so it is left untagged", node.Spec.ProviderID)
		klog.FromContext(ctx).Info("Left an instance untagged, since the cloud does not know it", "node", node.Name)
		return nil
	}
	c.countFailure(node.Spec.ProviderID)
	return manager.Warn(node, reasonTagFailed, fmt.Errorf("tagging the instance with --tags: %w", err))
}

// mark follows the tagging, so that a kill between the two only repeats it.
func (c *controller) mark(ctx context.Context, node *v1.Node) error {
	if c.marked(node) {
		return nil
	}
	marked := node.DeepCopy()
	metav1.SetMetaDataLabel(&marked.ObjectMeta, c.tagger.Label, c.marker)
	written, err := patch.Merged(ctx, c.loop.Client.CoreV1().Nodes(), node, marked)
	if live.Gone(err) {
		// The event of its deletion has no marker, though the instance now has the tags.
		c.depart(marked)
		return nil
	} else if err != nil {
		return fmt.Errorf("setting the label %s: %w", c.tagger.Label, err)
	}
	c.loop.Wrote(ctx, written)
	klog.FromContext(ctx).Info("Tagged the instance", "node", node.Name)
	return nil
}

func (c *controller) untag(ctx context.Context, node *v1.Node) error {
	err := c.limiter.Wait(ctx)
	if err == nil {
		err = c.tagger.Untag(ctx, node, c.tags)
	}
	switch {
	case err == nil:
		klog.FromContext(ctx).Info("Untagged the instance of a deleted Node", "node", node.Name)
		return nil
	case errors.Is(err, upstream.InstanceNotFound), errors.Is(err, upstream.NotImplemented):
		return nil
	case cloud.Delayed(err):
		return err
	}
	if c.countFailure(node.Spec.ProviderID) > maxRetries {
		c.loop.Events.Eventf(node, v1.EventTypeWarning, reasonUntagFailed, "Gave up, so remove the tags from %s by hand: %v", node.Spec.ProviderID, err)
		klog.FromContext(ctx).Error(err, "Gave up untagging the instance of a deleted Node", "node", node.Name)
		return nil
	}
	return fmt.Errorf("untagging the instance of deleted Node %s: %w", node.Name, err)
}

// countFailure returns how many there have been in a row.
func (c *controller) countFailure(providerID string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failures[providerID]++
	countError(providerID, c.failures[providerID] == maxRetries+1)
	return c.failures[providerID]
}

// forget keeps a departure that is newer than the one that was dealt with.
func (c *controller) forget(providerID string, departed *v1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.failures, providerID)
	forgetErrors(providerID)
	if c.departed[providerID] == departed {
		delete(c.departed, providerID)
	}
}
