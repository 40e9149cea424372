package differential

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func collectorScenarios() []scenario {
	loops := []string{"garbage-collector-controller"}
	return []scenario{
		{name: "collector-background", loops: loops, script: func(r *run) {
			r.create("Widget/root")
			r.create("ConfigMap/other")
			r.create("StorageClass/@global", `provisioner: example.com/none`)
			r.create("ConfigMap/child", ownedBy("Widget/root"))
			r.create("Deployment/web", replicated("web", 2), ownedBy("ConfigMap/child"))
			r.create("Widget/shared", ownedBy("Widget/root", "ConfigMap/other"))
			r.create("Widget/local", ownedBy("StorageClass/@global"))
			r.create("Widget/stale", `metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: other, uid: of-an-earlier-one}]}`)
			r.expect(rolledOut("web", 2), gone("Widget/stale"))
			r.delete("Widget/root")
			r.delete("StorageClass/@global")
			r.expect(gone("Pod/*"), gone("ReplicaSet/*"), has("Widget/*", ""), are(0, "Widget/*", `metadata: {ownerReferences: [{name: root}]}`))
		}},
		{name: "collector-foreground", loops: loops, script: func(r *run) {
			r.create("Widget/root")
			r.create("ConfigMap/child", ownedBy("Widget/root"))
			r.create("ConfigMap/grandchild", ownedBy("ConfigMap/child"), pinned)
			r.create("ConfigMap/bystander", pinned, `metadata: {ownerReferences: [{apiVersion: example.com/v1, kind: Widget, name: root, uid: uid(Widget/root)}]}`)
			r.awaitCollectors()
			r.deleteWith(metav1.DeletePropagationForeground, "Widget/root")
			r.expect(are(2, "*", `metadata: {finalizers: [foregroundDeletion]}`), are(0, "ConfigMap/[gb]*", `metadata: {deletionTimestamp: null}`))
			r.patch("ConfigMap/grandchild", unpinned)
			r.expect(gone("Widget/root"), gone("ConfigMap/*child"), has("ConfigMap/bystander", ""))
		}},
		{name: "collector-orphan", loops: loops, script: func(r *run) {
			r.create("Deployment/web", replicated("web", 2))
			r.expect(rolledOut("web", 2))
			r.awaitCollectors()
			r.deleteWith(metav1.DeletePropagationOrphan, "Deployment/web")
			r.expect(gone("Deployment/*"), has("ReplicaSet/*", `metadata: {ownerReferences: null}`), are(2, "Pod/*", running("v1")))
			r.create("Deployment/web", replicated("web", 2))
			r.expect(rolledOut("web", 2), has("ReplicaSet/*", `metadata: {ownerReferences: [{name: web}]}`))
			r.expectCreated(2, "Pod")
		}},
		// Stock collects pods when it starts, and then only every 20 seconds.
		{name: "pod-collector", loops: []string{"pod-garbage-collector-controller"}, beforeStart: func(r *run) {
			r.powerOff("@dead")
			r.create("Node/@dead", readyNode, inOwnZone, `spec: {taints: [{key: node.kubernetes.io/out-of-service, effect: NoSchedule}]},
				status: {conditions: [{type: Ready, status: Unknown}, {type: MemoryPressure, status: Unknown},
					{type: DiskPressure, status: Unknown}, {type: PIDPressure, status: Unknown}]}`)
			r.create("Pod/stranded", pod("web"), on("@dead"))
			r.delete("Pod/stranded")
			for _, name := range []string{"done-1", "done-2", "done-3", "evicted"} {
				r.create("Pod/"+name, pod("web"), gated)
				r.patch("Pod/"+name, inPhase("Failed"), "status")
			}
			r.patch("Pod/evicted", `status: {reason: Evicted}`, "status")
		}, prologue: func(r *run) {
			r.expect(are(2, "Pod/*", ""), are(2, "Pod/done-[23]", ""), tainted("@dead", "unreachable", "NoExecute"))
		}},
		{name: "pod-collector-orphans", slow: true, loops: []string{"pod-garbage-collector-controller"}, script: func(r *run) {
			r.create("Pod/orphan", pod("web"), on("@missing"), pinned)
			r.create("Pod/unbound", pod("web"), pinned, gated)
			r.delete("Pod/unbound")
			r.expect(are(2, "Pod/*", `status: {phase: Failed}`), has("Pod/orphan", `status: {conditions: [{reason: DeletionByPodGC}]}`))
			r.patch("Pod/orphan", unpinned)
			r.patch("Pod/unbound", unpinned)
			r.expect(gone("Pod/*"))
		}},
	}
}

// awaitCollectors waits until the garbage collectors' caches of ConfigMaps and
// ReplicaSets are up to date. Stock lets an owner go before a dependent that it has not seen.
func (r *run) awaitCollectors() {
	r.t.Helper()
	const ownerless = `metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: none, uid: of-nothing}]}`
	r.create("ConfigMap/marker", ownerless)
	r.create("ReplicaSet/marker", replicated("marker", 0), ownerless)
	r.expect(gone("*/marker"))
}
