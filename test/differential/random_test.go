package differential

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func random() (scenarios []scenario) {
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		for i, story := range []struct {
			name string
			play func(*run, dice)
		}{{"deployment", randomDeployment}, {"daemonset", randomDaemonSet}, {"pods", randomPods}, {"owners", randomOwners}} {
			scenarios = append(scenarios, scenario{
				name:   fmt.Sprintf("random-%s-%d", story.name, seed),
				script: func(r *run) { story.play(r, dice{rand.New(rand.NewPCG(seed, uint64(i)))}) },
			})
		}
	}
	return scenarios
}

type dice struct{ *rand.Rand }

func (d dice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }

// limits are a maxSurge and a maxUnavailable that are not both zero.
func (d dice) limits() (surge, unavailable string) {
	if surge = d.pick("0", "1", "2", "25%", "100%"); surge == "0" {
		return surge, d.pick("1", "2", "10%", "50%")
	}
	return surge, d.pick("0", "1", "25%", "50%")
}

// logged records a step, for whoever reads a failure.
func (r *run) logged(step string) string {
	r.t.Helper()
	r.t.Log(step)
	return step
}

func randomDeployment(r *run, d dice) {
	const web = "Deployment/web"
	replicas, current, strategy := 1+d.IntN(5), "v1", rolling(d.limits())
	if d.IntN(4) == 0 {
		strategy = `spec: {strategy: {type: Recreate}}`
	}
	r.hold("broken")
	r.create(web, replicated("web", 0), r.logged(scale(replicas)), r.logged(strategy), r.logged(fmt.Sprintf(`spec: {revisionHistoryLimit: %d}`, d.IntN(4))))
	r.create("Service/web", selecting("web"))
	settle := func() {
		r.t.Helper()
		r.expect(rolledOut("web", replicas), are(replicas, "Pod/*", ""), are(replicas, "Pod/*", running(current)))
	}
	change := func() {
		current = d.pick("v1", "v2", "v3", "v4")
		r.patch(web, image(current))
	}
	settle()
	for range *steps {
		switch r.logged(d.pick("roll", "roll", "scale", "kill", "pause", "stall")) {
		case "roll":
			change()
		case "scale":
			replicas = 1 + d.IntN(6)
			r.patch(web, r.logged(scale(replicas)))
		case "kill":
			r.delete("Pod/*")
		case "pause":
			r.patch(web, `spec: {paused: true}`)
			change()
			r.expect(has(web, `status: {conditions: [{reason: DeploymentPaused}]}`))
			r.patch(web, `spec: {paused: false}`)
		case "stall":
			r.patch(web, image("broken"))
			started, left := replicas, 0
			if spec := r.find(r.clusters[0], web); text(spec, "spec.strategy.type") != "Recreate" {
				started, left = min(replicas, maxSurge(spec)+maxUnavailable(spec)), max(0, replicas-maxUnavailable(spec))
			}
			r.expect(has(web, fmt.Sprintf(`status: {updatedReplicas: %d, availableReplicas: %d}`, started, left)),
				are(started, "Pod/*", unready), are(started+left, "Pod/*", ""))
			change()
		}
		settle()
	}
}

func randomDaemonSet(r *run, d dice) {
	const agent = "DaemonSet/agent"
	nodes, current := []string{"@a", "@b", "@c"}, "v1"
	excluded := map[string]bool{}
	strategy := daemonStrategy("0", d.pick("1", "2", "50%"))
	if d.IntN(2) == 0 {
		strategy = daemonStrategy(d.pick("1", "2", "50%"), "0")
	}
	r.addNodes(nodes...)
	r.create(agent, daemon("agent"), r.logged(strategy), r.logged(fmt.Sprintf(`spec: {revisionHistoryLimit: %d}`, d.IntN(4))))
	for step := 0; ; step++ {
		wanted := len(nodes) - len(excluded)
		r.expect(daemonsRolledOut("agent", wanted), are(wanted, "Pod/*", ""), are(wanted, "Pod/*", running(current)))
		if step == *steps {
			return
		}
		switch node := d.pick(nodes[1:]...); r.logged(d.pick("roll", "roll", "relabel", "kill")) {
		case "roll":
			current = d.pick("v1", "v2", "v3", "v4")
			r.patch(agent, image(current))
		case "relabel":
			if excluded[node] {
				delete(excluded, node)
				r.patch("Node/"+node, `metadata: {labels: {scenario: $NS}}`)
			} else {
				excluded[node] = true
				r.patch("Node/"+node, `metadata: {labels: {scenario: null}}`)
			}
		case "kill":
			r.delete("Pod/*")
		}
	}
}

