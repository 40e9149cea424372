package autoscaler

import (
	"fmt"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// source is one entry of spec.metrics, whichever of the five types it has.
type source struct {
	// kind is empty for a type that this loop does not know.
	kind   autoscalingv2.MetricSourceType
	target autoscalingv2.MetricTarget

	resource  v1.ResourceName
	container string
	metric    autoscalingv2.MetricIdentifier
	object    autoscalingv2.CrossVersionObjectReference
}

func sourceOf(m autoscalingv2.MetricSpec) source {
	switch {
	case m.Type == autoscalingv2.ResourceMetricSourceType && m.Resource != nil:
		return source{kind: m.Type, target: m.Resource.Target, resource: m.Resource.Name}
	case m.Type == autoscalingv2.ContainerResourceMetricSourceType && m.ContainerResource != nil:
		return source{kind: m.Type, target: m.ContainerResource.Target, resource: m.ContainerResource.Name, container: m.ContainerResource.Container}
	case m.Type == autoscalingv2.PodsMetricSourceType && m.Pods != nil:
		return source{kind: m.Type, target: m.Pods.Target, metric: m.Pods.Metric}
	case m.Type == autoscalingv2.ObjectMetricSourceType && m.Object != nil:
		return source{kind: m.Type, target: m.Object.Target, metric: m.Object.Metric, object: m.Object.DescribedObject}
	case m.Type == autoscalingv2.ExternalMetricSourceType && m.External != nil:
		return source{kind: m.Type, target: m.External.Target, metric: m.External.Metric}
	}
	return source{}
}

// String names the metric in conditions and events.
func (s source) String() string {
	switch s.kind {
	case autoscalingv2.ResourceMetricSourceType:
		return fmt.Sprintf("the pods' %s", s.resource)
	case autoscalingv2.ContainerResourceMetricSourceType:
		return fmt.Sprintf("the %s of container %s", s.resource, s.container)
	case autoscalingv2.PodsMetricSourceType:
		return "the pods' metric " + s.metric.Name
	case autoscalingv2.ObjectMetricSourceType:
		return fmt.Sprintf("the metric %s of %s %s", s.metric.Name, s.object.Kind, s.object.Name)
	case autoscalingv2.ExternalMetricSourceType:
		return "the external metric " + s.metric.Name
	}
	return "a metric of an unknown type"
}

// failureReason is that of the event and the condition when the metric gives no count.
func (s source) failureReason() string {
	if s.kind == "" {
		return "InvalidMetricSourceType"
	}
	return "FailedGet" + string(s.kind) + "Metric"
}

func (s source) status(current autoscalingv2.MetricValueStatus) autoscalingv2.MetricStatus {
	if s.resource == v1.ResourceMemory && current.AverageValue != nil {
		current.AverageValue = resource.NewMilliQuantity(current.AverageValue.MilliValue(), resource.BinarySI)
	}
	status := autoscalingv2.MetricStatus{Type: s.kind}
	switch s.kind {
	case autoscalingv2.ResourceMetricSourceType:
		status.Resource = &autoscalingv2.ResourceMetricStatus{Name: s.resource, Current: current}
	case autoscalingv2.ContainerResourceMetricSourceType:
		status.ContainerResource = &autoscalingv2.ContainerResourceMetricStatus{Name: s.resource, Container: s.container, Current: current}
	case autoscalingv2.PodsMetricSourceType:
		status.Pods = &autoscalingv2.PodsMetricStatus{Metric: s.metric, Current: current}
	case autoscalingv2.ObjectMetricSourceType:
		status.Object = &autoscalingv2.ObjectMetricStatus{Metric: s.metric, DescribedObject: s.object, Current: current}
	case autoscalingv2.ExternalMetricSourceType:
		status.External = &autoscalingv2.ExternalMetricStatus{Metric: s.metric, Current: current}
	}
	return status
}
