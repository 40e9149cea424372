package autoscaler

import (
	"fmt"
	"slices"
	"strings"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The reasons of conditions and events are the stock loop's, which alerts match on.
const (
	reasonGotScale       = "SucceededGetScale"
	reasonNoScale        = "FailedGetScale"
	reasonReady          = "ReadyForNewScale"
	reasonUpStabilized   = "ScaleUpStabilized"
	reasonDownStabilized = "ScaleDownStabilized"
	reasonRescaled       = "SucceededRescale"
	reasonNotRescaled    = "FailedUpdateScale"

	reasonValidMetric     = "ValidMetricFound"
	reasonDisabled        = "ScalingDisabled"
	reasonInvalidSelector = "InvalidSelector"
	reasonAmbiguous       = "AmbiguousSelector"

	reasonWithinRange = "DesiredWithinRange"
	reasonUpLimit     = "ScaleUpLimit"
	reasonDownLimit   = "ScaleDownLimit"
	reasonTooMany     = "TooManyReplicas"
	reasonTooFew      = "TooFewReplicas"

	// These are only of events.
	reasonSelectorRequired = "SelectorRequired"
	reasonNoCount          = "FailedComputeMetricsReplicas"
	reasonRescaleDone      = "SuccessfulRescale"
	reasonRescaleFailed    = "FailedRescale"
	reasonStatusFailed     = "FailedUpdateStatus"
)

// maxMessage keeps an adapter's error from swelling the status.
const maxMessage = 1024

type condition = autoscalingv2.HorizontalPodAutoscalerCondition

// standard returns the condition of a reason whose message never varies.
func standard(reason string) condition {
	c := condition{Type: autoscalingv2.AbleToScale, Status: v1.ConditionTrue, Reason: reason}
	switch reason {
	case reasonGotScale:
		c.Message = "The target's scale can be read."
	case reasonReady:
		c.Message = "No earlier recommendation holds the count back."
	case reasonUpStabilized:
		c.Message = "A lower recommendation is still within the scale-up window."
	case reasonDownStabilized:
		c.Message = "A higher recommendation is still within the scale-down window."
	case reasonDisabled:
		c.Type, c.Status, c.Message = autoscalingv2.ScalingActive, v1.ConditionFalse, "The target has 0 replicas. Give it some to resume autoscaling."
	case reasonWithinRange:
		c.Type, c.Status, c.Message = autoscalingv2.ScalingLimited, v1.ConditionFalse, "No bound or rate limit applies."
	case reasonUpLimit:
		c.Type, c.Message = autoscalingv2.ScalingLimited, "The count may not rise further just now."
	case reasonDownLimit:
		c.Type, c.Message = autoscalingv2.ScalingLimited, "The count may not fall further just now."
	case reasonTooMany:
		c.Type, c.Message = autoscalingv2.ScalingLimited, "The metrics ask for more than spec.maxReplicas."
	case reasonTooFew:
		c.Type, c.Message = autoscalingv2.ScalingLimited, "The metrics ask for fewer than spec.minReplicas."
	}
	return c
}

func following(leader source) condition {
	return condition{Type: autoscalingv2.ScalingActive, Status: v1.ConditionTrue, Reason: reasonValidMetric, Message: fmt.Sprintf("The count follows %s.", leader)}
}

func rescaled(replicas int32) condition {
	return condition{Type: autoscalingv2.AbleToScale, Status: v1.ConditionTrue, Reason: reasonRescaled, Message: fmt.Sprintf("The target was scaled to %d.", replicas)}
}

func failing(kind autoscalingv2.HorizontalPodAutoscalerConditionType, cause problem) condition {
	c := condition{Type: kind, Status: v1.ConditionFalse, Reason: cause.reason, Message: cause.err.Error()}
	if c.Reason == reasonSelectorRequired {
		c.Reason = reasonInvalidSelector
	}
	c.Message = strings.ToValidUTF8(c.Message[:min(len(c.Message), maxMessage)], "")
	return c
}

// withConditions takes the last of each type, and keeps those of other types.
func withConditions(old []condition, now time.Time, changes ...condition) []condition {
	merged := slices.Clone(old)
	for _, c := range changes {
		sameType := func(other condition) bool { return other.Type == c.Type }
		c.LastTransitionTime = metav1.NewTime(now).Rfc3339Copy()
		if i := slices.IndexFunc(old, sameType); i >= 0 && old[i].Status == c.Status {
			c.LastTransitionTime = old[i].LastTransitionTime
		}
		if i := slices.IndexFunc(merged, sameType); i >= 0 {
			merged[i] = c
		} else {
			merged = append(merged, c)
		}
	}
	return merged
}

// statusAfter reports a plan that has been carried out, as far as it could be.
func (s *situation) statusAfter(old autoscalingv2.HorizontalPodAutoscalerStatus, p plan, h *history) autoscalingv2.HorizontalPodAutoscalerStatus {
	status := old
	status.CurrentReplicas, status.CurrentMetrics = s.current, p.metrics
	status.Conditions = withConditions(old.Conditions, s.now, p.conditions...)
	if !p.undecided {
		status.DesiredReplicas = p.replicas
	}
	// From the history, the time outlasts a write of the status that fails.
	if !h.lastScaled.IsZero() {
		status.LastScaleTime = new(metav1.NewTime(h.lastScaled).Rfc3339Copy())
	}
	return status
}

// sameMeaning overlooks the wording of all but failures, so that taking over from
// another manager is no cause for a write.
func sameMeaning(a, b autoscalingv2.HorizontalPodAutoscalerStatus) bool {
	for _, status := range []*autoscalingv2.HorizontalPodAutoscalerStatus{&a, &b} {
		status.Conditions = slices.Clone(status.Conditions)
		for i := range status.Conditions {
			c := &status.Conditions[i]
			c.ObservedGeneration = nil
			if c.Status == v1.ConditionTrue || c.Reason == reasonWithinRange || c.Reason == reasonDisabled {
				c.Message = ""
			}
		}
	}
	return equality.Semantic.DeepEqual(a, b)
}
