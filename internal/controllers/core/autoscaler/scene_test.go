package autoscaler

import (
	"fmt"
	"strings"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const (
	cpuAt50    = `{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}`
	memoryAt50 = `{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 50m}}}`
	podsAt50   = `{type: Pods, pods: {metric: {name: m}, target: {type: AverageValue, averageValue: 50m}}}`
	valueAt50  = `{type: Object, object: {metric: {name: m}, describedObject: {kind: Service, name: s}, target: {type: Value, value: 50m}}}`
	sharedAt50 = `{type: External, external: {metric: {name: m}, target: {type: AverageValue, averageValue: 50m}}}`
)

func noon() time.Time { return time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC) }

func parse[T any](text string) (value T) {
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		panic(fmt.Sprintf("%s: %v", text, err))
	}
	return value
}

// scene has the default flags, and allows 1 to 100 replicas unless the fields of the spec say otherwise.
func scene(current int32, fields string) *situation {
	spec := parse[autoscalingv2.HorizontalPodAutoscalerSpec]("{" + fields + "}")
	if spec.MaxReplicas == 0 {
		spec.MaxReplicas = 100
	}
	return &situation{
		tuning: tuning{tolerance: 0.1, downscaleWindow: 5 * time.Minute, cpuInitialization: 5 * time.Minute, readinessDelay: 30 * time.Second},
		now:    noon(), spec: &spec, current: current, existing: current,
	}
}

// withPods takes a word for each pod, such as "80", "silent" or "pending:80". The number
// is its use, in thousandths, and it requests 100.
func (s *situation) withPods(words string) map[string]sample {
	samples := map[string]sample{}
	for i, word := range strings.Fields(words) {
		pod := &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("p", i)},
			Spec: v1.PodSpec{Containers: []v1.Container{{
				Name: "main", Resources: v1.ResourceRequirements{Requests: v1.ResourceList{v1.ResourceCPU: resource.MustParse("100m")}},
			}}},
			Status: v1.PodStatus{Phase: v1.PodRunning},
		}
		age, ready, readyFor := time.Hour, v1.ConditionTrue, time.Hour
		state, use, hasState := strings.Cut(word, ":")
		if !hasState {
			use = state
		}
		switch state {
		case "pending":
			pod.Status.Phase = v1.PodPending
		case "failed":
			pod.Status.Phase = v1.PodFailed
		case "completed":
			pod.Status.Phase = v1.PodSucceeded
		case "leaving":
			pod.DeletionTimestamp, pod.Spec.Containers[0].Resources.Requests = &metav1.Time{}, nil
		case "unbudgeted":
			pod.Spec.Containers[0].Resources.Requests = nil
		case "booting":
			age, ready, readyFor = time.Minute, v1.ConditionFalse, time.Minute
		case "justReady":
			age, readyFor = time.Minute, 10*time.Second
		case "warm":
			age, readyFor = time.Minute, 40*time.Second
		case "neverReady":
			ready = v1.ConditionFalse
		case "overloaded":
			ready, readyFor = v1.ConditionFalse, time.Minute
		}
		pod.Status.StartTime = &metav1.Time{Time: s.now.Add(-age)}
		pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: ready, LastTransitionTime: metav1.Time{Time: s.now.Add(-readyFor)}}}
		s.pods = append(s.pods, pod)
		var value float64
		if _, err := fmt.Sscan(use, &value); err == nil {
			samples[pod.Name] = sample{value: value, from: s.now.Add(-30 * time.Second)}
		}
	}
	return samples
}
