// Package nodettl tells kubelets how long they may cache Secrets and ConfigMaps, which is
// longer in a larger cluster.
package nodettl

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/internal/ttltiers"
)

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:    "ttl-controller",
		Aliases: []string{"ttl"},
		Summary: "Tells each Node how long to cache Secrets and ConfigMaps, by the size of the cluster.",
		Watches: []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("nodes")},
		Rules:   []rbacv1.PolicyRule{access.Rule("", "nodes", "patch")},
		Setup:   setup,
	}
}

type controller struct {
	loop   *manager.Loop
	nodes  corelisters.NodeLister
	worker *manager.Worker[string]

	mu    sync.Mutex
	count int
	// seconds means nothing until counted is set, when all the Nodes have been seen.
	seconds int
	counted bool
}

func setup(_ context.Context, loop *manager.Loop) error {
	nodes := loop.Informers.Core().V1().Nodes()
	c := &controller{loop: loop, nodes: nodes.Lister()}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "ttlcontroller", Concurrency: 5, Sync: c.sync})
	manager.Watch(loop, nodes.Informer(), c.nodeChanged)
	loop.OnStart(c.start)
	return nil
}

func (c *controller) start(context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counted = true
	c.adopt(ttltiers.SecondsFor(c.count, ttltiers.Prevailing(c.cachedNodes())))
	return nil
}

func (c *controller) nodeChanged(before, after *v1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if before == nil {
		c.count++
	} else if after == nil {
		c.count--
	}
	if !c.counted {
		return
	}
	if seconds := ttltiers.SecondsFor(c.count, c.seconds); seconds != c.seconds {
		c.adopt(seconds)
	}
	if after != nil && !has(after, c.seconds) {
		c.worker.Add(after.Name)
	}
}

// adopt needs the lock. New Nodes go ahead of those that it queues.
func (c *controller) adopt(seconds int) {
	c.seconds = seconds
	for _, node := range c.cachedNodes() {
		c.worker.AddBackground(node.Name)
	}
}

func (c *controller) cachedNodes() []*v1.Node {
	nodes, _ := c.nodes.List(labels.Everything()) // A cache does not fail.
	return nodes
}

func has(node *v1.Node, wanted int) bool {
	seconds, ok := ttltiers.Annotated(node)
	return ok && seconds == wanted
}

func (c *controller) sync(ctx context.Context, name string) error {
	c.mu.Lock()
	seconds := c.seconds
	c.mu.Unlock()
	node, _ := c.nodes.Get(name) // Nil if there is none.
	if node == nil || has(node, seconds) {
		return nil
	}
	changed := node.DeepCopy()
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, v1.ObjectTTLAnnotationKey, strconv.Itoa(seconds))
	written, err := patch.Merged(ctx, c.loop.Client.CoreV1().Nodes(), node, changed)
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("annotating Node %s: %w", name, err)
	}
	c.loop.Wrote(ctx, written)
	return nil
}
