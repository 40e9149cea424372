package differential

import (
	"cmp"
	"strings"
)

// difference is one that the comparison overlooks.
type difference struct {
	name, reason string
	// These are patterns. An empty one matches everything.
	scenario, object, field string
}

func (d difference) concerns(scenario, key string) bool {
	return matches(d.object, key) && matches(cmp.Or(d.scenario, "*"), scenario)
}

func (d difference) covers(line string) bool {
	field, _, _ := strings.Cut(line, " = ")
	return matches(cmp.Or(d.field, "*"), field)
}

func knownDifferences() []difference {
	return []difference{
		{
			name:     "eviction of a pod that is going",
			reason:   "Stock evicts a pod that is already terminating, if it gets there before the pod collector.",
			scenario: "pod-collector", object: "Event Normal TaintManagerEviction *",
		},
		{
			name:   "lost race for Endpoints",
			reason: "Stock records a Warning when it writes from a stale cache, and then tries again.",
			object: "Event Warning FailedTo*Endpoint* from endpoint*",
		},
		{
			name:   "description of the root CA",
			reason: "Ours is in its own words.",
			object: "ConfigMap/kube-root-ca.crt",
			field:  ".metadata.annotations.kubernetes.io/description",
		},
		{
			name:   "nodes from before the start",
			reason: "Stock announces every node whenever it starts, and ours only new ones.",
			object: "Event Normal RegisteredNode *",
		},
		{
			name:   "trigger time",
			reason: "Both leave it out of a write that no pod or Service caused, and which write is the last is chance.",
			object: "Endpoint*",
			field:  ".metadata.annotations.endpoints.kubernetes.io/last-change-trigger-time",
		},
	}
}
