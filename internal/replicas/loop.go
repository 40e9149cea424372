// Package replicas keeps a number of like pods running. It is the loop behind both
// ReplicaSets and ReplicationControllers.
package replicas

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/workload"
)

// burst is the most pods that one sync creates or deletes, so that a huge set shares its worker.
const burst = 500

// Kind adapts an API kind to the loop.
type Kind[O workload.Object] struct {
	workload.OwnerKind[O]
	// Queue names the worker.
	Queue string
	// View presents an object as a ReplicaSet, which may share its memory.
	View         func(O) *appsv1.ReplicaSet
	UpdateStatus func(context.Context, O, appsv1.ReplicaSetStatus) (O, error)
}

type keeper[O workload.Object] struct {
	loop       *manager.Loop
	kind       Kind[O]
	pods       *workload.Pods[O]
	namespaces workload.Namespaces
	// siblings finds sets by their own controller, such as a Deployment.
	siblings cacheindex.Index[O]
	worker   *manager.Worker[cache.ObjectName]
	// sizes holds how many pods each set had at its last sync, terminating ones included.
	sizes sync.Map
}

// Setup adds the loop for one kind. It must watch that kind, pods and namespaces.
func Setup[O workload.Object](loop *manager.Loop, kind Kind[O], concurrency int) error {
	kind.PodLabels = func(o O) map[string]string { return kind.View(o).Spec.Template.Labels }
	pods, err := workload.NewPods(loop, kind.OwnerKind, workload.Finished)
	if err != nil {
		return err
	}
	k := &keeper[O]{loop: loop, kind: kind, pods: pods, namespaces: workload.NewNamespaces(loop)}
	k.worker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: kind.Queue, Concurrency: concurrency, Sync: k.sync})
	manager.Watch(loop, kind.Informer, k.setChanged)
	manager.Watch(loop, loop.Informers.Core().V1().Pods().Informer(), k.podChanged)
	return k.siblings.Add(kind.Informer, "replicas/controller", func(set O) []string {
		if controller := metav1.GetControllerOfNoCopy(set); controller != nil {
			return []string{string(controller.UID)}
		}
		return nil
	})
}

func (k *keeper[O]) setChanged(before, after O) {
	var none O
	if after == none {
		k.sizes.Delete(cache.MetaObjectToName(before))
	}
	workload.QueueOwner(k.worker, before, after)
}

func (k *keeper[O]) podChanged(before, after *v1.Pod) {
	if !workload.Changed(before, after) {
		return
	}
	for _, name := range k.pods.Concerned(before, after) {
		if set, found := k.pods.Owner(name); found {
			last, _ := k.sizes.Load(name)
			size, _ := last.(int32)
			k.worker.AddAfter(name, workload.GatherDelay(max(size, *k.kind.View(set).Spec.Replicas)))
		}
	}
}

func (k *keeper[O]) sync(ctx context.Context, name cache.ObjectName) error {
	owner, found := k.pods.Owner(name)
	if !found {
		k.sizes.Delete(name)
		return nil
	} else if k.namespaces.Terminating(name.Namespace) {
		return workload.AwaitNamespace()
	}
	pods, err := k.pods.Claim(ctx, owner)
	if err != nil {
		return err
	}
	k.sizes.Store(name, int32(len(pods)))
	set := k.kind.View(owner)
	var scaleErr error
	if set.DeletionTimestamp == nil {
		pods, scaleErr = k.scale(ctx, owner, set, pods)
	}
	status, recheck := statusOf(set, pods, scaleErr, time.Now())
	if recheck > 0 {
		k.worker.AddAfter(name, recheck)
	}
	if sameStatus(set.Status, status) {
		return scaleErr
	}
	written, err := k.kind.UpdateStatus(ctx, owner, status)
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return errors.Join(scaleErr, fmt.Errorf("updating the status: %w", err))
	}
	k.loop.Wrote(ctx, written)
	// Once for a new set is enough: whoever scales it learns nothing from a repeat.
	if set.Status.ObservedGeneration == 0 {
		k.pods.WarnOfOverlap(owner)
	}
	return scaleErr
}

// scale returns the pods as its writes have left them, so that one status covers the change.
func (k *keeper[O]) scale(ctx context.Context, owner O, set *appsv1.ReplicaSet, pods []*v1.Pod) ([]*v1.Pod, error) {
	active := slices.DeleteFunc(slices.Clone(pods), func(pod *v1.Pod) bool { return !workload.Active(pod) })
	switch missing := int(*set.Spec.Replicas) - len(active); {
	case missing > 0:
		if delay, last := failureBackoff(pods, *set.Spec.Replicas, time.Now()); delay > 0 {
			return pods, manager.Warn(owner, "FailedPods", manager.Wait(delay,
				fmt.Sprintf("pods keep failing, so new ones are delayed: see why %s failed (%s)", last.Name, last.Status.Reason)))
		}
		created, err := k.pods.CreateAll(ctx, owner, min(missing, burst), func(int) *v1.Pod { return k.pods.New(owner, &set.Spec.Template) })
		return append(pods, created...), err
	case missing < 0:
		surplus := inDeletionOrder(active, k.siblingsPods(owner), time.Now())[:min(-missing, burst)]
		deleted, err := k.pods.DeleteAll(ctx, owner, surplus)
		return markDeleted(pods, deleted), err
	}
	return pods, nil
}

func (k *keeper[O]) siblingsPods(set O) []*v1.Pod {
	controller := metav1.GetControllerOfNoCopy(set)
	if controller == nil {
		return nil
	}
	var pods []*v1.Pod
	for _, sibling := range k.siblings.Get(string(controller.UID)) {
		if sibling.GetUID() != set.GetUID() {
			pods = append(pods, k.pods.Controlled(sibling)...)
		}
	}
	return pods
}

func markDeleted(pods, deleted []*v1.Pod) []*v1.Pod {
	gone, now := sets.New(deleted...), metav1.Now()
	for i, pod := range pods {
		if gone.Has(pod) {
			pods[i] = new(*pod)
			pods[i].DeletionTimestamp = &now
		}
	}
	return pods
}
