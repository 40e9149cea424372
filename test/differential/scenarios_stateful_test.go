package differential

import (
	"fmt"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	inParallel = `spec: {podManagementPolicy: Parallel}`
	withClaim  = `spec: {volumeClaimTemplates: [{metadata: {name: data, labels: {tier: disk}, annotations: {note: kept}},
		spec: {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Pi}}}}]}`
)

func stateful(app string, replicas int) string {
	return fmt.Sprintf(`spec: {serviceName: peers, replicas: %d, selector: {matchLabels: {app: %s}}, template: {%s}}`, replicas, app, pod(app))
}

func partitionedAt(n int) string {
	return fmt.Sprintf(`spec: {updateStrategy: {rollingUpdate: {partition: %d}}}`, n)
}

// statefulCounts is about the set db.
func statefulCounts(pods, current, updated, available int) expectation {
	return has("StatefulSet/db", fmt.Sprintf(`status: {replicas: %d, currentReplicas: %d, updatedReplicas: %d, availableReplicas: %d}`,
		pods, current, updated, available))
}

func statefulRolledOut(pods int) expectation { return statefulCounts(pods, pods, pods, pods) }

func statefulScenarios() []scenario {
	const db = "StatefulSet/db"
	loops := []string{"statefulset-controller"}
	// A template with more in it gives the managers more to disagree about.
	const rich = `spec: {template: {metadata: {annotations: {note: "<a & b>"}}, spec: {
		volumes: [{name: scratch, emptyDir: {sizeLimit: 1024Mi}}, {name: data, emptyDir: {}}],
		initContainers: [{name: init, image: init, env: [{name: EMPTY, value: ""}], resources: {requests: {cpu: "0.5"}}}]}}}`
	claimOf := func(owner string) string { return `metadata: {ownerReferences: [{name: ` + owner + `}]}` }
	return []scenario{
		{name: "stateful-ordered", loops: loops, script: func(r *run) {
			r.hold("db-1")
			r.create(db, stateful("db", 3), withClaim, rich, `metadata: {annotations: {kubernetes.io/change-cause: first}}`)
			r.expect(statefulCounts(2, 2, 2, 1), has("Pod/db-1", unready), are(2, "PersistentVolumeClaim/*", ""))
			r.release()
			r.expect(statefulRolledOut(3))
			r.linger("db-2")
			r.patch(db, scale(1))
			r.expect(statefulCounts(3, 2, 2, 3), has("Pod/db-2", inDeletion))
			r.release()
			r.expect(statefulRolledOut(1), are(3, "PersistentVolumeClaim/*", ""))
		}, afterTakeover: func(r *run) {
			r.patch(db, `spec: {ordinals: {start: 1}}`)
			r.expect(statefulRolledOut(1), has("Pod/db-1", ready), gone("Pod/db-0"))
			r.expectCreated(1, "ControllerRevision")
		}},
		{name: "stateful-partition", loops: loops, script: func(r *run) {
			r.create(db, stateful("db", 3), rich, inParallel, partitionedAt(2), `spec: {ordinals: {start: 5}, revisionHistoryLimit: 1}`)
			r.expect(statefulRolledOut(3))
			r.patch(db, image("v2"))
			r.expect(statefulCounts(3, 2, 1, 3), has("Pod/db-7", running("v2")))
		}, afterTakeover: func(r *run) {
			// This is made from a revision that the other manager wrote.
			r.hold("db-5")
			r.delete("Pod/db-5")
			r.expect(statefulCounts(3, 2, 1, 2), has("Pod/db-5", `metadata: {deletionTimestamp: null}, spec: {containers: [{image: v1}]}, `+unready))
			r.release()
			r.patch(db, partitionedAt(0))
			r.expect(statefulRolledOut(3), are(3, "Pod/*", running("v2")))
			r.patch(db, image("v1"))
			r.expect(statefulRolledOut(3), are(3, "Pod/*", running("v1")))
			r.expectCreated(2, "ControllerRevision")
			r.patch(db, image("v3"))
			r.expect(statefulRolledOut(3), are(3, "Pod/*", running("v3")), are(2, "ControllerRevision/*", ""))
		}},
		{name: "stateful-in-motion", loops: loops, script: func(r *run) {
			r.create(db, stateful("db", 2))
			r.expect(statefulRolledOut(2))
		}, atTakeover: func(r *run) {
			r.hold("v2")
			r.patch(db, image("v2"))
		}, afterTakeover: func(r *run) {
			r.release()
			r.expect(statefulRolledOut(2), are(2, "Pod/*", running("v2")))
			r.expectCreated(4, "Pod")
			r.expectCreated(2, "ControllerRevision")
		}},
		{name: "stateful-on-delete", loops: loops, script: func(r *run) {
			r.create("Pod/db-0", pod("db"))
			r.create("Pod/db-other", pod("db"))
			r.expect(are(2, "Pod/*", ready))
			r.create(db, stateful("db", 2), `spec: {minReadySeconds: 1, updateStrategy: {type: OnDelete}}`)
			r.expect(statefulCounts(2, 1, 1, 2), has("Pod/db-0", `metadata: {labels: {statefulset.kubernetes.io/pod-name: db-0}}`))
			r.patch(db, image("v2"))
			r.expect(statefulCounts(2, 1, 0, 2))
			r.patch("Pod/db-1", `status: {phase: Failed}`, "status")
			r.expect(statefulCounts(2, 0, 1, 2), has("Pod/db-1", running("v2")))
		}},
		{name: "stateful-retention", loops: loops, script: func(r *run) {
			r.create(db, stateful("db", 2), withClaim, `spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}}`)
			r.expect(statefulRolledOut(2), are(2, "PersistentVolumeClaim/*", claimOf("db")), event("FailedBinding", "data-db-1"))
			r.linger("db-1")
			r.patch(db, scale(1))
			r.expect(statefulCounts(2, 1, 1, 2), has("PersistentVolumeClaim/data-db-1", claimOf("db-1")))
		}, afterTakeover: func(r *run) {
			r.release()
			r.expect(statefulRolledOut(1), gone("PersistentVolumeClaim/data-db-1"))
			r.deleteWith(metav1.DeletePropagationOrphan, db)
			r.expect(gone(db), has("PersistentVolumeClaim/*", `metadata: {ownerReferences: null}`))
			r.create(db, stateful("db", 1), withClaim, `spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}}`)
			r.expect(statefulRolledOut(1), has("PersistentVolumeClaim/*", claimOf("db")))
			r.expectCreated(2, "Pod")
			r.expectCreated(1, "ControllerRevision")
			r.delete(db)
			r.expect(gone("Pod/*"), gone("PersistentVolumeClaim/*"))
		}},
	}
}

