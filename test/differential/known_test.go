package differential

import "slices"

// difference is one that the comparison overlooks.
type difference struct {
	name, reason string
	// The rest are patterns for what a failure would print. With no scenarios it
	// holds in all, and with no values it is about the whole object.
	scenarios []string
	object    string
	values    []string
}

func (d difference) covers(value string) bool { return anyMatches(d.values, value) }

func anyMatches(patterns []string, s string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, s) })
}

func knownIn(scenario string) []difference {
	return slices.DeleteFunc(append(byDesign(), byChance()...), func(d difference) bool { return !anyMatches(d.scenarios, scenario) })
}

// shownBy names the differences by design without which two states would not agree.
func shownBy(scenario string, first, second state) (names []string) {
	known := knownIn(scenario)
	for _, d := range byDesign() {
		others := slices.DeleteFunc(slices.Clone(known), func(other difference) bool { return other.name == d.name })
		if len(others) < len(known) && len(compare(others, first.only(d.object), second.only(d.object))) > 0 {
			names = append(names, d.name)
		}
	}
	return names
}

// byDesign must each show in some scenario, so that none outlives its cause.
func byDesign() []difference {
	return []difference{
		autoscalerWording(),
		{
			name:   "description of the root CA",
			reason: "Ours is in its own words.",
			object: "ConfigMap/kube-root-ca.crt",
			values: []string{".metadata.annotations.kubernetes.io/description = *"},
		},
		{
			name:   "why a ServiceCIDR is ready or not",
			reason: "Ours says it in its own words.",
			object: "ServiceCIDR/*",
			values: []string{".status.conditions(Ready).message = *"},
		},
		{
			name:      "a mirrored slice that has been updated",
			reason:    "Stock drops its generateName, by which the comparison knows its UID.",
			scenarios: []string{"mirror-life"},
			object:    "EndpointSlice/*",
			values:    []string{".metadata.generateName = *", ".metadata.uid = *"},
		},
		{
			name:      "what a claim waits for",
			reason:    "Ours says it in its own words.",
			scenarios: []string{"expand-flex"},
			object:    "PersistentVolumeClaim/*",
			values:    []string{".status.conditions(FileSystemResizePending).message = *"},
		},
		{
			name:      "messages on certificate requests",
			reason:    "Ours are in its own words.",
			scenarios: []string{"certificates"},
			object:    "CertificateSigningRequest/*",
			values:    []string{".status.conditions(*).message = *"},
		},
		{
			name:      "nodes from before the start",
			reason:    "Stock announces every node whenever it starts, and ours only new ones.",
			scenarios: []string{"node-silent", "pod-collector"},
			object:    "Event Normal RegisteredNode *",
		},
		{
			name:      "a kubelet that says it is not ready",
			reason:    "Stock records the event only for a node that falls silent.",
			scenarios: []string{"node-conditions"},
			object:    "Event Normal NodeNotReady *",
		},
		{
			name:      "a quota for a kind that is not served",
			reason:    "Ours warns of it.",
			scenarios: []string{"kind-quota"},
			object:    "Event Warning FailedCount *",
		},
		{
			name:      "an API that is down",
			reason:    "Stock puts more words before its name.",
			scenarios: []string{"api-down"},
			object:    "Namespace/*",
			values:    []string{".status.conditions(NamespaceDeletionDiscoveryFailure).message = Discovery failed for some groups, 1 failing: *stores.example.com/v1: *"},
		},
		{
			name:      "a budget that cannot be worked out",
			reason:    "Ours names the pod, its controller and the remedy.",
			scenarios: []string{"budget-controllers"},
			object:    "PodDisruptionBudget/*",
			values:    []string{".status.conditions(DisruptionAllowed).message = *"},
		},
		{
			name:      "overlapping selectors",
			reason:    "Ours warns the later Deployment.",
			scenarios: []string{"deployment-canary"},
			object:    "Event Warning SelectorOverlap * about Deployment/canary",
		},
		{
			name:      "Recreate waits for old pods",
			reason:    "Stock goes on reporting the last rollout's success, and ours that it is progressing.",
			scenarios: []string{"deployment-recreate"},
			object:    "Deployment/*",
			values:    []string{".status.conditions(Progressing).reason = *", ".status.conditions(Progressing).message = *"},
		},
	}
}

// byChance are those in which stock also differs from itself.
func byChance() []difference {
	return []difference{
		autoscalerStatusRace(),
		{
			name:      "eviction of a pod that is going",
			reason:    "Stock evicts a pod that is already terminating, unless its collector comes first.",
			scenarios: []string{"pod-collector"},
			object:    "Event Normal TaintManagerEviction *",
		},
		{
			name:   "lost race for Endpoints",
			reason: "Stock records a Warning when it writes from a stale cache, and then tries again.",
			object: "Event Warning FailedTo*Endpoint* from endpoint*",
		},
		{
			name:   "lost race for a StatefulSet's claim or pod",
			reason: "Stock records a Warning when it writes from a stale cache, and then tries again.",
			object: "Event Warning Failed* from statefulset-controller *",
		},
		{
			name:      "owner of a new claim",
			reason:    "Stock sets it in a later update, which has an event if its cache was slow.",
			scenarios: []string{"stateful-retention"},
			object:    "Event Normal SuccessfulUpdate *",
		},
		{
			name:   "lost race for a pod range",
			reason: "Stock may give a node a second range before its cache shows the first, and the server refuses it.",
			object: "Event Normal CIDRAssignmentFailed *",
		},
		{
			name:      "a Job that its CronJob has just deleted",
			reason:    "Stock reports it as missing if its cache of CronJobs lags.",
			scenarios: []string{"cronjob-history", "cronjob-replace"},
			object:    "Event Normal MissingJob *",
		},
		{
			name:      "a Job that its CronJob has just replaced",
			reason:    "Stock looks for it again if both its caches lag.",
			scenarios: []string{"cronjob-replace"},
			object:    "Event Warning FailedGet *",
		},
		{
			name:   "trigger time",
			reason: "It is left out of a write that no pod or Service caused, and such a write may come last.",
			object: "Endpoint*",
			values: []string{".metadata.annotations.endpoints.kubernetes.io/last-change-trigger-time = *"},
		},
		{
			name:   "last sign of progress",
			reason: "Which one an unfinished rollout reports depends on how many counts changed between two syncs.",
			object: "Deployment/*",
			values: []string{
				".status.conditions(Progressing).reason = NewReplicaSetCreated", ".status.conditions(Progressing).message = Created new *",
				".status.conditions(Progressing).reason = FoundNewReplicaSet", ".status.conditions(Progressing).message = Found new *",
				".status.conditions(Progressing).reason = ReplicaSetUpdated", ".status.conditions(Progressing).message = * is progressing.",
			},
		},
		{
			name:      "stale name in the report of success",
			reason:    "If a rollout never has old and new pods at once, stock may keep the message of the one before.",
			scenarios: []string{"random-deployment-*"},
			object:    "Deployment/*",
			values:    []string{".status.conditions(Progressing).message = * has successfully progressed."},
		},
		{
			name:      "order of nodes in a rollout",
			reason:    "A DaemonSet may begin with any.",
			scenarios: []string{"daemonset-rolling", "daemonset-surge", "takeover-half-way"},
			object:    "Pod/agent-#",
			values:    []string{".spec.nodeName = *", ".spec.affinity.*.values(0) = *"},
		},
	}
}
