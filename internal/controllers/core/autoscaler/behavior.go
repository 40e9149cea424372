package autoscaler

import (
	"cmp"
	"math"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
)

// step is how far the count may go now towards a recommendation, and what held it back.
type step struct {
	replicas int32
	// stabilized and limited are the reasons of the conditions AbleToScale and ScalingLimited.
	stabilized, limited string
}

func (s *situation) stepTowards(recommended int32, h *history) step {
	known := s.stepAfter(recommended, h.recommendations, h)
	// The count that was found is blamed only where it makes a difference, so that
	// a restart leaves alone the status of an autoscaler that rests at a bound.
	if cautious := s.stepAfter(recommended, append(slices.Clip(h.recommendations), h.found), h); cautious.replicas != known.replicas {
		return cautious
	}
	return known
}

func (s *situation) stepAfter(recommended int32, earlier []entry, h *history) step {
	next := step{replicas: s.stabilize(recommended, earlier), stabilized: reasonReady, limited: reasonWithinRange}
	switch {
	case next.replicas > recommended:
		next.stabilized = reasonDownStabilized
	case next.replicas < recommended:
		next.stabilized = reasonUpStabilized
	}
	switch floor, ceiling := s.floor(h), s.ceiling(h); {
	case next.replicas > ceiling && ceiling < s.spec.MaxReplicas:
		next.replicas, next.limited = ceiling, reasonUpLimit
	case next.replicas > s.spec.MaxReplicas:
		next.replicas, next.limited = s.spec.MaxReplicas, reasonTooMany
	case next.replicas < floor && floor > s.minReplicas():
		next.replicas, next.limited = floor, reasonDownLimit
	case next.replicas < s.minReplicas():
		next.replicas, next.limited = s.minReplicas(), reasonTooFew
	}
	return next
}

func (s *situation) windows() (up, down time.Duration) {
	window := func(rules *autoscalingv2.HPAScalingRules, otherwise time.Duration) time.Duration {
		if rules == nil || rules.StabilizationWindowSeconds == nil {
			return otherwise
		}
		return time.Duration(*rules.StabilizationWindowSeconds) * time.Second
	}
	behavior := cmp.Or(s.spec.Behavior, &autoscalingv2.HorizontalPodAutoscalerBehavior{})
	return window(behavior.ScaleUp, 0), window(behavior.ScaleDown, s.downscaleWindow)
}

// stabilize moves the count only as far as every recommendation in that direction's window agrees.
func (s *situation) stabilize(recommended int32, earlier []entry) int32 {
	up, down := s.windows()
	lowest, highest := recommended, recommended
	for _, e := range earlier {
		if s.now.Sub(e.at) < up {
			lowest = min(lowest, e.replicas)
		}
		if s.now.Sub(e.at) < down {
			highest = max(highest, e.replicas)
		}
	}
	if s.spec.Behavior == nil {
		// Here a peak is still pursued after it has passed.
		return highest
	}
	return min(max(s.current, lowest), highest)
}

// ceiling is the highest count that the rate of scaling allows now.
func (s *situation) ceiling(h *history) int32 {
	if s.spec.Behavior == nil {
		return max(count(2*float64(s.current)), 4)
	}
	return count(float64(s.current) + allowance(s.spec.Behavior.ScaleUp, func(p autoscalingv2.HPAScalingPolicy) float64 {
		added := h.netChange(s.periodStart(p))
		return budget(p, float64(s.current)-added) - added
	}))
}

// floor is the lowest.
func (s *situation) floor(h *history) int32 {
	if s.spec.Behavior == nil {
		return 0
	}
	return count(float64(s.current) - allowance(s.spec.Behavior.ScaleDown, func(p autoscalingv2.HPAScalingPolicy) float64 {
		// Pods are not removed on the guess that an earlier manager removed none, nor
		// before there is a status from which a later one could tell that this one did.
		if s.unreported || h.unknownChange.After(s.periodStart(p)) {
			return 0
		}
		added := h.netChange(s.periodStart(p))
		return budget(p, float64(s.current)-added) + added
	}))
}

func (s *situation) periodStart(p autoscalingv2.HPAScalingPolicy) time.Time {
	return s.now.Add(-time.Duration(p.PeriodSeconds) * time.Second)
}

// budget is how many replicas a policy lets come or go in a period that began with so many.
func budget(p autoscalingv2.HPAScalingPolicy, atStart float64) float64 {
	if p.Type == autoscalingv2.PercentScalingPolicy {
		return math.Ceil(max(atStart, 0) * float64(p.Value) / 100)
	}
	return float64(p.Value)
}

// allowance picks among what the policies have left. The API server fills in the
// policies of any behavior, so that one with none is only a guard here.
func allowance(rules *autoscalingv2.HPAScalingRules, left func(autoscalingv2.HPAScalingPolicy) float64) float64 {
	switch {
	case rules != nil && rules.SelectPolicy != nil && *rules.SelectPolicy == autoscalingv2.DisabledPolicySelect:
		return 0
	case rules == nil || len(rules.Policies) == 0:
		return math.MaxInt32
	}
	amounts := make([]float64, len(rules.Policies))
	for i, policy := range rules.Policies {
		amounts[i] = max(left(policy), 0)
	}
	if rules.SelectPolicy != nil && *rules.SelectPolicy == autoscalingv2.MinChangePolicySelect {
		return slices.Min(amounts)
	}
	return slices.Max(amounts)
}
