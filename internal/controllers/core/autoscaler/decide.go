package autoscaler

import (
	"fmt"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
)

// situation is all that one decision rests on, but for the history.
type situation struct {
	tuning
	now  time.Time
	spec *autoscalingv2.HorizontalPodAutoscalerSpec
	// current and existing are the replicas in the spec and the status of the target's scale.
	current, existing int32
	// unreported is set until the autoscaler has a status.
	unreported bool

	// The rest is observed only if needsMetrics. Unselectable stands in for the other two.
	unselectable *problem
	pods         []*v1.Pod
	readings     []reading
}

// problem is a failure, with the reason of its Warning.
type problem struct {
	reason string
	err    error
}

// plan is what to do with the target, and what to report.
type plan struct {
	replicas int32
	why      string
	// undecided is set if replicas is the current count only for want of a better.
	undecided bool
	// recommended is what the metrics ask for, if they were heard.
	recommended *int32

	proposals  []proposal
	metrics    []autoscalingv2.MetricStatus
	conditions []condition
	problems   []problem
}

func (s *situation) minReplicas() int32 {
	if s.spec.MinReplicas == nil {
		return 1
	}
	return *s.spec.MinReplicas
}

// suspended is how a user turns autoscaling off without changing the autoscaler.
func (s *situation) suspended() bool { return s.current == 0 && s.minReplicas() > 0 }

func (s *situation) needsMetrics() bool {
	return s.minReplicas() <= s.current && s.current <= s.spec.MaxReplicas
}

func (s *situation) decide(h *history) plan {
	p := plan{replicas: s.current, conditions: []condition{standard(reasonGotScale)}}
	switch {
	case s.suspended():
		p.conditions = append(p.conditions, standard(reasonDisabled))
	case s.current > s.spec.MaxReplicas:
		p.replicas, p.why = s.spec.MaxReplicas, "the count was above spec.maxReplicas"
	case s.current < s.minReplicas():
		p.replicas, p.why = s.minReplicas(), "the count was below spec.minReplicas"
	case s.unselectable != nil:
		p.problems = []problem{*s.unselectable}
		p.giveUp()
	default:
		s.followMetrics(&p, h)
	}
	return p
}

func (s *situation) followMetrics(p *plan, h *history) {
	// A metric that fails keeps its place, since kubectl pairs the two lists by position.
	p.metrics = make([]autoscalingv2.MetricStatus, len(s.spec.Metrics))
	var leader source
	recommended := int32(-1)
	for i, metric := range s.spec.Metrics {
		src := sourceOf(metric)
		proposed := s.propose(src, s.readings[i])
		p.proposals = append(p.proposals, proposed)
		if proposed.err != nil {
			p.problems = append(p.problems, problem{src.failureReason(), fmt.Errorf("spec.metrics[%d], %s: %w", i, src, proposed.err)})
			continue
		}
		p.metrics[i] = src.status(proposed.value)
		if proposed.replicas > recommended {
			leader, recommended = src, proposed.replicas
		}
	}
	if len(s.spec.Metrics) == 0 {
		p.problems = []problem{{source{}.failureReason(), fmt.Errorf("%w: add an entry to spec.metrics", errSpec)}}
	}
	// A metric that failed may be the one that needs the pods.
	if len(p.problems) > 0 && recommended < s.current {
		p.giveUp()
		return
	}

	next := s.stepTowards(recommended, h)
	p.replicas, p.recommended = next.replicas, &recommended
	switch {
	case next.replicas < s.current:
		p.why = "every metric allows fewer"
	case next.replicas > recommended:
		p.why = "an earlier recommendation asked for more"
	default:
		p.why = fmt.Sprintf("%s asked for %d", leader, recommended)
	}
	p.conditions = append(p.conditions, following(leader), standard(next.stabilized), standard(next.limited))
}

// giveUp blames the first of the plan's problems.
func (p *plan) giveUp() {
	cause := p.problems[0]
	p.undecided = true
	p.conditions = append(p.conditions, failing(autoscalingv2.ScalingActive, cause))
	p.problems = append(p.problems, problem{reasonNoCount, fmt.Errorf("the replica count is left as it is, because of %s", cause.reason)})
}

// abandon is for a change that could not be made.
func (p *plan) abandon(current int32, cause error) {
	cause = fmt.Errorf("scaling to %d, as %s: %w", p.replicas, p.why, cause)
	p.replicas, p.undecided = current, true
	p.conditions = append(p.conditions, failing(autoscalingv2.AbleToScale, problem{reasonNotRescaled, cause}))
	p.problems = append(p.problems, problem{reasonRescaleFailed, cause})
}
