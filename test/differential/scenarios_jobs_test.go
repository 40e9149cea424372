package differential

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/looptest"
)

const (
	workJob = "Job/work"
	// letGo is a pod that its Job has let go, and stillRuns one that is neither finished nor deleted.
	letGo            = `metadata: {finalizers: null}`
	stillRuns        = `metadata: {deletionTimestamp: null}, ` + ready
	managedElsewhere = `spec: {managedBy: example.com/other}`
)

func jobWith(spec string) string {
	return fmt.Sprintf(`spec: {template: {spec: {restartPolicy: Never, nodeName: %s, %s}}, %s}`, sharedNode, podSpec, spec)
}

func indexedJob(completions int, spec string) string {
	return jobWith(fmt.Sprintf(`completionMode: Indexed, completions: %[1]d, parallelism: %[1]d, %s`, completions, spec))
}

// jobHas also requires that no count is under way.
func jobHas(ref, status string) expectation {
	return has(ref, `status: {uncountedTerminatedPods: {succeeded: null, failed: null}, `+status+`}`)
}

func jobRuns(ref string, pods int) expectation {
	return jobHas(ref, fmt.Sprintf(`active: %[1]d, ready: %[1]d, terminating: 0`, pods))
}

func jobEnded(ref, condition, reason string) expectation {
	return jobHas(ref, fmt.Sprintf(`conditions: [{type: %s, status: "True", reason: %s}]`, condition, reason))
}

// exitPod ends the first running pod that matches. It did so long ago, so no backoff is left.
func (r *run) exitPod(pattern string, code int) {
	r.t.Helper()
	phase := "Succeeded"
	if code != 0 {
		phase = "Failed"
	}
	status := fmt.Sprintf(`status: {phase: %s, conditions: null,
		containerStatuses: [{name: main, state: {terminated: {exitCode: %d, finishedAt: "2020-01-01T00:00:00Z"}}}]}`, phase, code)
	for _, c := range r.clusters {
		objects := c.historyOf(r.name).end()
		refs := slices.Sorted(maps.Keys(objects))
		i := slices.IndexFunc(refs, func(ref string) bool { return matches(pattern, ref) && !hasEnded(objects[ref]) })
		if i < 0 {
			r.t.Fatalf("under %s no %s is running", c.manager(), pattern)
		}
		pod, body := objects[refs[i]], looptest.Must(json.Marshal(r.parse(c, status)))(r.t)
		patched, err := r.client(c, pod).Patch(r.t.Context(), wrap(pod).GetName(), types.MergePatchType, body, metav1.PatchOptions{}, "status")
		r.awaitRecord(c, looptest.Must(patched, err)(r.t).Object)
	}
}