func budgetFor(app, limit string) string {
	return fmt.Sprintf(`spec: {selector: {matchLabels: {app: %s}}, %s}`, app, limit)
}

func allows(budget string, healthy, expected, disruptions int) expectation {
	return has("PodDisruptionBudget/"+budget, fmt.Sprintf(`status: {currentHealthy: %d, expectedPods: %d, disruptionsAllowed: %d,
		disruptedPods: null, conditions: [{type: DisruptionAllowed}]}`, healthy, expected, disruptions))
}

// evict asks once, and requires that the budget grants it or that it does not.
func (r *run) evict(pod string, granted bool) {
	r.t.Helper()
	for _, c := range r.clusters {
		r.byHand[text(r.find(c, "Pod/"+pod), "metadata.uid")] = true
		err := c.Client.PolicyV1().RESTClient().Post().AbsPath("/api/v1").Namespace(r.name).Resource("pods").Name(pod).SubResource("eviction").
			MaxRetries(0).Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod}}).Do(r.t.Context()).Error()
		if granted && err != nil || !granted && !apierrors.IsTooManyRequests(err) {
			r.t.Fatalf("under %s, evicting %s gave %v", c.manager(), pod, err)
		}
	}
}

func budgetScenarios() []scenario {
	loops := []string{"disruption-controller"}
	controller := func(ref string) string {
		kind, name := splitRef(ref)
		return fmt.Sprintf(`metadata: {ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: uid(%s), controller: true}]}`, kinds()[kind].apiVersion, kind, name, ref)
	}
	return []scenario{
		{name: "budget-eviction", loops: loops, script: func(r *run) {
			r.create("StatefulSet/db", stateful("db", 3), inParallel)
			r.expect(statefulRolledOut(3))
			r.create("PodDisruptionBudget/db", budgetFor("db", "maxUnavailable: 1"))
			r.expect(allows("db", 3, 3, 1))
			r.linger("db-0")
			r.evict("db-0", true)
			r.expect(allows("db", 2, 3, 0), statefulCounts(3, 2, 2, 3))
			r.evict("db-1", false)
		}, afterTakeover: func(r *run) {
			r.evict("db-1", false)
			r.release()
			r.expect(allows("db", 3, 3, 1), statefulRolledOut(3))
			r.patch("PodDisruptionBudget/db", `spec: {maxUnavailable: null, minAvailable: 1}`)
			r.expect(allows("db", 3, 3, 2))
		}},
		{name: "budget-controllers", loops: loops, script: func(r *run) {
			r.create("Deployment/web", replicated("web", 2), rolling("1", "0"))
			r.create("ReplicationController/legacy", replicationController("legacy", 1))
			r.create("Widget/herd", scale(4))
			r.create("ConfigMap/unscaled")
			r.create("Pod/herd", pod("herd"), controller("Widget/herd"))
			r.create("Pod/bare", pod("herd"))
			r.create("Pod/unscaled", pod("unscaled"), controller("ConfigMap/unscaled"))
			r.expect(rolledOut("web", 2), full("ReplicationController/legacy", 1))
			r.hold("v2")
			r.patch("Deployment/web", image("v2"))
			r.expect(are(6, "Pod/*", ready), has("Pod/*", unready), has("Deployment/web", `status: {replicas: 3}`))
			for app, limit := range map[string]string{
				"web": "minAvailable: 34%", "legacy": "maxUnavailable: 1%", "herd": "maxUnavailable: 3", "unscaled": "maxUnavailable: 1", "none": "minAvailable: 0",
			} {
				r.create("PodDisruptionBudget/"+app, budgetFor(app, limit))
			}
			r.expect(allows("web", 2, 2, 1), allows("legacy", 1, 1, 1), allows("herd", 2, 4, 1), allows("none", 0, 0, 0),
				has("PodDisruptionBudget/unscaled", `status: {conditions: [{reason: SyncFailed}]}`),
				event("UnmanagedPods", "herd"), event("NoPods", "none"), event("CalculateExpectedPodCountFailed", "unscaled"))
			r.patch("PodDisruptionBudget/unscaled", `spec: {maxUnavailable: null, minAvailable: 0}`)
			r.expect(allows("unscaled", 1, 1, 1))
		}},
		{name: "budget-stale-target", loops: loops, script: func(r *run) {
			for name, reason := range map[string]string{"spared": "PreemptionByScheduler", "stopping": "TerminationByKubelet"} {
				r.create("Pod/"+name, pod("web"), gated)
				r.patch("Pod/"+name, `status: {conditions: [{type: DisruptionTarget, status: "True", reason: `+reason+`,
					message: soon, lastTransitionTime: "2020-01-01T00:00:00Z"}]}`, "status")
			}
			r.expect(has("Pod/spared", `status: {conditions: [{status: "False"}]}`), has("Pod/stopping", `status: {conditions: [{status: "True"}]}`))
		}},
	}
}
