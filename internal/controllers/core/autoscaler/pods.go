package autoscaler

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcehelpers "k8s.io/component-helpers/resource"

	"github.com/tropopause/tropopause/internal/workload"
)

var errNoPods = errors.New("the target's selector matches no pod")

// tally sums over some pods.
type tally struct{ pods, used, requested float64 }

func (t tally) plus(other tally) tally {
	return tally{t.pods + other.pods, t.used + other.used, t.requested + other.requested}
}

// survey sorts the pods that count by what is known of them. Only the measured have any use.
type survey struct{ measured, silent, starting tally }

func (s *situation) survey(src source, samples map[string]sample, withRequests bool) (found survey, _ error) {
	if len(s.pods) == 0 {
		return found, errNoPods
	}
	for _, pod := range s.pods {
		if !workload.Active(pod) {
			continue
		}
		one := tally{pods: 1}
		if withRequests {
			var err error
			if one.requested, err = requestOf(pod, src.resource, src.container); err != nil {
				return found, fmt.Errorf("pod %s: %w", pod.Name, err)
			}
		}
		switch measurement, measured := samples[pod.Name]; {
		case pod.Status.Phase == v1.PodPending:
			found.starting = found.starting.plus(one)
		case !measured:
			found.silent = found.silent.plus(one)
		case src.resource == v1.ResourceCPU && s.warmingUp(pod, measurement):
			found.starting = found.starting.plus(one)
		case measurement.err != nil:
			return found, fmt.Errorf("pod %s: %w", pod.Name, measurement.err)
		default:
			one.used = measurement.value
			found.measured = found.measured.plus(one)
		}
	}
	if found.measured.pods == 0 {
		return found, fmt.Errorf("no pod has a usable value: %.0f are starting, and %.0f have none", found.starting.pods, found.silent.pods)
	}
	return found, nil
}

// warmingUp reports whether a pod's use of CPU may be the burst of its start, and not load.
func (s *situation) warmingUp(pod *v1.Pod, measurement sample) bool {
	i := slices.IndexFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady })
	if i < 0 || pod.Status.StartTime == nil {
		return true
	}
	started, changed := pod.Status.StartTime.Time, pod.Status.Conditions[i].LastTransitionTime.Time
	unready := pod.Status.Conditions[i].Status == v1.ConditionFalse
	if s.now.Sub(started) < s.cpuInitialization {
		return unready || measurement.from.Before(changed)
	}
	// A pod that turned unready later may be overloaded, and so must count.
	return unready && changed.Sub(started) < s.readinessDelay
}

// requestOf covers what the metrics do: the containers that keep running, and no overhead.
func requestOf(pod *v1.Pod, name v1.ResourceName, container string) (total float64, _ error) {
	if container == "" && resourcehelpers.IsPodLevelRequestsSet(pod) {
		request, set := resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{ExcludeOverhead: true})[name]
		if !set {
			return 0, fmt.Errorf("it requests no %s: add a request, or use an averageValue as the target", name)
		}
		return milli(request)
	}
	matched := false
	for i, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		keepsRunning := i < len(pod.Spec.Containers) || c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways
		if !keepsRunning || container != "" && c.Name != container {
			continue
		}
		request, set := c.Resources.Requests[name]
		if !set {
			return 0, fmt.Errorf("container %s requests no %s: add a request, or use an averageValue as the target", c.Name, name)
		}
		value, err := milli(request)
		if err != nil {
			return 0, err
		}
		total, matched = total+value, true
	}
	if !matched {
		return 0, fmt.Errorf("it has no container %s", container)
	}
	return total, nil
}
