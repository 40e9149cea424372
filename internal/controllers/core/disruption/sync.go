package disruption

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/reminder"
	"github.com/tropopause/tropopause/internal/workload"
)

const (
	// scaleTimeout leaves the sync time to close the budget when an API does not answer.
	scaleTimeout = 15 * time.Second
	// scalePoll is how often a scale subresource is read again, as it cannot be watched.
	scalePoll = 30 * time.Second
	// maxOverlapWarnings is how many of a budget's pods are told that they have another.
	maxOverlapWarnings = 20

	failedCount = "CalculateExpectedPodCountFailed"
)

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	budget, err := c.budgets.PodDisruptionBudgets(name.Namespace).Get(name.Name)
	if live.Gone(err) {
		c.coverage.forget(name)
		return nil
	} else if err != nil {
		return err
	}
	pods, err := c.coverage.podsOf(budget)
	if err != nil {
		return c.shut(ctx, budget, manager.Stuck(manager.Warn(budget, "NoPods", err)))
	}
	var wanted census
	if needsScale(&budget.Spec) {
		if err := manager.Step(ctx, "reading scales", scaleTimeout, func(ctx context.Context) (err error) {
			wanted, err = c.owners.count(ctx, pods)
			return err
		}); err != nil {
			return c.shut(ctx, budget, manager.Warn(budget, failedCount, err))
		}
	}
	v, err := judge(budget, pods, wanted.replicas, time.Now())
	if err != nil {
		return c.shut(ctx, budget, manager.Stuck(manager.Warn(budget, failedCount, err)))
	}
	if wanted.unwatched {
		v.recheck = workload.Sooner(v.recheck, scalePoll)
	}
	if v.recheck > 0 {
		c.worker.AddAfter(name, v.recheck)
	}
	changed, err := c.writeStatus(ctx, budget, v.status)
	if changed {
		c.announce(budget, pods, v)
	}
	c.remind(budget, pods, wanted.unmanaged)
	return err
}

// shut stops evictions from a budget that cannot be worked out.
func (c *controller) shut(ctx context.Context, budget *policyv1.PodDisruptionBudget, cause error) error {
	_, err := c.writeStatus(ctx, budget, closed(budget, cause))
	return errors.Join(cause, err)
}

// writeStatus ends in a conflict if the server has granted an eviction that the cache does not show.
func (c *controller) writeStatus(ctx context.Context, budget *policyv1.PodDisruptionBudget, status policyv1.PodDisruptionBudgetStatus) (changed bool, err error) {
	if equality.Semantic.DeepEqual(budget.Status, status) {
		return false, nil
	}
	next := budget.DeepCopy()
	next.Status = status
	return workload.WriteStatus(ctx, c.loop, c.loop.Client.PolicyV1().PodDisruptionBudgets(budget.Namespace), next)
}

// announce records what is news with a status.
func (c *controller) announce(budget *policyv1.PodDisruptionBudget, pods []*v1.Pod, v verdict) {
	if len(pods) == 0 {
		c.loop.Events.Event(budget, v1.EventTypeNormal, "NoPods", "No pod matches spec.selector")
	}
	for _, pod := range v.notDeleted {
		c.loop.Events.Eventf(pod, v1.EventTypeWarning, "NotDeleted",
			"PodDisruptionBudget %s allowed this pod's eviction, but it was not deleted within %s", budget.Name, evictionTimeout)
	}
}

// remind warns of mistakes that last.
func (c *controller) remind(budget *policyv1.PodDisruptionBudget, pods []*v1.Pod, unmanaged *v1.Pod) {
	if unmanaged != nil {
		c.reminders.Record(budget, "unmanaged", reminder.Notice{Type: v1.EventTypeWarning, Reason: "UnmanagedPods", Message: fmt.Sprintf(
			"Pod %s has no controller, so it is not among the expected pods: for such pods, use a whole number in spec.minAvailable", unmanaged.Name)})
	}
	warned := 0
	for _, pod := range pods {
		if names := c.coverage.selecting(pod.Namespace, pod.Labels); len(names) > 1 {
			c.reminders.Record(pod, "budgets", reminder.Notice{Type: v1.EventTypeWarning, Reason: "MultiplePodDisruptionBudgets", Message: fmt.Sprintf(
				"The PodDisruptionBudgets %s and %s both select this pod, so the server will not evict it: narrow a spec.selector", names[0].Name, names[1].Name)})
			if warned++; warned == maxOverlapWarnings {
				return
			}
		}
	}
}
