package kinds

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	discoveryPeriod = 30 * time.Second
	// discoveryLag is how long discovery may take to show a change to a definition.
	discoveryLag = time.Second
	// discoveryGap spaces the requests that a run of changes causes.
	discoveryGap = 200 * time.Millisecond
	// startPatience is how long Start waits for caches. Slower ones load afterwards.
	startPatience = 3 * time.Second
)

// Change is one object's. Before is nil if it is new to the cache, and After is nil if it has left.
type Change struct {
	Resource      Resource
	Before, After metav1.Object
	// Deleted is set if the server announced the deletion. An object that is only missing from a list lacks it.
	Deleted bool
}

// Interest says what a view follows. Its functions must not block.
type Interest struct {
	// Wants picks among the resources that can be listed and watched.
	Wants func(Resource) bool
	// Indexers are added to each cache. Their names are shared by the whole process.
	Indexers cache.Indexers
	// Changed gets every change to an object.
	Changed func(Change)
	// Rearranged is called after kinds or caches have come or gone.
	Rearranged func()
}

// View is one loop's caches. Their objects have identity, owners, finalizers and the
// deletion timestamp. They have more only if the process caches the kind anyway.
type View struct {
	pool     *Pool
	interest Interest
	nudged   chan struct{}
	current  atomic.Pointer[arrangement]

	// refreshing orders refreshes, so that an older answer never replaces a newer.
	refreshing sync.Mutex
}

// arrangement does not change once it is current.
type arrangement struct {
	catalog Catalog
	byKind  map[schema.GroupKind]Resource
	caches  map[schema.GroupResource]*Cache
}

// Cache holds the objects of one resource.
type Cache struct {
	cache.Indexer
	Resource Resource

	source  *source
	handler cache.ResourceEventHandlerRegistration
}

// Loaded returns nil, ErrLoading, or the reason why the resource cannot be listed.
func (c *Cache) Loaded() error { return c.source.loaded() }

// NewView returns a view that is empty until it is started.
func (p *Pool) NewView(interest Interest) *View {
	v := &View{pool: p, interest: interest, nudged: make(chan struct{}, 1)}
	v.current.Store(&arrangement{})
	return v
}

