package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/tropopause/tropopause/test/bench/fleet"
)

// goal is a state for objects to reach.
type goal struct {
	resource string
	reached  func(watch.Event) bool
}

func nodesInitialized() goal {
	return goal{"nodes", func(e watch.Event) bool { return fleet.Initialized(e.Object.(*v1.Node)) }}
}

func servicesReady() goal {
	return goal{"services", func(e watch.Event) bool { return len(e.Object.(*v1.Service).Status.LoadBalancer.Ingress) > 0 }}
}

// arrivals says when each object was first seen at a goal.
type arrivals map[string]time.Time

func (a arrivals) last() time.Time {
	return slices.MaxFunc(slices.Collect(maps.Values(a)), time.Time.Compare)
}

// observe calls act and waits until count objects have reached the goal. If name
// is set, only that object counts. It costs one protobuf watch, and keeps no cache.
func (r *rig) observe(ctx context.Context, g goal, name string, count int, act func() error) (arrivals, error) {
	group := r.client.CoreV1().RESTClient()
	if g.resource == "endpointslices" {
		group = r.client.DiscoveryV1().RESTClient()
	}
	source := cache.NewListWatchFromClient(group, g.resource, metav1.NamespaceAll, fields.Everything())
	now, err := source.ListWithContext(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return nil, err
	}
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, now.(metav1.ListInterface).GetResourceVersion(), source)
	if err != nil {
		return nil, err
	}
	defer watcher.Stop()
	seen, done := arrivals{}, make(chan error, 1)
	go func() {
		for event := range watcher.ResultChan() {
			if event.Type == watch.Error {
				done <- fmt.Errorf("watching %s: %w", g.resource, apierrors.FromObject(event.Object))
				return
			}
			if key := event.Object.(metav1.Object).GetName(); (name == "" || name == key) && seen[key].IsZero() && g.reached(event) {
				if seen[key] = time.Now(); len(seen) == count {
					done <- nil
					return
				}
			}
		}
		done <- fmt.Errorf("only %d of %d %s were done", len(seen), count, g.resource)
	}()
	if err := act(); err != nil {
		return nil, err
	}
	return seen, <-done
}

// race starts a contender, and times it from the making of its process until count
// objects have reached the goal.
func (r *rig) race(ctx context.Context, who contender, g goal, count int) (child *running, seconds float64, err error) {
	seen, err := r.observe(ctx, g, "", count, func() (err error) {
		child, err = r.start(ctx, who)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	return child, seen.last().Sub(child.began).Seconds(), nil
}

// cloudCalls counts the calls so far whose operation has this word in its name.
func (r *rig) cloudCalls(ctx context.Context, word string) (int, error) {
	calls, err := r.admin.Calls(ctx)
	total := 0
	for operation, count := range calls {
		if strings.Contains(string(operation), word) {
			total += count
		}
	}
	return total, err
}

// callsDuring counts the calls that arrive within a window.
func (r *rig) callsDuring(ctx context.Context, word string, window time.Duration) (int, error) {
	before, err := r.cloudCalls(ctx, word)
	if err != nil {
		return 0, err
	}
	if err := pause(ctx, window); err != nil {
		return 0, err
	}
	after, err := r.cloudCalls(ctx, word)
	return after - before, err
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// eventually repeats a check until it passes, and otherwise returns its last complaint.
func eventually(ctx context.Context, every, limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for {
		if err := check(); err == nil || time.Now().After(deadline) || pause(ctx, every) != nil {
			return err
		}
	}
}
