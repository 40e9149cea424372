// Package namespace empties a namespace that is being deleted, and then lets it go.
package namespace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
)

// settleTime is how long API servers get to see a deletion. Until one has, it
// still admits new objects to the namespace.
const settleTime = 5 * time.Second

type options struct {
	concurrency manager.Concurrency
	syncPeriod  time.Duration
	settleTime  time.Duration
}

// Controller declares the loop.
func Controller() manager.Controller { return declare(settleTime) }

func declare(settleTime time.Duration) manager.Controller {
	o := &options{settleTime: settleTime}
	return manager.Controller{
		Name:    "namespace-controller",
		Aliases: []string{"namespace"},
		Summary: "Deletes everything in a namespace that is being deleted, pods first, and then finalizes it.",
		Account: "namespace-controller",
		Watches: []schema.GroupVersionResource{v1.SchemeGroupVersion.WithResource("namespaces")},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "namespaces", "get"),
			access.Rule("", "namespaces/status namespaces/finalize", "update"),
			access.Rule("*", "*", "list delete deletecollection"),
		},
		Flags: func(flags *pflag.FlagSet) {
			o.concurrency.AddFlag(flags, "concurrent-namespace-syncs", 10, "How many namespaces are emptied at once.")
			flags.DurationVar(&o.syncPeriod, "namespace-sync-period", 5*time.Minute,
				"How often the namespace loop notes which APIs have nothing to delete, and looks over all terminating namespaces.")
		},
		Validate: o.validate,
		Setup:    o.setup,
	}
}

func (o *options) validate() error {
	problems := []error{o.concurrency.Validate()}
	if o.syncPeriod < 0 {
		problems = append(problems, fmt.Errorf("--namespace-sync-period is %s: use a period such as 5m, or 0 for never", o.syncPeriod))
	}
	return errors.Join(problems...)
}

// key has the UID so that nothing known of one namespace is applied to a namesake.
type key struct {
	name string
	uid  types.UID
}

func (k key) String() string { return k.name }

type controller struct {
	loop       *manager.Loop
	objects    metadata.Interface
	catalog    *catalog
	settleTime time.Duration

	mu sync.Mutex
	// noticed is when this process saw each deletion. The deletion timestamp is
	// from another machine's clock.
	noticed map[key]time.Time
}

func (o *options) setup(_ context.Context, loop *manager.Loop) error {
	objects, err := kinds.NewClient(loop.Config)
	if err != nil {
		return err
	}
	c := &controller{
		loop:       loop,
		objects:    objects,
		catalog:    &catalog{discovery: loop.Client.Discovery()},
		settleTime: o.settleTime,
		noticed:    map[key]time.Time{},
	}
	worker := manager.NewWorker(loop, manager.WorkerSpec[key]{
		Name: "namespace", Concurrency: o.concurrency.Count(), Timeout: 10 * time.Minute, MaxBackoff: longestPause, Sync: c.sync,
	})
	namespaces := loop.Informers.Core().V1().Namespaces()
	manager.Watch(loop, namespaces.Informer(), func(before, after *v1.Namespace) {
		switch {
		case after == nil:
			c.forget(key{before.Name, before.UID})
		case awaitsUs(after) && (before == nil || !awaitsUs(before)):
			c.notice(key{after.Name, after.UID})
			worker.Add(key{after.Name, after.UID})
		}
	})

	// What an API holds can be learnt only while it is up.
	learner := manager.NewWorker(loop, manager.WorkerSpec[string]{
		Name: "namespace_discovery",
		Sync: func(ctx context.Context, _ string) error {
			_, _, err := c.catalog.discover(ctx)
			return err
		},
	})
	learner.Add("discovery")
	if o.syncPeriod > 0 {
		loop.Every(o.syncPeriod, func() {
			learner.AddBackground("discovery")
			all, _ := namespaces.Lister().List(labels.Everything()) // A lister's List cannot fail.
			for _, namespace := range all {
				if awaitsUs(namespace) {
					worker.AddBackground(key{namespace.Name, namespace.UID})
				}
			}
		})
	}
	return nil
}

func (c *controller) notice(k key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.noticed[k] = time.Now()
}

func (c *controller) forget(k key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.noticed, k)
}

func (c *controller) sync(ctx context.Context, k key) error {
	c.mu.Lock()
	noticed, known := c.noticed[k]
	c.mu.Unlock()
	if !known {
		return nil
	}
	if err := c.pass(ctx, k, noticed); !errors.Is(err, errFinished) {
		return err
	}
	return nil
}

// pass deletes what it can and reports the rest. It finalizes the namespace if
// it found nothing left, and began late enough for that to be the last word.
func (c *controller) pass(ctx context.Context, k key, noticed time.Time) error {
	mayBeLast := time.Since(noticed) >= c.settleTime
	if _, err := c.read(ctx, k); err != nil {
		return err
	}
	found := c.empty(ctx, k)
	namespace, err := c.read(ctx, k)
	if err != nil {
		return err
	}
	if status, changed := nextStatus(namespace.Status, found, metav1.Now()); changed {
		namespace.Status = status
		if namespace, err = c.loop.Client.CoreV1().Namespaces().UpdateStatus(ctx, namespace, metav1.UpdateOptions{}); err != nil {
			return errors.Join(found.err(), fmt.Errorf("writing the conditions of namespace %s: %w", k.name, err))
		}
		c.loop.Wrote(ctx, namespace)
	}
	switch {
	case found.err() != nil:
		return found.err()
	case len(found.remaining) > 0:
		return manager.Wait(pause(time.Since(noticed)), found.describeRemaining())
	case !mayBeLast:
		return manager.Wait(c.settleTime-time.Since(noticed), "waiting for every API server to see the deletion")
	}
	return c.finalize(ctx, namespace)
}

// errFinished means that the namespace is gone, replaced or finalized.
var errFinished = errors.New("the namespace needs nothing more")

// read asks the server whether the namespace is still the one to be emptied.
func (c *controller) read(ctx context.Context, k key) (*v1.Namespace, error) {
	namespace, err := c.loop.Client.CoreV1().Namespaces().Get(ctx, k.name, metav1.GetOptions{})
	switch {
	case live.Gone(err), err == nil && (namespace.UID != k.uid || !awaitsUs(namespace)):
		return nil, errFinished
	case err != nil:
		return nil, fmt.Errorf("reading namespace %s: %w", k.name, err)
	}
	return namespace, nil
}

func (c *controller) finalize(ctx context.Context, namespace *v1.Namespace) error {
	if !slices.Contains(namespace.Spec.Finalizers, v1.FinalizerKubernetes) {
		return nil
	}
	namespace.Spec.Finalizers = slices.DeleteFunc(namespace.Spec.Finalizers, func(name v1.FinalizerName) bool {
		return name == v1.FinalizerKubernetes
	})
	written, err := c.loop.Client.CoreV1().Namespaces().Finalize(ctx, namespace, metav1.UpdateOptions{})
	if err != nil {
		return fmt.Errorf("finalizing namespace %s: %w", namespace.Name, err)
	}
	c.loop.Wrote(ctx, written)
	klog.FromContext(ctx).Info("Finalized an empty namespace")
	return nil
}
