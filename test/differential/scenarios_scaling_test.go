package differential

import (
	"fmt"
	"strings"
)

const cpuAtHalf = `{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}`

// budgeted is for a pod's spec.
const budgeted = `containers: [{name: main, image: v1, resources: {requests: {cpu: 100m}}}]`

func scalingScenarios() []scenario { return append(autoscalerScenarios(), policyScenario()) }

func autoscalerWording() difference {
	return difference{
		name:   "words of an autoscaler's conditions",
		reason: "Ours are its own. Their types, statuses and reasons are compared.",
		object: "HorizontalPodAutoscaler/*",
		values: []string{".status.conditions(*).message = *"},
	}
}

func autoscalerStatusRace() difference {
	return difference{
		name:   "lost race for an autoscaler's status",
		reason: "Stock records a Warning when the autoscaler changes or goes during a sync.",
		object: "Event Warning FailedUpdateStatus from horizontal-pod-autoscaler *",
	}
}

func (r *run) setMetric(subject, metric string, values ...string) {
	for _, c := range r.clusters {
		c.metrics.Set(r.name, subject, metric, values...)
	}
}

func (r *run) autoscale(name, deployment string, layers ...string) {
	r.t.Helper()
	target := fmt.Sprintf(`spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: %s}, maxReplicas: 30}`, deployment)
	r.create("HorizontalPodAutoscaler/"+name, append([]string{target}, layers...)...)
}

// fixedPods makes a Deployment that is paused, and so has only these pods whatever its
// count. What their metrics ask for then stays the same.
func (r *run) fixedPods(name string, replicas int, suffixes string, layers ...string) {
	r.t.Helper()
	r.create("Deployment/"+name, replicated(name, replicas), `spec: {paused: true}`)
	for suffix := range strings.FieldsSeq(suffixes) {
		r.create("Pod/"+name+"-"+suffix, append([]string{pod(name), `spec: {` + budgeted + `}`}, layers...)...)
	}
}

// stopAutoscaling spares the rest of the test the autoscalers' polling.
func (r *run) stopAutoscaling(names ...string) {
	r.t.Helper()
	for _, name := range names {
		r.delete("HorizontalPodAutoscaler/" + name)
	}
	r.expect(gone("HorizontalPodAutoscaler/*"))
}

func following(metrics ...string) string {
	return `spec: {metrics: [` + strings.Join(metrics, ", ") + `]}`
}

func autoscaled(name string, replicas int, reasons ...string) expectation {
	return has("HorizontalPodAutoscaler/"+name, fmt.Sprintf(`status: {currentReplicas: %d, conditions: [{reason: %s}]}`, replicas, strings.Join(reasons, "}, {reason: ")))
}

func external(name, target string) string {
	return fmt.Sprintf(`{type: External, external: {metric: {name: %s}, target: {%s}}}`, name, target)
}

