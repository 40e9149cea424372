package differential

import "fmt"

const (
	readyNode = `metadata: {labels: {scenario: $NS, kubernetes.io/os: linux}},
		status: {conditions: [{type: Ready, status: "True", reason: KubeletReady}]}`
	// Stock paces a namespace's deletion by its pods' grace period.
	podSpec = `terminationGracePeriodSeconds: 2, containers: [{name: main, image: v1, ports: [{name: http, containerPort: 8080}]}]`

	ready      = `status: {conditions: [{type: Ready, status: "True"}]}`
	unready    = `status: {conditions: [{type: Ready, status: "False"}]}`
	inDeletion = `metadata: {deletionGracePeriodSeconds: 2}`
	pinned     = `metadata: {finalizers: [example.com/pin]}`
	gated      = `spec: {nodeName: null, schedulingGates: [{name: example.com/gate}]}`
	generated  = `metadata: {name: null, generateName: web-}`
	unpinned   = `metadata: {finalizers: null}`
)

// pod is one on the shared node.
func pod(app string) string {
	return fmt.Sprintf(`metadata: {labels: {app: %s}}, spec: {nodeName: %s, %s}`, app, sharedNode, podSpec)
}

func on(node string) string { return fmt.Sprintf(`spec: {nodeName: %s}`, node) }

// replicated is a ReplicaSet or a Deployment.
func replicated(app string, replicas int) string {
	return fmt.Sprintf(`spec: {replicas: %d, selector: {matchLabels: {app: %s}}, template: {%s}}`, replicas, app, pod(app))
}

func replicationController(app string, replicas int) string {
	return fmt.Sprintf(`spec: {replicas: %d, selector: {app: %s}, template: {%s}}`, replicas, app, pod(app))
}

// daemon is a DaemonSet for the scenario's own nodes.
func daemon(app string) string {
	return fmt.Sprintf(`spec: {selector: {matchLabels: {app: %[1]s}},
		template: {metadata: {labels: {app: %[1]s}}, spec: {nodeSelector: {scenario: $NS}, %[2]s}}}`, app, podSpec)
}

// selecting is a Service.
func selecting(app string) string {
	return fmt.Sprintf(`spec: {selector: {app: %s}, ports: [{name: web, port: 80, targetPort: http}]}`, app)
}

func scale(replicas int) string { return fmt.Sprintf(`spec: {replicas: %d}`, replicas) }

func image(name string) string {
	return fmt.Sprintf(`spec: {template: {spec: {containers: [{name: main, image: %s, ports: [{name: http, containerPort: 8080}]}]}}}`, name)
}

func rolling(surge, unavailable string) string {
	return fmt.Sprintf(`spec: {strategy: {rollingUpdate: {maxSurge: %s, maxUnavailable: %s}}}`, surge, unavailable)
}

func ownedBy(owners ...string) string {
	var refs string
	for _, owner := range owners {
		kind, name := splitRef(owner)
		refs += fmt.Sprintf(`{apiVersion: %s, kind: %s, name: %s, uid: uid(%s), blockOwnerDeletion: true},`, kinds()[kind].apiVersion, kind, name, owner)
	}
	return `metadata: {ownerReferences: [` + refs + `]}`
}

func running(image string) string {
	return fmt.Sprintf(`metadata: {deletionTimestamp: null}, spec: {containers: [{image: %s}]}, %s`, image, ready)
}

func full(set string, replicas int) expectation {
	return has(set, fmt.Sprintf(`status: {replicas: %[1]d, availableReplicas: %[1]d}`, replicas))
}

func rolledOut(deployment string, replicas int) expectation {
	return has("Deployment/"+deployment, fmt.Sprintf(`status: {replicas: %[1]d, updatedReplicas: %[1]d, availableReplicas: %[1]d,
		conditions: [{reason: NewReplicaSetAvailable}]}`, replicas))
}

func daemonsRolledOut(daemonSet string, nodes int) expectation {
	return has("DaemonSet/"+daemonSet, fmt.Sprintf(`status: {desiredNumberScheduled: %[1]d, updatedNumberScheduled: %[1]d, numberAvailable: %[1]d}`, nodes))
}

func event(reason, about string) expectation {
	return expectation{atLeastOne, "Event/*", fmt.Sprintf(`reason: %s, involvedObject: {name: %s}`, reason, about)}
}

// addNodes waits until the nodes have their ranges and may be scheduled to.
func (r *run) addNodes(names ...string) {
	r.t.Helper()
	var expected []expectation
	for _, name := range names {
		r.create("Node/"+name, readyNode)
		expected = append(expected, has("Node/"+name, `spec: {taints: null}`), are(0, "Node/"+name, `spec: {podCIDR: null}`))
	}
	r.expect(expected...)
}
