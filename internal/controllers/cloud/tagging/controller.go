// Package tagging puts the tags of --tags on each Node's instance, records that in a
// label of the Node, and takes the tags off when the Node is deleted.
package tagging

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
)

// name is also that of the official AWS manager's account and queue.
const name = "tagging-controller"

// Controller declares the tagging loop.
func Controller(c *cloud.Cloud) manager.Controller {
	var o options
	return manager.Controller{
		Name:         name,
		Aliases:      []string{"tagging"},
		Summary:      "Tags each Node's instance, and removes the tags when the Node is deleted.",
		EventSource:  name,
		OffByDefault: true,
		Watches:      []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("nodes")},
		Rules:        []rbacv1.PolicyRule{access.Rule("", "nodes", "patch")},
		// The official loop writes no events, so a role made for it may not allow them.
		OptionalRules: []rbacv1.PolicyRule{access.Rule("", "events", "create patch")},
		Flags:         o.addFlags,
		Validate:      o.validate,
		Setup:         func(_ context.Context, loop *manager.Loop) error { return setUp(loop, c, o) },
	}
}

type controller struct {
	loop         *manager.Loop
	cloud        *cloud.Cloud
	tagger       *cloud.Tagger
	tags         map[string]string
	marker       string
	limiter      *rate.Limiter
	byProviderID cacheindex.Index[*v1.Node]
	// instances is keyed by provider ID, so that the untagging for a deleted Node never
	// overtakes the tagging for its successor on the same machine.
	instances *manager.Worker[string]

	mu sync.Mutex
	// departed holds deleted Nodes whose instances are yet to be untagged.
	departed map[string]*v1.Node
	// failures counts each instance's failures in a row.
	failures map[string]int
}

func setUp(loop *manager.Loop, cl *cloud.Cloud, o options) error {
	tagger, ok := cl.Tagger()
	if !ok {
		return manager.Skip("the provider cannot tag instances")
	}
	registerMetrics()
	c := &controller{
		loop: loop, cloud: cl, tagger: tagger, tags: o.tags, marker: o.marker(), limiter: o.limiter(),
		departed: map[string]*v1.Node{}, failures: map[string]int{},
	}
	nodes := loop.Informers.Core().V1().Nodes().Informer()
	if err := c.byProviderID.Add(nodes, "tagging/providerID", func(node *v1.Node) []string { return []string{node.Spec.ProviderID} }); err != nil {
		return err
	}
	c.instances = manager.NewWorker(loop, manager.WorkerSpec[string]{
		Name: name, Concurrency: o.concurrency(), Timeout: cl.SyncTimeout(),
		MinBackoff: min(time.Second, cl.SweepPeriod), MaxBackoff: cl.SweepPeriod, Sync: c.sync,
	})
	manager.Watch(loop, nodes, c.nodeChanged)
	return nil
}

// nodeChanged ignores heartbeats, so that they do not cut a backoff short.
func (c *controller) nodeChanged(before, after *v1.Node) {
	if after == nil && c.ours(before) {
		// Without the marker, tags of these values may be someone else's.
		if c.marked(before) {
			c.depart(before)
		}
		c.instances.Add(before.Spec.ProviderID)
	} else if c.needsTags(after) && !c.needsTags(before) {
		c.instances.Add(after.Spec.ProviderID)
	}
}

// depart has the instance untagged at its next sync, unless it has a Node then.
func (c *controller) depart(node *v1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.departed[node.Spec.ProviderID] = node
	delete(c.failures, node.Spec.ProviderID)
}

func (c *controller) ours(node *v1.Node) bool {
	return c.cloud.Owns(node) && node.Spec.ProviderID != ""
}

func (c *controller) marked(node *v1.Node) bool { return node.Labels[c.tagger.Label] == c.marker }

func (c *controller) needsTags(node *v1.Node) bool { return c.ours(node) && !c.marked(node) }
