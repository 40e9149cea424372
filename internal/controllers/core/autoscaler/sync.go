package autoscaler

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/phrase"
)

// errOutdated means that the autoscaler has changed or gone, which its watch will show.
var errOutdated = errors.New("the cached autoscaler is out of date")

func (c *controller) sync(ctx context.Context, key cache.ObjectName) error {
	a, _ := c.autoscalers.HorizontalPodAutoscalers(key.Namespace).Get(key.Name) // It fails only for one that is gone.
	if a == nil {
		c.census.forget(key)
		c.histories.Delete(key)
		return nil
	}
	// After an error the worker brings the key back, behind the autoscalers that work. So
	// those that wait for an adapter that hangs never have every worker.
	if err := c.autoscale(ctx, a); err != nil {
		return err
	}
	c.worker.AddAfter(key, c.period)
	return nil
}

func (c *controller) autoscale(ctx context.Context, a *autoscaler) error {
	began := time.Now()
	t, err := c.targets.get(ctx, a)
	if err != nil {
		err = c.reportNoTarget(ctx, a, err)
		observeSync(0, err, time.Since(began))
		return err
	}

	s := &situation{
		tuning: c.tuning, spec: &a.Spec, unreported: len(a.Status.Conditions) == 0,
		current: replicasIn(t.scale, "spec"), existing: replicasIn(t.scale, "status"),
	}
	selector, err := c.observe(ctx, a, t, s)
	if err != nil {
		return err
	}
	s.now = time.Now()
	h := c.historyOf(a, s)
	p := c.plan(ctx, a, s, selector, h)
	if p.replicas != s.current {
		switch err := c.rescale(ctx, a, t, s, &p, h); {
		case errors.Is(err, errOutdated):
			return manager.Wait(c.period, err.Error())
		case apierrors.IsConflict(err):
			return err
		case err != nil:
			p.abandon(s.current, err)
		}
	}
	if p.recommended != nil {
		h.recommend(entry{s.now, *p.recommended}, max(s.windows()))
	}

	for _, trouble := range p.problems {
		err = errors.Join(err, manager.Warn(a, trouble.reason, trouble.err))
	}
	err = errors.Join(err, c.writeStatus(ctx, a, s.statusAfter(a.Status, p, h)))
	observeProposals(s, p.proposals)
	observeSync(p.replicas-s.current, err, time.Since(began))
	return err
}

func (c *controller) reportNoTarget(ctx context.Context, a *autoscaler, cause error) error {
	// Through an outage, the autoscaler keeps its claim to the pods.
	absent := live.Gone(cause) || errors.Is(cause, errUnserved) || errors.Is(cause, errSpec)
	if key := cache.MetaObjectToName(a); absent || !c.census.knows(key) {
		c.census.claim(key, nil)
	}
	status := a.Status
	status.Conditions = withConditions(status.Conditions, time.Now(), failing(autoscalingv2.AbleToScale, problem{reasonNoScale, cause}))
	return errors.Join(manager.Warn(a, reasonNoScale, cause), c.writeStatus(ctx, a, status))
}

// observe adds the pods and the metrics to the situation, if the decision needs them.
func (c *controller) observe(ctx context.Context, a *autoscaler, t *target, s *situation) (selector labels.Selector, _ error) {
	key := cache.MetaObjectToName(a)
	if !s.suspended() {
		selector, s.unselectable = t.selector()
	}
	c.census.claim(key, selector)
	if !s.needsMetrics() || s.unselectable != nil {
		return selector, nil
	}
	// Judged before the rivals are looked up, as one may be claiming its pods just now.
	unsure := c.mayHaveUnseenRival(a)
	pods, rivals := c.census.selected(key)
	switch {
	case len(rivals) > 0:
		s.unselectable = &problem{reasonAmbiguous, fmt.Errorf(
			"other autoscalers (%s) select some of the pods of %s: remove one, or give their targets selectors that do not overlap", phrase.List(rivals), selector)}
	case unsure:
		return nil, manager.Wait(min(c.period, time.Second), "the other autoscalers of the namespace have yet to be looked at")
	default:
		s.pods, s.readings = byName(pods), c.meters.read(ctx, a, selector)
	}
	return selector, nil
}

