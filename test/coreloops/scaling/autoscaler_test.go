package scaling

import (
	"fmt"
	"strings"
	"testing"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/metricstest"
)

func TestEveryTypeOfMetricScalesAndThenRests(t *testing.T) {
	s := newScene(t, looptest.New(t), metricstest.Resource, metricstest.Custom, metricstest.External)
	const route = `describedObject: {apiVersion: networking.k8s.io/v1, kind: Ingress, name: route}`
	const sharded = `metric: {name: queue, selector: {matchLabels: {shard: a}}}`
	cases := []struct {
		name, metric, status string
		replicas             int32
	}{
		{"cpu", cpu, `resource: {name: cpu, current: {averageUtilization: 120, averageValue: 240m}}`, 5},
		{"memory", `{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}}`,
			`resource: {name: memory, current: {averageValue: 3Gi}}`, 6},
		{"container", `{type: ContainerResource, containerResource: {name: cpu, container: proxy, target: {type: Utilization, averageUtilization: 50}}}`,
			`containerResource: {name: cpu, container: proxy, current: {averageUtilization: 70, averageValue: 70m}}`, 3},
		{"pods", `{type: Pods, pods: {` + sharded + `, target: {type: AverageValue, averageValue: 10}}}`,
			`pods: {` + sharded + `, current: {averageValue: 35}}`, 7},
		{"object", `{type: Object, object: {metric: {name: hits}, ` + route + `, target: {type: Value, value: 10}}}`,
			`object: {metric: {name: hits}, ` + route + `, current: {value: 40}}`, 8},
		{"namespace", `{type: Object, object: {metric: {name: hits}, describedObject: {kind: Namespace, name: other}, target: {type: AverageValue, averageValue: 10}}}`,
			`object: {metric: {name: hits}, describedObject: {kind: Namespace, name: other}, current: {averageValue: 90}}`, 9},
		{"external", `{type: External, external: {` + sharded + `, target: {type: Value, value: 10}}}`,
			`external: {` + sharded + `, current: {value: 50}}`, 10},
	}
	s.set("pods/*", "cpu", "120m")
	s.set("pods/*", "memory", "1536Mi")
	s.set("pods/container-a/proxy", "cpu", "20m")
	s.set("pods/*", "queue{shard=a}", "35")
	s.set("ingresses.networking.k8s.io/route", "hits", "40")
	s.set("namespace", "hits", "90")
	s.metrics.Set("other", "namespace", "hits", "10")
	s.set("external", "queue{shard=a}", "20", "30")
	for _, c := range cases {
		s.deploy(c.name, 2)
		s.run(c.name, c.name+"-a", c.name+"-b")
		s.autoscale(c.name, c.name, "metrics: ["+c.metric+"]")
	}
	s.deploy("idle", 3)
	s.run("idle", "idle-a")
	s.autoscale("idle", "idle", "minReplicas: 3, metrics: ["+cpu+"]")
	s.set("pods/idle-a", "cpu", "1m")
	s.deploy("stopped", 0)
	s.autoscale("stopped", "stopped", "")
	// With so many autoscalers, a shorter period could leave a busy machine no idle moment.
	p := s.start("--horizontal-pod-autoscaler-sync-period=1s")

	for _, c := range cases {
		s.await(c.name, c.replicas, "ReadyForNewScale", "ValidMetricFound", "DesiredWithinRange")
		var want autoscalingv2.MetricStatus
		if err := yaml.UnmarshalStrict(s.toJSON(c.status), &want); err != nil {
			t.Fatal(err)
		}
		status := s.status(c.name)
		if want.Type = status.CurrentMetrics[0].Type; !equality.Semantic.DeepEqual(status.CurrentMetrics[0], want) ||
			status.DesiredReplicas != c.replicas || status.LastScaleTime == nil {
			t.Errorf("%s has the status %s", c.name, &status)
		}
	}
	s.await("idle", 3, "TooFewReplicas")
	s.await("stopped", 0, "ScalingDisabled")
	if e := s.WaitForEvent("container", "SuccessfulRescale"); e.Message != "New size: 3; reason: the cpu of container proxy asked for 3" {
		t.Errorf("the event says %q", e.Message)
	}
	page := looptest.Must(p.Get("/metrics"))(t)
	for _, series := range []string{`reconciliations_total{action="scale_up",error="none"}`, `metric_computation_total{action="scale_down",error="none",metric_type="Resource"}`} {
		if !strings.Contains(page, "horizontal_pod_autoscaler_controller_"+series) {
			t.Errorf("/metrics lacks %s", series)
		}
	}
	p.AssertAtRest(len(cases))
}

