package resourceclaim

import (
	"context"
	"errors"
	"fmt"
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

func (c *controller) syncClaim(ctx context.Context, name cache.ObjectName) error {
	claim, _ := c.claims.ResourceClaims(name.Namespace).Get(name.Name) // Nil if there is none.
	if claim == nil {
		return nil
	}
	var remaining []resourcev1.ResourceClaimConsumerReference
	var problems []error
	for _, consumer := range claim.Status.ReservedFor {
		left, err := c.hasLeft(ctx, claim.Namespace, consumer)
		if problems = append(problems, err); !left {
			remaining = append(remaining, consumer)
		}
	}
	if err := c.release(ctx, claim, planRelease(claim, remaining, c.ownerDone(claim))); !live.Gone(err) {
		problems = append(problems, err)
	}
	return errors.Join(problems...)
}

// hasLeft is false on any doubt, and for a consumer that is not a pod. The scheduler may well
// reserve a claim for a pod that the cache lacks, or shows an earlier namesake of.
func (c *controller) hasLeft(ctx context.Context, namespace string, consumer resourcev1.ResourceClaimConsumerReference) (bool, error) {
	if !isPod(consumer) {
		return false, nil
	}
	if pod, _ := c.pods.Pods(namespace).Get(consumer.Name); pod != nil && pod.UID == consumer.UID {
		return done(pod), nil
	}
	pod, err := live.Get(ctx, c.loop.Client.CoreV1().Pods(namespace).Get, consumer.Name)
	if err != nil {
		return false, fmt.Errorf("reading pod %s: %w", klog.KRef(namespace, consumer.Name), err)
	} else if pod == nil || pod.UID != consumer.UID || done(pod) {
		return true, nil
	}
	return false, manager.Wait(recheckDelay, "a pod that is not yet cached has reserved the claim")
}

// ownerDone is false for an owner that is gone, whose claims are the garbage collector's.
func (c *controller) ownerDone(claim *resourcev1.ResourceClaim) bool {
	owner := owningPod(claim)
	if owner == nil {
		return false
	}
	pod, _ := c.pods.Pods(claim.Namespace).Get(owner.Name)
	return pod != nil && pod.UID == owner.UID && done(pod)
}

// release makes each write on condition that the claim is as the last one left it, so a
// reservation that the scheduler makes meanwhile ends it with a conflict.
func (c *controller) release(ctx context.Context, claim *resourcev1.ResourceClaim, r release) (err error) {
	name := klog.KObj(claim)
	if r.status != nil {
		changed := claim.DeepCopy()
		changed.Status = *r.status
		if claim, err = c.write(ctx, claim, changed, "status"); err != nil {
			return fmt.Errorf("releasing ResourceClaim %s: %w", name, err)
		}
	}
	if r.dropFinalizer {
		changed := claim.DeepCopy()
		changed.Finalizers = slices.DeleteFunc(changed.Finalizers, func(f string) bool { return f == resourcev1.Finalizer })
		if claim, err = c.write(ctx, claim, changed); err != nil {
			return fmt.Errorf("removing the finalizer of ResourceClaim %s: %w", name, err)
		}
	}
	if r.remove {
		return c.remove(ctx, claim)
	}
	return nil
}

func (c *controller) write(ctx context.Context, before, after *resourcev1.ResourceClaim, subresources ...string) (*resourcev1.ResourceClaim, error) {
	written, err := patch.Locked(ctx, c.loop.Client.ResourceV1().ResourceClaims(before.Namespace), before, after, subresources...)
	if err == nil {
		c.loop.Wrote(ctx, written)
	}
	return written, err
}

func (c *controller) remove(ctx context.Context, claim *resourcev1.ResourceClaim) error {
	err := c.loop.Client.ResourceV1().ResourceClaims(claim.Namespace).Delete(ctx, claim.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion},
	})
	if err != nil && !live.Gone(err) {
		return fmt.Errorf("deleting ResourceClaim %s: %w", klog.KObj(claim), err)
	}
	return nil
}
