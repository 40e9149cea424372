// Package ephemeralvolume creates the claims of pods' generic ephemeral volumes. The pod owns
// them, so the garbage collector deletes them.
package ephemeralvolume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/podclaims"
	"github.com/tropopause/tropopause/internal/workload"
)

const (
	failureReason = "FailedBinding"
	// recheckDelay covers a claim that comes and goes without the cache ever seeing it.
	recheckDelay = 5 * time.Second
)

// Controller declares the loop.
func Controller() manager.Controller {
	var concurrency manager.Concurrency
	return manager.Controller{
		Name:        "ephemeral-volume-controller",
		Aliases:     []string{"ephemeral-volume"},
		Summary:     "Creates a PersistentVolumeClaim for each generic ephemeral volume of a pod.",
		EventSource: "ephemeral_volume",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("pods"),
			v1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("", "persistentvolumeclaims", "create"),
			access.Rule("", "pods", "get"),
			// Admission may ask for this of whoever sets blockOwnerDeletion.
			access.Rule("", "pods/finalizers", "update"),
		},
		Flags: func(flags *pflag.FlagSet) {
			concurrency.AddFlag(flags, "concurrent-ephemeralvolume-syncs", 5, "How many pods are given the claims of their ephemeral volumes at once.")
		},
		Validate: concurrency.Validate,
		Setup:    func(_ context.Context, loop *manager.Loop) error { return setup(loop, concurrency.Count()) },
	}
}

type controller struct {
	loop        *manager.Loop
	pods        corelisters.PodLister
	claims      corelisters.PersistentVolumeClaimLister
	podsByClaim podclaims.Index
}

func setup(loop *manager.Loop, concurrency int) error {
	registerMetrics()
	pods, claims := loop.Informers.Core().V1().Pods(), loop.Informers.Core().V1().PersistentVolumeClaims()
	c := &controller{loop: loop, pods: pods.Lister(), claims: claims.Lister()}
	worker := manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "ephemeral_volume", Concurrency: concurrency, Sync: c.sync})
	manager.Watch(loop, pods.Informer(), func(before, after *v1.Pod) {
		// A pod's volumes never change.
		if before == nil && needsClaims(after) {
			worker.Add(cache.MetaObjectToName(after))
		}
	})
	manager.Watch(loop, claims.Informer(), func(before, after *v1.PersistentVolumeClaim) {
		if before != nil && after != nil && equality.Semantic.DeepEqual(before.OwnerReferences, after.OwnerReferences) {
			return
		}
		for _, pod := range c.podsByClaim.Get(cache.MetaObjectToName(cmp.Or(after, before))) {
			if needsClaims(pod) {
				worker.Add(cache.MetaObjectToName(pod))
			}
		}
	})
	return c.podsByClaim.Add(pods.Informer())
}

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	pod, _ := c.pods.Pods(name.Namespace).Get(name.Name) // Nil if there is none.
	if !needsClaims(pod) {
		return nil
	}
	missing, taken := missingClaims(pod, func(name string) *v1.PersistentVolumeClaim {
		claim, _ := c.claims.PersistentVolumeClaims(pod.Namespace).Get(name)
		return claim
	})
	if len(missing)+len(taken) == 0 {
		return nil
	}
	// A claim may have gone because its pod has. Another would have storage provisioned for nobody.
	current, err := live.Get(ctx, c.loop.Client.CoreV1().Pods(pod.Namespace).Get, pod.Name)
	if err != nil {
		return fmt.Errorf("reading pod %s: %w", name, err)
	} else if !needsClaims(current) || current.UID != pod.UID {
		return nil
	}
	var problems []error
	for _, err := range taken {
		problems = append(problems, manager.Stuck(manager.Warn(pod, failureReason, err)))
	}
	for _, claim := range missing {
		problems = append(problems, c.create(ctx, pod, claim))
	}
	return errors.Join(problems...)
}

func (c *controller) create(ctx context.Context, pod *v1.Pod, claim *v1.PersistentVolumeClaim) error {
	createsTotal.Inc()
	created, err := c.loop.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Create(ctx, claim, metav1.CreateOptions{})
	if err == nil {
		c.loop.Wrote(ctx, created)
		return nil
	}
	failuresTotal.Inc()
	switch {
	case apierrors.IsAlreadyExists(err):
		return manager.Wait(recheckDelay, "a claim of that name is not yet cached")
	case workload.NamespaceGone(err):
		return workload.AwaitNamespace()
	}
	return manager.Warn(pod, failureReason, fmt.Errorf("creating PersistentVolumeClaim %s for an ephemeral volume: %w", klog.KObj(claim), err))
}
