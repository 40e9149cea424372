package differential

import "fmt"

func daemonStrategy(surge, unavailable string) string {
	return fmt.Sprintf(`spec: {updateStrategy: {rollingUpdate: {maxSurge: %s, maxUnavailable: %s}}}`, surge, unavailable)
}

func daemonScenarios() []scenario {
	const agent = "DaemonSet/agent"
	loops := []string{"daemonset-controller"}
	rollout := func(strategy, halfWay string) func(*run) {
		return func(r *run) {
			r.addNodes("@a", "@b", "@c", "@d")
			r.create(agent, daemon("agent"), strategy, `metadata: {annotations: {kubernetes.io/change-cause: first}}, spec: {revisionHistoryLimit: 1}`)
			r.expect(daemonsRolledOut("agent", 4))
			r.hold("v2")
			r.patch(agent, image("v2"))
			r.expect(has(agent, halfWay), are(2, "Pod/*", unready))
			r.release()
			r.expect(daemonsRolledOut("agent", 4), are(4, "Pod/*", ""), are(4, "Pod/*", running("v2")))
			for _, next := range []string{"v1", "v3"} {
				r.patch(agent, image(next))
				r.expect(daemonsRolledOut("agent", 4), are(4, "Pod/*", ""), are(4, "Pod/*", running(next)), are(2, "ControllerRevision/*", ""))
			}
		}
	}
	return []scenario{
		{name: "daemonset-rolling", loops: loops, script: rollout(daemonStrategy("0", "30%"), `status: {updatedNumberScheduled: 2, numberAvailable: 2}`)},
		{name: "daemonset-surge", loops: loops, script: rollout(daemonStrategy("2", "0"), `status: {numberAvailable: 4}`)},
		{name: "daemonset-on-delete", loops: loops, script: func(r *run) {
			r.addNodes("@a")
			r.create(agent, daemon("agent"), `spec: {minReadySeconds: 1, updateStrategy: {type: OnDelete}, template: {spec: {hostNetwork: true}}}`)
			r.expect(daemonsRolledOut("agent", 1))
			r.patch(agent, image("v2"))
			r.expect(has(agent, `status: {updatedNumberScheduled: 0}`), has("Pod/*", running("v1")))
			r.delete("Pod/*")
			r.expect(daemonsRolledOut("agent", 1), has("Pod/*", running("v2")))
			r.patch("Pod/*", `status: {phase: Failed}`, "status")
			r.expect(has("Pod/*", ""), has("Pod/*", `status: {phase: Running}`), event("FailedDaemonPod", "agent"))
		}},
		{name: "daemonset-placement", loops: loops, script: func(r *run) {
			r.addNodes("@plain", "@cordoned", "@tainted", "@excluded")
			r.patch("Node/@cordoned", `spec: {unschedulable: true}`)
			r.patch("Node/@tainted", `spec: {taints: [{key: example.com/special, effect: NoSchedule}]}`)
			r.patch("Node/@excluded", `metadata: {labels: {excluded: "yes"}}`)
			r.expect(has("Node/@cordoned", `spec: {taints: [{key: node.kubernetes.io/unschedulable}]}`))
			r.create(agent, daemon("agent"), `spec: {template: {spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
				{nodeSelectorTerms: [{matchExpressions: [{key: excluded, operator: DoesNotExist}]}]}}}}}}`)
			r.expect(daemonsRolledOut("agent", 2), has("Pod/*", on("@cordoned")))
			r.patch("Node/@tainted", `spec: {taints: null}`)
			r.expect(daemonsRolledOut("agent", 3))
			r.patch("Node/@tainted", `spec: {taints: [{key: example.com/special, effect: NoSchedule}]}`)
			// Stock counts the pod that stays there as misscheduled only at its next sync.
			r.patch("Node/@plain", `metadata: {labels: {excluded: "yes"}}`)
			r.expect(has(agent, `status: {desiredNumberScheduled: 1, numberMisscheduled: 1}`), are(2, "Pod/*", ""))
		}},
	}
}
