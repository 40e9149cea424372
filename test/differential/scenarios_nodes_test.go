package differential

import "fmt"

// inOwnZone keeps a failed node from slowing the eviction of another scenario's.
const inOwnZone = `metadata: {labels: {topology.kubernetes.io/zone: $NS}}`

func tainted(node, key, effect string) expectation {
	return has("Node/"+node, fmt.Sprintf(`spec: {taints: [{key: node.kubernetes.io/%s, effect: %s}]}`, key, effect))
}

func tolerating(key, seconds string) string {
	return fmt.Sprintf(`spec: {tolerations: [{key: %s, operator: Exists, effect: NoExecute, tolerationSeconds: %s}]}`, key, seconds)
}

func nodeScenarios() []scenario {
	const (
		lifecycle = "node-lifecycle-controller"
		eviction  = "taint-eviction-controller"
	)
	return []scenario{
		{name: "node-ranges", loops: []string{"node-ipam-controller"}, script: func(r *run) {
			r.addNodes("@a", "@b", "@c")
			r.delete("Node/@b")
			r.expect(event("RemovingNode", "@b"))
			r.addNodes("@d")
		}},
		{name: "node-conditions", loops: []string{lifecycle}, script: func(r *run) {
			r.create("Node/@a", readyNode, inOwnZone)
			r.expect(has("Node/@a", `metadata: {labels: {beta.kubernetes.io/os: linux}}, spec: {taints: null}`), event("RegisteredNode", "@a"))
			r.patch("Node/@a", `status: {conditions: [{type: Ready, status: "False"}, {type: MemoryPressure, status: "True"}, {type: DiskPressure, status: "True"},
				{type: PIDPressure, status: "True"}, {type: NetworkUnavailable, status: "True"}]}`, "status")
			r.expect(tainted("@a", "not-ready", "NoExecute"), tainted("@a", "pid-pressure", "NoSchedule"))
			r.patch("Node/@a", ready, "status")
			r.expect(has("Node/@a", `spec: {taints: null}`))
		}},
		{name: "node-stillborn", loops: []string{lifecycle}, script: func(r *run) {
			r.powerOff("@a")
			r.create("Node/@a", inOwnZone)
			r.expect(has("Node/@a", `status: {conditions: [{type: Ready, reason: NodeStatusNeverUpdated}]}`), tainted("@a", "unreachable", "NoExecute"))
		}},
		{name: "node-silent", loops: []string{lifecycle, eviction}, beforeStart: func(r *run) {
			r.create("Node/@a", readyNode, inOwnZone)
			r.create("Pod/patient", pod("web"), on("@a"), tolerating("node.kubernetes.io/unreachable", "null"))
			r.create("Pod/hasty", pod("web"), on("@a"), tolerating("node.kubernetes.io/unreachable", "1"))
			r.expect(are(2, "Pod/*", ready))
			r.powerOff("@a")
		}, prologue: func(r *run) {
			r.expect(tainted("@a", "unreachable", "NoExecute"), are(2, "Pod/*", unready), has("Pod/hasty", inDeletion), event("NodeNotReady", "@a"))
		}},
		{name: "taint-eviction", loops: []string{eviction}, script: func(r *run) {
			const key = "example.com/drain"
			r.addNodes("@a")
			r.linger("intolerant")
			r.create("Pod/intolerant", pod("web"), on("@a"))
			for name, seconds := range map[string]string{"brief": "1", "long": "3600", "forever": "null"} {
				r.create("Pod/"+name, pod("web"), on("@a"), tolerating(key, seconds))
			}
			r.expect(are(4, "Pod/*", ready))
			r.patch("Node/@a", `spec: {taints: [{key: `+key+`, effect: NoExecute}]}`)
			r.expect(gone("Pod/brief"), has("Pod/intolerant", inDeletion+`, status: {conditions: [{reason: DeletionByTaintManager}]}`))
			r.release()
			r.patch("Node/@a", `spec: {taints: null}`)
			r.expect(are(2, "Pod/*", ""), event("TaintManagerEviction", "long"))
		}},
	}
}