func jobScenarios() []scenario {
	loops := []string{"job-controller"}
	const policy = `podFailurePolicy: {rules: [{action: Ignore, onExitCodes: {operator: In, values: [2]}},
		{action: FailJob, onExitCodes: {containerName: main, operator: In, values: [42]}}]}`
	return []scenario{
		{name: "job-completions", loops: loops, script: func(r *run) {
			r.create(workJob, jobWith(`completions: 3, parallelism: 2`))
			r.expect(jobRuns(workJob, 2))
			r.exitPod("Pod/*", 1)
			r.expect(jobRuns(workJob, 2), jobHas(workJob, `failed: 1`))
			r.exitPod("Pod/*", 0)
			r.expect(jobRuns(workJob, 2), jobHas(workJob, `succeeded: 1`))
		}, afterTakeover: func(r *run) {
			r.exitPod("Pod/*", 0)
			r.exitPod("Pod/*", 0)
			r.expect(jobEnded(workJob, "Complete", "CompletionsReached"), are(4, "Pod/*", letGo), event("Completed", "work"))
			r.expectCreated(4, "Pod")
		}},
		{name: "job-queue", loops: loops, script: func(r *run) {
			r.create("Job/other", jobWith(""), managedElsewhere)
			r.create(workJob, jobWith(`parallelism: 2`))
			r.expect(jobRuns(workJob, 2))
			r.exitPod("Pod/*", 0)
			r.expect(jobRuns(workJob, 1), jobHas(workJob, `succeeded: 1`))
			r.exitPod("Pod/*", 1)
			r.expect(jobEnded(workJob, "Complete", "CompletionsReached"), are(2, "Pod/*", ""))
		}},
		{name: "job-limits", loops: loops, script: func(r *run) {
			r.linger("v1")
			r.create(workJob, jobWith(`parallelism: 2, backoffLimit: 0`))
			r.create("Job/late", jobWith(""))
			r.expect(jobRuns(workJob, 2), jobRuns("Job/late", 1))
			r.exitPod("Pod/work-*", 1)
			r.patch("Job/late", `spec: {activeDeadlineSeconds: 1}`)
			r.expect(are(2, "Job/*", `status: {terminating: 1, conditions: [{type: FailureTarget}]}`), jobHas(workJob, `failed: 2`), jobHas("Job/late", `failed: 1`))
		}, afterTakeover: func(r *run) {
			r.release()
			r.expect(jobEnded(workJob, "Failed", "BackoffLimitExceeded"), jobEnded("Job/late", "Failed", "DeadlineExceeded"), has("Pod/*", ""))
		}},
		{name: "job-failure-policy", loops: loops, script: func(r *run) {
			r.create(workJob, jobWith(`backoffLimit: 0, `+policy))
			r.expect(jobRuns(workJob, 1))
			r.exitPod("Pod/*", 2)
			r.expect(jobRuns(workJob, 1), has("Pod/*", letGo), has("Pod/*", stillRuns))
			r.exitPod("Pod/*", 42)
			r.expect(jobEnded(workJob, "Failed", "PodFailurePolicy"))
		}},
		{name: "job-per-index", loops: loops, script: func(r *run) {
			r.create(workJob, indexedJob(3, `backoffLimitPerIndex: 1, `+policy))
			r.expect(jobRuns(workJob, 3))
			r.exitPod("Pod/work-0-*", 2)
			r.exitPod("Pod/work-1-*", 1)
			r.expect(jobRuns(workJob, 3), jobHas(workJob, `failed: 1`), are(2, "Pod/*", letGo), are(3, "Pod/*", stillRuns))
		}, afterTakeover: func(r *run) {
			r.exitPod("Pod/work-1-*", 1)
			r.exitPod("Pod/work-0-*", 1)
			r.expect(jobRuns(workJob, 2), jobHas(workJob, `failed: 3, failedIndexes: "1"`), are(4, "Pod/*", letGo))
			r.exitPod("Pod/work-0-*", 0)
			r.exitPod("Pod/work-2-*", 0)
			r.expect(jobEnded(workJob, "Failed", "FailedIndexes"), jobHas(workJob, `completedIndexes: "0,2"`))
		}},
		{name: "job-index-verdicts", loops: loops, script: func(r *run) {
			r.create(workJob, indexedJob(2, `successPolicy: {rules: [{succeededIndexes: "0"}]}`))
			r.create("Job/strict", indexedJob(2, `backoffLimitPerIndex: 0, maxFailedIndexes: 0`), `spec: {parallelism: 1}`)
			r.expect(jobRuns(workJob, 2), jobRuns("Job/strict", 1))
			r.exitPod("Pod/work-0-*", 0)
			r.exitPod("Pod/strict-0-*", 1)
			r.expect(jobEnded(workJob, "Complete", "SuccessPolicy"), jobEnded("Job/strict", "Failed", "MaxFailedIndexesExceeded"), are(2, "Pod/*", ""))
		}},
		{name: "job-suspend", loops: loops, script: func(r *run) {
			r.create(workJob, indexedJob(3, `suspend: true`))
			r.expect(jobEnded(workJob, "Suspended", "JobSuspended"))
			r.patch(workJob, `spec: {suspend: false}`)
			r.expect(jobRuns(workJob, 3))
			r.patch(workJob, `spec: {completions: 2, parallelism: 2}`)
			r.expect(jobRuns(workJob, 2), gone("Pod/work-2-*"))
			r.patch(workJob, `spec: {suspend: true}`)
			r.expect(jobRuns(workJob, 0), gone("Pod/*"))
		}, afterTakeover: func(r *run) {
			r.patch(workJob, `spec: {suspend: false}`)
			r.expect(jobRuns(workJob, 2), jobHas(workJob, `failed: 0`))
		}},
		{name: "job-replacement", loops: loops, script: func(r *run) {
			r.linger("v1")
			r.create(workJob, jobWith(`podReplacementPolicy: Failed`))
			r.expect(jobRuns(workJob, 1))
			r.delete("Pod/*")
			r.expect(jobHas(workJob, `active: 0, terminating: 1, failed: 0`), has("Pod/*", ""))
			r.exitPod("Pod/*", 137)
			r.release()
			r.expect(jobRuns(workJob, 1), jobHas(workJob, `failed: 1`), has("Pod/*", ""))
		}},
		{name: "job-ownership", loops: loops, script: func(r *run) {
			const tracked = `metadata: {finalizers: [batch.kubernetes.io/job-tracking]}, spec: {restartPolicy: Never}`
			r.create("ConfigMap/owner")
			r.create("Pod/foreign", pod("none"), tracked, `metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: uid(ConfigMap/owner), controller: true}]}`)
			r.create("Pod/stray", pod("web"), tracked)
			r.expect(has("Pod/stray", letGo), are(2, "Pod/*", ready))
			r.create(workJob, jobWith(`manualSelector: true, selector: {matchLabels: {app: web}}`), `spec: {template: {metadata: {labels: {app: web}}}}`)
			r.expect(jobRuns(workJob, 1), has("Pod/stray", tracked))
			r.patch("Pod/stray", `metadata: {labels: {app: none}}`)
			r.expect(jobRuns(workJob, 1), has("Pod/stray", letGo), has("Pod/work-*", ready))
			r.delete(workJob)
			r.expect(gone("Pod/work-*"))
		}},
		{name: "job-ttl", loops: []string{"ttl-after-finished-controller"}, script: func(r *run) {
			r.create(workJob, jobWith(`ttlSecondsAfterFinished: 3600`))
			r.expect(jobRuns(workJob, 1))
			r.exitPod("Pod/*", 0)
			r.expect(jobEnded(workJob, "Complete", "CompletionsReached"))
			r.patch(workJob, `spec: {ttlSecondsAfterFinished: 1}`)
			r.expect(gone(workJob), gone("Pod/*"))
		}},
	}
}