// mayHaveUnseenRival keeps a restart from giving one of two rivals a turn.
func (c *controller) mayHaveUnseenRival(a *autoscaler) bool {
	if !slices.ContainsFunc(a.Status.Conditions, func(c condition) bool { return c.Reason == reasonAmbiguous }) {
		return false
	}
	others, _ := c.autoscalers.HorizontalPodAutoscalers(a.Namespace).List(labels.Everything()) // A lister's List cannot fail.
	return slices.ContainsFunc(others, func(other *autoscaler) bool { return !c.census.knows(cache.MetaObjectToName(other)) })
}

// byName makes an error name the same pod each time.
func byName(pods []*v1.Pod) []*v1.Pod {
	slices.SortFunc(pods, func(a, b *v1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods
}

func (c *controller) historyOf(a *autoscaler, s *situation) *history {
	key := cache.MetaObjectToName(a)
	stored, _ := c.histories.Load(key)
	h, _ := stored.(*history)
	if h == nil || h.uid != a.UID || h.target != a.Spec.ScaleTargetRef {
		h = newHistory(a, s.current, s.now)
		c.histories.Store(key, h)
	}
	h.confirm(s.current)
	return h
}

// plan decides again with pods from the API server before it lowers a count for the
// metrics' sake, since pods that the cache lacks or has as unready would pass for a lighter load.
func (c *controller) plan(ctx context.Context, a *autoscaler, s *situation, selector labels.Selector, h *history) plan {
	p := s.decide(h)
	if p.recommended == nil || p.replicas >= s.current {
		return p
	}
	live, err := c.loop.Client.CoreV1().Pods(a.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		p.abandon(s.current, fmt.Errorf("listing the pods: %w", err))
		return p
	}
	s.pods = make([]*v1.Pod, len(live.Items))
	for i := range live.Items {
		s.pods[i] = &live.Items[i]
	}
	return s.decide(h)
}

func (c *controller) rescale(ctx context.Context, a *autoscaler, t *target, s *situation, p *plan, h *history) error {
	current, err := c.loop.Client.AutoscalingV2().HorizontalPodAutoscalers(a.Namespace).Get(ctx, a.Name, metav1.GetOptions{})
	switch {
	case live.Gone(err), err == nil && !sameSpec(current, a):
		return errOutdated
	case err != nil:
		return err
	}
	err = t.resize(ctx, p.replicas)
	change := resize{at: time.Now(), from: s.current, to: p.replicas}
	if err != nil {
		if !apierrors.IsConflict(err) {
			h.unconfirmed = &change
		}
		return err
	}
	h.resized(change)
	p.conditions = append(p.conditions, rescaled(p.replicas))
	c.loop.Events.Eventf(a, v1.EventTypeNormal, reasonRescaleDone, "New size: %d; reason: %s", p.replicas, p.why)
	klog.FromContext(ctx).Info("Scaled the target", "from", change.from, "to", change.to, "reason", p.why)
	return nil
}

func (c *controller) writeStatus(ctx context.Context, a *autoscaler, status autoscalingv2.HorizontalPodAutoscalerStatus) error {
	if sameMeaning(a.Status, status) {
		return nil
	}
	updated := a.DeepCopy()
	updated.Status = status
	// The stock role allows no patch.
	written, err := c.loop.Client.AutoscalingV2().HorizontalPodAutoscalers(a.Namespace).UpdateStatus(ctx, updated, metav1.UpdateOptions{})
	switch {
	case apierrors.IsConflict(err), live.Gone(err):
		// The next period will do. A retry at once could scale twice on one measurement.
		return nil
	case err != nil:
		return manager.Warn(a, reasonStatusFailed, fmt.Errorf("writing the status: %w", err))
	}
	c.loop.Wrote(ctx, written)
	return nil
}
