// Package podranges is the loop that gives each node its pod address ranges. Both
// managers declare it, each with the flags of the program that it replaces.
package podranges

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cidralloc"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

// Declare adds the loop's account and rights to a declaration.
func Declare(c manager.Controller) manager.Controller {
	c.Account = "node-controller"
	c.EventSource = "cidrAllocator"
	c.Watches = []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("nodes")}
	c.Rules = []rbacv1.PolicyRule{access.Rule("", "nodes", "get list patch")}
	return c
}

// Policy says which nodes get ranges, and of what size.
type Policy struct {
	// Serves may be nil, for all nodes. The ranges of the others still count as taken.
	Serves func(*v1.Node) bool
	// Masks may return the errors of a sync, such as a wait.
	Masks func(context.Context, *v1.Node) (Masks, error)
	// Timeout is the deadline of one node's turn. Zero is the worker's default.
	Timeout time.Duration
}

// Uniform gives every node ranges of one size.
func Uniform(masks Masks) Policy {
	return Policy{Masks: func(context.Context, *v1.Node) (Masks, error) { return masks, nil }}
}

// owner is a Node. A namesake that replaces it is another owner. The zero value
// holds the Services' ranges.
type owner struct {
	name string
	uid  types.UID
}

func (o owner) String() string { return o.name }

func ownerOf(node *v1.Node) owner { return owner{node.Name, node.UID} }

type controller struct {
	loop      *manager.Loop
	nodes     corelisters.NodeLister
	worker    *manager.Worker[owner]
	allocator *cidralloc.Allocator[owner]
	layout    Layout
	policy    Policy

	surveying sync.Mutex
	surveyed  bool

	mu sync.Mutex
	// waiting are the nodes to try again when a range is freed.
	waiting sets.Set[owner]
}

// Setup builds the loop.
func Setup(loop *manager.Loop, layout Layout, policy Policy) {
	nodes := loop.Informers.Core().V1().Nodes()
	c := &controller{
		loop:      loop,
		nodes:     nodes.Lister(),
		allocator: cidralloc.New[owner](layout.Clusters...),
		layout:    layout,
		policy:    policy,
		waiting:   sets.New[owner](),
	}
	c.allocator.Record(owner{}, layout.Services...)
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[owner]{Name: "cidrallocator_node", Concurrency: 8, Timeout: policy.Timeout, Sync: c.sync})
	manager.Watch(loop, nodes.Informer(), func(before, after *v1.Node) {
		switch {
		case after == nil:
			c.worker.Add(ownerOf(before))
		case before != nil && alike(before, after):
		case after.Spec.PodCIDR != "":
			c.record(after)
		default:
			c.worker.Add(ownerOf(after))
		}
	})
}

// alike ignores heartbeats, so that they do not cut a backoff short. A policy may depend on the rest.
func alike(before, after *v1.Node) bool {
	return before.Spec.PodCIDR == after.Spec.PodCIDR && before.Spec.ProviderID == after.Spec.ProviderID && maps.Equal(before.Labels, after.Labels)
}

// record takes note of a node's ranges. They can never change, so any others that
// were set aside for it are free, even if a write of them is still on its way.
func (c *controller) record(node *v1.Node) {
	if c.allocator.Record(ownerOf(node), Of(node)...) {
		c.retryWaiting()
	}
}

func (c *controller) sync(ctx context.Context, o owner) error {
	c.setWaiting(o, false)
	node, _ := c.nodes.Get(o.name) // Nil if there is none.
	switch {
	case node == nil || node.UID != o.uid:
		return c.release(ctx, o)
	case node.Spec.PodCIDR != "" || node.DeletionTimestamp != nil:
		return nil
	case c.policy.Serves != nil && !c.policy.Serves(node):
		return nil
	}
	return c.assign(ctx, node)
}

// assign never takes a range back after a failed write, which may yet have
// landed. The node keeps it until it shows another or is gone.
func (c *controller) assign(ctx context.Context, node *v1.Node) error {
	masks, err := c.policy.Masks(ctx, node)
	if err != nil {
		return err
	}
	if err := c.survey(ctx); err != nil {
		return err
	}
	// Joining the list first means that no release goes unnoticed.
	c.setWaiting(ownerOf(node), true)
	ranges, err := c.allocator.Allocate(ownerOf(node), c.layout.bits(masks)...)
	if err != nil {
		remedy := "change the mask that the cloud has for it"
		if errors.Is(err, cidralloc.ErrExhausted) {
			remedy = "remove a node or widen --cluster-cidr"
		}
		return manager.Warn(node, "CIDRNotAvailable", manager.Stuck(fmt.Errorf("node %s gets no pod range: %w; %s", node.Name, err, remedy)))
	}
	c.setWaiting(ownerOf(node), false)

	assigned := node.DeepCopy()
	assigned.Spec.PodCIDR = ranges[0].String()
	for _, r := range ranges {
		assigned.Spec.PodCIDRs = append(assigned.Spec.PodCIDRs, r.String())
	}
	written, err := patch.Merged(ctx, c.loop.Client.CoreV1().Nodes(), node, assigned)
	if live.Gone(err) {
		return manager.Wait(time.Second, "the node has gone, and the cache is behind")
	} else if err != nil {
		return manager.Warn(node, "CIDRAssignmentFailed", fmt.Errorf("giving node %s the ranges %v: %w", node.Name, ranges, err))
	}
	c.loop.Wrote(ctx, written)
	klog.FromContext(ctx).Info("Assigned pod ranges", "ranges", written.Spec.PodCIDRs)
	return nil
}

// survey reads all nodes from the server before the first allocation, because
// the cache may have been filled from a time before the last leader's last write.
func (c *controller) survey(ctx context.Context) error {
	c.surveying.Lock()
	defer c.surveying.Unlock()
	for options := (metav1.ListOptions{Limit: 500}); !c.surveyed; {
		page, err := c.loop.Client.CoreV1().Nodes().List(ctx, options)
		if err != nil {
			return fmt.Errorf("listing the ranges in use: %w", err)
		}
		for i := range page.Items {
			if node := &page.Items[i]; node.Spec.PodCIDR != "" {
				c.record(node)
				// It may have been deleted since, and the event already dealt with.
				c.worker.AddBackground(ownerOf(node))
			}
		}
		options.Continue, c.surveyed = page.Continue, page.Continue == ""
	}
	return nil
}

func (c *controller) release(ctx context.Context, o owner) error {
	if !c.allocator.Holds(o) {
		return nil
	}
	node, err := live.Get(ctx, c.loop.Client.CoreV1().Nodes().Get, o.name)
	if err != nil {
		return fmt.Errorf("confirming that node %s is gone: %w", o.name, err)
	} else if node != nil && node.UID == o.uid {
		return manager.Wait(5*time.Second, "the node exists, and the cache is behind")
	}
	c.allocator.Release(o)
	c.retryWaiting()
	return nil
}

func (c *controller) setWaiting(o owner, waiting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if waiting {
		c.waiting.Insert(o)
	} else {
		c.waiting.Delete(o)
	}
}

func (c *controller) retryWaiting() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for o := range c.waiting {
		c.worker.Add(o)
	}
	clear(c.waiting)
}
