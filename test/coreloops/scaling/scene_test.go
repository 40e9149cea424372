package scaling

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"

	"github.com/tropopause/tropopause/internal/controllers/core/autoscaler"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/metricstest"
)

const (
	autoscalers = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers/"
	deployments = "/apis/apps/v1/namespaces/default/deployments/"
	pods        = "/api/v1/namespaces/default/pods/"

	cpu   = `{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}`
	queue = `{type: External, external: {metric: {name: queue}, target: {type: AverageValue, averageValue: 10}}}`

	// Under byHand, only a start or a change of the spec causes a sync.
	byHand     = "--horizontal-pod-autoscaler-sync-period=1h"
	often      = "--horizontal-pod-autoscaler-sync-period=200ms"
	forgetting = "--horizontal-pod-autoscaler-downscale-stabilization=0s"
)

// scene has no loop that makes pods, so that what the metrics ask for stays the same.
type scene struct {
	api
	metrics *metricstest.Server
}

func newScene(t *testing.T, env *looptest.Env, apis ...string) scene {
	return scene{api{env, t}, metricstest.Start(t, env, apis...)}
}

func (s scene) start(args ...string) *looptest.Process {
	s.t.Helper()
	return s.Start(looptest.Only(autoscaler.Controller), args...)
}

func (s scene) set(subject, metric string, values ...string) {
	s.metrics.Set("default", subject, metric, values...)
}

func (s scene) deploy(name string, replicas int) {
	s.t.Helper()
	s.create(deployments, fmt.Sprintf(`metadata: {name: %[1]s}, spec: {replicas: %[2]d, selector: {matchLabels: {app: %[1]s}},
		template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: main, image: v1}]}}}`, name, replicas))
}

// run adds ready pods, whose two containers request 100m each.
func (s scene) run(app string, names ...string) {
	s.t.Helper()
	for _, name := range names {
		s.create(pods, fmt.Sprintf(`metadata: {name: %s, labels: {app: %s}}, spec: {containers: [
			{name: main, image: v1, resources: {requests: {cpu: 100m}}}, {name: proxy, image: v1, resources: {requests: {cpu: 100m}}}]}`, name, app))
		s.patch(pods+name+"/status", `status: {phase: Running, startTime: "2020-01-01T00:00:00Z", conditions: [{type: Ready, status: "True"}]}`)
	}
}

func (s scene) autoscale(name, deployment, spec string) {
	s.t.Helper()
	s.create(autoscalers, fmt.Sprintf(`metadata: {name: %s},
		spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: %s}, maxReplicas: 20, %s}`, name, deployment, spec))
}

func (s scene) status(name string) autoscalingv2.HorizontalPodAutoscalerStatus {
	s.t.Helper()
	var a autoscalingv2.HorizontalPodAutoscaler
	if err := s.get(autoscalers+name, &a); err != nil {
		s.t.Fatal(err)
	}
	return a.Status
}

func (s scene) replicas(target string) int32 {
	s.t.Helper()
	var scale autoscalingv1.Scale
	if err := s.get(target+"/scale", &scale); err != nil {
		s.t.Fatal(err)
	}
	return scale.Spec.Replicas
}

// shows compares the target's count, and the autoscaler's current count and conditions.
func (s scene) shows(name, target string, replicas int32, reasons ...string) error {
	got, status := s.replicas(target), s.status(name)
	lacks := func(reason string) bool {
		return !slices.ContainsFunc(status.Conditions, func(c autoscalingv2.HorizontalPodAutoscalerCondition) bool { return c.Reason == reason })
	}
	if got != replicas || status.CurrentReplicas != replicas || slices.ContainsFunc(reasons, lacks) {
		return fmt.Errorf("the target has %d replicas, and the status is %s", got, &status)
	}
	return nil
}

// await is for an autoscaler and a Deployment of one name.
func (s scene) await(name string, replicas int32, reasons ...string) {
	s.t.Helper()
	s.Eventually(fmt.Sprint(name, " has ", replicas, " replicas and ", reasons), func() error { return s.shows(name, deployments+name, replicas, reasons...) })
}

func (s scene) awaitWarning(name, reason, words string) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%s has the Warning %s, with %q", name, reason, words), func() error {
		var seen []string
		for _, e := range s.Events(name) {
			if e.Type == "Warning" && e.Reason == reason && strings.Contains(e.Message, words) {
				return nil
			}
			seen = append(seen, e.Reason+": "+e.Message)
		}
		return fmt.Errorf("it has %q", seen)
	})
}

func scaleWrites(p *looptest.Process) (n int) {
	for _, w := range p.Writes() {
		if w.Subresource == "scale" {
			n++
		}
	}
	return n
}

func atLeast(got, want int) error {
	if got < want {
		return fmt.Errorf("%d of %d so far", got, want)
	}
	return nil
}