// randomPods churns bare pods under two Services and a quota.
func randomPods(r *run, d dice) {
	apps := map[string]string{}
	r.hold("unready")
	r.create("ResourceQuota/all", `spec: {hard: {pods: 1000, requests.ephemeral-storage: 1Ti}}`)
	r.create("ResourceQuota/idle", `spec: {hard: {pods: 1000}, scopes: [BestEffort]}`)
	for _, app := range []string{"red", "blue"} {
		r.create("Service/"+app, selecting(app), r.logged(d.pick("", `spec: {clusterIP: None}`, `spec: {ipFamilyPolicy: RequireDualStack}`,
			`spec: {publishNotReadyAddresses: true}`, `spec: {trafficDistribution: PreferSameNode}`)))
	}
	for step := range 2 * *steps {
		name, app, action := fmt.Sprint("pod-", step), d.pick("red", "blue"), "create"
		if len(apps) > 1 {
			action = d.pick("create", "relabel", "delete")
		}
		if action != "create" {
			name = d.pick(slices.Sorted(maps.Keys(apps))...)
		}
		apps[name] = app
		switch r.t.Log(action, name, app); action {
		case "create":
			r.create("Pod/"+name, pod(app), fmt.Sprintf(`spec: {containers: [{name: main, image: %s, ports: [{name: http, containerPort: %s}],
				resources: {requests: {%s}}}]}`, d.pick("v1", "v1", "unready"), d.pick("80", "81"), d.pick("", "cpu: 1", "ephemeral-storage: 300Mi")))
		case "relabel":
			r.patch("Pod/"+name, `metadata: {labels: {app: `+app+`}}`)
		case "delete":
			delete(apps, name)
			r.delete("Pod/" + name)
		}
		// Every second step lands while the managers are still busy with the one before.
		if step%2 == 1 {
			expected := []expectation{are(len(apps), "Pod/*", ""), used("all", fmt.Sprintf(`pods: "%d"`, len(apps)))}
			for name, app := range apps {
				expected = append(expected, are(atLeastOne, "EndpointSlice/"+app+"-*", `endpoints: [{targetRef: {name: `+name+`}}]`))
			}
			r.expect(expected...)
		}
	}
}

// randomOwners grows a graph of owners, and deletes from it in each of the three ways.
func randomOwners(r *run, d dice) {
	owners := map[string][]string{}
	var remove func(ref string, cascade bool)
	remove = func(ref string, cascade bool) {
		delete(owners, ref)
		for dependent, had := range owners {
			if i := slices.Index(had, ref); i >= 0 {
				if owners[dependent] = slices.Delete(had, i, i+1); len(had) == 1 && cascade {
					remove(dependent, true)
				}
			}
		}
	}
	for step := range *steps {
		for i := range 3 {
			ref, chosen := fmt.Sprintf("ConfigMap/n%d-%d", step, i), slices.Sorted(maps.Keys(owners))
			d.Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
			owners[ref] = chosen[:min(d.IntN(3), len(chosen))]
			r.t.Log(ref, "is owned by", owners[ref])
			r.create(ref, ownedBy(owners[ref]...))
		}
		r.awaitCollectors()
		victim := r.logged(d.pick(slices.Sorted(maps.Keys(owners))...))
		policy := metav1.DeletionPropagation(r.logged(d.pick("Background", "Foreground", "Orphan")))
		r.deleteWith(policy, victim)
		remove(victim, policy != metav1.DeletePropagationOrphan)
		expected := []expectation{are(len(owners), "ConfigMap/n*", "")}
		for ref := range owners {
			expected = append(expected, has(ref, `metadata: {deletionTimestamp: null}`))
		}
		r.expect(expected...)
	}
}
