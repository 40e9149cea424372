package differential

import (
	"fmt"
	"slices"
)

func endpoint(pod string, isReady, serving, terminating bool) string {
	return fmt.Sprintf(`endpoints: [{targetRef: {name: %s}, conditions: {ready: %t, serving: %t, terminating: %t}}]`, pod, isReady, serving, terminating)
}

func address(pod string) string { return `subsets: [{addresses: [{targetRef: {name: ` + pod + `}}]}]` }

// expectSlices requires slices of these sizes, which list so many different pods between them.
func (r *run) expectSlices(pods int, sizes ...int) {
	r.t.Helper()
	for _, c := range r.clusters {
		var got []int
		listed := map[string]bool{}
		for ref, o := range c.historyOf(r.name).end() {
			if matches("EndpointSlice/*", ref) {
				got = append(got, len(items(o, "endpoints")))
				for _, endpoint := range items(o, "endpoints") {
					listed[text(endpoint, "targetRef.uid")] = true
				}
			}
		}
		if slices.Sort(got); len(listed) != pods || !slices.Equal(got, sizes) {
			r.t.Errorf("under %s, slices of %v list %d pods, want %v and %d", c.manager(), got, len(listed), sizes, pods)
		}
	}
}

func serviceScenarios() []scenario {
	loops := []string{"endpoints-controller", "endpointslice-controller"}
	return []scenario{
		{name: "service-pod-life", loops: loops, script: func(r *run) {
			r.create("Service/web", selecting("web"), `metadata: {labels: {team: a}}`)
			r.create("Service/eager", selecting("web"), `spec: {publishNotReadyAddresses: true}`)
			r.expect(are(2, "Endpoints/*", ""), are(2, "EndpointSlice/*", ""))
			r.hold("late")
			r.linger("leaving")
			for _, name := range []string{"steady", "late", "leaving", "done"} {
				r.create("Pod/"+name, pod("web"))
			}
			r.expect(are(3, "Pod/*", ready), has("EndpointSlice/web-*", endpoint("late", false, false, false)), has("Endpoints/eager", address("late")))
			r.delete("Pod/leaving")
			r.patch("Pod/done", `status: {phase: Succeeded, conditions: [{type: Ready, status: "False"}]}`, "status")
			r.expect(has("EndpointSlice/web-*", endpoint("leaving", false, true, true)), are(0, "Endpoints/*", address("done")))
			r.release()
			r.expect(gone("Pod/leaving"), has("Endpoints/web", address("late")), are(0, "Endpoints/*", address("leaving")))
			r.patch("Pod/steady", `metadata: {labels: {app: other}}`)
			r.patch("Service/web", `metadata: {labels: {team: b}}`)
			r.delete("Service/eager")
			r.expect(gone("Endpoint*/eager*"), are(2, "Endpoint*/web*", `metadata: {labels: {team: b}}`), are(0, "Endpoints/*", address("steady")))
		}},
		{name: "service-shapes", loops: loops, script: func(r *run) {
			r.create("Pod/a", pod("web"), `spec: {hostname: first, subdomain: headless}`)
			r.create("Pod/b", pod("web"), `spec: {containers: [{name: main, image: v1, ports: [{name: http, containerPort: 9090}]}]}`)
			r.create("Pod/c", pod("web"), `spec: {containers: [{name: main, image: v1}],
				initContainers: [{name: sidecar, image: v1, restartPolicy: Always, ports: [{name: http, containerPort: 7070}]}]}`)
			r.create("Pod/d", pod("web"), `spec: {containers: [{name: main, image: v1}]}`)
			r.expect(are(4, "Pod/*", ready))
			r.create("Service/ports", selecting("web"), `spec: {ports: [{name: web, port: 80, targetPort: http, appProtocol: http}, {name: dns, port: 53, protocol: UDP}]}`)
			r.create("Service/headless", selecting("web"), `spec: {clusterIP: None}`)
			r.create("Service/portless", `spec: {clusterIP: None, selector: {app: web}}`)
			r.create("Service/dual", selecting("web"), `spec: {ipFamilyPolicy: RequireDualStack}`)
			r.create("Service/six", selecting("web"), `spec: {ipFamilies: [IPv6]}`)
			r.create("Service/manual", `spec: {ports: [{port: 80}]}`)
			r.create("Service/alias", selecting("web"), `spec: {type: ExternalName, externalName: example.com}`)
			r.expect(are(5, "Endpoints/*", address("a")), are(6, "EndpointSlice/*", endpoint("a", true, true, false)))
			r.patch("Service/dual", `spec: {ipFamilyPolicy: SingleStack}`)
			r.expect(are(0, "EndpointSlice/dual-*", `addressType: IPv6`))
		}},
		// Which pod goes in which slice is chance, so all have one alias. The sizes are
		// not chance, if the pods are there before the managers.
		{name: "service-large", loops: loops, beforeStart: func(r *run) {
			r.create("Service/web", selecting("web"))
			for range 101 {
				r.create("Pod/web", pod("web"), generated)
			}
			r.expect(are(101, "Pod/*", ready))
		}, script: func(r *run) {
			r.expect(are(2, "EndpointSlice/*", ""))
			r.create("Pod/extra", pod("web"))
			r.expect(has("EndpointSlice/*", endpoint("extra", true, true, false)), has("Endpoints/web", address("extra")))
			r.expectSlices(102, 2, 100)
		}},
		{name: "service-topology", loops: loops, script: func(r *run) {
			for _, zone := range []string{"east", "west"} {
				r.create("Node/@"+zone, readyNode, `metadata: {labels: {topology.kubernetes.io/zone: `+zone+`}}`)
				r.create("Pod/"+zone, pod("web"), on("@"+zone))
			}
			r.expect(are(2, "Pod/*", ready), are(2, "Node/*", `spec: {taints: null}`))
			r.create("Service/web", selecting("web"), `spec: {trafficDistribution: PreferClose}`)
			r.expect(has("EndpointSlice/*", `endpoints: [{zone: east, hints: {forZones: [{name: east}]}}]`))
			r.patch("Service/web", `spec: {trafficDistribution: PreferSameNode}`)
			r.expect(has("EndpointSlice/*", `endpoints: [{hints: {forNodes: [{name: @west}]}}]`))
			r.patch("Service/web", `spec: {trafficDistribution: null}`)
			r.expect(has("EndpointSlice/*", `endpoints: [{zone: east, hints: null}, {zone: west, hints: null}]`))
			r.delete("EndpointSlice/*")
			r.expect(has("EndpointSlice/*", endpoint("east", true, true, false)))
		}},
	}
}
