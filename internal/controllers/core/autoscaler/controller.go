// Package autoscaler sets the replica count of each HorizontalPodAutoscaler's target
// from its metrics, and says in the autoscaler's status why.
package autoscaler

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"sync"
	"time"

	"github.com/spf13/pflag"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	autoscalinglisters "k8s.io/client-go/listers/autoscaling/v2"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/manager"
)

type autoscaler = autoscalingv2.HorizontalPodAutoscaler

// tuning is the part of the flags that decisions depend on.
type tuning struct {
	tolerance         float64
	downscaleWindow   time.Duration
	cpuInitialization time.Duration
	readinessDelay    time.Duration
}

type options struct {
	tuning
	concurrency manager.Concurrency
	period      time.Duration
}

const flagPrefix = "horizontal-pod-autoscaler-"

// Controller declares the loop.
func Controller() manager.Controller {
	o := &options{}
	return manager.Controller{
		Name:        "horizontal-pod-autoscaler-controller",
		Aliases:     []string{"horizontalpodautoscaling"},
		Summary:     "Scales the target of each HorizontalPodAutoscaler to suit its metrics.",
		Account:     "horizontal-pod-autoscaler",
		EventSource: "horizontal-pod-autoscaler",
		Watches: []schema.GroupVersionResource{
			autoscalingv2.SchemeGroupVersion.WithResource("horizontalpodautoscalers"),
			v1.SchemeGroupVersion.WithResource("pods"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("autoscaling", "horizontalpodautoscalers", "get"),
			access.Rule("autoscaling", "horizontalpodautoscalers/status", "update"),
			access.Rule("*", "*/scale", "get update"),
			access.Rule("", "pods", "list"),
			access.Rule("metrics.k8s.io", "pods", "list"),
			access.Rule("custom.metrics.k8s.io", "*", "get"),
			access.Rule("external.metrics.k8s.io", "*", "list"),
		},
		Flags:    o.addFlags,
		Validate: o.validate,
		Setup:    o.setup,
	}
}

func (o *options) addFlags(flags *pflag.FlagSet) {
	o.concurrency.AddFlag(flags, "concurrent-"+flagPrefix+"syncs", 5, "How many autoscalers are synced at once.")
	flags.DurationVar(&o.period, flagPrefix+"sync-period", 15*time.Second, "How often each autoscaler's metrics are read.")
	flags.Float64Var(&o.tolerance, flagPrefix+"tolerance", 0.1, "How far a metric may be from its target, as a fraction of it, before anything is scaled.")
	flags.DurationVar(&o.downscaleWindow, flagPrefix+"downscale-stabilization", 5*time.Minute,
		"How long a recommendation keeps the replica count from falling below it, unless the autoscaler has a window of its own.")
	flags.DurationVar(&o.cpuInitialization, flagPrefix+"cpu-initialization-period", 5*time.Minute,
		"How long after a pod's start its CPU use counts only if it was measured while the pod was ready.")
	flags.DurationVar(&o.readinessDelay, flagPrefix+"initial-readiness-delay", 30*time.Second,
		"A pod that has been unready since this soon after its start is taken never to have been ready.")
}

func (o *options) validate() error {
	problems := []error{o.concurrency.Validate()}
	if o.period <= 0 {
		problems = append(problems, fmt.Errorf("--%ssync-period is %s: use a period such as 15s", flagPrefix, o.period))
	}
	if o.tolerance < 0 || math.IsNaN(o.tolerance) || math.IsInf(o.tolerance, 0) {
		problems = append(problems, fmt.Errorf("--%stolerance is %v: use a fraction such as 0.1, or 0 for none", flagPrefix, o.tolerance))
	}
	notNegative := func(name string, value time.Duration) {
		if value < 0 {
			problems = append(problems, fmt.Errorf("--%s%s is %s: use 0s or more", flagPrefix, name, value))
		}
	}
	notNegative("downscale-stabilization", o.downscaleWindow)
	notNegative("cpu-initialization-period", o.cpuInitialization)
	notNegative("initial-readiness-delay", o.readinessDelay)
	return errors.Join(problems...)
}

type controller struct {
	*options
	loop        *manager.Loop
	worker      *manager.Worker[cache.ObjectName]
	autoscalers autoscalinglisters.HorizontalPodAutoscalerLister
	census      *census
	targets     *targets
	meters      *meters
	// histories maps an autoscaler's key to its *history, which only that key's sync touches.
	histories sync.Map
}

func (o *options) setup(_ context.Context, loop *manager.Loop) error {
	registerMetrics()
	autoscalers, pods := loop.Informers.Autoscaling().V2().HorizontalPodAutoscalers(), loop.Informers.Core().V1().Pods()
	c := &controller{options: o, loop: loop, autoscalers: autoscalers.Lister(), census: newCensus(pods.Lister())}
	apis := newAPIs(loop.Client.Discovery(), o.period)
	var targetsErr, metersErr error
	c.targets, targetsErr = newTargets(loop.Config, apis)
	c.meters, metersErr = newMeters(loop.Config, apis)
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{
		Name: "horizontalpodautoscaler", Concurrency: o.concurrency.Count(), Sync: c.sync,
		// A failure keeps the pace: one bad metric must neither slow the others nor hasten scaling.
		MinBackoff: o.period, MaxBackoff: o.period,
	})
	manager.Watch(loop, pods.Informer(), c.census.podChanged)
	manager.Watch(loop, autoscalers.Informer(), func(before, after *autoscaler) {
		if after == nil {
			c.worker.Add(cache.MetaObjectToName(before))
		} else if before == nil || !sameSpec(before, after) {
			c.worker.Add(cache.MetaObjectToName(after))
		}
	})
	return errors.Join(targetsErr, metersErr)
}

// sameSpec does no arithmetic, which takes very long on a quantity such as 1e999999999.
func sameSpec(a, b *autoscaler) bool {
	return a.UID == b.UID && (a.ResourceVersion == b.ResourceVersion || reflect.DeepEqual(a.Spec, b.Spec))
}
