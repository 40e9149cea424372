package statefulset

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
	"github.com/tropopause/tropopause/internal/reminder"
	"github.com/tropopause/tropopause/internal/workload"
)

// obstacleRecheck backs up the watch event that normally ends a wait for a name.
const obstacleRecheck = time.Minute

// obstacle says what keeps a pod from a vacant ordinal, as a sync's result. It is nil if nothing does.
func (c *controller) obstacle(set *appsv1.StatefulSet, ordinal int64) error {
	name := podName(set, ordinal)
	if namesake, err := c.allPods.Pods(set.Namespace).Get(name); err == nil {
		if isStranger(set, namesake) {
			return manager.Stuck(manager.Warn(set, "FailedCreate",
				fmt.Errorf("pod %s exists and is not this set's: delete it, or give it the set's labels and no other controller", name)))
		}
		return manager.Wait(obstacleRecheck, fmt.Sprintf("an earlier pod %s is still there", name))
	}
	t := tenancy{set: set, pod: &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}}}
	for _, template := range claimTemplates(set) {
		claim := c.cachedClaim(set.Namespace, claimName(template, name))
		if claim == nil {
			continue
		}
		if err := t.checkUsable(claim); err != nil && t.formerOwner(claim) != "" {
			return manager.Wait(obstacleRecheck, err.Error())
		} else if err != nil {
			return manager.Stuck(manager.Warn(set, "FailedCreate", err))
		}
	}
	return nil
}

// isStranger is true of a pod that will neither go nor be adopted unless someone acts.
func isStranger(set *appsv1.StatefulSet, pod *v1.Pod) bool {
	if pod.DeletionTimestamp != nil {
		return false
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.Kind != kind || owner.Name != set.Name
	}
	selector, err := metav1.LabelSelectorAsSelector(set.Spec.Selector)
	return err != nil || !selector.Matches(labels.Set(pod.Labels))
}

func (c *controller) create(ctx context.Context, s *survey, revisions workload.Revisions, vacancies []vacancy) ([]*v1.Pod, error) {
	templates := map[string]*v1.PodTemplateSpec{s.update: &s.set.Spec.Template}
	if slices.ContainsFunc(vacancies, func(v vacancy) bool { return v.revision != s.update }) {
		var err error
		if templates[s.current], err = revisions.OldTemplate(s.current); err != nil {
			return nil, manager.Stuck(manager.Warn(s.set, "FailedCreate", fmt.Errorf("%w: delete it, and new pods get spec.template", err)))
		}
	}
	return c.pods.CreateAll(ctx, s.set, len(vacancies), func(i int) *v1.Pod {
		pod := c.pods.New(s.set, templates[vacancies[i].revision])
		personalise(pod, s.set, vacancies[i].ordinal, vacancies[i].revision)
		return pod
	})
}

func (c *controller) delete(ctx context.Context, set *appsv1.StatefulSet, pods []*v1.Pod) error {
	if len(pods) == 0 {
		return nil
	}
	// No other pod stands in for one of these, and it may take its claims along. The cache
	// may not show that it is wanted again, or that the rollout has been stopped.
	if err := c.pods.Confirm(ctx, set); err != nil {
		return err
	}
	_, err := c.pods.DeleteAll(ctx, set, pods)
	return err
}

// restoreIdentities puts back the labels of pods that have lost their name label, or were adopted without it.
func (c *controller) restoreIdentities(ctx context.Context, s *survey) error {
	var first error
	for _, pod := range s.all {
		if !s.wants(pod) || !workload.Active(pod) || pod.Labels[appsv1.StatefulSetPodNameLabel] == pod.Name {
			continue
		}
		labelled := pod.DeepCopy()
		labelled.Labels = labels.Merge(pod.Labels, identityLabels(pod))
		written, err := patch.Merged(ctx, c.loop.Client.CoreV1().Pods(pod.Namespace), pod, labelled)
		if err == nil {
			c.loop.Wrote(ctx, written)
			c.loop.Events.Eventf(s.set, v1.EventTypeNormal, "SuccessfulUpdate", "Labelled pod: %s", pod.Name)
		} else if !live.Gone(err) {
			first = cmp.Or(first, fmt.Errorf("labelling pod %s: %w", pod.Name, err))
		}
	}
	return manager.Warn(s.set, "FailedUpdate", first)
}

// warnOfMissingVolumes reports a pod from before the set had all its claim templates. A pod's
// volumes cannot change, and the claim templates are no part of a revision.
func (c *controller) warnOfMissingVolumes(s *survey) {
	for _, template := range claimTemplates(s.set) {
		for _, pod := range s.all {
			if s.wants(pod) && workload.Active(pod) && !usesClaim(pod, template) {
				c.reminders.Record(s.set, "volumes", reminder.Notice{Type: v1.EventTypeWarning, Reason: "FailedUpdate", Message: fmt.Sprintf(
					"Pod %s has no volume for %s of spec.volumeClaimTemplates: delete the pod, and it is made again with one", pod.Name, template.Name)})
				return
			}
		}
	}
}
