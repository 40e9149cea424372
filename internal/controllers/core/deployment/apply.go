package deployment

import (
	"context"
	"errors"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/internal/workload"
)

// apply makes the plan's changes in order. Each may rest on those before it, so it
// stops at the first that does not come out as planned.
func (c *controller) apply(ctx context.Context, d *appsv1.Deployment, sets []*appsv1.ReplicaSet, p plan) (outcome, error) {
	done := outcome{sets: slices.Clone(sets), current: p.current, collided: p.collided}
	for _, step := range p.changes {
		if step.before == nil {
			stored, err := c.create(ctx, d, step.after, &done)
			if err != nil {
				return done, err
			}
			if stored.Name != step.after.Name || size(stored) != size(step.after) || !sameTemplate(d, stored) || !labelledFor(d, stored) {
				return done, manager.Wait(0, "admission changed the new ReplicaSet")
			}
		} else if err := c.change(ctx, d, step, &done); err != nil {
			return done, err
		}
	}
	if p.blocked != nil {
		done.createErr = p.blocked
		return done, manager.Stuck(manager.Warn(d, reasonCreateError, p.blocked))
	}
	for _, set := range p.expired {
		if err := c.sets.Delete(ctx, set); err != nil {
			return done, manager.Warn(d, "FailedDelete", err)
		}
	}
	return done, nil
}

func (c *controller) create(ctx context.Context, d *appsv1.Deployment, set *appsv1.ReplicaSet, done *outcome) (*appsv1.ReplicaSet, error) {
	client := c.loop.Client.AppsV1().ReplicaSets(d.Namespace)
	stored, err := client.Create(ctx, set, metav1.CreateOptions{})
	switch {
	case workload.NamespaceGone(err):
		return nil, workload.AwaitNamespace()
	case apierrors.IsAlreadyExists(err):
		// It is either ours, from a create that got no answer, or a collision. A sync that sees it can tell.
		namesake, err := client.Get(ctx, set.Name, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("reading ReplicaSet %s: %w", set.Name, err)
		}
		c.loop.Wrote(ctx, namesake)
		return nil, manager.Wait(0, "the cache does not show ReplicaSet "+set.Name+" yet")
	case err != nil:
		done.createErr = &createError{name: set.Name, cause: err}
		return nil, manager.Warn(d, reasonCreateError, done.createErr)
	}
	c.loop.Wrote(ctx, stored)
	c.reportScaling(d, stored, 0)
	if stored.Name != set.Name {
		// No name would ever be found taken, and that is what limits spoilt ReplicaSets.
		c.memo(d).renamed = append(c.memo(d).renamed, set.Name)
	}
	done.sets, done.current, done.created = append(done.sets, stored), stored.Name, true
	return stored, nil
}

func (c *controller) change(ctx context.Context, d *appsv1.Deployment, step change, done *outcome) error {
	i := slices.IndexFunc(done.sets, named(step.before.Name))
	// An earlier step may have written this ReplicaSet too.
	before, after := *step.before, *step.after
	before.ResourceVersion, after.ResourceVersion = done.sets[i].ResourceVersion, done.sets[i].ResourceVersion
	after.Generation = before.Generation
	stored, err := patch.Locked(ctx, c.loop.Client.AppsV1().ReplicaSets(d.Namespace), &before, &after)
	if live.Gone(err) {
		return manager.Wait(cacheRecheck, "the cache still shows ReplicaSet "+before.Name)
	} else if err != nil {
		return manager.Warn(d, "ReplicaSetUpdateError", fmt.Errorf("updating ReplicaSet %s: %w", before.Name, err))
	}
	c.loop.Wrote(ctx, stored)
	c.reportScaling(d, stored, size(&before))
	done.sets[i] = stored
	if size(stored) != size(&after) {
		return manager.Warn(d, "ReplicaSetUpdateError", fmt.Errorf(
			"admission changed spec.replicas of ReplicaSet %s from %d to %d: correct the mutating webhook or policy", stored.Name, size(&after), size(stored)))
	}
	done.resized = done.resized || size(stored) != size(&before)
	if before.Annotations[sourceAnnotation] != after.Annotations[sourceAnnotation] {
		c.loop.Events.Eventf(d, v1.EventTypeWarning, "TemplateAltered",
			"Admission changed the template of replica set %s, which is used as it is: apply the mutating webhook or policy to Deployments or Pods instead", stored.Name)
	}
	return nil
}

// createError is worded as the stock manager's condition is.
type createError struct {
	name  string
	cause error
}

func (e *createError) Error() string {
	return fmt.Sprintf("Failed to create new replica set %q: %v", e.name, e.cause)
}

func (e *createError) Unwrap() error { return e.cause }

var errNamesTaken = errors.New("the last ReplicaSets made from this template no longer match it: " +
	"correct whatever alters them, such as a mutating webhook, and then restart the rollout")