func autoscalerScenarios() []scenario {
	loops := []string{"horizontal-pod-autoscaler-controller"}
	const tenEach, tenInAll, atRest = `type: AverageValue, averageValue: 10`, `type: Value, value: 10`, "ReadyForNewScale"
	return []scenario{
		{name: "autoscaler-cpu", loops: loops, script: func(r *run) {
			r.setMetric("pods/*", "cpu", "200m")
			r.create("Deployment/web", replicated("web", 1), `spec: {template: {spec: {`+budgeted+`}}}`)
			r.expect(rolledOut("web", 1))
			r.autoscale("web", "web", `spec: {minReplicas: 2, maxReplicas: 5}`, following(cpuAtHalf))
			r.expect(rolledOut("web", 5), autoscaled("web", 5, atRest, "TooManyReplicas"), event("SuccessfulRescale", "web"))
		}, afterTakeover: func(r *run) {
			r.setMetric("pods/*", "cpu", "1m")
			r.expect(rolledOut("web", 2), are(2, "Pod/*", ""), autoscaled("web", 2, atRest, "TooFewReplicas"))
			r.stopAutoscaling("web")
		}},
		{name: "autoscaler-metrics", loops: loops, script: func(r *run) {
			const sharded = `metric: {name: queue, selector: {matchLabels: {shard: a}}}`
			ofObject := func(object, target string) string {
				return `{type: Object, object: {metric: {name: hits}, describedObject: {` + object + `}, target: {` + target + `}}}`
			}
			r.setMetric("pods/*", "cpu", "40m")
			r.setMetric("pods/web-a/proxy", "cpu", "333m")
			r.setMetric("pods/*", "memory", "100Mi")
			r.setMetric("pods/*", "queue{shard=a}", "12500m")
			r.setMetric("deployments.apps/web", "hits", "31")
			r.setMetric("namespace", "hits", "7")
			r.setMetric("external", "queue{shard=a}", "5", "6")
			r.fixedPods("web", 2, "a b", `spec: {initContainers: [{name: proxy, image: v1, restartPolicy: Always, resources: {requests: {cpu: 200m, memory: 1Gi}}}]}`)
			r.expect(are(2, "Pod/*", ready))
			r.autoscale("web", "web", following(cpuAtHalf,
				`{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}}`,
				`{type: ContainerResource, containerResource: {name: memory, container: proxy, target: {type: Utilization, averageUtilization: 90}}}`,
				`{type: ContainerResource, containerResource: {name: cpu, container: proxy, target: {type: Utilization, averageUtilization: 60}}}`,
				`{type: Pods, pods: {`+sharded+`, target: {`+tenEach+`}}}`,
				ofObject(`apiVersion: apps/v1, kind: Deployment, name: web`, tenInAll),
				ofObject(`apiVersion: v1, kind: Namespace, name: $NS`, tenInAll),
				`{type: External, external: {`+sharded+`, target: {`+tenInAll+`}}}`))
			r.expect(autoscaled("web", 7, atRest, "DesiredWithinRange"))
			r.stopAutoscaling("web")
		}},
		{name: "autoscaler-pods", loops: loops, script: func(r *run) {
			r.hold("rising-unready")
			r.setMetric("pods/*", "cpu", "160m")
			r.setMetric("pods/rising-silent", "cpu")
			r.fixedPods("rising", 4, "a b unready silent")
			r.setMetric("pods/falling-a", "cpu", "5m")
			r.setMetric("pods/falling-b", "cpu", "5m")
			r.setMetric("pods/falling-silent", "cpu")
			r.fixedPods("falling", 6, "a b silent")
			r.fixedPods("pooled", 1, "a", `spec: {resources: {requests: {cpu: 130m}}}`)
			r.expect(are(7, "Pod/*", ready), has("Pod/rising-unready", unready))
			for _, name := range []string{"rising", "falling", "pooled"} {
				r.autoscale(name, name, following(cpuAtHalf))
			}
			r.expect(autoscaled("rising", 7, atRest), autoscaled("falling", 3, atRest), autoscaled("pooled", 3, atRest))
			r.stopAutoscaling("rising", "falling", "pooled")
		}},
		{name: "autoscaler-behavior", loops: loops, script: func(r *run) {
			r.setMetric("external", "queue", "200")
			r.create("Deployment/web", replicated("web", 2))
			r.expect(rolledOut("web", 2))
			r.autoscale("web", "web", following(external("queue", tenEach)), `spec: {behavior: {
				scaleUp: {selectPolicy: Min, policies: [{type: Percent, value: 60, periodSeconds: 1800}, {type: Pods, value: 3, periodSeconds: 1800}]},
				scaleDown: {stabilizationWindowSeconds: 3600, policies: [{type: Pods, value: 1, periodSeconds: 1800}]}}}`)
			r.expect(rolledOut("web", 4), autoscaled("web", 4, atRest, "ScaleUpLimit"))
			r.setMetric("external", "queue", "0")
			r.expect(autoscaled("web", 4, "ScaleDownStabilized"))
			r.patch("HorizontalPodAutoscaler/web", `spec: {behavior: {scaleDown: {stabilizationWindowSeconds: 0, selectPolicy: Disabled}}}`)
			r.expect(autoscaled("web", 4, atRest, "ScaleDownLimit"))
			r.patch("HorizontalPodAutoscaler/web", `spec: {behavior: {scaleDown: {selectPolicy: Max}}}`)
			r.expect(rolledOut("web", 1), are(1, "Pod/*", ""), autoscaled("web", 1, atRest, "TooFewReplicas"))
			r.stopAutoscaling("web")
		}},
		{name: "autoscaler-failures", loops: loops, script: func(r *run) {
			r.setMetric("pods/*", "cpu", "10m")
			r.fixedPods("stopped", 0, "")
			r.fixedPods("partial", 2, "a")
			r.fixedPods("unbudgeted", 2, "a", `spec: {`+podSpec+`}`)
			r.fixedPods("contested", 1, "a")
			r.expect(are(3, "Pod/*", ready))
			r.autoscale("lost", "lost")
			r.autoscale("stopped", "stopped")
			r.autoscale("partial", "partial", following(cpuAtHalf, external("missing", tenInAll)))
			r.autoscale("unbudgeted", "unbudgeted", following(cpuAtHalf))
			r.autoscale("first", "contested", following(cpuAtHalf))
			r.expect(autoscaled("lost", 0, "FailedGetScale"), autoscaled("stopped", 0, "ScalingDisabled"), autoscaled("first", 1, atRest),
				autoscaled("partial", 2, "FailedGetExternalMetric"), autoscaled("unbudgeted", 2, "FailedGetResourceMetric"))
			r.autoscale("second", "contested", following(cpuAtHalf))
			r.setMetric("pods/partial-a", "cpu", "150m")
			r.expect(autoscaled("first", 1, "AmbiguousSelector"), autoscaled("second", 1, "AmbiguousSelector"), autoscaled("partial", 3, atRest))
			r.stopAutoscaling("lost", "stopped", "partial", "unbudgeted", "first", "second")
		}},
	}
}

