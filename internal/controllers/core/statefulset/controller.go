// Package statefulset runs each StatefulSet's numbered pods with their claims, and rolls
// out changes to its template.
package statefulset

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/reminder"
	"github.com/tropopause/tropopause/internal/workload"
)

const kind = "StatefulSet"

// Controller declares the loop.
func Controller() manager.Controller {
	var concurrency manager.Concurrency
	return manager.Controller{
		Name:        "statefulset-controller",
		Aliases:     []string{"statefulset"},
		Summary:     "Runs each StatefulSet's numbered pods with their claims, and rolls out changes.",
		EventSource: "statefulset-controller",
		Watches: []schema.GroupVersionResource{
			appsv1.SchemeGroupVersion.WithResource("statefulsets"),
			appsv1.SchemeGroupVersion.WithResource("controllerrevisions"),
			v1.SchemeGroupVersion.WithResource("pods"),
			v1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
			v1.SchemeGroupVersion.WithResource("namespaces"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule("apps", "statefulsets", "get"),
			access.Rule("apps", "statefulsets/status statefulsets/finalizers", "update"),
			access.Rule("apps", "controllerrevisions", "get create patch delete"),
			access.Rule("", "pods", "list create patch delete"),
			// OwnerReferencesPermissionEnforcement asks for pods/finalizers and for delete when a claim changes owner.
			access.Rule("", "pods/finalizers", "update"),
			access.Rule("", "persistentvolumeclaims", "get create update delete"),
		},
		Flags: func(flags *pflag.FlagSet) {
			concurrency.AddFlag(flags, "concurrent-statefulset-syncs", 5, "How many StatefulSets are synced at once.")
		},
		Validate: concurrency.Validate,
		Setup:    func(_ context.Context, loop *manager.Loop) error { return setup(loop, concurrency.Count()) },
	}
}

type controller struct {
	loop       *manager.Loop
	namespaces workload.Namespaces
	pods       *workload.Pods[*appsv1.StatefulSet]
	history    *workload.History[*appsv1.StatefulSet]
	allPods    corelisters.PodLister
	allClaims  corelisters.PersistentVolumeClaimLister
	// setsByStem files a set under the names of its claims, less their ordinals.
	setsByStem cacheindex.Index[*appsv1.StatefulSet]
	// claimsBySet files a claim under the UID of each set that owns it.
	claimsBySet  cacheindex.Index[*v1.PersistentVolumeClaim]
	replacements *workload.Replacements
	reminders    *reminder.Recorder
	worker       *manager.Worker[cache.ObjectName]
}

func setup(loop *manager.Loop, concurrency int) error {
	apps, core := loop.Informers.Apps().V1(), loop.Informers.Core().V1()
	owner := workload.OwnerKind[*appsv1.StatefulSet]{
		Kind:     appsv1.SchemeGroupVersion.WithKind(kind),
		Informer: apps.StatefulSets().Informer(),
		Selector: func(set *appsv1.StatefulSet) *metav1.LabelSelector { return set.Spec.Selector },
		Get: func(ctx context.Context, namespace, name string) (*appsv1.StatefulSet, error) {
			return loop.Client.AppsV1().StatefulSets(namespace).Get(ctx, name, metav1.GetOptions{})
		},
	}
	pods, podsErr := workload.NewPods(loop, owner, nil)
	history, historyErr := workload.NewStatefulHistory(loop, owner)
	c := &controller{
		loop: loop, namespaces: workload.NewNamespaces(loop), pods: pods, history: history,
		allPods: core.Pods().Lister(), allClaims: core.PersistentVolumeClaims().Lister(),
		replacements: workload.NewReplacements(clock.RealClock{}, (*v1.Pod).GetName, time.Minute),
		reminders:    reminder.New(loop.Events, clock.RealClock{}),
	}
	pods.Admits, pods.Spoiled, pods.Prepare = isMember, spoiled, c.provideClaims
	c.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "statefulset", Concurrency: concurrency, Sync: c.sync})

	claims := core.PersistentVolumeClaims().Informer()
	manager.Watch(loop, owner.Informer, func(before, after *appsv1.StatefulSet) { workload.QueueOwner(c.worker, before, after) })
	manager.Watch(loop, core.Pods().Informer(), c.podChanged)
	manager.Watch(loop, claims, c.claimChanged)
	manager.Watch(loop, apps.ControllerRevisions().Informer(), func(before, after *appsv1.ControllerRevision) {
		c.gather(history.Concerned(before, after)...)
	})
	return errors.Join(podsErr, historyErr,
		c.setsByStem.Add(owner.Informer, "statefulset/claim-stem", func(set *appsv1.StatefulSet) (keys []string) {
			for _, template := range claimTemplates(set) {
				keys = append(keys, set.Namespace+"/"+claimName(template, set.Name))
			}
			return keys
		}),
		c.claimsBySet.Add(claims, "statefulset/owner", func(claim *v1.PersistentVolumeClaim) (keys []string) {
			for _, reference := range claim.OwnerReferences {
				if reference.Kind == kind {
					keys = append(keys, claim.Namespace+"/"+string(reference.UID))
				}
			}
			return keys
		}),
	)
}

func (c *controller) gather(names ...cache.ObjectName) {
	for _, name := range names {
		if set, found := c.pods.Owner(name); found {
			c.worker.AddAfter(name, workload.GatherDelay(set.Status.Replicas))
		}
	}
}

func (c *controller) podChanged(before, after *v1.Pod) {
	if !workload.Changed(before, after) && before.Status.Phase == after.Status.Phase {
		return
	}
	c.gather(c.pods.Concerned(before, after)...)
	// Whoever owns the pod, a set may be waiting for its name.
	pod := cmp.Or(after, before)
	if stem, _, numbered := splitOrdinal(pod.Name); numbered {
		c.gather(cache.NewObjectName(pod.Namespace, stem))
	}
}

func (c *controller) claimChanged(before, after *v1.PersistentVolumeClaim) {
	if before != nil && after != nil && before.DeletionTimestamp.Equal(after.DeletionTimestamp) &&
		reflect.DeepEqual(before.OwnerReferences, after.OwnerReferences) {
		return
	}
	claim := cmp.Or(after, before)
	if stem, _, numbered := splitOrdinal(claim.Name); numbered {
		for _, set := range c.setsByStem.Get(claim.Namespace + "/" + stem) {
			c.gather(cache.MetaObjectToName(set))
		}
	}
}
