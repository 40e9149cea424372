package differential

import "fmt"

func revision(number int, fields string) expectation {
	return has("ReplicaSet/*", fmt.Sprintf(`metadata: {annotations: {deployment.kubernetes.io/revision: "%d"}}, %s`, number, fields))
}

func sized(replicas int) string {
	return fmt.Sprintf(`spec: {replicas: %[1]d}, status: {replicas: %[1]d}`, replicas)
}

// rollTo changes the image of the Deployment web, and waits for the whole rollout.
func (r *run) rollTo(name string, replicas int) {
	r.t.Helper()
	r.patch("Deployment/web", image(name))
	r.expect(rolledOut("web", replicas), are(replicas, "Pod/web-*", ""), are(replicas, "Pod/web-*", running(name)))
}

func deploymentScenarios() []scenario {
	const web = "Deployment/web"
	loops := []string{"deployment-controller", "replicaset-controller"}
	return []scenario{
		{name: "deployment-history", loops: loops, script: func(r *run) {
			r.create(web, replicated("web", 3), `metadata: {annotations: {kubernetes.io/change-cause: first,
				kubectl.kubernetes.io/last-applied-configuration: "{}"}}, spec: {revisionHistoryLimit: 2}`)
			r.expect(rolledOut("web", 3), event("ScalingReplicaSet", "web"))
			r.patch(web, `metadata: {annotations: {kubernetes.io/change-cause: second}}, `+image("v2"))
			r.expect(rolledOut("web", 3), revision(2, sized(3)), are(3, "Pod/*", ""))
			r.rollTo("v1", 3)
			r.expect(revision(3, sized(3)), are(2, "ReplicaSet/*", ""))
			r.patch(web, `spec: {template: {metadata: {annotations: {kubectl.kubernetes.io/restartedAt: now}}}}`)
			r.expect(rolledOut("web", 3), revision(4, sized(3)), are(3, "Pod/*", ""))
			r.rollTo("v3", 3)
			r.expect(are(3, "ReplicaSet/*", ""), revision(3, sized(0)))
		}},
		{name: "deployment-proportional", loops: loops, script: func(r *run) {
			r.hold("broken")
			r.create(web, replicated("web", 6), rolling("2", "1"))
			r.expect(rolledOut("web", 6))
			r.patch(web, image("broken"))
			r.expect(revision(1, sized(5)), revision(2, sized(3)), are(8, "Pod/*", ""))
			r.patch(web, scale(10))
			r.expect(revision(1, sized(8)), revision(2, sized(4)), are(12, "Pod/*", ""))
			r.patch(web, scale(4))
			r.expect(revision(1, sized(3)), revision(2, sized(3)), are(6, "Pod/*", ""))
			r.rollTo("v3", 4)
		}},
		{name: "deployment-recreate", loops: loops, script: func(r *run) {
			r.create(web, replicated("web", 3), `spec: {strategy: {type: Recreate}}`)
			r.expect(rolledOut("web", 3))
			r.linger("v1")
			r.patch(web, image("v2"))
			r.expect(are(3, "Pod/*", inDeletion), has(web, `status: {replicas: 0}`), are(1, "ReplicaSet/*", ""))
			r.release()
			r.expect(rolledOut("web", 3), are(3, "Pod/*", running("v2")))
		}},
		{name: "deployment-paused", loops: loops, script: func(r *run) {
			r.create(web, replicated("web", 2))
			r.expect(rolledOut("web", 2))
			r.patch(web, `spec: {paused: true}`)
			r.patch(web, image("v2"))
			r.patch(web, scale(3))
			r.expect(has(web, `status: {availableReplicas: 3, updatedReplicas: 0, conditions: [{reason: DeploymentPaused}]}`))
			r.patch(web, `spec: {paused: false}`)
			r.expect(rolledOut("web", 3), are(3, "Pod/*", running("v2")))
			r.patch(web, scale(0))
			r.expect(rolledOut("web", 0), gone("Pod/*"))
		}},
		{name: "deployment-deadline", loops: loops, script: func(r *run) {
			r.hold("broken")
			r.create(web, replicated("web", 2), rolling("0", "50%"), `spec: {minReadySeconds: 1}`)
			r.expect(rolledOut("web", 2))
			r.patch(web, `spec: {progressDeadlineSeconds: 2}`)
			r.patch(web, image("broken"))
			r.expect(has(web, `status: {updatedReplicas: 1, conditions: [{type: Progressing, status: "False", reason: ProgressDeadlineExceeded}]}`))
			r.rollTo("v1", 2)
		}},
		{name: "deployment-refused", loops: loops, script: func(r *run) {
			r.create(web, replicated("web", 2), `spec: {template: {spec: {priorityClassName: missing}}}`)
			r.expect(has(web, `status: {conditions: [{type: ReplicaFailure, reason: FailedCreate}, {type: Available, status: "False"}]}`))
			r.patch(web, `spec: {template: {spec: {priorityClassName: null}}}`)
			r.expect(rolledOut("web", 2), are(0, web, `status: {conditions: [{type: ReplicaFailure}]}`))
		}},
		{name: "deployment-canary", loops: loops, script: func(r *run) {
			r.create(web, replicated("web", 2))
			r.expect(rolledOut("web", 2))
			r.create("Deployment/canary", replicated("web", 1), `spec: {selector: {matchLabels: {track: canary}}, template: {metadata: {labels: {track: canary}, annotations: {track: canary}}}}`)
			r.expect(rolledOut("canary", 1))
			r.rollTo("v2", 2)
			r.expect(has("Pod/canary-*", running("v1")))
		}},
		{name: "deployment-adoption", loops: loops, script: func(r *run) {
			r.create("ReplicaSet/earlier", replicated("web", 2), `metadata: {labels: {app: web}}`)
			r.expect(full("ReplicaSet/earlier", 2))
			r.create(web, replicated("web", 3))
			r.expect(rolledOut("web", 3), are(3, "Pod/earlier-*", ready))
			r.rollTo("v2", 3)
			r.patch("ReplicaSet/earlier", `metadata: {labels: {app: released}}`)
			r.expect(has("ReplicaSet/earlier", `metadata: {ownerReferences: null}`))
		}},
	}
}