func TestFailuresAreExplainedAndRemoveNoPod(t *testing.T) {
	s := newScene(t, looptest.New(t), metricstest.OldCustom, metricstest.External)
	const requests = `{type: Pods, pods: {metric: {name: requests}, target: {type: AverageValue, averageValue: 10}}}`
	s.autoscale("web", "web", "metrics: ["+requests+", "+queue+"]")
	s.start(often, forgetting)
	s.awaitWarning("web", "FailedGetScale", `apps "web" not found`)

	s.run("web", "a", "b")
	s.set("pods/*", "requests", "5")
	s.deploy("web", 5)
	s.await("web", 5, "SucceededGetScale", "FailedGetExternalMetric")
	s.awaitWarning("web", "FailedComputeMetricsReplicas", "because of FailedGetExternalMetric")
	s.awaitWarning("web", "FailedGetExternalMetric", "spec.metrics[1], the external metric queue: asking external.metrics.k8s.io: the test has set no value")
	s.set("external", "queue", "-9223372036854775808m")
	s.awaitWarning("web", "FailedGetExternalMetric", "out of range")
	s.await("web", 5, "FailedGetExternalMetric")

	s.set("pods/*", "requests", "35")
	s.await("web", 7, "ValidMetricFound")
	s.set("external", "queue", "30")
	s.set("pods/*", "requests", "5")
	s.await("web", 3, "ValidMetricFound")

	s.patch(autoscalers+"web", "spec: {metrics: ["+cpu+"]}")
	s.await("web", 3, "FailedGetResourceMetric")
	s.patch(autoscalers+"web", "spec: {maxReplicas: 2}")
	s.await("web", 2)
}

func TestAKindThatComesLaterIsScaled(t *testing.T) {
	s := newScene(t, looptest.New(t), metricstest.External)
	s.set("external", "queue", "30")
	s.create(autoscalers, `metadata: {name: goats}, spec: {scaleTargetRef: {apiVersion: example.com/v0, kind: Herd, name: goats}, maxReplicas: 9, metrics: [`+queue+`]}`)
	s.start(often)
	s.awaitWarning("goats", "FailedGetScale", `Herd goats: the kind is not served in the API group "example.com"`)
	s.defineHerds()
	s.create(herds, `apiVersion: example.com/v1, kind: Herd, metadata: {name: goats}, spec: {size: 1}`)
	s.awaitWarning("goats", "SelectorRequired", "labelSelectorPath")
	s.Eventually("the condition says so too", func() error { return s.shows("goats", herds+"goats", 1, "InvalidSelector") })
	s.patch(herds+"goats", `status: {selector: app}`)
	s.Eventually("the herd grows", func() error { return s.shows("goats", herds+"goats", 3, "ValidMetricFound") })
}

func TestRivalsBothStandBack(t *testing.T) {
	s := newScene(t, looptest.New(t), metricstest.External)
	s.set("external", "queue", "20")
	s.deploy("web", 2)
	s.run("web", "a")
	for _, name := range []string{"web", "rival"} {
		s.autoscale(name, "web", "metrics: ["+queue+"]")
	}
	p := s.start(often, "--concurrent-horizontal-pod-autoscaler-syncs=1")
	for name, other := range map[string]string{"web": "rival", "rival": "web"} {
		s.Eventually(name+" stands back", func() error { return s.shows(name, deployments+"web", 2, "AmbiguousSelector") })
		s.awaitWarning(name, "AmbiguousSelector", fmt.Sprintf("(%s)", other))
	}
	s.set("external", "queue", "40")
	p = p.Restart()
	p.WaitForSyncs(4)
	if writes := p.Writes(); len(writes) > 0 {
		t.Errorf("a restart gave one of them a turn: %v", writes)
	}
	s.delete(autoscalers + "rival")
	s.await("web", 4, "ValidMetricFound")
}

func TestWindowsAndPoliciesHoldTheCount(t *testing.T) {
	s := newScene(t, looptest.New(t), metricstest.External)
	s.set("external", "queue", "200")
	s.deploy("web", 6)
	s.autoscale("web", "web", "metrics: ["+queue+`], behavior: {
		scaleUp: {policies: [{type: Percent, value: 50, periodSeconds: 1800}]}, scaleDown: {policies: [{type: Pods, value: 1, periodSeconds: 1800}]}}`)
	p := s.start(often)
	s.await("web", 9, "ReadyForNewScale", "ScaleUpLimit")
	s.set("external", "queue", "10")
	s.await("web", 9, "ScaleDownStabilized")
	s.patch(autoscalers+"web", `spec: {behavior: {scaleDown: {stabilizationWindowSeconds: 0}}}`)
	s.await("web", 5, "ReadyForNewScale", "ScaleDownLimit")
	p.AssertAtRest(2)
}
