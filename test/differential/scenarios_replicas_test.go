package differential

import "strings"

func replicaScenarios() []scenario {
	return append(setScenarios("ReplicaSet", replicated), setScenarios("ReplicationController", replicationController)...)
}

func setScenarios(kind string, spec func(app string, replicas int) string) []scenario {
	name, web := strings.ToLower(kind), kind+"/web"
	loops := []string{name + "-controller"}
	return []scenario{
		{name: name + "-scaling", loops: loops, script: func(r *run) {
			r.create(web, spec("web", 5), `spec: {template: {metadata: {annotations: {note: kept}}}}`)
			r.expect(full(web, 5), event("SuccessfulCreate", "web"))
			r.delete("Pod/web-*")
			r.expect(full(web, 5), are(5, "Pod/*", ""), are(5, "Pod/*", running("v1")))
			r.patch("Pod/web-*", `status: {phase: Failed}`, "status")
			r.expect(full(web, 5), are(6, "Pod/*", ""))
			r.patch(web, scale(2))
			r.expect(full(web, 2), are(3, "Pod/*", ""), event("SuccessfulDelete", "web"))
		}},
		{name: name + "-adoption", loops: loops, script: func(r *run) {
			r.create("Pod/stray", pod("web"))
			r.create("Pod/unrelated", pod("other"))
			r.create("ConfigMap/master")
			r.create("Pod/taken", pod("web"),
				`metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: master, uid: uid(ConfigMap/master), controller: true}]}`)
			r.expect(are(3, "Pod/*", ready))
			r.create(web, spec("web", 2), `spec: {minReadySeconds: 1, template: {metadata: {labels: {extra: label}}}}`)
			r.expect(full(web, 2), has("Pod/stray", `metadata: {ownerReferences: [{name: web}]}`), has(web, `status: {fullyLabeledReplicas: 1}`))
			r.patch("Pod/stray", `metadata: {labels: {app: released}}`)
			r.expect(full(web, 2), has("Pod/stray", `metadata: {ownerReferences: null}`), are(2, "Pod/web-*", ready))
		}},
		{name: name + "-order", loops: loops, script: func(r *run) {
			r.hold("unready")
			r.create("Pod/unbound", pod("web"), gated)
			r.create("Pod/unready", pod("web"), `metadata: {annotations: {controller.kubernetes.io/pod-deletion-cost: "100"}}`)
			r.create("Pod/dear", pod("web"), `metadata: {annotations: {controller.kubernetes.io/pod-deletion-cost: "5"}}`)
			r.create("Pod/cheap", pod("web"), `metadata: {annotations: {controller.kubernetes.io/pod-deletion-cost: "-5"}}`)
			r.create("Pod/plain", pod("web"))
			r.expect(are(4, "Pod/*", `status: {phase: Running}`))
			r.create(web, spec("web", 5))
			r.expect(has(web, `status: {replicas: 5, readyReplicas: 3}`))
			for i, victim := range []string{"unbound", "unready", "cheap", "plain"} {
				r.patch(web, scale(4-i))
				r.expect(gone("Pod/"+victim), are(4-i, "Pod/*", ""))
			}
		}},
		{name: name + "-refused", loops: loops, script: func(r *run) {
			r.create(web, spec("web", 2), `spec: {template: {spec: {priorityClassName: missing}}}`)
			r.expect(has(web, `status: {conditions: [{type: ReplicaFailure, status: "True", reason: FailedCreate}]}`), event("FailedCreate", "web"))
			r.patch(web, `spec: {template: {spec: {priorityClassName: null}}}`)
			r.expect(full(web, 2), has(web, `status: {conditions: null}`))
		}},
	}
}
