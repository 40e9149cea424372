package autoscaler

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/tropopause/tropopause/internal/workload"
)

// errSpec marks a failure that lies in the autoscaler itself.
var errSpec = errors.New("the spec is invalid")

// proposal is the replica count that one metric asks for, and the value behind it.
type proposal struct {
	replicas int32
	value    autoscalingv2.MetricValueStatus
	err      error
}

func (s *situation) propose(src source, r reading) proposal {
	switch target := src.target; {
	case src.kind == "":
		return proposal{err: fmt.Errorf("%w: use the type Resource, ContainerResource, Pods, Object or External", errSpec)}
	case r.err != nil:
		return proposal{err: r.err}
	case src.kind == autoscalingv2.ObjectMetricSourceType && target.Type == autoscalingv2.ValueMetricType,
		src.kind == autoscalingv2.ExternalMetricSourceType && target.AverageValue == nil:
		return s.forTotal(r.total, target.Value)
	case src.kind == autoscalingv2.ObjectMetricSourceType, src.kind == autoscalingv2.ExternalMetricSourceType:
		return s.forSharedTotal(r.total, target.AverageValue)
	case src.kind == autoscalingv2.PodsMetricSourceType, target.AverageValue != nil:
		return s.forAverage(src, r.samples)
	}
	return s.forUtilization(src, r.samples)
}

func goalOf(field string, target *resource.Quantity) (float64, error) {
	if target == nil || target.Sign() <= 0 {
		return 0, fmt.Errorf("%w: set target.%s to more than 0", errSpec, field)
	}
	goal, err := milli(*target)
	if err != nil {
		return 0, fmt.Errorf("%w: target.%s: %w", errSpec, field, err)
	}
	return goal, nil
}

// forTotal takes the value to fall in proportion as ready pods are added.
func (s *situation) forTotal(total float64, target *resource.Quantity) proposal {
	goal, err := goalOf("value", target)
	p := proposal{replicas: s.current, value: autoscalingv2.MetricValueStatus{Value: quantity(total)}, err: err}
	switch {
	case err != nil:
	case s.current == 0:
		p.replicas = count(total / goal)
	case s.tolerates(total / goal):
	case len(s.pods) == 0:
		p.err = errNoPods
	default:
		var ready float64
		for _, pod := range s.pods {
			if pod.Status.Phase == v1.PodRunning && workload.Ready(pod) {
				ready++
			}
		}
		p.replicas = count(total * ready / goal)
		if total > goal {
			// Pods that an overload has made unready are no reason to have fewer.
			p.replicas = max(p.replicas, s.current)
		}
	}
	return p
}

// forSharedTotal divides the value among the replicas that exist.
func (s *situation) forSharedTotal(total float64, target *resource.Quantity) proposal {
	goal, err := goalOf("averageValue", target)
	if err != nil {
		return proposal{err: err}
	}
	sharers := float64(max(s.existing, 1))
	p := proposal{replicas: count(total / goal), value: autoscalingv2.MetricValueStatus{AverageValue: quantity(math.Ceil(total / sharers))}}
	if s.existing > 0 && s.tolerates(total/(goal*sharers)) {
		p.replicas = s.existing
	}
	return p
}

func average(t tally) float64 { return math.Trunc(t.used / t.pods) }

func percentage(t tally) float64 { return math.Trunc(t.used * 100 / t.requested) }

func (s *situation) forAverage(src source, samples map[string]sample) proposal {
	goal, err := goalOf("averageValue", src.target.AverageValue)
	if err != nil {
		return proposal{err: err}
	}
	pods, err := s.survey(src, samples, false)
	if err != nil {
		return proposal{err: err}
	}
	return proposal{
		replicas: s.forPods(pods, average, goal, goal*pods.silent.pods),
		value:    autoscalingv2.MetricValueStatus{AverageValue: quantity(average(pods.measured))},
	}
}

func (s *situation) forUtilization(src source, samples map[string]sample) proposal {
	if src.target.AverageUtilization == nil || *src.target.AverageUtilization < 1 {
		return proposal{err: fmt.Errorf("%w: set target.averageUtilization or target.averageValue to more than 0", errSpec)}
	}
	goal := float64(*src.target.AverageUtilization)
	pods, err := s.survey(src, samples, true)
	if err != nil {
		return proposal{err: err}
	}
	if pods.measured.requested <= 0 {
		return proposal{err: fmt.Errorf("the pods request 0 %s: raise the request, or use an averageValue as the target", src.resource)}
	}
	return proposal{
		replicas: s.forPods(pods, percentage, goal, pods.silent.requested*max(goal, 100)/100),
		value: autoscalingv2.MetricValueStatus{
			AverageValue: quantity(average(pods.measured)), AverageUtilization: new(count(percentage(pods.measured))),
		},
	}
}

// forPods assumes of the pods that have no usable value whatever speaks against a change:
// that they are idle if the rest are busy, and that the silent use silentUse if the rest are idle.
func (s *situation) forPods(pods survey, level func(tally) float64, goal, silentUse float64) int32 {
	direction, assumed := cmp.Compare(level(pods.measured), goal), pods.measured
	switch {
	case direction > 0:
		assumed = assumed.plus(pods.silent).plus(pods.starting)
	case direction < 0:
		assumed = assumed.plus(pods.silent).plus(tally{used: silentUse})
	}
	if s.tolerates(level(assumed)/goal) || cmp.Compare(level(assumed), goal) != direction {
		return s.current
	}
	replicas := count(level(assumed) * assumed.pods / goal)
	// With more or fewer pods than replicas, an assumption could turn the change around.
	if assumed.pods > pods.measured.pods && cmp.Compare(replicas, s.current) != direction {
		return s.current
	}
	return replicas
}

// tolerates takes a metric's value over its target.
func (s *situation) tolerates(ratio float64) bool {
	tolerance := func(rules *autoscalingv2.HPAScalingRules) float64 {
		if rules == nil || rules.Tolerance == nil {
			return s.tolerance
		}
		return rules.Tolerance.AsApproximateFloat64()
	}
	behavior := cmp.Or(s.spec.Behavior, &autoscalingv2.HorizontalPodAutoscalerBehavior{})
	return 1-tolerance(behavior.ScaleDown) <= ratio && ratio <= 1+tolerance(behavior.ScaleUp)
}