func policyScenario() scenario {
	matching := func(group, resource string) string {
		return fmt.Sprintf(`spec: {matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [%q], apiVersions: [v1], resources: [%s]}]}}`, group, resource)
	}
	validating := func(expressions ...string) string {
		return `spec: {validations: [{expression: "` + strings.Join(expressions, `"}, {expression: "`) + `"}]}`
	}
	checked := func(name string, generation int, warnings string) expectation {
		return has("ValidatingAdmissionPolicy/@"+name, fmt.Sprintf(`status: {observedGeneration: %d, typeChecking: {expressionWarnings: %s}}`, generation, warnings))
	}
	const first = `[{fieldRef: "spec.validations[0].expression"}]`
	return scenario{name: "policy-status", loops: []string{"validatingadmissionpolicy-status-controller"}, script: func(r *run) {
		r.create("ValidatingAdmissionPolicy/@typo", matching("apps", "deployments, daemonsets"), validating(
			"object.spec.replicas > 1", "object.spec.minReadySeconds == 'ten'", "object.spec.strategy.rollingUpdate.maxSurge == 1",
			"object.spec.template.spec.containers.all(c, has(c.resources.limits))", "object.metadata.creationTimestamp > 1"))
		r.create("ValidatingAdmissionPolicy/@params", matching("example.com", "widgets"), `spec: {paramKind: {apiVersion: coordination.k8s.io/v1, kind: Lease},
			variables: [{name: holder, expression: params.spec.holderIdentity}],
			validations: [{expression: "variables.holder > 1", messageExpression: "'is ' + object.spec.colour"}]}`)
		r.create("ValidatingAdmissionPolicy/@sound", matching("coordination.k8s.io", "leases"), validating("object.spec.leaseTransitions < 5"))
		r.create("ValidatingAdmissionPolicy/@unserved", matching("example.org", "ghosts"), validating("object.anything == 1"))
		r.expect(checked("typo", 1, first), checked("params", 1, first), checked("sound", 1, "null"), checked("unserved", 1, "null"))
	}, afterTakeover: func(r *run) {
		r.patch("ValidatingAdmissionPolicy/@params", validating("variables.holder == 'me'"))
		r.patch("ValidatingAdmissionPolicy/@sound", validating("object.spec.transitions < 5"))
		r.expect(checked("params", 2, "null"), checked("sound", 2, first))
	}}
}
