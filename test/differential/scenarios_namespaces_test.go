package differential

func requesting(resources string) string {
	return `spec: {containers: [{name: main, image: v1, resources: {` + resources + `}}]}`
}

func used(quota, amounts string) expectation {
	return has("ResourceQuota/"+quota, `status: {used: {`+amounts+`}}`)
}

func namespaceScenarios() []scenario {
	const rootCA = "ConfigMap/kube-root-ca.crt"
	quotaLoop := []string{"resourcequota-controller"}
	return []scenario{
		{name: "namespace-defaults", loops: []string{"serviceaccount-controller", "root-ca-certificate-publisher-controller"}, script: func(r *run) {
			r.expect(has("ServiceAccount/default", ""), has(rootCA, ""))
			r.delete("ServiceAccount/default")
			r.patch(rootCA, `data: {ca.crt: spoilt, extra: key}`)
			r.expect(has("ServiceAccount/default", ""), has(rootCA, `data: {extra: null}`))
			r.delete(rootCA)
			r.expect(has(rootCA, ""))
		}},
		{name: "namespace-deletion", loops: []string{"namespace-controller"}, script: func(r *run) {
			r.create("Deployment/web", replicated("web", 2))
			r.create("Service/web", selecting("web"))
			r.create("Widget/custom")
			r.expect(rolledOut("web", 2))
			r.delete("Namespace/$NS")
			r.expect(gone("Namespace/*"), gone("Pod/*"), gone("Widget/*"))
		}},
		{name: "namespace-held", loops: []string{"namespace-controller"}, script: func(r *run) {
			r.create("Widget/pinned", pinned)
			r.create("ConfigMap/loose")
			r.expect(has(rootCA, ""), has("ServiceAccount/default", ""))
			r.delete("Namespace/$NS")
			r.expect(gone("ConfigMap/*"), has("Namespace/*",
				`status: {conditions: [{type: NamespaceContentRemaining, status: "True"}, {type: NamespaceFinalizersRemaining, status: "True"}]}`))
			r.patch("Widget/pinned", unpinned)
			r.expect(gone("Namespace/*"))
		}},
		{name: "quota-compute", loops: quotaLoop, script: func(r *run) {
			r.create("Pod/plain", pod("web"), requesting(`requests: {cpu: 100m, memory: 1Gi}, limits: {cpu: "1", example.com/gpu: 1}`))
			r.create("Pod/idle", pod("web"))
			r.create("Pod/timed", pod("web"), requesting(`requests: {cpu: 250m, ephemeral-storage: 1G}`), `spec: {activeDeadlineSeconds: 3600,
				initContainers: [{name: sidecar, image: v1, restartPolicy: Always, resources: {requests: {cpu: 50m}}},
					{name: init, image: v1, resources: {requests: {cpu: 500m}}}]}`)
			r.create("Pod/urgent", pod("web"), `spec: {priorityClassName: system-node-critical,
				affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, namespaces: [other]}]}}}`)
			r.expect(are(4, "Pod/*", ready))
			r.create("ResourceQuota/all", `spec: {hard: {pods: 9, count/pods: 9, cpu: 9, memory: 9Gi, limits.cpu: 9, limits.memory: 9Gi,
				requests.ephemeral-storage: 9G, requests.example.com/gpu: 9, hugepages-2Mi: 1Gi}}`)
			for name, scope := range map[string]string{
				"idle": "BestEffort", "busy": "NotBestEffort", "timed": "Terminating", "lasting": "NotTerminating", "far": "CrossNamespacePodAffinity",
			} {
				r.create("ResourceQuota/"+name, `spec: {hard: {pods: 9}, scopes: [`+scope+`]}`)
			}
			r.create("ResourceQuota/urgent", `spec: {hard: {pods: 9},
				scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]}}`)
			r.expect(used("all", `pods: "4", cpu: 650m`), used("idle", `pods: "2"`), used("urgent", `pods: "1"`), used("far", `pods: "1"`))
			r.patch("Pod/timed", `status: {phase: Succeeded}`, "status")
			r.delete("Pod/idle")
			r.patch("ResourceQuota/all", `spec: {hard: {pods: 1, limits.memory: null}}`)
			r.expect(used("all", `pods: "2", count/pods: "3", cpu: 100m, limits.memory: null`), used("timed", `pods: "0"`))
		}},
		{name: "quota-objects", loops: quotaLoop, script: func(r *run) {
			r.create("ResourceQuota/all", `spec: {hard: {configmaps: 9, secrets: 9, resourcequotas: 9, count/widgets.example.com: 9, count/deployments.apps: 9,
				services: 9, services.nodeports: 9, services.loadbalancers: 9, persistentvolumeclaims: 9, requests.storage: 9Gi,
				gold.storageclass.storage.k8s.io/requests.storage: 9Gi, gold.storageclass.storage.k8s.io/persistentvolumeclaims: 9}}`)
			r.expect(used("all", `configmaps: "1", count/widgets.example.com: "0"`))
			r.create("Widget/a")
			r.create("Widget/b")
			r.create("Service/open", `spec: {type: NodePort, ports: [{name: a, port: 1, nodePort: 30001}, {name: b, port: 2, nodePort: 30002}]}`)
			r.create("Service/balanced", `spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, ports: [{port: 1}]}`)
			r.create("PersistentVolumeClaim/data", claim("gold"))
			r.expect(used("all", `count/widgets.example.com: "2", services.nodeports: "2", requests.storage: 1Gi`), event("ProvisioningFailed", "data"))
			r.delete("Widget/a")
			r.delete("Service/open")
			r.expect(used("all", `count/widgets.example.com: "1", services.nodeports: "0"`))
		}},
	}
}
