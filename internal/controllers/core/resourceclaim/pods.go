package resourceclaim

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/internal/workload"
)

const (
	failureReason = "FailedResourceClaimCreation"
	// nameAttempts is far more than chance will ever need.
	nameAttempts = 8
)

// syncPod treats each entry of spec.resourceClaims by itself, so that one which fails holds up no other.
func (c *controller) syncPod(ctx context.Context, name cache.ObjectName) error {
	pod, _ := c.pods.Pods(name.Namespace).Get(name.Name) // Nil if there is none.
	if !needsClaims(pod) {
		return nil
	}
	var problems []error
	provided := map[string]string{}
	for _, entry := range pod.Spec.ResourceClaims {
		recorded, needed := claimName(pod, entry)
		if !needed {
			continue
		}
		claim, _ := c.claims.ResourceClaims(pod.Namespace).Get(recorded)
		if entry.ResourceClaimTemplateName == nil || ownedBy(claim, pod) {
			problems = append(problems, c.reserve(ctx, claim, pod))
		} else if claim, err := c.provide(ctx, pod, entry, recorded); claim != nil {
			provided[entry.Name] = claim.Name
		} else {
			problems = append(problems, err)
		}
	}
	return errors.Join(append(problems, c.record(ctx, pod, provided))...)
}

// provide finds or makes the claim for an entry that has a template. It returns nil, and no
// error, if the pod turns out to need none.
func (c *controller) provide(ctx context.Context, pod *v1.Pod, entry v1.PodResourceClaim, recorded string) (*resourcev1.ResourceClaim, error) {
	if recorded != "" {
		if lost, err := c.lost(ctx, pod, recorded); !lost {
			return nil, err
		}
	}
	// A manager may have stopped between making a claim and recording it.
	for _, claim := range c.claimsByPod.Get(string(pod.UID)) {
		if madeFor(claim, pod, entry.Name) {
			return claim, nil
		}
	}
	failure := func(err error) error {
		return manager.Warn(pod, failureReason, fmt.Errorf("spec.resourceClaims %s: %w", entry.Name, err))
	}
	template, _ := c.templates.ResourceClaimTemplates(pod.Namespace).Get(*entry.ResourceClaimTemplateName)
	if template == nil {
		return nil, manager.Stuck(failure(fmt.Errorf("there is no ResourceClaimTemplate %s: create it", klog.KRef(pod.Namespace, *entry.ResourceClaimTemplateName))))
	}
	claim, err := c.create(ctx, template, pod, entry.Name, recorded)
	if workload.NamespaceGone(err) {
		return nil, workload.AwaitNamespace()
	} else if err != nil {
		return nil, failure(fmt.Errorf("creating a ResourceClaim from template %s: %w", klog.KObj(template), err))
	}
	return claim, nil
}

// lost asks the API server whether the pod needs a claim in place of the one in its status.
// The cache may not have that claim yet, or it may have gone because the pod has.
func (c *controller) lost(ctx context.Context, pod *v1.Pod, recorded string) (bool, error) {
	claim, err := live.Get(ctx, c.loop.Client.ResourceV1().ResourceClaims(pod.Namespace).Get, recorded)
	if err != nil {
		return false, fmt.Errorf("reading ResourceClaim %s: %w", klog.KRef(pod.Namespace, recorded), err)
	} else if ownedBy(claim, pod) {
		return false, manager.Wait(recheckDelay, "the pod's claim is not yet cached")
	}
	current, err := live.Get(ctx, c.loop.Client.CoreV1().Pods(pod.Namespace).Get, pod.Name)
	if err != nil {
		return false, fmt.Errorf("reading pod %s: %w", klog.KObj(pod), err)
	}
	return needsClaims(current) && current.UID == pod.UID, nil
}

func (c *controller) create(
	ctx context.Context, template *resourcev1.ResourceClaimTemplate, pod *v1.Pod, entry, replaces string,
) (*resourcev1.ResourceClaim, error) {
	client := c.loop.Client.ResourceV1().ResourceClaims(pod.Namespace)
	for attempt := range nameAttempts {
		wanted := claimFrom(template, pod, entry, replaces, attempt)
		created, err := client.Create(ctx, wanted, metav1.CreateOptions{})
		countCreate(wanted, err)
		if err == nil {
			c.loop.Wrote(ctx, created)
			if !ownedBy(created, pod) {
				// Recording it would only have it replaced, again and again.
				return nil, errors.Join(errors.New("admission changed its owner: exempt that"), c.remove(ctx, created))
			}
			return created, nil
		} else if !apierrors.IsAlreadyExists(err) {
			return nil, err
		}
		if existing, err := client.Get(ctx, wanted.Name, metav1.GetOptions{}); err != nil || madeFor(existing, pod, entry) {
			return existing, err
		}
	}
	return nil, fmt.Errorf("other claims have all the %d names that were tried: replace the pod", nameAttempts)
}

// record puts claims' names in the pod's status, where the scheduler and the kubelet look for them.
func (c *controller) record(ctx context.Context, pod *v1.Pod, provided map[string]string) error {
	if len(provided) == 0 {
		return nil
	}
	changed := pod.DeepCopy()
	for _, entry := range pod.Spec.ResourceClaims {
		if claim, ok := provided[entry.Name]; ok {
			recordClaim(changed, entry.Name, claim)
		}
	}
	written, err := patch.Merged(ctx, c.loop.Client.CoreV1().Pods(pod.Namespace), pod, changed, "status")
	if live.Gone(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("recording the claims of pod %s: %w", klog.KObj(pod), err)
	}
	c.loop.Wrote(ctx, written)
	return nil
}

// reserve does nothing for a nil claim, which is the user's to create.
func (c *controller) reserve(ctx context.Context, claim *resourcev1.ResourceClaim, pod *v1.Pod) error {
	if claim == nil || !needsReservation(claim, pod) {
		return nil
	}
	if len(claim.Status.ReservedFor) >= resourcev1.ResourceClaimReservedForMaxSize {
		return manager.Stuck(fmt.Errorf("ResourceClaim %s has the most consumers that a claim can have, %d: give pod %s another",
			klog.KObj(claim), resourcev1.ResourceClaimReservedForMaxSize, pod.Name))
	}
	changed := claim.DeepCopy()
	changed.Status.ReservedFor = append(changed.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
	if _, err := c.write(ctx, claim, changed, "status"); err != nil && !live.Gone(err) {
		return fmt.Errorf("reserving ResourceClaim %s for pod %s: %w", klog.KObj(claim), pod.Name, err)
	}
	return nil
}
