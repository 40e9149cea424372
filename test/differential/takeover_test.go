package differential

import (
	"fmt"
	"slices"
	"testing"

	"github.com/tropopause/tropopause/internal/looptest"
)

// takeOver makes the managers change places, so that each inherits all that the
// other's scenarios left. It returns the runs that got through.
func takeOver(t *testing.T, clusters [2]*cluster, all, runs []*run) []*run {
	// These are not known to be at rest.
	var excused []string
	for _, r := range all {
		if r.atTakeover != nil || !slices.Contains(runs, r) {
			excused = append(excused, r.name)
		}
	}
	runs = phase(t, "at takeover", runs, func(r *run) { r.play(r.atTakeover) })
	for _, c := range clusters {
		c.stopManager()
	}
	inherited := map[*run][2]history{}
	for _, r := range runs {
		inherited[r] = r.histories()
	}
	clusters[1].startStock()
	clusters[0].startOurs()

	// Stock's queues are first in, first out. So once its workload loops have finished
	// these rollouts, they have also looked at all that they inherited.
	moving := slices.DeleteFunc(slices.Clone(runs), func(r *run) bool { return r.atTakeover == nil })
	moving = phase(t, "taken over in motion", moving, func(r *run) { r.play(r.afterTakeover) })
	if ours := clusters[0].ours; ours != nil {
		ours.Settle()
		// A write need not say whose object it is about: a VolumeAttachment's name does not.
		if writes := slices.DeleteFunc(ours.Writes(), func(w looptest.Request) bool {
			return slices.Contains(excused, scenarioOf(w.Namespace, w.Name))
		}); len(writes) > 0 {
			t.Errorf("ours wrote to what stock left: %v", writes)
		}
	}
	resting := slices.DeleteFunc(runs, func(r *run) bool { return r.atTakeover != nil })
	return append(moving, phase(t, "taken over at rest", resting, func(r *run) {
		r.expect(r.expected...)
		for i, c := range clusters {
			for _, upset := range upsets(inherited[r][i], c.historyOf(r.name)) {
				r.t.Errorf("when %s took over, %s", c.manager(), upset)
			}
		}
		r.play(r.afterTakeover)
	})...)
}

// upsets lists the pods and revisions that have come or gone since an earlier history.
func upsets(earlier, now history) (found []string) {
	inherited := earlier.end()
	for _, c := range now {
		o := c.object
		if !slices.Contains([]string{"Pod", "ReplicaSet", "ControllerRevision"}, text(o, "kind")) ||
			slices.ContainsFunc(earlier, func(old change) bool { return revisionOf(old.object) == revisionOf(o) }) {
			continue
		}
		switch before := inherited[refOf(o)]; {
		case before == nil:
			found = append(found, refOf(o)+" was added")
		case c.removed || isDeleted(o) && !isDeleted(before):
			found = append(found, refOf(o)+" was deleted")
		case revisionNumber(o) != revisionNumber(before):
			found = append(found, refOf(o)+" became revision "+revisionNumber(o))
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func revisionNumber(o object) string {
	if text(o, "kind") == "ControllerRevision" {
		return fmt.Sprint(o["revision"])
	}
	return wrap(o).GetAnnotations()["deployment.kubernetes.io/revision"]
}

// expectCreated requires that just so many objects of a kind have ever existed.
func (r *run) expectCreated(want int, kind string) {
	r.t.Helper()
	for _, c := range r.clusters {
		uids := map[string]bool{}
		for _, change := range c.historyOf(r.name) {
			if text(change.object, "kind") == kind {
				uids[text(change.object, "metadata.uid")] = true
			}
		}
		if len(uids) != want {
			r.t.Errorf("under %s, %d of kind %s have been created, want %d", c.manager(), len(uids), kind, want)
		}
	}
}

func takeoverScenarios() []scenario {
	// A template with more in it gives the managers more to disagree about.
	const rich = `spec: {template: {metadata: {annotations: {note: "<a & b>"}}, spec: {
		volumes: [{name: scratch, emptyDir: {sizeLimit: 1024Mi}}], securityContext: {runAsUser: 1000},
		initContainers: [{name: init, image: init, env: [{name: EMPTY, value: ""}], resources: {requests: {cpu: "0.5"}},
			restartPolicy: Always, readinessProbe: {httpGet: {port: 80}}}]}}}`
	begin := func(r *run) {
		r.addNodes("@a", "@b", "@c", "@d")
		r.create("Deployment/web", replicated("web", 4), rich, rolling("1", "1"))
		r.create("DaemonSet/agent", daemon("agent"), rich)
		r.create("Service/web", selecting("web"))
		r.expect(rolledOut("web", 4), daemonsRolledOut("agent", 4))
	}
	roll := func(r *run) {
		r.patch("Deployment/web", image("v2"))
		r.patch("DaemonSet/agent", image("v2"))
	}
	finish := func(r *run) {
		r.release()
		r.expect(rolledOut("web", 4), daemonsRolledOut("agent", 4), are(8, "Pod/*", ""), are(8, "Pod/*", running("v2")))
		r.expectCreated(16, "Pod")
		r.expectCreated(2, "ReplicaSet")
		r.expectCreated(2, "ControllerRevision")
	}
	return []scenario{
		{name: "takeover-in-motion", script: begin, afterTakeover: finish, atTakeover: func(r *run) {
			r.hold("v2")
			roll(r)
		}},
		{name: "takeover-half-way", afterTakeover: finish, script: func(r *run) {
			begin(r)
			r.hold("v2")
			roll(r)
			r.expect(has("Deployment/web", `status: {replicas: 5, updatedReplicas: 2, availableReplicas: 3}`),
				has("DaemonSet/agent", `status: {updatedNumberScheduled: 1, numberAvailable: 3}`), are(9, "Pod/*", `status: {phase: Running}`))
		}},
		{name: "takeover-then-undo", script: func(r *run) {
			begin(r)
			roll(r)
			finish(r)
		}, afterTakeover: func(r *run) {
			r.patch("Deployment/web", image("v1"))
			r.patch("DaemonSet/agent", image("v1"))
			r.expect(rolledOut("web", 4), daemonsRolledOut("agent", 4), are(8, "Pod/*", ""), are(8, "Pod/*", running("v1")))
			r.expectCreated(2, "ReplicaSet")
			r.expectCreated(2, "ControllerRevision")
		}},
	}
}
