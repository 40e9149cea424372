package resourcequota

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	quota "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"

	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
)

const reasonFailedCount = "FailedCount"

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	q, err := c.quotas.ResourceQuotas(name.Namespace).Get(name.Name)
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return err
	}
	l := c.ledgerOf(q)
	if l == nil {
		// The quota's own event is still to come.
		return nil
	}

	freed := l.takeFreed()
	// What cannot be counted keeps its last value. With none, admission refuses that kind.
	used := quota.Mask(q.Status.Used, quota.ResourceNames(q.Spec.Hard))
	var problems []error
	for resource, names := range limited(q) {
		problems = append(problems, c.recount(ctx, q, l, resource, names, used, freed))
	}
	if !quota.Equals(used, q.Status.Used) || !quota.Equals(q.Spec.Hard, q.Status.Hard) {
		err := c.write(ctx, q, used)
		if apierrors.IsConflict(err) {
			// After any other failure the write may have landed, and must not be subtracted twice.
			l.free(freed)
		}
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

// recount corrects the names of one resource in used. What it reclaims, it adds to freed.
func (c *controller) recount(ctx context.Context, q *v1.ResourceQuota, l *ledger, resource schema.GroupResource, names []v1.ResourceName, used, freed v1.ResourceList) error {
	objects, err := c.cacheOf(resource)
	if errors.Is(err, kinds.ErrLoading) {
		return manager.Wait(2*gathering, "the cache of "+resource.String()+" is loading")
	} else if err != nil {
		return manager.Warn(q, reasonFailedCount, fmt.Errorf("%s cannot be counted: %w", resource, err))
	}
	now := time.Now()
	cached := tally(q, resource, names, inNamespace(objects, q.Namespace), now)
	if !cached.lapses.IsZero() {
		c.worker.AddAfter(cache.MetaObjectToName(q), cached.lapses.Sub(now))
	}
	maps.Copy(used, settle(used, freed, cached.used))

	if overdue := l.observe(excess(used, cached.used), now, c.grace); len(overdue) > 0 {
		// The objects may exist and only the cache be behind.
		live, err := c.tallyLive(ctx, q, objects.Resource, names)
		if err != nil {
			return manager.Warn(q, reasonFailedCount, fmt.Errorf("listing %s: %w", resource, err))
		}
		reclaimed := least(overdue, excess(used, live.used))
		maps.Copy(used, settle(used, reclaimed, cached.used))
		maps.Copy(freed, quota.Add(freed, reclaimed))
		l.forget(overdue)
		l.observe(excess(used, cached.used), time.Now(), c.grace)
	}
	if since, doubted := l.oldest(names); doubted {
		return manager.Wait(time.Until(since.Add(c.grace)), "some of the recorded use may be for creates in flight")
	}
	return nil
}

func (c *controller) cacheOf(resource schema.GroupResource) (*kinds.Cache, error) {
	objects := c.view.Cache(resource)
	if objects != nil {
		if resource == resourceClaims && objects.Resource.Version != "v1" {
			return nil, manager.Stuck(errors.New("the API server does not serve version v1"))
		}
		return objects, objects.Loaded()
	}
	catalog := c.view.Catalog()
	if !c.view.Discovered() || slices.ContainsFunc(catalog.Select(c.view.Follows), func(r kinds.Resource) bool { return r.GroupResource() == resource }) {
		return nil, kinds.ErrLoading
	}
	for api, cause := range catalog.Silent {
		if api.Group == resource.Group {
			return nil, cause
		}
	}
	return nil, manager.Stuck(errors.New("the API server has no such namespaced resource that can be watched: install it, or correct spec.hard"))
}

func inNamespace(objects *kinds.Cache, namespace string) []metav1.Object {
	items, _ := objects.ByIndex(cache.NamespaceIndex, namespace) // It fails only for an unknown index.
	found := make([]metav1.Object, len(items))
	for i, item := range items {
		found[i] = item.(metav1.Object)
	}
	return found
}

// tallyLive asks the API server, for as much of each object as is counted.
func (c *controller) tallyLive(ctx context.Context, q *v1.ResourceQuota, resource kinds.Resource, names []v1.ResourceName) (*total, error) {
	namespace := q.Namespace
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		switch client := c.loop.Client; resource.GroupResource() {
		case pods:
			return client.CoreV1().Pods(namespace).List(ctx, options)
		case services:
			return client.CoreV1().Services(namespace).List(ctx, options)
		case volumeClaims:
			return client.CoreV1().PersistentVolumeClaims(namespace).List(ctx, options)
		case resourceClaims:
			return client.ResourceV1().ResourceClaims(namespace).List(ctx, options)
		}
		return c.metadata.Resource(resource.GroupVersionResource).Namespace(namespace).List(ctx, options)
	})
	t := tally(q, resource.GroupResource(), names, nil, time.Now())
	return t, pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		t.add(item.(metav1.Object))
		return nil
	})
}

// write fails with a conflict if admission has charged the quota since it was read.
func (c *controller) write(ctx context.Context, q *v1.ResourceQuota, used v1.ResourceList) error {
	q = q.DeepCopy()
	q.Status = v1.ResourceQuotaStatus{Hard: q.Spec.Hard, Used: used}
	written, err := c.loop.Client.CoreV1().ResourceQuotas(q.Namespace).UpdateStatus(ctx, q, metav1.UpdateOptions{})
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("writing the status of quota %s/%s: %w", q.Namespace, q.Name, err)
	}
	c.loop.Wrote(ctx, written)
	return nil
}
