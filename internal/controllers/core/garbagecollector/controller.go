// Package garbagecollector deletes objects whose owners are gone, and carries out
// foreground and orphan deletions.
//
// The caches say only where to look. Every deletion rests on a live read of each
// owner, and every finalizer is lifted only after a live list of the dependents.
package garbagecollector

import (
	"context"
	"time"

	"github.com/spf13/pflag"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/metadata"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/manager"
)

const (
	// patience is how long a kind that cannot be listed holds up foreground deletions.
	patience = 30 * time.Second
	// gathering lets deletions that come together share one census.
	gathering = 50 * time.Millisecond
	// memory and memorySize bound each record of recent facts. Forgetting one costs a request or a delay.
	memory     = 5 * time.Minute
	memorySize = 10000
)

type options struct {
	enabled     bool
	concurrency manager.Concurrency
	patience    time.Duration
}

// Controller declares the loop.
func Controller() manager.Controller { return declare(patience) }

func declare(patience time.Duration) manager.Controller {
	o := &options{patience: patience}
	return manager.Controller{
		Name:              "garbage-collector-controller",
		Aliases:           []string{"garbagecollector"},
		Summary:           "Deletes objects whose owners are gone, and carries out foreground and orphan deletions.",
		Account:           "generic-garbage-collector",
		EventSource:       "garbage-collector-controller",
		WatchesEverything: true,
		Rules:             []rbacv1.PolicyRule{access.Rule("*", "*", "get list patch delete")},
		Flags: func(flags *pflag.FlagSet) {
			flags.BoolVar(&o.enabled, "enable-garbage-collector", true, "Run the garbage collector. Give the API server the same value.")
			o.concurrency.AddFlag(flags, "concurrent-gc-syncs", 20, "How many objects the garbage collector works on at once.")
		},
		Validate: o.concurrency.Validate,
		Setup:    o.setup,
	}
}

type controller struct {
	*options
	graph
	loop   *manager.Loop
	client metadata.Interface

	// dependents takes objects that may have lost an owner.
	dependents *manager.Worker[key]
	// scopes takes namespaces in which an owner is held. The empty name is the cluster's.
	scopes *manager.Worker[string]

	// deleted has, by UID, the owners whose deletion a watch announced.
	deleted *utilcache.LRUExpireCache
	// absent has the owners that a live read did not find. A UID never comes back.
	absent *utilcache.LRUExpireCache
	// failing has the time since when each kind or API could not be listed.
	failing *utilcache.LRUExpireCache
}

func (o *options) setup(_ context.Context, loop *manager.Loop) error {
	if !o.enabled {
		return manager.Skip("--enable-garbage-collector is false")
	}
	client, err := kinds.NewClient(loop.Config)
	if err != nil {
		return err
	}
	c := &controller{
		options: o, loop: loop, client: client,
		deleted: utilcache.NewLRUExpireCache(memorySize),
		absent:  utilcache.NewLRUExpireCache(memorySize),
		failing: utilcache.NewLRUExpireCache(memorySize),
	}
	c.dependents = manager.NewWorker(loop, manager.WorkerSpec[key]{
		Name: "garbage_collector_attempt_to_delete", Concurrency: o.concurrency.Count(), Sync: c.collect,
	})
	c.scopes = manager.NewWorker(loop, manager.WorkerSpec[string]{
		Name: "garbage_collector_attempt_to_orphan", Concurrency: o.concurrency.Count(), Timeout: 10 * time.Minute, Sync: c.finish,
	})
	sweeper := manager.NewWorker(loop, manager.WorkerSpec[string]{Name: "garbage_collector_graph_changes", Sync: c.sweep})
	c.view = loop.Kinds.NewView(kinds.Interest{
		Wants:      collectable,
		Indexers:   indexers(),
		Changed:    c.changed,
		Rearranged: func() { sweeper.Add("all") },
	})
	loop.OnStart(c.view.Start)
	return nil
}

// collectable leaves out events, which are many and expire by themselves.
func collectable(r kinds.Resource) bool { return r.Allows("delete") && !r.IsEvents() }

func (c *controller) changed(change kinds.Change) {
	before, after := change.Before, change.After
	if before != nil && after != nil && !matters(before, after) {
		return
	}
	if after == nil || awaitsDependents(after) {
		c.ownerLeaves(change)
	}
	if after != nil {
		if isHeld(after) {
			c.scopes.AddAfter(after.GetNamespace(), gathering)
		}
		if o := (object{after, change.Resource}); c.isSuspect(o) {
			c.dependents.Add(o.key())
		}
	}
	if before != nil {
		for _, reference := range before.GetOwnerReferences() {
			if owner := c.owner(before, reference); owner != nil && isHeld(owner) {
				c.scopes.AddAfter(owner.GetNamespace(), gathering)
			}
		}
	}
}

// matters is false for most updates, such as those of a status.
func matters(before, after metav1.Object) bool {
	return awaitsDependents(before) != awaitsDependents(after) || isOrphaning(before) != isOrphaning(after) ||
		!equality.Semantic.DeepEqual(before.GetOwnerReferences(), after.GetOwnerReferences())
}

func (c *controller) ownerLeaves(change kinds.Change) {
	owner := change.After
	if owner == nil {
		owner = change.Before
	}
	dependents := c.dependentsOf(owner)
	if change.Deleted && len(dependents) > 0 {
		identity := &metav1.ObjectMeta{Namespace: owner.GetNamespace(), Name: owner.GetName(), UID: owner.GetUID()}
		c.deleted.Add(owner.GetUID(), object{identity, change.Resource}, memory)
	}
	for _, dependent := range dependents {
		c.dependents.Add(dependent.key())
	}
}

// sweep follows a change of caches, since a new one reports no deletion from before its time.
func (c *controller) sweep(context.Context, string) error {
	for _, cache := range c.view.Caches() {
		for _, item := range cache.List() {
			o := object{item.(metav1.Object), cache.Resource}
			if c.isSuspect(o) {
				c.dependents.Add(o.key())
			}
			if isHeld(o) {
				c.scopes.AddAfter(o.GetNamespace(), gathering)
			}
		}
	}
	return nil
}
