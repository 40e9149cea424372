package differential

import (
	"fmt"
	"strings"
	"testing"
)

// historyFrom makes a history of objects, each "Kind/name" and then its fields. The
// UID of each is its name.
func historyFrom(writes ...string) (h history) {
	for i, write := range writes {
		ref, fields, _ := strings.Cut(write, " ")
		kind, name := splitRef(ref)
		identity := fmt.Sprintf(`kind: %s, metadata: {name: %[2]s, uid: uid-%[2]s, resourceVersion: "%d"}`, kind, name, i+1)
		o := parse(append([]string{identity}, strings.Split(fields, " + ")...)...)
		h = append(h, change{object: o, removed: o["removed"] == true})
	}
	return h
}

func controlledBy(owner string) string {
	kind, name := splitRef(owner)
	return fmt.Sprintf(`metadata: {ownerReferences: [{kind: %s, name: %[2]s, uid: uid-%[2]s, controller: true}]}`, kind, name)
}

func TestTheComparisonOverlooksOnlyChance(t *testing.T) {
	const base = `Namespace/test
		ReplicaSet/web-HASH metadata: {generation: GEN, creationTimestamp: "TIME", labels: {pod-template-hash: HASH}, annotations: {note: a}}, spec: {template: {spec: {containers: [{image: v1}]}}}, status: {observedGeneration: GEN, replicas: 2, conditions: [{type: Done, reason: Fine}]}
		Pod/web-HASH-ONE metadata: {generateName: web-HASH-}, status: {podIPs: [{ip: IP1}]}
		Pod/web-HASH-TWO metadata: {generateName: web-HASH-}
		Pod/web-HASH-OLD metadata: {generateName: web-HASH-}, status: {podIPs: [{ip: 10.0.0.7}]}
		Pod/web-HASH-OLD metadata: {generateName: web-HASH-}, status: {podIPs: [{ip: 10.0.0.7}]}, removed: true
		Pod/other status: {podIPs: [{ip: IP2}]}
		Endpoints/web subsets: [{addresses: [{ip: IP1, targetRef: {uid: uid-web-HASH-ONE}}]}]
		Event/ONE type: Normal, reason: Created, message: ONE, involvedObject: {kind: ReplicaSet, name: web-HASH}`
	stateOf := func(story string, chance ...string) state {
		return normalise(historyFrom(strings.Split(strings.NewReplacer(chance...).Replace(story), "\n\t\t")...), "authority")
	}
	first := stateOf(base, "HASH", "bcd456", "ONE", "aaaaa", "TWO", "bbbbb", "GEN", "2", "TIME", "2026-01-01T00:00:00Z", "IP1", "10.0.0.1", "IP2", "10.0.0.2")
	for name, c := range map[string]struct{ old, changed, want string }{
		"nothing":                 {},
		"a count":                 {"replicas: 2", "replicas: 3", ".status.replicas = 3"},
		"a condition":             {"Fine", "Poor", ".status.conditions(Done).reason = Poor"},
		"an annotation":           {"note: a", "", ".metadata.annotations.note = a"},
		"a stale status":          {"observedGeneration: GEN", "observedGeneration: 1", "behind by 4"},
		"a template":              {"image: v1", "image: v2", "+ ReplicaSet/web-<v2"},
		"one pod of two":          {"Pod/web-HASH-TWO metadata: {generateName: web-HASH-}", "Namespace/test", "-# (2)"},
		"another pod's address":   {"ip: IP1, target", "ip: IP2, target", "address of other"},
		"another pod's UID":       {"uid: uid-web-HASH-ONE", "uid: uid-other", "UID of other"},
		"a former pod's address":  {"ip: IP1, target", "ip: 10.0.0.7, target", "address of a former web-"},
		"a former pod's UID":      {"uid: uid-web-HASH-ONE", "uid: uid-web-HASH-OLD", "UID of a former web-"},
		"an empty field":          {"replicas: 2", "replicas: 2, extra: {}", ".status.extra = {}"},
		"a condition twice":       {"{type: Done, reason: Fine}", "{type: Done, reason: Fine}, {type: Done, reason: Fine}", "+ ReplicaSet/web-"},
		"the reason for an event": {"Created", "Made", "+ Event Normal Made"},
	} {
		t.Run(name, func(t *testing.T) {
			second := stateOf(strings.Replace(base, c.old, c.changed, 1),
				"HASH", "xz7890", "ONE", "ddddd", "TWO", "ccccc", "GEN", "5", "TIME", "2026-02-02T00:00:00Z", "IP1", "10.0.0.2", "IP2", "10.0.0.9")
			if diff := strings.Join(compare(knownIn("test"), first, second), "\n"); !strings.Contains(diff, c.want) || c.want == "" && diff != "" {
				t.Errorf("the difference is %q, want %q in it", diff, c.want)
			}
		})
	}
}