// Start follows the server's kinds until the context ends. It waits briefly for the first caches.
func (v *View) Start(ctx context.Context) error {
	for _, definitions := range []schema.GroupVersionResource{
		{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"},
		{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"},
	} {
		if _, err := v.open(Resource{GroupVersionResource: definitions}, nil, func(Change) { v.Nudge() }); err != nil && ctx.Err() == nil {
			return err
		}
	}
	go v.follow(ctx)
	_ = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, startPatience, true, func(context.Context) (bool, error) {
		return v.Discovered() && !slices.ContainsFunc(v.Caches(), func(c *Cache) bool { return errors.Is(c.Loaded(), ErrLoading) }), nil
	})
	return nil
}

// Nudge asks for a refresh soon, as when Interest.Wants would answer differently.
func (v *View) Nudge() {
	select {
	case v.nudged <- struct{}{}:
	default:
	}
}

func (v *View) follow(ctx context.Context) {
	var logged string
	for pause := discoveryPeriod; ; {
		if _, err := v.Refresh(ctx); err == nil {
			logged = ""
		} else if pause = min(pause, 5*time.Second); ctx.Err() == nil && err.Error() != logged {
			logged = err.Error()
			klog.FromContext(ctx).Error(err, "Following the server's kinds failed")
		}
		gap := time.After(discoveryGap)
		select {
		case <-ctx.Done():
			return
		case <-v.nudged:
			<-gap
			pause = discoveryLag
		case <-time.After(pause):
			pause = discoveryPeriod
		}
	}
}

// Refresh asks discovery now, and opens and closes watches to match. It does not wait for them.
func (v *View) Refresh(ctx context.Context) (Catalog, error) {
	v.refreshing.Lock()
	defer v.refreshing.Unlock()
	last := v.current.Load()
	catalog, err := Discover(ctx, v.pool.client.Discovery(), last.catalog)
	if err != nil {
		return Catalog{}, err
	}
	next := &arrangement{catalog, map[schema.GroupKind]Resource{}, map[schema.GroupResource]*Cache{}}
	// A kind may be written in lower case, unless that is another kind's exact name.
	for _, spell := range []func(string) string{strings.ToLower, strings.Clone} {
		for _, r := range slices.Backward(catalog.Resources) {
			if r.Allows("get") {
				next.byKind[schema.GroupKind{Group: r.Group, Kind: spell(r.Kind)}] = r
			}
		}
	}

	// A handler may ask the view about what it is told, so it waits until that is current.
	published := make(chan struct{})
	var problems []error
	for _, r := range catalog.Select(v.Follows) {
		c := last.caches[r.GroupResource()]
		if c == nil || c.Resource != r {
			c, err = v.open(r, v.interest.Indexers, func(change Change) {
				<-published
				v.interest.Changed(change)
			})
			if err != nil {
				problems = append(problems, err)
				continue
			}
		}
		next.caches[r.GroupResource()] = c
	}
	v.current.Store(next)
	close(published)

	for resource, c := range last.caches {
		if next.caches[resource] != c {
			problems = append(problems, c.source.informer.RemoveEventHandler(c.handler))
			v.pool.release(c.Resource.GroupVersionResource)
		}
	}
	if !maps.Equal(last.caches, next.caches) || !maps.Equal(last.byKind, next.byKind) {
		v.interest.Rearranged()
	}
	return catalog, errors.Join(problems...)
}

func (v *View) open(r Resource, indexers cache.Indexers, changed func(Change)) (*Cache, error) {
	s, err := v.pool.acquire(r.GroupVersionResource, indexers)
	c := &Cache{Indexer: s.informer.GetIndexer(), Resource: r, source: s}
	if err == nil {
		c.handler, err = s.informer.AddEventHandlerWithResyncPeriod(handler(r, changed), 0)
	}
	if err != nil {
		v.pool.release(r.GroupVersionResource)
		return nil, fmt.Errorf("watching %s: %w", r.GroupResource(), err)
	}
	return c, nil
}

// handler reports an object that was replaced by a namesake as gone, then as new.
func handler(r Resource, changed func(Change)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { changed(Change{Resource: r, After: object.(metav1.Object)}) },
		UpdateFunc: func(oldObject, newObject any) {
			before, after := oldObject.(metav1.Object), newObject.(metav1.Object)
			if before.GetUID() != after.GetUID() {
				changed(Change{Resource: r, Before: before})
				before = nil
			}
			changed(Change{Resource: r, Before: before, After: after})
		},
		DeleteFunc: func(object any) {
			tombstone, inferred := object.(cache.DeletedFinalStateUnknown)
			if inferred {
				object = tombstone.Obj
			}
			if before, ok := object.(metav1.Object); ok {
				changed(Change{Resource: r, Before: before, Deleted: !inferred})
			}
		},
	}
}

// Follows reports whether the view would keep a cache of the resource.
func (v *View) Follows(r Resource) bool { return r.Allows("list", "watch") && v.interest.Wants(r) }

// Discovered is false until discovery has answered once.
func (v *View) Discovered() bool { return v.current.Load().byKind != nil }

// Catalog is the last answer from discovery.
func (v *View) Catalog() Catalog { return v.current.Load().catalog }

// Cache returns nil for a resource that the view does not follow.
func (v *View) Cache(resource schema.GroupResource) *Cache { return v.current.Load().caches[resource] }

// Caches lists all, in no order.
func (v *View) Caches() []*Cache { return slices.Collect(maps.Values(v.current.Load().caches)) }

// Resolve finds where objects of a kind can be read. Any version of a group serves the same objects.
func (v *View) Resolve(apiVersion, kind string) (Resource, bool) {
	api, err := schema.ParseGroupVersion(apiVersion)
	// A group that lacks its version parses as a version of the core group.
	if err != nil || api.Group == "" && api.Version != "v1" {
		return Resource{}, false
	}
	r, found := v.current.Load().byKind[schema.GroupKind{Group: api.Group, Kind: kind}]
	return r, found
}
