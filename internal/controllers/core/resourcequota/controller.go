// Package resourcequota keeps the status of each quota true. The API server's admission
// raises the recorded use before each create, and only this loop lowers it.
package resourcequota

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	quota "k8s.io/apiserver/pkg/quota/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/manager"
)

const (
	// grace is how long a create may take from its admission to being stored.
	grace = 10 * time.Second
	// gathering lets changes that come together share one count.
	gathering = 100 * time.Millisecond
)

type options struct {
	concurrency manager.Concurrency
	syncPeriod  time.Duration
	grace       time.Duration
}

// Controller declares the loop.
func Controller() manager.Controller { return declare(grace) }

func declare(grace time.Duration) manager.Controller {
	o := &options{grace: grace}
	core := v1.SchemeGroupVersion
	return manager.Controller{
		Name:        "resourcequota-controller",
		Aliases:     []string{"resourcequota"},
		Summary:     "Counts what each ResourceQuota limits, and records it in the quota's status.",
		Account:     "resourcequota-controller",
		EventSource: "resourcequota-controller",
		// These are counted by more than their metadata.
		Watches: []schema.GroupVersionResource{
			core.WithResource("resourcequotas"), core.WithResource("pods"),
			core.WithResource("services"), core.WithResource("persistentvolumeclaims"),
		},
		WatchesEverything: true,
		Rules:             []rbacv1.PolicyRule{access.Rule("", "resourcequotas/status", "update"), access.Rule("*", "*", "list")},
		Flags: func(flags *pflag.FlagSet) {
			o.concurrency.AddFlag(flags, "concurrent-resource-quota-syncs", 5, "How many quotas are counted at once.")
			flags.DurationVar(&o.syncPeriod, "resource-quota-sync-period", 5*time.Minute, "How often every quota is counted again, though nothing changed.")
		},
		Validate: o.validate,
		Setup:    o.setup,
	}
}

func (o *options) validate() error {
	problems := []error{o.concurrency.Validate()}
	if o.syncPeriod < 0 {
		problems = append(problems, fmt.Errorf("--resource-quota-sync-period is %s: use a period such as 5m, or 0 for never", o.syncPeriod))
	}
	return errors.Join(problems...)
}

type controller struct {
	*options
	loop     *manager.Loop
	metadata metadata.Interface
	view     *kinds.View
	worker   *manager.Worker[cache.ObjectName]

	quotas     corelisters.ResourceQuotaLister
	byResource cacheindex.Index[*v1.ResourceQuota]

	mu      sync.Mutex
	ledgers map[types.UID]*ledger
}

func (o *options) setup(_ context.Context, loop *manager.Loop) error {
	client, err := kinds.NewClient(loop.Config)
	if err != nil {
		return err
	}
	quotas := loop.Informers.Core().V1().ResourceQuotas()
	c := &controller{options: o, loop: loop, metadata: client, quotas: quotas.Lister(), ledgers: map[types.UID]*ledger{}}
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{
		Name: "resourcequota_primary", Concurrency: o.concurrency.Count(), Sync: c.sync,
	})
	c.view = loop.Kinds.NewView(kinds.Interest{
		Wants:      c.isLimited,
		Indexers:   cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc},
		Changed:    c.objectChanged,
		Rearranged: func() { c.addAll(c.worker.Add) },
	})
	loop.OnStart(c.view.Start)
	manager.Watch(loop, quotas.Informer(), c.quotaChanged)
	if o.syncPeriod > 0 {
		loop.Every(o.syncPeriod, func() { c.addAll(c.worker.AddBackground) })
	}
	return c.byResource.Add(quotas.Informer(), "resourcequota/resource", func(q *v1.ResourceQuota) (keys []string) {
		for resource := range limited(q) {
			keys = append(keys, resource.String())
		}
		return keys
	})
}

// isLimited has a kind watched only while some quota names it. Pods and the like cost nothing more.
func (c *controller) isLimited(r kinds.Resource) bool {
	return r.Namespaced && (isAlwaysCached(r.GroupResource()) || len(c.byResource.Get(r.GroupResource().String())) > 0)
}

func (c *controller) addAll(add func(cache.ObjectName)) {
	all, _ := c.quotas.List(labels.Everything()) // A lister's List cannot fail.
	for _, q := range all {
		add(cache.MetaObjectToName(q))
	}
}

func (c *controller) quotaChanged(before, after *v1.ResourceQuota) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case after == nil:
		delete(c.ledgers, before.UID)
		return
	case before == nil:
		c.ledgers[after.UID] = &ledger{}
	case quota.Equals(before.Spec.Hard, after.Spec.Hard):
		c.worker.AddAfter(cache.MetaObjectToName(after), gathering)
		return
	}
	for resource := range limited(after) {
		if c.view.Cache(resource) == nil {
			c.view.Nudge()
		}
	}
	c.worker.Add(cache.MetaObjectToName(after))
}

func (c *controller) ledgerOf(q *v1.ResourceQuota) *ledger {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ledgers[q.UID]
}

// objectChanged notes what the change frees, so that this much is given back at once.
func (c *controller) objectChanged(change kinds.Change) {
	object := change.After
	if object == nil {
		object = change.Before
	}
	resource, now := change.Resource.GroupResource(), time.Now()
	quotas, _ := c.quotas.ResourceQuotas(object.GetNamespace()).List(labels.Everything()) // A lister's List cannot fail.
	for _, q := range quotas {
		names, l := limited(q)[resource], c.ledgerOf(q)
		if len(names) == 0 || l == nil {
			continue
		}
		before := tally(q, resource, names, []metav1.Object{change.Before}, now)
		after := tally(q, resource, names, []metav1.Object{change.After}, now)
		l.free(quota.SubtractWithNonNegativeResult(before.used, after.used))
		if !quota.Equals(before.used, after.used) || !before.lapses.Equal(after.lapses) {
			c.worker.AddAfter(cache.MetaObjectToName(q), gathering)
		}
	}
}
