package deployment

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/workload"
)

const (
	// statusGap is the least time between two status writes that only move a count.
	statusGap = 250 * time.Millisecond
	// cacheRecheck backs up the watch event that normally ends a wait for the cache.
	cacheRecheck = 5 * time.Second
)

func (c *controller) sync(ctx context.Context, key cache.ObjectName) error {
	d, found := c.sets.Owner(key)
	if !found {
		c.memos.Delete(key)
		return nil
	} else if c.namespaces.Terminating(key.Namespace) {
		return workload.AwaitNamespace()
	}
	sets, err := c.sets.Claim(ctx, d)
	if err != nil {
		return err
	}
	if back, asked := planRollback(d, sets); asked {
		return c.rollBack(ctx, back)
	}
	p := decide(scene{deployment: d, sets: sets, hasRunningPods: c.hasRunningPods, nameTaken: c.nameTaken(d, sets)})
	if len(p.mustBeStopped) > 0 {
		if err := c.confirmStopped(ctx, d, p.mustBeStopped); err != nil {
			return err
		}
	}
	done, err := c.apply(ctx, d, sets, p)
	if apierrors.IsConflict(err) {
		// The retry comes at once, and reports from a fresher cache.
		return err
	}
	return errors.Join(err, c.report(ctx, d, done))
}

// nameTaken is false for a ReplicaSet of d's that reached the cache after sets
// was read, as that may be the very one that is wanted.
func (c *controller) nameTaken(d *appsv1.Deployment, sets []*appsv1.ReplicaSet) func(string) bool {
	return func(name string) bool {
		cached, found := c.pods.Owner(cache.NewObjectName(d.Namespace, name))
		return slices.ContainsFunc(sets, named(name)) || found && !metav1.IsControlledBy(cached, d) ||
			slices.Contains(c.memo(d).renamed, name)
	}
}

// confirmStopped asks the API server, since a pod that the cache lacks may still run.
func (c *controller) confirmStopped(ctx context.Context, d *appsv1.Deployment, old []*appsv1.ReplicaSet) error {
	selector, err := metav1.LabelSelectorAsSelector(d.Spec.Selector)
	if err != nil {
		return fmt.Errorf("spec.selector is invalid: %w", err)
	}
	pods, err := c.loop.Client.CoreV1().Pods(d.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return fmt.Errorf("looking for old pods: %w", err)
	}
	for i := range pods.Items {
		if slices.ContainsFunc(old, func(set *appsv1.ReplicaSet) bool { return runsFor(&pods.Items[i], set) }) {
			return manager.Wait(cacheRecheck, "an old pod runs that the cache does not show")
		}
	}
	return nil
}

func (c *controller) rollBack(ctx context.Context, back rollback) error {
	written, err := c.loop.Client.AppsV1().Deployments(back.result.Namespace).Update(ctx, back.result, metav1.UpdateOptions{})
	if err != nil {
		return manager.Warn(back.result, "FailedRollback", fmt.Errorf("rolling back: %w", err))
	}
	c.loop.Wrote(ctx, written)
	c.loop.Events.Event(written, back.eventType, back.reason, back.message)
	return nil
}

// report writes the status and the revision annotation in one request, and sets
// the timer for the progress deadline.
func (c *controller) report(ctx context.Context, d *appsv1.Deployment, done outcome) error {
	now := time.Now()
	next := describe(d, done, now)
	if deadline, running := progressDeadline(next); running {
		// Conditions keep whole seconds.
		c.worker.AddAfter(cache.MetaObjectToName(d), deadline.Sub(now)+time.Second)
	}
	if next.Annotations[revisionAnnotation] == d.Annotations[revisionAnnotation] && equality.Semantic.DeepEqual(next.Status, d.Status) {
		return nil
	}
	if due := c.memo(d).reportedAt.Add(statusGap); now.Before(due) && onlyCountsMoved(d, next) {
		return manager.Wait(due.Sub(now), "gathering changes to the status")
	}
	// Encoding writes to the template's quantities, which the cache shares.
	if written, err := workload.WriteStatus(ctx, c.loop, c.loop.Client.AppsV1().Deployments(d.Namespace), next.DeepCopy()); !written {
		return err
	}
	c.memo(d).reportedAt = now
	if d.Status.ObservedGeneration == 0 {
		// A selector never changes, so the later of two Deployments is the one to tell.
		c.sets.WarnOfOverlap(d)
	}
	return nil
}

func (c *controller) reportScaling(d *appsv1.Deployment, set *appsv1.ReplicaSet, from int64) {
	to, direction := size(set), "up"
	if to < from {
		direction = "down"
	}
	if to != from {
		c.loop.Events.Eventf(d, v1.EventTypeNormal, "ScalingReplicaSet", "Scaled %s replica set %s from %d to %d", direction, set.Name, from, to)
	}
}