func TestEachInvariantIsBrokenByOneWriteTooMany(t *testing.T) {
	deployment := func(strategy string) string {
		return `Deployment/web metadata: {generation: 1} + ` + image("v2") + ` + ` + scale(2) + ` + spec: {strategy: {` + strategy + `}}`
	}
	set := func(name string, replicas int) string {
		return "ReplicaSet/" + name + " " + controlledBy("Deployment/web") + " + " + scale(replicas)
	}
	replica := func(name, set string) string {
		return "Pod/" + name + " " + controlledBy("ReplicaSet/"+set) + " + " + running("v1")
	}
	daemonSet := func(surge, unavailable string) string {
		return `DaemonSet/agent spec: {updateStrategy: {type: RollingUpdate}}, status: {desiredNumberScheduled: 2} + ` +
			image("v2") + " + " + daemonStrategy(surge, unavailable)
	}
	daemonPod := func(name, node string) string {
		return "Pod/" + name + " " + controlledBy("DaemonSet/agent") + ` + spec: {affinity: {nodeAffinity:
			{requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{values: [` + node + `]}]}]}}}}`
	}
	const (
		oneByOne = `type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 1}`
		up       = " + " + ready
		deleted  = ` + metadata: {deletionTimestamp: now}`
	)
	stories := map[string][]string{
		neverTooMany:       {set("old", 1), replica("a", "old"), replica("b", "old")},
		deploymentSurge:    {deployment(oneByOne), set("old", 2), set("new", 1), set("new", 2)},
		deploymentDowntime: {deployment(oneByOne), set("old", 2), replica("a", "old"), replica("b", "old"), replica("a", "old") + deleted, replica("b", "old") + deleted},
		recreateAlone:      {deployment(`type: Recreate`), set("old", 1), replica("a", "old") + deleted, set("new", 1), replica("b", "new")},
		daemonSurge:        {daemonSet("1", "0"), daemonPod("a", "east") + up, daemonPod("b", "west") + up, daemonPod("c", "east"), daemonPod("d", "west")},
		daemonDowntime: {
			daemonSet("0", "1"), daemonPod("a", "east"), daemonPod("a", "east") + up, daemonPod("b", "west"), daemonPod("b", "west") + up,
			daemonPod("a", "east") + deleted, daemonPod("b", "west") + deleted,
		},
		rangesApart: {`Node/a spec: {podCIDRs: [10.0.0.0/24]}`, `Node/b spec: {podCIDRs: [10.0.1.0/24]}`, `Node/c spec: {podCIDRs: [10.0.1.128/25]}`},
	}
	for _, invariant := range invariants() {
		t.Run(invariant, func(t *testing.T) {
			h := historyFrom(stories[invariant]...)
			if breaches := replay(h[:len(h)-1], nil).breaches; len(breaches) > 0 {
				t.Errorf("before the last write: %q", breaches)
			}
			if breaches := replay(h, nil).breaches; len(breaches) != 1 || !strings.HasPrefix(breaches[0], invariant) {
				t.Errorf("after the last write: %q", breaches)
			}
		})
	}
}

func TestATakeoverThatUpsetsPodsOrRevisionsIsNoticed(t *testing.T) {
	for write, want := range map[string]string{
		`Pod/a ` + ready: "",
		`Pod/b`:          "Pod/b was added",
		`Pod/a metadata: {deletionTimestamp: now}`: "Pod/a was deleted",
		`ReplicaSet/new`:                     "ReplicaSet/new was added",
		`ControllerRevision/old revision: 2`: "ControllerRevision/old became revision 2",
	} {
		h := historyFrom(`Pod/a`, `ControllerRevision/old revision: 1`, write)
		if got := strings.Join(upsets(h[:2], h), ", "); got != want {
			t.Errorf("after %s: got %q, want %q", write, got, want)
		}
	}
}
